//! Reads `prune`: how long to keep finished task runs, and stopped services from the command line.

use std::time::Duration;

use upkeep_core::{Project, PruneLimits, PrunePolicy};

use crate::document::{self, Table, Value};
use crate::files::Selection;
use crate::keys::{self, Section};

/// A command needs time to start following the run that it created.
const MIN_AGE: Duration = Duration::from_secs(1);

/// Reads only `prune` from a project's files. Returns `None` if they or the setting are invalid.
pub(crate) fn read_of_project(project: &Project) -> Option<PrunePolicy> {
    let selection = Selection::on_disk(project.file.as_deref()?, &project.overrides);
    let policy = document::read_project(selection, |document| {
        let entries = document.root.entries("")?;
        let value = entries.into_iter().find(|entry| entry.key == keys::PRUNE.name);
        value.map_or(Some(PrunePolicy::default()), |value| read(&value))
    });
    policy.ok()?
}

pub(crate) fn read(value: &Value<'_>) -> Option<PrunePolicy> {
    let default = PrunePolicy::default();
    if let Some(enabled) = value.raw.as_bool() {
        return Some(PrunePolicy { enabled, ..default });
    }
    let table = Table::new(value, Section::Prune)?;
    let limits = |age_key, keep_key, default: PruneLimits| PruneLimits {
        max_age: table.read(age_key, age).unwrap_or(default.max_age),
        keep: table.parse(keep_key).unwrap_or(default.keep),
    };
    let succeeded = limits(keys::PRUNE_MAX_AGE, keys::PRUNE_KEEP, default.succeeded);
    // Raising only `max_age` or `keep` must not make failed runs the first to be pruned.
    let at_least = PruneLimits {
        max_age: default.failed.max_age.max(succeeded.max_age),
        keep: default.failed.keep.max(succeeded.keep),
    };
    let failed = limits(keys::PRUNE_FAILED_MAX_AGE, keys::PRUNE_FAILED_KEEP, at_least);
    let shortest = succeeded.max_age.min(failed.max_age);
    let min_age = table.read(keys::PRUNE_MIN_AGE, |value| match age(value)? {
        age if age > shortest => {
            value.reject("`min_age` is longer than a maximum age", "lower it, or raise `max_age`")
        }
        age => Some(age),
    });
    let min_age = min_age.unwrap_or(default.min_age.min(shortest));
    Some(PrunePolicy { enabled: true, min_age, succeeded, failed })
}

fn age(value: &Value<'_>) -> Option<Duration> {
    match value.duration()? {
        age if age < MIN_AGE => value.reject(
            format!("`{}` must be at least \"1s\"", value.key),
            "to keep everything, write `prune = false`",
        ),
        age => Some(age),
    }
}
