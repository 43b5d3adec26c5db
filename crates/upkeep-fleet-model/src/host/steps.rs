//! The steps that a host's agent carries out, and how a list of them is run in turn.
//!
//! After a kill, nobody knows whether the step in hand was taken. Most steps are simply taken
//! again. An upgrade may run a migration, and a restart may run a task, so those two are repeated
//! only if the host's journal shows no trace of them.

use std::collections::{BTreeSet, VecDeque};

use derive_more::Display;
use serde::{Deserialize, Serialize};
use upkeep_core::upgrade::{Status, UpgradeRecord, Version};
use upkeep_core::{InstanceId, NodeName, Timestamp};

use super::{Ending, Facts, Progress};
use crate::order::{Artifact, ProjectConfig, ReleaseVersion};
use crate::report::Outcome;

#[derive(Debug, Clone, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// Copies an artifact to the host, and checks its hash.
    #[display("downloading {}", _0.file_name)]
    Download(Artifact),
    /// Checks a config that an operator has sent, and stores it in the project's folder.
    #[display("storing the config")]
    WriteConfig(ProjectConfig),
    /// Puts back the config that the project's folder had.
    #[display("restoring the earlier config")]
    RestoreConfig(ProjectConfig),
    /// Requests `upkeep upgrade`.
    #[display("upgrading {} to version {}", _0.name, _0.version)]
    Upgrade(ReleaseVersion),
    /// Requests `upkeep rollback --to`.
    #[display("rolling {release} back to version {version}")]
    Rollback { release: NodeName, version: Version },
    /// Runs `upkeep up`. It leaves out the releases in `without`, those that have no version yet,
    /// and whatever needs one of either.
    #[display("applying the config")]
    Up { scope: Scope, without: BTreeSet<NodeName> },
    /// Runs `upkeep down` or `upkeep stop`.
    #[display("stopping what was not running before")]
    Stop(Scope),
    #[display("restarting")]
    Restart(Vec<InstanceId>),
    /// Keeps a copy of upkeep's binary, and requests `upkeep daemon upgrade`.
    #[display("upgrading upkeep to version {version}")]
    UpgradeDaemon { version: Version, artifact: Artifact },
    /// Requests `upkeep daemon upgrade` to the copy.
    #[display("going back to the earlier upkeep")]
    RestoreDaemon,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Project,
    /// Never empty.
    Services(BTreeSet<NodeName>),
}

impl Scope {
    pub(super) fn of(services: BTreeSet<NodeName>) -> Option<Self> {
        (!services.is_empty()).then_some(Self::Services(services))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StepError {
    /// The step changed nothing.
    Refused(String),
    Failed(String),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Steps {
    pub queue: VecDeque<Step>,
    /// Set once the first step in the queue has been handed out.
    attempt: Option<Attempt>,
}

/// What the journal showed before a step was handed out, and what the agent has said of the step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Attempt {
    /// When the previous upgrade of the same thing began.
    previous_upgrade: Option<Timestamp>,
    last_launch: u64,
    result: Option<Result<(), StepError>>,
}

pub(super) struct Failure {
    pub step: Step,
    pub ending: Ending,
    /// Whether the step was turned down, and so changed nothing.
    pub is_refused: bool,
}

type StepProgress = Progress<Result<(), Failure>>;

impl Steps {
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { queue: steps.into_iter().collect(), attempt: None }
    }

    pub fn is_downloading(&self) -> bool {
        matches!(self.queue.front(), Some(Step::Download(_)))
    }

    pub fn advance(&mut self, facts: &Facts) -> StepProgress {
        while let Some(step) = self.queue.front() {
            let attempt = self.attempt.get_or_insert_with(|| Attempt {
                previous_upgrade: step.record(facts).map(|record| record.started_at),
                last_launch: facts.launches.values().copied().max().unwrap_or_default(),
                result: None,
            });
            match attempt.judge(step, facts) {
                Progress::Ended(Ok(())) => self.attempt = None,
                progress => return progress,
            }
            self.queue.pop_front();
        }
        Progress::Ended(Ok(()))
    }

    pub fn finish(&mut self, result: Result<(), StepError>) {
        if let Some(attempt) = &mut self.attempt {
            attempt.result = Some(result);
        }
    }
}

impl Attempt {
    fn judge(&self, step: &Step, facts: &Facts) -> StepProgress {
        let is_new = |record: &&UpgradeRecord| Some(record.started_at) != self.previous_upgrade;
        if let Some(record) = step.record(facts).filter(is_new) {
            return step.judge_record(record);
        }
        match (&self.result, step) {
            (Some(Ok(())), _) if step.is_upgrade() => {
                step.fail(Outcome::Failed, "the daemon did not record the upgrade", false)
            }
            (Some(Ok(())), _) => Progress::Ended(Ok(())),
            (Some(Err(error)), _) => {
                step.fail(Outcome::Failed, error, matches!(error, StepError::Refused(_)))
            }
            (None, Step::Restart(names)) => self.restart(step, names, facts),
            (None, _) => Progress::Do(step.clone()),
        }
    }

    /// Once a restart has begun, the daemon completes it, and `up` only waits for the services.
    fn restart(&self, step: &Step, names: &[InstanceId], facts: &Facts) -> StepProgress {
        let nodes = BTreeSet::from_iter(names.iter().map(|name| name.node().clone()));
        let has_begun = nodes.iter().any(|node| facts.launches.get(node) > Some(&self.last_launch));
        if !has_begun {
            Progress::Do(step.clone())
        } else if nodes.is_subset(&facts.wanted()) {
            Progress::Do(Step::Up { scope: Scope::Services(nodes), without: BTreeSet::new() })
        } else {
            let detail = "the agent was interrupted, and did not see how the restart ended";
            step.fail(Outcome::Failed, detail, false)
        }
    }
}

impl Step {
    /// Whether the daemon carries the step out by itself, and keeps a record of it.
    pub(super) fn is_upgrade(&self) -> bool {
        self.target().is_some() || matches!(self, Self::UpgradeDaemon { .. } | Self::RestoreDaemon)
    }

    /// The release that the step moves, and to which version.
    fn target(&self) -> Option<(&NodeName, &Version)> {
        match self {
            Self::Upgrade(ReleaseVersion { name, version, .. }) => Some((name, version)),
            Self::Rollback { release, version } => Some((release, version)),
            _ => None,
        }
    }

    /// The latest upgrade of what this step upgrades.
    fn record<'a>(&self, facts: &'a Facts) -> Option<&'a UpgradeRecord> {
        match self.target() {
            Some((release, _)) => facts.last_upgrade(release),
            None => facts.daemon_upgrade.as_ref().filter(|_| self.is_upgrade()),
        }
    }

    /// `record` is of an upgrade that began after this step was handed out.
    fn judge_record(&self, record: &UpgradeRecord) -> StepProgress {
        let detail = record.detail.clone().unwrap_or_else(|| self.to_string());
        let outcome = match record.status {
            Status::Success => Outcome::Success,
            Status::Failed => Outcome::Failed,
            Status::RolledBack => Outcome::RolledBack,
            Status::RollbackNeeded => Outcome::RollbackNeeded,
            Status::RollbackCriticalFailed => Outcome::RollbackCriticalFailed,
            _ => return Progress::Wait(detail),
        };
        match (self.target(), &record.target_version) {
            (Some((release, ours)), Some(theirs)) if ours != theirs => {
                let detail = format!(
                    "somebody on the host moved {release} to version {theirs} meanwhile: {detail}"
                );
                self.fail(outcome.max(Outcome::Failed), detail, true)
            }
            _ if outcome == Outcome::Success => Progress::Ended(Ok(())),
            _ => self.fail(outcome, detail, false),
        }
    }

    fn fail(&self, outcome: Outcome, detail: impl ToString, is_refused: bool) -> StepProgress {
        let ending = Ending::new(outcome, detail.to_string());
        Progress::Ended(Err(Failure { step: self.clone(), ending, is_refused }))
    }
}
