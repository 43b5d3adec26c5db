//! Reads `timezone`, the time zone of a task's `schedule` or a service's `restart_schedule`.

use jiff::tz::{self, TimeZone};
use upkeep_core::Node;

use crate::document::{Table, Value};
use crate::keys;
use crate::outline::NodeOutline;

/// Longer than any name in the time zone database.
const MAX_NAME: usize = 64;

pub(super) fn of_node(node: &NodeOutline<'_>) -> Option<String> {
    let table = &node.table;
    let has_schedule = table.get(keys::SCHEDULE).or(table.get(keys::RESTART_SCHEDULE)).is_some();
    let Some(value) = table.get(keys::TIMEZONE) else {
        let of_included = node.included_default(keys::DEFAULT_TIMEZONE).and_then(read);
        return of_included.filter(|_| has_schedule);
    };
    if !has_schedule && !table.had_unknown_key {
        let help = "add a `schedule` or `restart_schedule`; for the program's clock, set `env.TZ`";
        value.error_at_key("`timezone` is the zone of a schedule, and this node has none", help);
        return None;
    }
    read(value)
}

/// Gives the project's `timezone` to each scheduled node that has none of its own.
pub(crate) fn apply_default(top: &Table<'_>, nodes: &mut [Node]) {
    let default = top.read(keys::DEFAULT_TIMEZONE, read);
    let has_schedule =
        |node: &Node| node.schedule.is_some() || node.policy.restart_schedule.is_some();
    for node in nodes.iter_mut().filter(|node| has_schedule(node) && node.timezone.is_none()) {
        node.timezone.clone_from(&default);
    }
}

/// Returns the name as the time zone database spells it.
fn read(value: &Value<'_>) -> Option<String> {
    let name = Some(value.non_empty_text()?).filter(|name| name.len() <= MAX_NAME);
    let zone = name.and_then(|name| TimeZone::get(name).ok());
    if let Some(name) = zone.as_ref().and_then(TimeZone::iana_name) {
        return Some(name.into());
    }
    let known = Vec::from_iter(tz::db().available().map(|name| name.to_string()));
    let names = known.iter().map(String::as_str);
    let help = match name.and_then(|name| value.diagnostics.suggest(name, names)) {
        _ if known.is_empty() => "this machine has no time zone database; install tzdata".into(),
        Some(suggestion) => suggestion,
        None => "write an IANA name, such as \"Europe/Berlin\" or \"UTC\"".into(),
    };
    value.reject("`timezone` is not a time zone that this machine knows", help)
}
