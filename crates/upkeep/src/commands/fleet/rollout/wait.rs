//! Starts the task that drives a rollout, and shows the rollout's progress until it ends.

use std::time::Duration;

use clap::Args;
use upkeep_core::duration;
use upkeep_fleet::operator::Fleet;
use upkeep_fleet::rollout::{DriverTask, Follower, Update};
use upkeep_fleet::runtime;
use upkeep_fleet_model::rollout::{Rollout, RolloutProgress};
use upkeep_os::interrupt::Interrupt;
use upkeep_os::signal::Signal;

use crate::render::rollout::progress;
use crate::{CliError, ExitStatus, GlobalArgs, output};

/// Not the usual code for a timeout, 5, because for a rollout that means success with hosts skipped.
const UNFINISHED: ExitStatus = ExitStatus(3);

#[derive(Debug, Args)]
pub struct WaitArgs {
    /// Continue in the background instead of waiting for the result
    #[arg(long)]
    detach: bool,
    /// Stop waiting after this long, such as 90 (seconds) or 5m; the rollout goes on
    #[arg(long, value_name = "SECONDS", conflicts_with = "detach",
          value_parser = duration::parse_or_seconds)]
    timeout: Option<Duration>,
}

/// How a command's wait for a rollout ended.
pub enum Waited {
    Detached,
    /// The progress has no exit code if the command gave up first.
    Until(RolloutProgress),
}

impl Waited {
    pub fn exit_status(&self) -> ExitStatus {
        match self {
            Self::Detached => ExitStatus::SUCCESS,
            Self::Until(progress) => progress.exit_code.map_or(UNFINISHED, ExitStatus),
        }
    }
}

impl WaitArgs {
    /// Has this machine drive `rollout`, waits as the flags say, and prints the result.
    pub async fn drive(
        &self,
        fleet: &Fleet,
        task: DriverTask,
        rollout: &Rollout,
        global: &GlobalArgs,
    ) -> Result<Waited, CliError> {
        let (project, mut latest) = (rollout.project(), rollout.progress());
        task.start().map_err(|error| {
            CliError::failed(format!(
                "the rollout is recorded, but cannot be driven from here: {error}\n\
                 help: `upkeep fleet resume {project}` tries again, on any operator's machine"
            ))
        })?;
        progress::announce(&latest);
        let goes_on = format!(
            "the rollout continues in the background; `upkeep fleet resume {project}` waits for \
             it, and `upkeep fleet cancel {project}` takes it back"
        );
        let mut note = Some(goes_on.clone());
        if !self.detach {
            Interrupt::on([Signal::INT])?.exit_after(|| output::note(goes_on));
            let following = follow(fleet, task, &mut latest);
            if let Some(ended) = runtime::within(self.timeout, following).await {
                note = ended?;
            }
        }
        global.print_with(&latest, || progress::outcome(&latest))?;
        progress::logs_hint(&latest).into_iter().chain(note).for_each(output::note);
        Ok(if self.detach { Waited::Detached } else { Waited::Until(latest) })
    }
}

/// Prints each change of `latest`. Returns a note for the user if it ends before the rollout does.
async fn follow(
    fleet: &Fleet,
    task: DriverTask,
    latest: &mut RolloutProgress,
) -> Result<Option<String>, CliError> {
    let mut follower = Follower::new(fleet, task, latest.clone()).await?;
    while latest.exit_code.is_none() {
        match follower.next().await? {
            Update::Progress(next) => {
                progress::changes(latest, &next).into_iter().for_each(output::note);
                *latest = next;
            }
            Update::NatsAway(error) => {
                output::warning(&format!("{error}; the rollout goes on when NATS is back"));
            }
            Update::DriverFailed(run) => output::warning(&format!(
                "the rollout's driver has failed, and will be run again\n\
                 help: `upkeep logs --run {run}` shows why"
            )),
            Update::DriverStopped => {
                return Ok(Some(format!(
                    "the rollout's driver was stopped; `upkeep fleet resume {}` starts it again",
                    latest.project
                )));
            }
        }
    }
    Ok(None)
}
