//! What a project's finished rollouts brought about, from which follows where each host should be.
//!
//! A host that missed a rollout gets a *catch-up* order, which names the latest deploy or rollback
//! of each release whose selector matches the host. If the host may have carried out a rollout that
//! then halted, the order also has it undo that rollout, which is called a *take-back*.

mod catch_up;
mod prune;
mod rollback;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use upkeep_core::{NodeName, RunId};

pub use self::rollback::RollbackError;
use crate::member::Member;
use crate::order::{Action, Artifact, Generation, Goal, ProjectConfig, ReleaseVersion};
use crate::rollout::RolloutRequest;
use crate::roster::Roster;
use crate::selector::Selector;
use crate::{HostName, Signable};

/// The record is named by the project.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// `None` until a rollout has ended.
    project: Option<RunId>,
    /// The generation of catch-up orders, which is above every order of the rollouts so far.
    generation: Generation,
    /// The deploys and rollbacks that succeeded, oldest first.
    entries: Vec<Entry>,
    /// Each config once, under the generation of the first entry that had it.
    configs: BTreeMap<Generation, ProjectConfig>,
    /// The hosts that were not seen to undo rollouts that halted, with those rollouts, oldest first.
    take_backs: BTreeMap<HostName, Vec<Generation>>,
}

impl Signable for History {
    const KIND: &'static str = "history";
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    goal: Goal,
    selector: Selector,
    /// A key of `History::configs`. A rollback has none if its version's config is unknown.
    config: Option<Generation>,
}

impl Entry {
    /// `None` if the config alone was deployed.
    fn release(&self) -> Option<&NodeName> {
        self.goal.release.as_ref().map(|release| &release.name)
    }
}

/// How a rollout ended.
pub(crate) struct Ending<'a> {
    pub request: &'a RolloutRequest,
    pub generation: Generation,
    pub has_succeeded: bool,
    pub not_taken_back: Vec<&'a HostName>,
}

impl History {
    pub fn generation(&self) -> Generation {
        self.generation
    }

    /// The files that a catch-up or a rollback may need. One may be named more than once.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        self.entries.iter().filter_map(|entry| entry.goal.release.as_ref()?.artifact.as_ref())
    }

    /// What the rollouts that match `member` deployed, oldest first. A release may come up again.
    pub(crate) fn releases_for(&self, member: &Member) -> impl Iterator<Item = &ReleaseVersion> {
        let entries = self.entries_for(member).into_iter();
        entries.filter_map(|entry| entry.goal.release.as_ref())
    }

    pub(crate) fn after(&self, ending: Ending<'_>, roster: &Roster) -> Self {
        let mut next = self.clone();
        next.project = Some(ending.request.project.clone());
        next.generation = ending.generation.of_catch_up();
        next.take_backs.retain(|name, _| match roster.host(name) {
            Some(host) => self.owes_take_back(host),
            None => !roster.members.contains_key(name),
        });
        for host in &ending.not_taken_back {
            next.take_backs.entry((*host).clone()).or_default().push(ending.generation);
        }
        if ending.has_succeeded {
            next.add(ending.request, ending.generation);
            next.prune(roster);
        }
        next
    }

    fn add(&mut self, request: &RolloutRequest, generation: Generation) {
        let (config, is_rollback) = match &request.action {
            Action::Deploy { config, .. } => (Some(config), false),
            Action::Rollback { config, .. } => (config.as_ref(), true),
            _ => return,
        };
        let config = config.map(|config| {
            let known = self.configs.iter().find(|(_, known)| *known == config);
            let key = known.map_or(generation, |(key, _)| *key);
            self.configs.insert(key, config.clone());
            key
        });
        let goal = Goal { generation, release: request.action.release().cloned(), is_rollback };
        self.entries.push(Entry { goal, selector: request.selector.clone(), config });
    }

    /// The entries whose selectors match `member`, oldest first.
    fn entries_for(&self, member: &Member) -> Vec<&Entry> {
        self.entries.iter().filter(|entry| entry.selector.matches(member)).collect()
    }

    fn config_of(&self, entry: &Entry) -> Option<&ProjectConfig> {
        self.configs.get(&entry.config?)
    }
}
