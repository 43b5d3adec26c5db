//! Runs a short command, such as a probe, in a job runner process, so that nothing of the command
//! can outlive the daemon.

use std::io;

use upkeep_ipc::AsyncConnection;
use upkeep_keeper::{Job, JobOutcome};

use super::open_connection;
use super::spawner::Spawner;

/// Runs a job to completion. Dropping the future kills the job's whole process tree.
pub(crate) async fn run(spawner: &Spawner, job: &Job) -> io::Result<JobOutcome> {
    Ok(start(spawner, job).await?.receive().await?)
}

pub(crate) async fn start(spawner: &Spawner, job: &Job) -> io::Result<AsyncConnection> {
    let connection = open_connection(spawner.spawn_job_runner().await?)?;
    connection.send(job).await?;
    Ok(connection)
}
