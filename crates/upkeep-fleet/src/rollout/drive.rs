//! The *driver*: the loop that takes a project's rollout to its end. It keeps no state of its own,
//! so it can be killed at any time, and several can run at once.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::sleep;
use upkeep_core::RunId;
use upkeep_fleet_model::history::History;
use upkeep_fleet_model::rollout::{HostProgress, HostState, Next, Rollout, RolloutProgress, Turn};

use super::cleanup::remove_old_artifacts;
use super::delivery::deliver;
use super::notices::Notices;
use super::start::facts;
use crate::Result;
use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, RosterFeed};

const RETRY_DELAY: Duration = Duration::from_millis(250);

/// Returns once the project has no unfinished rollout. It waits for NATS for any length of time.
/// `log` gets a line whenever the rollout's progress or the cause of a delay changes.
pub async fn drive(fleet: &Fleet, project: &RunId, log: impl FnMut(&str)) -> Result<()> {
    let kinds = [StreamKind::Records, StreamKind::Hosts];
    let mut notices = Notices::subscribe(fleet, project, &kinds).await?;
    let (feed, last_line) = Default::default();
    let mut driver = Driver { fleet, project, feed, log, last_line };
    loop {
        match driver.take_turn().await {
            Ok(Then::Continue) | Err(NatsError::Conflict) => {}
            Ok(Then::WaitFor(hosts)) => notices.wait(&hosts).await,
            Ok(Then::Stop) => break,
            Err(error) if error.is_temporary() => {
                driver.say(error.to_string());
                sleep(RETRY_DELAY).await;
            }
            Err(error) => return Err(error.into()),
        }
    }
    // The end of the next rollout tries again.
    if let Err(error) = remove_old_artifacts(fleet).await {
        driver.say(format!("cannot delete old artifacts: {error}"));
    }
    Ok(())
}

struct Driver<'a, L> {
    fleet: &'a Fleet,
    project: &'a RunId,
    feed: RosterFeed,
    log: L,
    last_line: String,
}

/// What follows a turn.
enum Then {
    Continue,
    /// Wait for a change of the record, or for a report from a host with one of these names.
    WaitFor(BTreeSet<String>),
    Stop,
}

impl<L: FnMut(&str)> Driver<'_, L> {
    async fn take_turn(&mut self) -> Result<Then, NatsError> {
        let (fleet, project) = (self.fleet, self.project);
        // `Rollout::turn` relies on the order of these three reads.
        let mut record = fleet.read::<Rollout>(project.as_str()).await?;
        let mut history = fleet.read::<History>(project.as_str()).await?;
        self.feed.refresh(fleet).await?;

        let Some(rollout) = &record.value else { return Ok(Then::Stop) };
        let progress = rollout.progress();
        self.say(format!("{} {}: {}", progress.kind, progress.state, progress.detail));
        let (roster, no_history) = (&self.feed.roster, History::default());
        let facts = facts(fleet, project, roster, history.value.as_ref().unwrap_or(&no_history));
        let Turn { orders, next } = rollout.turn(&facts);
        deliver(fleet, roster, orders).await?;
        match next {
            Next::WriteRollout(rollout) => fleet.write(&mut record, *rollout).await?,
            Next::WriteHistory(value) => fleet.write(&mut history, value).await?,
            Next::Wait => {
                // NATS may have lost the artifact after a host accepted its order.
                let is_wanted = progress.count(HostState::Working) > 0;
                if let Some(artifact) = rollout.needed_artifact().filter(|_| is_wanted) {
                    fleet.ensure_artifact(artifact).await?;
                }
                return Ok(Then::WaitFor(awaited_hosts(&progress)));
            }
            Next::Done => return Ok(Then::Stop),
        }
        Ok(Then::Continue)
    }

    fn say(&mut self, line: String) {
        if line != self.last_line {
            (self.log)(&line);
            self.last_line = line;
        }
    }
}

fn awaited_hosts(progress: &RolloutProgress) -> BTreeSet<String> {
    let is_awaited = |host: &&HostProgress| {
        matches!(host.state, HostState::Working | HostState::TakingBack)
            || host.lost_since.is_some()
    };
    progress.hosts.iter().filter(is_awaited).map(|host| host.name.to_string()).collect()
}
