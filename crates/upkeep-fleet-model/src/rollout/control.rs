//! What an operator can do to a rollout: start it, approve it, skip hosts and cancel it.
//!
//! Each function returns the record to write. Given its own result, as after a lost reply, it
//! returns that again.

use std::collections::BTreeMap;

use upkeep_core::RunId;

use super::{Facts, Halt, HostState, Rollout, RolloutRequest, RolloutState, Stage, Target};
use crate::HostName;
use crate::roster::Host;

/// Why an operator's request was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RolloutError {
    #[error("{project} has a rollout already, which is {state}")]
    Busy { project: RunId, state: RolloutState },
    /// Passes by itself within a few heartbeats.
    #[error("NATS has lost its data, and not every host has reported again yet")]
    Rebuilding,
    #[error("none of the chosen hosts is online")]
    NoHostOnline,
    #[error("the rollout of {0} has ended")]
    Ended(RunId),
    #[error("the rollout of {project} is {state}, and is not waiting for approval")]
    NotAwaitingApproval { project: RunId, state: RolloutState },
    #[error("{0} is not one of the rollout's hosts")]
    UnknownHost(HostName),
    #[error("the rollout is not waiting for {0}, so there is nothing to skip")]
    NotWaitingFor(HostName),
}

impl Rollout {
    /// A new rollout, which follows `previous`, the project's record. No order is due until the
    /// first turn.
    pub fn start(
        request: RolloutRequest,
        previous: Option<&Self>,
        facts: &Facts<'_>,
    ) -> Result<Self, RolloutError> {
        match previous {
            Some(previous) if previous.request == request => return Ok(previous.clone()),
            Some(previous) if !previous.is_finished() => {
                let (project, state) = (request.project, previous.state());
                return Err(RolloutError::Busy { project, state });
            }
            _ if facts.roster.is_rebuilding() => return Err(RolloutError::Rebuilding),
            _ => {}
        }
        let hosts = facts.roster.select(&request.selector);
        let targets = BTreeMap::from_iter(hosts.map(|it| (it.name().clone(), initial_target(it))));
        if targets.values().all(Target::is_left_out) {
            return Err(RolloutError::NoHostOnline);
        }
        let highest = previous.map(Self::generation).unwrap_or_default().max(facts.highest());
        Ok(Self {
            request,
            // The highest may be the first of a rollout's three generations.
            generation: highest.of_catch_up().next_at(facts.roster.now),
            started_at: facts.roster.now,
            driven_at: facts.roster.now,
            finished_at: None,
            stage: Stage::Running,
            is_approved: false,
            halt: None,
            earlier_failure: previous.and_then(Self::last_failure),
            targets,
        })
    }

    /// The canary and the batches of a rollout that has just started, if all goes well.
    pub fn planned_batches(&self) -> Vec<Vec<&HostName>> {
        let mut waiting = self.hosts_in(HostState::Waiting).peekable();
        let (mut batches, mut done) = (Vec::new(), 0);
        while waiting.peek().is_some() {
            let size = self.request.pace.next_size(done, self.size());
            batches.push(waiting.by_ref().take(size).collect());
            done += size;
        }
        batches
    }

    /// Lets the rollout go on past its canary.
    pub fn approved(&self) -> Result<Self, RolloutError> {
        let mut rollout = self.unsettled()?;
        if self.stage == Stage::AwaitingApproval {
            (rollout.stage, rollout.is_approved) = (Stage::Running, true);
        } else if !self.is_approved {
            let (project, state) = (self.project().clone(), self.state());
            return Err(RolloutError::NotAwaitingApproval { project, state });
        }
        Ok(rollout)
    }

    /// Stops waiting for `hosts`. They catch up, or are taken back, once they can be reached.
    pub fn skipping(&self, hosts: &[HostName]) -> Result<Self, RolloutError> {
        let mut rollout = self.unsettled()?;
        for host in hosts {
            let Some(target) = rollout.targets.get_mut(host) else {
                return Err(RolloutError::UnknownHost(host.clone()));
            };
            if !target.is_left_out() && !target.leave_out("an operator skipped it") {
                return Err(RolloutError::NotWaitingFor(host.clone()));
            }
        }
        if rollout.stage == Stage::Paused && rollout.lost_hosts().next().is_none() {
            rollout.stage = Stage::Running;
        }
        Ok(rollout)
    }

    /// Halts the rollout, which then takes back what it has changed.
    pub fn cancelled(&self) -> Result<Self, RolloutError> {
        let mut rollout = self.unsettled()?;
        rollout.halt_for(Halt::Cancelled);
        Ok(rollout)
    }

    fn unsettled(&self) -> Result<Self, RolloutError> {
        if self.is_settled() {
            return Err(RolloutError::Ended(self.project().clone()));
        }
        Ok(self.clone())
    }
}

fn initial_target(host: Host<'_>) -> Target {
    let mut target = Target::new(HostState::Waiting);
    if !host.is_online {
        target.leave_out(&match host.last_report {
            Some(report) => format!("unreachable; its last report was at {}", report.stored_at),
            None => "unreachable; there is no report from it".into(),
        });
    }
    target
}
