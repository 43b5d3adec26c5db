//! Reads the keys that say how a node is limited, watched and stopped. `Policy` holds the rules for
//! supervising a node, and `Spec` how to launch, probe and stop it.

use std::collections::BTreeSet;
use std::time::Duration;

use upkeep_core::{CriticalEnd, DEFAULT_WATCH_DELAY, NodeName, Policy, Spec, StopPolicy};
use upkeep_os::signal::Signal;

use super::command::command;
use super::globs;
use crate::document::{Parse, Table, Value};
use crate::env::Scope;
use crate::keys::{self, Key, Section};

const MAX_PROFILES: usize = 64;

pub(super) fn read(node: &Table<'_>, scope: &Scope<'_>, policy: &mut Policy, spec: &mut Spec) {
    policy.timeout = node.parse(keys::TIMEOUT);
    policy.leftovers = node.parse(keys::LEFTOVERS).unwrap_or_default();
    (policy.critical, policy.critical_on) =
        node.read(keys::IS_CRITICAL, critical).unwrap_or_default();
    policy.max_memory = node.read(keys::MAX_MEMORY, max_memory);
    policy.max_memory_of = node.parse(keys::MAX_MEMORY_OF).unwrap_or_default();
    policy.priority = node.parse(keys::PRIORITY).unwrap_or(policy.priority);
    policy.namespace = node.read(keys::NAMESPACE, namespace);
    if node.get(keys::SCHEDULE).is_some() {
        let help = "`up` turns on every schedule, whatever its profile; remove one of the two";
        node.reject_keys(&[keys::PROFILES], "a task with no `schedule`", help);
    }
    spec.watched = node.read(keys::RESTART_ON_CHANGE, globs::read).unwrap_or_default();
    policy.watches_files = !spec.watched.is_empty();
    spec.watches_gitignored = node.parse(keys::WATCH_GITIGNORED).unwrap_or_default();
    spec.watch_delay = node.parse(keys::WATCH_DELAY).filter(|delay| *delay != DEFAULT_WATCH_DELAY);
    if node.get(keys::MAX_MEMORY).is_none() {
        node.reject_keys(&[keys::MAX_MEMORY_OF], "`max_memory`", "add the limit, or remove this");
    }
    if node.get(keys::RESTART_ON_CHANGE).is_none() {
        let help = "add the globs to watch, or remove this";
        node.reject_keys(&[keys::WATCH_GITIGNORED, keys::WATCH_DELAY], "`restart_on_change`", help);
    }

    let Some(stop) = node.read(keys::STOP, |value| Table::new(value, Section::Stop)) else {
        return;
    };
    let default = StopPolicy::default();
    let (grace, max_drain) =
        bounds(&stop, (keys::STOP_GRACE, default.grace), (keys::STOP_MAX_DRAIN, default.max_drain));
    let silent_grace = stop.parse(keys::STOP_SILENT_GRACE).unwrap_or(default.silent_grace);
    let to = stop.parse(keys::STOP_TO).unwrap_or_default();
    policy.stop = StopPolicy { grace, silent_grace, max_drain, to };
    spec.stop_run = stop.read(keys::STOP_RUN, |value| command(value, scope));
    if let Some(signal) = stop.read(keys::STOP_SIGNAL, signal) {
        spec.stop_signal = signal;
    }
}

fn namespace(value: &Value<'_>) -> Option<NodeName> {
    let name = value.text()?.parse::<NodeName>();
    name.map_err(|error| value.error("`namespace` is not a valid name", error.to_string())).ok()
}

pub(super) fn profiles(value: &Value<'_>) -> Option<Vec<NodeName>> {
    let items = value.items();
    if items.len() > MAX_PROFILES {
        return value.reject(format!("a node may be in at most {MAX_PROFILES} profiles"), "");
    }
    let name = |item: &Value<'_>| {
        let name = item.text()?.parse::<NodeName>();
        name.map_err(|error| item.error("this is not a valid profile", error.to_string())).ok()
    };
    Some(Vec::from_iter(BTreeSet::from_iter(items.iter().filter_map(name))))
}

/// Reads `critical`: a flag, or a list of the ways of ending that take the project down.
fn critical(value: &Value<'_>) -> Option<(bool, Vec<CriticalEnd>)> {
    use CriticalEnd::{Blocked, Failure, Success};
    if !value.raw.is_array() {
        return Some((value.boolean()?, Vec::new()));
    }
    let ends = [("failure", Failure), ("blocked", Blocked), ("success", Success)];
    Some((false, value.items().iter().filter_map(|item| item.choice(&ends)).collect()))
}

fn max_memory(value: &Value<'_>) -> Option<u64> {
    match value.size()? {
        bytes if bytes >= 1 << 20 => Some(bytes),
        _ => value.reject("`max_memory` must be at least 1MiB", "give it a unit, as in \"512MiB\""),
    }
}

/// Reads a lower and an upper bound. If only one is set, the other's default is adjusted to fit.
pub(super) fn bounds<T: Parse<Output = Duration>>(
    table: &Table<'_>,
    (low_key, low_default): (&Key<T>, Duration),
    (high_key, high_default): (&Key<T>, Duration),
) -> (Duration, Duration) {
    match (table.parse(low_key), table.parse(high_key)) {
        (None, None) => (low_default, high_default),
        (Some(low), None) => (low, high_default.max(low)),
        (None, Some(high)) => (low_default.min(high), high),
        (Some(low), Some(high)) => {
            if let Some(value) = table.get(high_key).filter(|_| high < low) {
                let (low_key, high_key) = (low_key.name, high_key.name);
                let help = format!("raise `{high_key}`, or lower `{low_key}`");
                value.error(format!("`{high_key}` is shorter than `{low_key}`"), help);
            }
            (low, high)
        }
    }
}

fn signal(value: &Value<'_>) -> Option<String> {
    let help = "write its name, such as \"TERM\", \"INT\", \"QUIT\" or \"HUP\"";
    let Some(typed) = value.raw.as_str() else { return value.type_error("a name", help) };
    let name = typed.parse::<Signal>().ok().map(|signal| signal.name().into_owned());
    name.or_else(|| value.reject(format!("there is no signal named `{typed}`"), help))
}
