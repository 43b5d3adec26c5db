//! Running a short command, such as a probe, so that nothing of it can outlive the daemon.

use std::io;

use upkeep_ipc::AsyncConnection;
use upkeep_keeper::{Job, JobOutcome};

use super::{open_connection, spawner::Spawner};

/// Runs a job to its end. Dropping the future kills its whole tree.
pub(crate) async fn run(forge: &Spawner, job: &Job) -> io::Result<JobOutcome> {
    Ok(start(forge, job).await?.receive().await?)
}

/// Hands a job to a new errand, which answers with its [`Outcome`].
pub(crate) async fn start(forge: &Spawner, job: &Job) -> io::Result<AsyncConnection> {
    let wire = open_connection(forge.spawn_job_runner().await?)?;
    wire.send(job).await?;
    Ok(wire)
}
