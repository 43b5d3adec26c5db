//! One job of an order: a list of steps, and what follows if they succeed or fail. A change that
//! fails is undone, so that the host is either changed completely or as it was.

use serde::{Deserialize, Serialize};

use super::change::{Change, Subject};
use super::memory::Memory;
use super::steps::{Failure, Steps};
use super::{Ending, Facts, Progress, Step};
use crate::order::ProjectConfig;
use crate::report::Outcome;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Job {
    pub steps: Steps,
    purpose: Purpose,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Purpose {
    Apply(Change),
    /// The change, or its take-back, failed and left the services as they were. Only the config
    /// is put back.
    RestoreConfig(Change, Ending),
    /// The change failed after it had touched the services.
    Undo(Change, Ending),
    /// The change succeeded here, but its rollout did not. With the config that the change stored.
    TakeBack(Change, Option<ProjectConfig>),
    Restart,
}

impl Job {
    pub fn apply(change: Change, steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: Steps::new(steps), purpose: Purpose::Apply(change) }
    }

    pub fn take_back(change: Change, facts: &Facts) -> Self {
        let steps = Steps::new(change.undo_steps(facts));
        Self { steps, purpose: Purpose::TakeBack(change, facts.config.clone()) }
    }

    pub fn restart(step: Step) -> Self {
        Self { steps: Steps::new([step]), purpose: Purpose::Restart }
    }

    pub fn advance(&mut self, memory: &mut Memory, facts: &Facts) -> Progress<Ending> {
        let result = match self.steps.advance(facts) {
            Progress::Do(step) => return Progress::Do(step),
            Progress::Wait(detail) => return Progress::Wait(detail),
            Progress::Ended(result) => result,
        };
        let ending = match (self.purpose.clone(), result) {
            (Purpose::Apply(change), Ok(())) => {
                let detail = format!("{} is deployed", change.subject);
                memory.note_success(change, facts);
                Ending::new(Outcome::Success, detail)
            }
            (Purpose::Apply(change), Err(failure)) => {
                *self = Self::recover(change, failure, memory, facts);
                return self.advance(memory, facts);
            }
            (Purpose::RestoreConfig(change, ending), result) => {
                memory.note_withdrawn(&change, facts);
                note_trouble(
                    &change,
                    after_recovery(ending, result, Outcome::RollbackNeeded),
                    memory,
                )
            }
            (Purpose::Undo(change, ending), result) => {
                memory.note_undone(&change, facts);
                let worst = Outcome::RollbackCriticalFailed;
                note_trouble(&change, after_recovery(ending, result, worst), memory)
            }
            (Purpose::TakeBack(change, _), Ok(())) => {
                memory.note_undone(&change, facts);
                Ending::new(Outcome::Success, format!("{} is taken back", change.subject))
            }
            (Purpose::TakeBack(change, config), Err(failure)) => {
                // Nothing retries a take-back: what came before has now failed here.
                memory.last_change = None;
                *self = Self::give_up_take_back(change, config, failure, facts);
                return self.advance(memory, facts);
            }
            (Purpose::Restart, Ok(())) => Ending::new(Outcome::Success, "restarted"),
            (Purpose::Restart, Err(failure)) => failure.ending,
        };
        Progress::Ended(ending)
    }

    /// If the change's version is still current, so must its `config` be.
    fn give_up_take_back(
        change: Change,
        config: Option<ProjectConfig>,
        failure: Failure,
        facts: &Facts,
    ) -> Self {
        let Failure { step, ending, is_refused } = failure;
        let outcome = match step {
            Step::Up { .. } if !is_refused => Outcome::RollbackCriticalFailed,
            _ => ending.outcome.max(Outcome::RollbackNeeded),
        };
        let detail = format!("{} could not be taken back: {}", change.subject, ending.detail);
        let has_stayed = matches!(&step, Step::Rollback { release, .. }
            if facts.current(release) == change.subject.version());
        let steps = Steps::new(config.filter(|_| has_stayed).map(Step::RestoreConfig));
        Self { steps, purpose: Purpose::RestoreConfig(change, Ending::new(outcome, detail)) }
    }

    /// The job that cleans up after a change has failed.
    fn recover(change: Change, failure: Failure, memory: &mut Memory, facts: &Facts) -> Self {
        let Failure { step, mut ending, is_refused } = failure;
        let is_up = matches!(step, Step::Up { .. });
        let was_tried = (is_up || step.is_upgrade()) && !is_refused;
        if was_tried {
            memory.note_failure(&change);
        }
        // The daemon rolls back to whichever version is current, even to one that was taken back.
        if was_tried && !is_up && change.follows_withdrawn_version() {
            if ending.outcome == Outcome::RolledBack {
                let note = "that version had been taken back, so it is stopped again";
                ending = Ending::new(Outcome::Failed, format!("{}; {note}", ending.detail));
            }
            let steps = Steps::new(change.undo_steps(facts));
            return Self { steps, purpose: Purpose::Undo(change, ending) };
        }
        // An upgrade rolls itself back, but `up` does not. A release's `up` follows its upgrade.
        let has_touched_services = is_up && (was_tried || change.subject != Subject::Config);
        if has_touched_services {
            if !change.is_first() {
                ending.outcome = Outcome::RolledBack;
            }
            let steps = Steps::new(change.undo_steps(facts));
            return Self { steps, purpose: Purpose::Undo(change, ending) };
        }
        let has_written_config = !matches!(step, Step::Download(_) | Step::WriteConfig(_));
        let steps = Steps::new(change.restore_config().filter(|_| has_written_config));
        Self { steps, purpose: Purpose::RestoreConfig(change, ending) }
    }
}

/// Makes `ending` at least as bad as `worst` if the steps that were to clean up have failed too.
fn after_recovery(ending: Ending, result: Result<(), Failure>, worst: Outcome) -> Ending {
    let Err(Failure { step, ending: second, .. }) = result else { return ending };
    let detail =
        format!("{}\nthen going back failed too, in {step}: {}", ending.detail, second.detail);
    Ending::new(ending.outcome.max(worst), detail)
}

fn note_trouble(change: &Change, ending: Ending, memory: &mut Memory) -> Ending {
    if ending.outcome >= Outcome::RollbackNeeded {
        memory.trouble = Some((change.generation, ending.clone()));
    }
    ending
}
