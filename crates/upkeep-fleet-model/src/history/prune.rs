//! Keeps a history small enough for one message, and lets old artifacts go.

use std::collections::BTreeSet;

use super::{Entry, History};
use crate::order::{MAX_CONFIG_BYTES, ProjectConfig};
use crate::roster::Roster;

/// How many deploys of one release to the same hosts are kept, for `fleet rollback`.
const KEPT_DEPLOYS: usize = 5;

const MAX_ENTRIES: usize = 200;

/// The most that the configs and selectors may hold together.
const MAX_BYTES: usize = 3 * MAX_CONFIG_BYTES;

impl History {
    pub(super) fn prune(&mut self, roster: &Roster) {
        let mut index = self.entries.len();
        while let Some(previous) = index.checked_sub(1) {
            index = previous;
            let later = self.entries[index + 1..].iter();
            if later.filter(|it| it.replaces(&self.entries[index])).count() >= KEPT_DEPLOYS {
                self.remove(index);
            }
        }
        if self.is_too_large() {
            self.shrink(roster);
        }
    }

    /// Drops the oldest entries, beginning with those that no host would catch up to.
    fn shrink(&mut self, roster: &Roster) {
        let latest = roster.hosts().flat_map(|host| self.latest_for(host.member));
        let in_use = BTreeSet::from_iter(latest.map(|entry| entry.goal.generation));
        while self.is_too_large() && self.entries.len() > 1 {
            let unused = self.entries.iter().position(|it| !in_use.contains(&it.goal.generation));
            self.remove(unused.unwrap_or(0));
        }
    }

    fn remove(&mut self, index: usize) {
        self.entries.remove(index);
        self.configs.retain(|key, _| self.entries.iter().any(|it| it.config == Some(*key)));
    }

    fn is_too_large(&self) -> bool {
        let configs = self.configs.values().map(ProjectConfig::size);
        let selectors = self.entries.iter().map(|entry| entry.selector.to_string().len());
        self.entries.len() > MAX_ENTRIES || configs.chain(selectors).sum::<usize>() > MAX_BYTES
    }
}

impl Entry {
    /// Whether this is a deploy of the same release as `earlier`, to at least the same hosts.
    fn replaces(&self, earlier: &Self) -> bool {
        let has_same_hosts = self.selector.is_everything() || self.selector == earlier.selector;
        has_same_hosts && !self.goal.is_rollback && self.release() == earlier.release()
    }
}
