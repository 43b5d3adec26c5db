//! The status table.

use std::{
    path::Path,
    time::{Duration, SystemTime},
};

use console::Alignment::{Left, Right};
use jiff::tz::TimeZone;
use upkeep_client::{
    Driver, NodeStatus, Progress, Status, Timestamp,
    project::{Checkout, LocatedStatus, Namesake},
};
use upkeep_core::duration;

use super::{
    plain, size,
    style::{self, BAD, BOLD, DIM, WARN, paint},
    table,
};

pub fn table(LocatedStatus { status, checkout }: &LocatedStatus) -> String {
    let rows: Vec<_> = status.nodes.iter().map(row).collect();
    let has_notes = rows.iter().any(|[.., note]| !note.is_empty());
    let columns = [
        ("NAME", Left),
        ("STATE", Left),
        ("PID", Right),
        ("UPTIME", Right),
        ("RESTARTS", Right),
        ("PORT", Right),
        ("MEMORY", Right),
        ("LAST EXIT", Left),
        (if has_notes { "NOTE" } else { "" }, Left),
    ];
    let alerts = status.alerts.iter().filter_map(super::alert::remark);
    let alerts: String = alerts.map(|remark| format!("\n{}", paint(WARN, remark))).collect();
    let releases = status.releases.iter().map(super::releases::summary);
    let releases: String = releases.map(|line| format!("\n{line}")).collect();
    format!(
        "{}\n{}{releases}{alerts}",
        heading(status, &folder_suffix(checkout)),
        table::layout(columns, rows)
    )
}

/// What follows a run's name: its folder, if the name alone could mean another project.
pub fn folder_suffix(checkout: &Checkout) -> String {
    in_folder(checkout.folder.as_deref().filter(|_| !checkout.namesakes.is_empty()))
}

/// A line for each other project of the same name that is up.
pub fn namesakes_up(checkout: &Checkout) -> impl Iterator<Item = String> {
    checkout.namesakes.iter().filter(|it| it.up).map(|Namesake { run, folder, .. }| {
        format!(
            "another checkout is up: {run}{}; `--run {run}` names it",
            in_folder(folder.as_deref())
        )
    })
}

fn in_folder(folder: Option<&Path>) -> String {
    folder.map(|it| format!(" (in {})", plain(&it.to_string_lossy()))).unwrap_or_default()
}

fn heading(status: &Status, suffix: &str) -> String {
    let mut states: Vec<(_, usize)> = Vec::new();
    for node in &status.nodes {
        match states.iter_mut().find(|(state, _)| *state == node.state) {
            Some((_, count)) => *count += 1,
            None => states.push((node.state, 1)),
        }
    }
    states.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let counts: Vec<String> =
        states.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let needs_daemon = status.progress.is_none_or(|it| it == Progress::Running)
        && status.nodes.iter().any(|node| node.wanted || node.pid.is_some())
        || status.alerts.iter().any(|alert| alert.undelivered > 0);
    let daemon = match status.driver {
        Some(Driver::Silent) => {
            paint(BAD, "  The daemon does not answer: nothing is checked or restarted.")
        }
        Some(Driver::Absent) if needs_daemon => paint(
            WARN,
            "  No daemon runs: nothing is checked or restarted until `upkeep daemon start`.",
        ),
        _ => match (&status.unrecorded, &status.impaired) {
            (Some(cause), _) => {
                paint(BAD, format!("  Nothing is being recorded: {}", plain(cause)))
            }
            (None, Some(reason)) => paint(BAD, format!("  {}", plain(reason))),
            (None, None) => String::new(),
        },
    };
    let counts = if counts.is_empty() { "no nodes".into() } else { counts.join(", ") };
    format!(
        "{}{suffix}: {counts}{}{daemon}",
        paint(BOLD, &status.run),
        if daemon.is_empty() { "" } else { "." }
    )
}

fn row(node: &NodeStatus) -> [String; 9] {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| paint(DIM, "-"));
    let restarts = if node.restarts == 0 { paint(DIM, 0) } else { paint(WARN, node.restarts) };
    [
        node.name.to_string(),
        paint(style::of_state(node.state), node.state),
        or_dash(node.pid.map(|pid| pid.to_string())),
        or_dash(node.uptime_seconds.map(uptime)),
        restarts,
        or_dash(node.port.map(|port| port.to_string())),
        or_dash(node.memory_bytes.map(size)),
        or_dash(node.last_exit.map(super::exit)),
        note(node),
    ]
}

pub fn uptime(seconds: u64) -> String {
    duration::format(Duration::from_secs(seconds)).replace("0ms", "0s")
}

/// A task's next time, on the clocks that its schedule goes by.
fn next_time(time: Timestamp, zone: Option<&str>) -> String {
    let rules = zone.and_then(|name| TimeZone::get(name).ok());
    let rules = rules.or_else(|| TimeZone::try_system_with_tz_env(None).ok());
    let time = jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or_default();
    let time = time.to_zoned_datetime(rules.unwrap_or(TimeZone::UTC));
    format!("next at {}", time.strftime("%F %T %:Q"))
}

pub fn note(node: &NodeStatus) -> String {
    let version = node.instance.as_ref().and_then(|instance| instance.version.as_deref());
    let version = node.version.as_ref().map(|it| it.as_str()).or(version);
    let notes = [
        node.reason.clone(),
        node.next_run.map(|time| next_time(time, node.timezone.as_deref())),
        node.differs
            .as_ref()
            .filter(|it| !it.is_empty())
            .map(|it| format!("differs from the config: {}", it.join(", "))),
        node.status_text.clone(),
        version.map(|version| format!("version {version}")),
        (node.dropped_bytes > 0).then(|| format!("{} of output dropped", size(node.dropped_bytes))),
        node.best_effort.then(|| "its process tree is tracked by best effort".into()),
    ];
    plain(&notes.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
