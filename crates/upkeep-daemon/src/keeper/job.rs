//! Running a short command, such as a probe, so that nothing of it can outlive the daemon.

use std::io;

use upkeep_keeper::{Job, Outcome};

use super::{framed::Wire, spawner::Forge};

/// Runs a job to its end. Dropping the future kills its whole tree.
pub(crate) async fn run(forge: &Forge, job: &Job) -> io::Result<Outcome> {
    start(forge, job).await?.receive().await
}

/// Hands a job to a new errand, which answers with its [`Outcome`].
pub(crate) async fn start(forge: &Forge, job: &Job) -> io::Result<Wire> {
    let mut wire = Wire::new(forge.errand().await?)?;
    wire.send(job).await?;
    Ok(wire)
}
