//! One turn of a driver, the process that carries a rollout out.
//!
//! The driver reads the project's rollout, then its history, then the roster, and calls
//! [`Rollout::turn`]. It sends the turn's orders, and only if all were stored does it do what `next`
//! says. After any error, such as a write that lost a race, it starts again by reading.

use super::{Halt, HostState, Rollout, Stage, Target};
use crate::HostName;
use crate::history::{Ending, History};
use crate::order::{Generation, Order};
use crate::roster::Roster;

/// What is known of a project, apart from its rollout.
#[derive(Debug, Clone, Copy)]
pub struct Facts<'a> {
    pub roster: &'a Roster,
    /// The default, if the project has no such record.
    pub history: &'a History,
    /// The project's highest generation in any report, among those that have a valid proof.
    pub highest_reported: Generation,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Turn {
    pub orders: Vec<Order>,
    pub next: Next,
}

/// What the driver does once it has sent a turn's orders.
#[derive(Debug, Clone, PartialEq)]
pub enum Next {
    /// Replace the rollout that was read, by compare-and-swap, and take another turn at once.
    WriteRollout(Box<Rollout>),
    /// Replace the history that was read, by compare-and-swap, and take another turn at once.
    WriteHistory(History),
    /// Take another turn when a report or a record changes, and at the latest after a heartbeat.
    Wait,
    Done,
}

impl From<Next> for Turn {
    fn from(next: Next) -> Self {
        Self { orders: Vec::new(), next }
    }
}

impl Facts<'_> {
    /// The highest generation that the project is known to have used, apart from in its rollout.
    pub(super) fn highest(&self) -> Generation {
        self.highest_reported.max(self.history.generation())
    }

    /// Whether a host can be sent an order now. The order would replace the take-back of an earlier
    /// rollout, so the host must have finished or refused any such take-back.
    pub(super) fn is_ready(&self, name: &HostName) -> bool {
        let Some(host) = self.roster.host(name) else { return false };
        let Some(report) = host.current_report() else { return false };
        let refused = report.refused.as_ref().and_then(|refused| refused.generation);
        !self.history.owes_take_back(host) || refused == Some(self.history.generation())
    }
}

impl Rollout {
    pub fn turn(&self, facts: &Facts<'_>) -> Turn {
        if self.is_settled() {
            return self.finish(facts);
        }
        if facts.roster.is_rebuilding() {
            return Next::Wait.into();
        }
        let advanced = self.advanced(facts);
        if advanced != *self {
            return Next::WriteRollout(advanced.driven(facts.roster.now).into()).into();
        }
        let next = match self.is_due_for_write(facts.roster) {
            true => Next::WriteRollout(advanced.driven(facts.roster.now).into()),
            false => Next::Wait,
        };
        Turn { orders: self.unanswered_orders(facts), next }
    }

    /// The orders that the record calls for, and that no report shows to have arrived.
    fn unanswered_orders(&self, facts: &Facts<'_>) -> Vec<Order> {
        let orders = self.targets.iter().filter_map(|(name, target)| {
            let host = facts.roster.host(name)?;
            let accepted = host.accepted_generation(self.project());
            match target.state {
                HostState::Waiting if facts.history.owes_take_back(host) => {
                    facts.history.catch_up_order(host)
                }
                HostState::Working if accepted < self.generation => Some(self.order_for(name)),
                HostState::TakingBack | HostState::TakeBackPending => {
                    (accepted <= self.generation).then(|| self.take_back_for(name))
                }
                _ => None,
            }
        });
        orders.collect()
    }

    /// Writes the history, then sends the catch-ups, and only then marks the rollout as finished.
    fn finish(&self, facts: &Facts<'_>) -> Turn {
        let is_recorded = facts.history.generation() >= self.generation.of_catch_up();
        if !is_recorded && self.halt != Some(Halt::Superseded) {
            return Next::WriteHistory(
                facts.history.after(self.ending(facts.roster), facts.roster),
            )
            .into();
        }
        if self.is_finished() {
            return Next::Done.into();
        }
        let finished =
            Self { stage: Stage::Finished, finished_at: Some(facts.roster.now), ..self.clone() };
        Turn {
            orders: facts.history.catch_up_orders(facts.roster, None),
            next: Next::WriteRollout(finished.into()),
        }
    }

    fn ending(&self, roster: &Roster) -> Ending<'_> {
        // After a wipe, the record may be an old copy that lacks some of the orders that were sent.
        let may_be_old = roster.created_at > self.started_at;
        let may_be_changed = |(name, target): &(&HostName, &Target)| match target.state {
            HostState::TakeBackPending => true,
            HostState::Waiting | HostState::Skipped if may_be_old && self.halt.is_some() => {
                !roster.host(name).is_some_and(|host| host.is_online)
            }
            _ => false,
        };
        let not_taken_back = self.targets.iter().filter(may_be_changed).map(|(name, _)| name);
        Ending {
            request: &self.request,
            generation: self.generation,
            has_succeeded: self.halt.is_none(),
            not_taken_back: not_taken_back.collect(),
        }
    }
}
