//! One change that a rollout makes to a project on a host: what was there before it, and so the
//! steps that undo it. A release is an application whose versions upkeep deploys.

use std::collections::BTreeSet;

use derive_more::Display;
use serde::{Deserialize, Serialize};
use upkeep_core::NodeName;
use upkeep_core::upgrade::Version;

use super::memory::{Deployed, Memory};
use super::{Ending, Facts, Scope, Step};
use crate::order::{Generation, ProjectConfig, ReleaseVersion};
use crate::report::Outcome;

/// What a change brings to the host.
#[derive(Debug, Clone, PartialEq, Eq, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Subject {
    #[display("the config")]
    Config,
    #[display("version {version} of {name}")]
    Release { name: NodeName, version: Version },
    #[display("version {_0} of upkeep")]
    Daemon(Version),
}

impl Subject {
    pub fn of(release: Option<&ReleaseVersion>) -> Self {
        release
            .cloned()
            .map_or(Self::Config, |it| Self::Release { name: it.name, version: it.version })
    }

    pub fn release(&self) -> Option<&NodeName> {
        match self {
            Self::Release { name, .. } => Some(name),
            Self::Config | Self::Daemon(_) => None,
        }
    }

    pub fn version(&self) -> Option<&Version> {
        match self {
            Self::Release { version, .. } | Self::Daemon(version) => Some(version),
            Self::Config => None,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    pub generation: Generation,
    pub subject: Subject,
    /// The config that the change replaces. `None` if there was none, or it was the same.
    config_before: Option<ProjectConfig>,
    pub version_before: Option<Version>,
    pub deployed_before: Deployed,
    /// The services that somebody on the host had stopped.
    pub stopped_before: BTreeSet<NodeName>,
    pub wanted_before: BTreeSet<NodeName>,
    /// Whether nothing of the project was running or scheduled.
    was_down: bool,
    /// The releases whose first deploy had been taken back.
    #[serde(default)]
    withdrawn_before: BTreeSet<NodeName>,
}

impl Change {
    /// A change that is about to be made, and that stores `config`.
    pub fn new(
        generation: Generation,
        subject: Subject,
        config: Option<&ProjectConfig>,
        memory: &Memory,
        facts: &Facts,
    ) -> Self {
        let version_before = subject.release().and_then(|name| memory.live_version(name, facts));
        Self {
            generation,
            config_before: facts.config.clone().filter(|old| config.is_some_and(|new| new != old)),
            version_before: version_before.cloned(),
            deployed_before: memory.deployed(&subject),
            stopped_before: memory.stopped_locally(facts),
            wanted_before: facts.wanted(),
            was_down: facts.is_down(),
            withdrawn_before: memory.withdrawn_releases(facts),
            subject,
        }
    }

    /// Whether there is nothing to go back to, so that the change is undone by stopping it.
    pub fn is_first(&self) -> bool {
        match self.subject {
            Subject::Config => self.was_down,
            Subject::Release { .. } => self.version_before.is_none(),
            Subject::Daemon(_) => false,
        }
    }

    /// Whether the change is to a release whose first deploy had been taken back.
    pub fn follows_withdrawn_version(&self) -> bool {
        self.subject.release().is_some_and(|name| self.withdrawn_before.contains(name))
    }

    /// The `up` of this change, which starts no other release whose first deploy was taken back.
    pub fn up(&self, scope: Scope) -> Step {
        let mut without = self.withdrawn_before.clone();
        without.retain(|name| Some(name) != self.subject.release());
        Step::Up { scope, without }
    }

    /// A first config stays in the project's folder, so that the project's logs can be read there.
    pub fn restore_config(&self) -> Option<Step> {
        self.config_before.clone().map(Step::RestoreConfig)
    }

    pub fn undo_steps(&self, facts: &Facts) -> Vec<Step> {
        let restore = self.restore_config();
        let stop = |services| Scope::of(services).map(Step::Stop);
        let stop_again = stop(&self.stopped_before & &facts.wanted());
        // The old config is applied only if it differs, since a task that a service needs may rerun.
        let apply =
            |scope: Option<Scope>| scope.filter(|_| restore.is_some()).map(|it| self.up(it));
        let steps = match (&self.subject, &self.version_before) {
            (Subject::Daemon(_), _) => [Some(Step::RestoreDaemon), None, None],
            (_, None) if self.was_down => [Some(Step::Stop(Scope::Project)), restore, None],
            (Subject::Config, _) => {
                [restore.clone(), apply(Some(Scope::Project)), stop(self.stopped_before.clone())]
            }
            (Subject::Release { name, .. }, None) => {
                let started = &facts.wanted() - &self.wanted_before;
                let in_release = &facts.wanted_of(name) | &facts.scheduled_of(name);
                [stop(&started | &in_release), restore, None]
            }
            (Subject::Release { name, .. }, Some(before))
                if facts.current(name) == Some(before) =>
            {
                [restore.clone(), apply(Scope::of(facts.wanted_of(name))), stop_again]
            }
            (Subject::Release { name, .. }, Some(before)) => {
                let rollback = Step::Rollback { release: name.clone(), version: before.clone() };
                [restore, Some(rollback), stop_again]
            }
        };
        steps.into_iter().flatten().collect()
    }

    /// Why the change cannot be taken back: that would override what somebody on the host has done
    /// since, or what ran before is not known.
    pub fn obstacle(&self, memory: &Memory, facts: &Facts) -> Option<Ending> {
        let stopped_since = &memory.stopped_locally(facts) - &self.stopped_before;
        match (&self.subject, &self.version_before) {
            (Subject::Config, _) if !self.was_down && self.config_before.is_some() => {
                let detail = format!(
                    "the config was not taken back, because {} has been stopped on the host\n\
                     help: deploy the earlier config again",
                    stopped_since.first()?
                );
                Some(Ending::new(Outcome::RollbackNeeded, detail))
            }
            (Subject::Release { name, version }, before) => {
                let current = facts.current(name).filter(|&it| Some(it) != before.as_ref())?;
                if current != version {
                    let detail = format!("{name} has been moved to version {current} on the host");
                    return Some(Ending::new(Outcome::Held, detail));
                }
                // A package may have been installed, and running, before upkeep deployed a version.
                let was_running = !facts.services_of(name).is_disjoint(&self.wanted_before);
                if before.is_none() && was_running && facts.is_packaged(name) {
                    let detail = format!(
                        "{name} still has version {version}, because the version that ran before \
                         is not known\nhelp: deploy that version"
                    );
                    return Some(Ending::new(Outcome::RollbackNeeded, detail));
                }
                let before =
                    before.as_ref().filter(|_| facts.is_release_within(name, &stopped_since))?;
                let detail = format!(
                    "{name} still has version {version}, because it has been stopped on the host\n\
                     help: `upkeep rollback {name} --to {before}` there starts the earlier version"
                );
                Some(Ending::new(Outcome::RollbackNeeded, detail))
            }
            _ => None,
        }
    }
}
