//! What a project's record keeps of its last failed rollout, even once the next has begun. A script
//! may start that rollout before the fleet's monitor has raised its alarm.

use serde::{Deserialize, Serialize};
use upkeep_core::Timestamp;

use super::{Rollout, RolloutState, Target};
use crate::order::Generation;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub generation: Generation,
    pub finished_at: Timestamp,
    /// For people: where the rollout failed, and why.
    pub detail: String,
}

impl Rollout {
    /// A cancelled rollout has failed too, if it has left a host that needs a person.
    pub fn last_failure(&self) -> Option<Failure> {
        let has_failed =
            self.state() == RolloutState::Failed || self.targets.values().any(Target::needs_person);
        let Some(finished_at) = self.finished_at.filter(|_| has_failed) else {
            return self.earlier_failure.clone();
        };
        let progress = self.progress();
        let worst = progress
            .hosts
            .iter()
            .filter(|host| host.failure.is_some())
            .max_by_key(|host| host.failure);
        let cause = worst.map_or(String::new(), |host| format!("; {}: {}", host.name, host.detail));
        Some(Failure {
            generation: self.generation,
            finished_at,
            detail: format!("{}{cause}", progress.detail),
        })
    }
}
