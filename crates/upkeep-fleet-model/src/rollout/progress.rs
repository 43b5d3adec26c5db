//! A rollout as people and programs see it: in `--json`, `fleet status` and the dashboard.

use derive_more::Display;
use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::upgrade::Version;
use upkeep_core::{NodeName, RunId, Timestamp};

use super::{Halt, HostState, Rollout, Stage, Target};
use crate::HostName;
use crate::order::{Action, Generation};
use crate::report::Outcome;

/// The exit code of a rollout that succeeded on every host but those that it left out.
const EXIT_SKIPPED: u8 = 5;

/// How many hosts a `detail` names.
const MAX_NAMED_HOSTS: usize = 5;

/// How far a rollout has come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "FleetRollout")]
pub struct RolloutProgress {
    /// The project that the rollout changes.
    pub project: RunId,
    /// Identifies the rollout. A later rollout of the project has a higher generation.
    pub generation: Generation,
    /// What the rollout does to each host.
    pub kind: RolloutKind,
    /// The release that is deployed or rolled back, if any.
    pub release: Option<NodeName>,
    /// The version that the hosts are to run, if the rollout changes that.
    pub version: Option<Version>,
    /// What `--on` said. It is empty if every host was chosen.
    pub on: String,
    /// Where the rollout is.
    pub state: RolloutState,
    /// For people: what is happening or has happened, and what to do about it.
    pub detail: String,
    /// The exit code of the command, once the rollout has finished.
    pub exit_code: Option<u8>,
    /// When the rollout started.
    pub started_at: Timestamp,
    /// When the rollout finished.
    pub finished_at: Option<Timestamp>,
    /// Every host that was chosen, by name.
    pub hosts: Vec<HostProgress>,
}

/// What a rollout does to each host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RolloutKind {
    /// `fleet deploy`.
    #[display("deploy")]
    Deploy,
    /// `fleet rollback`.
    #[display("rollback")]
    Rollback,
    /// `fleet restart`.
    #[display("restart")]
    Restart,
    /// `fleet daemon upgrade`.
    #[display("daemon upgrade")]
    DaemonUpgrade,
}

/// Where a rollout is. The last four are final.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "FleetRolloutState")]
pub enum RolloutState {
    /// The canary or a batch is at work.
    #[display("running")]
    Running,
    /// The canary has succeeded, and the rollout waits for `fleet approve`.
    #[display("awaiting approval")]
    AwaitingApproval,
    /// A host that the rollout needs is unreachable, or no machine is driving the rollout.
    #[display("paused")]
    Paused,
    /// The rollout has halted, and the hosts that it changed are undoing that.
    #[display("being taken back")]
    TakingBack,
    /// Every host succeeded, apart from any that were left out.
    #[display("succeeded")]
    Succeeded,
    /// A host failed, or every host was left out.
    #[display("failed")]
    Failed,
    /// An operator cancelled the rollout.
    #[display("cancelled")]
    Cancelled,
    /// The hosts have later orders than the rollout's.
    #[display("superseded")]
    Superseded,
}

/// One host's part in a rollout.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "RolloutHost")]
pub struct HostProgress {
    /// The host's name.
    pub name: HostName,
    /// Where the host is in the rollout.
    pub state: HostState,
    /// How the order, or its take-back, failed on this host.
    pub failure: Option<Outcome>,
    /// Why the host failed or was left out. It is empty otherwise.
    pub detail: String,
    /// Whether the host is in a state that only a person can put right.
    pub needs_person: bool,
    /// Since when the rollout has been waiting for the host to become reachable.
    pub lost_since: Option<Timestamp>,
}

impl RolloutProgress {
    pub fn count(&self, state: HostState) -> usize {
        self.hosts.iter().filter(|host| host.state == state).count()
    }
}

impl Rollout {
    pub fn progress(&self) -> RolloutProgress {
        let action = &self.request.action;
        let release = action.release();
        let (kind, version) = match action {
            Action::UpgradeDaemon { version, .. } => (RolloutKind::DaemonUpgrade, Some(version)),
            Action::Restart { .. } => (RolloutKind::Restart, None),
            Action::Rollback { release, .. } => (RolloutKind::Rollback, Some(&release.version)),
            _ => (RolloutKind::Deploy, release.map(|release| &release.version)),
        };
        let hosts = self.targets.iter().map(|(name, target)| HostProgress {
            name: name.clone(),
            state: target.state,
            failure: target.failure,
            detail: target.detail.clone(),
            needs_person: target.needs_person(),
            lost_since: target.lost_since,
        });
        RolloutProgress {
            project: self.project().clone(),
            generation: self.generation,
            kind,
            release: release.map(|release| release.name.clone()),
            version: version.cloned(),
            on: self.request.selector.to_string(),
            state: self.state(),
            detail: self.detail(),
            exit_code: self.is_finished().then(|| self.exit_code()),
            started_at: self.started_at,
            finished_at: self.finished_at,
            hosts: hosts.collect(),
        }
    }

    pub fn state(&self) -> RolloutState {
        match (self.stage, &self.halt) {
            (Stage::Running, _) | (Stage::Finishing, None) => RolloutState::Running,
            (Stage::AwaitingApproval, _) => RolloutState::AwaitingApproval,
            (Stage::Paused, _) => RolloutState::Paused,
            (Stage::TakingBack | Stage::Finishing, _) => RolloutState::TakingBack,
            (Stage::Finished, None) => RolloutState::Succeeded,
            (Stage::Finished, Some(Halt::Cancelled)) => RolloutState::Cancelled,
            (Stage::Finished, Some(Halt::Superseded)) => RolloutState::Superseded,
            (Stage::Finished, Some(_)) => RolloutState::Failed,
        }
    }

    /// The worst host's code, in the order 9, 8, 4, 1, 5. A rollout that halted has at least 1.
    fn exit_code(&self) -> u8 {
        let setbacks = self.targets.values().filter_map(Target::setback);
        match setbacks.chain(self.halt.as_ref().map(|_| Outcome::Failed)).max() {
            Some(worst) => worst.exit_code(),
            None if self.targets.values().any(Target::is_left_out) => EXIT_SKIPPED,
            None => 0,
        }
    }

    fn detail(&self) -> String {
        let project = self.project();
        let done = format!("{} of {}", self.count(HostState::Succeeded), self.targets.len());
        match (&self.halt, self.stage) {
            (Some(halt), _) => format!("{}{}", halt.describe(), self.describe_take_back()),
            (None, Stage::AwaitingApproval) => format!(
                "succeeded on {done} hosts; `upkeep fleet approve {project}` goes on, and \
                 `upkeep fleet cancel {project}` takes it back"
            ),
            (None, Stage::Paused) => format!(
                "waiting until {} can be reached; `upkeep fleet resume {project} --skip HOST` goes \
                 on without a host, and `upkeep fleet cancel {project}` takes the rollout back",
                list(self.lost_hosts())
            ),
            (None, _) => {
                let left_out = self.targets.iter().filter(|(_, target)| target.is_left_out());
                let skipped = clause("skipped", left_out.map(|(name, _)| name));
                format!("succeeded on {done} hosts{skipped}")
            }
        }
    }

    fn describe_take_back(&self) -> String {
        let needing_person = (self.targets.iter())
            .filter(|(_, it)| it.needs_person() && it.state != HostState::TakeBackPending);
        [
            clause("took back", self.hosts_in(HostState::TakenBack)),
            clause("taking back", self.hosts_in(HostState::TakingBack)),
            clause("has yet to take back", self.hosts_in(HostState::TakeBackPending)),
            clause("a person is needed on", needing_person.map(|(name, _)| name)),
        ]
        .concat()
    }
}

impl Halt {
    fn describe(&self) -> String {
        match self {
            Self::Failed(host) => format!("failed on {host}"),
            Self::Cancelled => "cancelled by an operator".into(),
            Self::NoHostLeft => "every host was skipped".into(),
            Self::Elsewhere => "halted by another operator, whose record NATS has lost".into(),
            Self::Superseded => "another operator has ended or replaced it".into(),
        }
    }
}

/// Such as `; skipped web1, web2`, or nothing if there are no hosts.
fn clause<'a>(words: &str, hosts: impl Iterator<Item = &'a HostName>) -> String {
    match list(hosts) {
        names if names.is_empty() => names,
        names => format!("; {words} {names}"),
    }
}

fn list<'a>(mut hosts: impl Iterator<Item = &'a HostName>) -> String {
    let named = Vec::from_iter(hosts.by_ref().take(MAX_NAMED_HOSTS).map(HostName::as_str));
    match hosts.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}
