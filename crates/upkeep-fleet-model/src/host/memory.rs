//! What the fleet has done to a project on this host. Compared with the facts, it shows what
//! somebody on the host has done since.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use upkeep_core::NodeName;
use upkeep_core::upgrade::Version;

use super::change::{Change, Subject};
use super::{Ending, Facts};
use crate::order::Generation;

const MAX_FAILURES: usize = 100;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Memory {
    releases: BTreeMap<NodeName, Deployed>,
    /// The last rollout of the config alone that is in effect.
    config: Deployed,
    /// The last change that succeeded, until it is taken back.
    pub last_change: Option<Change>,
    /// The changes that were tried and failed, oldest first.
    failures: VecDeque<(Generation, Subject)>,
    /// The last change, if it failed and left something for a person to repair.
    pub trouble: Option<(Generation, Ending)>,
    /// The services that are stopped because the fleet has not started them yet, or because their
    /// first deploy failed or was taken back.
    withdrawn: BTreeSet<NodeName>,
}

/// Where the fleet last left a release, or the config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Deployed {
    /// The rollout that is in effect. It is zero if there is none.
    pub generation: Generation,
    pub version: Option<Version>,
}

impl Memory {
    /// Whether no rollout is in effect here.
    pub fn is_new(&self) -> bool {
        let mut all = self.releases.values().chain([&self.config]);
        all.all(|deployed| deployed.generation == Generation::default())
    }

    pub fn deployed(&self, subject: &Subject) -> Deployed {
        match subject {
            Subject::Release { name, .. } => self.releases.get(name).cloned().unwrap_or_default(),
            Subject::Config => self.config.clone(),
            Subject::Daemon(_) => Deployed::default(),
        }
    }

    /// The services that somebody on the host has stopped.
    pub fn stopped_locally(&self, facts: &Facts) -> BTreeSet<NodeName> {
        &facts.stopped() - &self.withdrawn
    }

    /// The release's current version, unless the fleet has taken back its first deploy.
    pub fn live_version<'a>(&self, release: &NodeName, facts: &'a Facts) -> Option<&'a Version> {
        facts.current(release).filter(|_| !facts.is_release_within(release, &self.withdrawn))
    }

    /// The releases whose first deploy was taken back. Each still has that deploy's version, which
    /// the fleet must not start again.
    pub fn withdrawn_releases(&self, facts: &Facts) -> BTreeSet<NodeName> {
        let is_withdrawn = |name: &&NodeName| {
            facts.current(name).is_some() && self.live_version(name, facts).is_none()
        };
        facts.releases.keys().filter(is_withdrawn).cloned().collect()
    }

    /// A version is the same in any rollout, but a config is known only by its rollout.
    pub fn has_failed(&self, generation: Generation, subject: &Subject) -> bool {
        self.failures.iter().any(|(failed_in, failed)| {
            failed == subject && (*subject != Subject::Config || *failed_in == generation)
        })
    }

    /// Forgets that the fleet stopped a service that has been started since.
    pub fn observe(&mut self, facts: &Facts) {
        self.withdrawn = &self.withdrawn - &facts.wanted();
    }

    /// The services outside any release that the fleet has yet to start.
    pub fn unstarted(&self, facts: &Facts) -> BTreeSet<NodeName> {
        let is_plain =
            |name: &&NodeName| facts.services.get(*name).is_some_and(|it| it.release.is_none());
        self.withdrawn.iter().filter(is_plain).cloned().collect()
    }

    pub fn note_success(&mut self, change: Change, facts: &Facts) {
        self.note_withdrawn(&change, facts);
        if let Some(release) = change.subject.release() {
            // The upgrade has started these, so only somebody on the host can have stopped them.
            self.withdrawn = &self.withdrawn - &facts.services_of(release);
        }
        let version = change.subject.version().cloned();
        self.set_deployed(&change.subject, Deployed { generation: change.generation, version });
        self.failures.retain(|(_, failed)| *failed != change.subject);
        (self.last_change, self.trouble) = (Some(change), None);
    }

    pub fn note_failure(&mut self, change: &Change) {
        if self.failures.len() == MAX_FAILURES {
            self.failures.pop_front();
        }
        self.failures.push_back((change.generation, change.subject.clone()));
    }

    pub fn note_undone(&mut self, change: &Change, facts: &Facts) {
        let mut earlier = change.deployed_before.clone();
        if let Subject::Release { name, .. } = &change.subject
            && (earlier.version.is_none() || change.version_before.is_none())
        {
            // Otherwise the fleet's own undoing would look like a local change.
            earlier.version = facts.current(name).cloned();
        }
        self.set_deployed(&change.subject, earlier);
        self.last_change.take_if(|last| last.generation == change.generation);
        self.note_withdrawn(change, facts);
    }

    /// The services that a change has added, and left stopped, were not stopped locally.
    pub fn note_withdrawn(&mut self, change: &Change, facts: &Facts) {
        self.withdrawn = &(&facts.stopped() - &change.stopped_before) - &change.wanted_before;
    }

    fn set_deployed(&mut self, subject: &Subject, deployed: Deployed) {
        match subject {
            Subject::Release { name, .. } => drop(self.releases.insert(name.clone(), deployed)),
            Subject::Config => self.config = deployed,
            Subject::Daemon(_) => {}
        }
    }
}
