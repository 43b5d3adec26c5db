//! Reads the keys that say how a node is restarted and stopped.

use std::time::Duration;

use upkeep_core::{Backoff, Leftovers, Policy, Restart, Spec, StopPolicy, StopTarget};
use upkeep_os::signal::Signal;

use super::{command, watch_globs};
use crate::{
    document::{Table, Value, keys},
    env::Scope,
};

const RESTART: [(&str, Restart); 3] =
    [("on-failure", Restart::OnFailure), ("always", Restart::Always), ("never", Restart::Never)];

const LEFTOVERS: [(&str, Leftovers); 2] = [("kill", Leftovers::Kill), ("keep", Leftovers::Keep)];

const STOP_TARGETS: [(&str, StopTarget); 2] =
    [("group", StopTarget::Group), ("main", StopTarget::Main)];

const MAX_RETRIES: u32 = 10_000;

pub(super) fn read(node: &Table<'_>, scope: &Scope<'_>, policy: &mut Policy, spec: &mut Spec) {
    policy.restart = node.read("restart", |it| it.choice(&RESTART)).unwrap_or_default();
    policy.backoff = node.read("backoff", backoff).unwrap_or_default();
    policy.max_restarts = node.read("max_restarts", |it| it.integer(0..=u32::MAX));
    policy.start_retries =
        node.read("start_retries", |it| it.integer(0..=MAX_RETRIES)).unwrap_or_default();
    policy.timeout = node.read("timeout", Value::positive_duration);
    policy.retries = node.read("retries", |it| it.integer(0..=MAX_RETRIES)).unwrap_or_default();
    policy.leftovers = node.read("leftovers", |it| it.choice(&LEFTOVERS)).unwrap_or_default();
    policy.critical = node.read("critical", Value::boolean).unwrap_or_default();
    policy.max_memory = node.read("max_memory", max_memory);
    policy.tty = node.read("tty", Value::boolean).unwrap_or_default();
    spec.watched = node.read("restart_on_change", watch_globs::read).unwrap_or_default();
    policy.watches_files = !spec.watched.is_empty();

    let Some(stop) = node.read("stop", |value| value.table(&keys::STOP)) else { return };
    policy.stop = stop_policy(&stop);
    spec.stop_run = stop.read("run", |value| command(value, scope));
    if let Some(signal) = stop.read("signal", signal) {
        spec.stop_signal = signal;
    }
}

fn max_memory(value: &Value<'_>) -> Option<u64> {
    match value.size()? {
        bytes if bytes >= 1 << 20 => Some(bytes),
        _ => value.reject("`max_memory` must be at least 1MiB", "give it a unit, as in \"512MiB\""),
    }
}

fn backoff(value: &Value<'_>) -> Option<Backoff> {
    let (table, default) = (value.table(&keys::BACKOFF)?, Backoff::default());
    let (min, max) =
        bounds(&table, Value::positive_duration, ("min", default.min), ("max", default.max));
    Some(Backoff { min, max })
}

fn stop_policy(stop: &Table<'_>) -> StopPolicy {
    let default = StopPolicy::default();
    let (grace, max_drain) =
        bounds(stop, Value::duration, ("grace", default.grace), ("max_drain", default.max_drain));
    let silent_grace = stop.read("silent_grace", Value::duration).unwrap_or(default.silent_grace);
    let to = stop.read("to", |it| it.choice(&STOP_TARGETS)).unwrap_or_default();
    StopPolicy { grace, silent_grace, max_drain, to }
}

/// Reads a lower and an upper bound. If only one is set, the other's default is adjusted to fit.
fn bounds<'a>(
    table: &Table<'a>,
    read: fn(&Value<'a>) -> Option<Duration>,
    (low_key, low_default): (&str, Duration),
    (high_key, high_default): (&str, Duration),
) -> (Duration, Duration) {
    match (table.read(low_key, read), table.read(high_key, read)) {
        (None, None) => (low_default, high_default),
        (Some(low), None) => (low, high_default.max(low)),
        (None, Some(high)) => (low_default.min(high), high),
        (Some(low), Some(high)) => {
            if let Some(value) = table.get(high_key).filter(|_| high < low) {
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
    match typed.parse::<Signal>() {
        Ok(signal) => Some(signal.name().into_owned()),
        Err(_) => value.reject(format!("there is no signal named `{typed}`"), help),
    }
}
