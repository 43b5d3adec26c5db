//! One-line summaries of events, which alerts send and commands print, and the health of an alert.

use upkeep_core::Event;
use upkeep_core::alert::AlertStatus;

use crate::{count, event, join, local_time, single_line};

/// An event in one line, such as `web crashed: code 1 after 3s; restarts now`.
pub fn headline(event: &Event) -> String {
    if let Some(headline) = crate::incident::headline(event) {
        return headline;
    }
    let what = match (&event.node, event.kind.as_str()) {
        // The detail starts with the outcome.
        (Some(node), "node-settled") => return format!("{node} {}", event::detail(event)),
        (Some(node), "service-over-memory") => {
            return format!("{node} is {}", event::detail(event));
        }
        (Some(node), "schedule-skipped") => format!("{node} skipped a run"),
        (Some(node), "signal-sent") => format!("{node} was sent a signal"),
        (Some(node), "service-start-failed") => format!("{node} did not start"),
        (Some(node), "service-unresponsive") => format!("{node} is not responding"),
        (Some(node), "stop-failed") => format!("{node} could not be stopped"),
        (Some(node), kind) => {
            let verb = kind.trim_start_matches("service-").trim_start_matches("node-");
            format!("{node} {}", verb.replace('-', " "))
        }
        (None, kind) => kind.replace('-', " "),
    };
    let line = format!("{what}: {}", event::detail(event));
    let is_command = event.kind.ends_with("-requested") || event.kind == "signal-sent";
    let by = if is_command { event::requester(event) } else { "".into() };
    format!("{}{by}", line.trim_end_matches([':', ' ']))
}

/// Describes an alert's delivery problems, or returns `None` if it has none.
pub fn problem(alert: &AlertStatus) -> Option<String> {
    let events = |number: u64| count(usize::try_from(number).unwrap_or(usize::MAX), "event");
    let failing = alert.failing_since.zip(alert.error.as_deref());
    let remarks = [
        failing.map(|(since, why)| format!("failing since {}: {why}", local_time(since))),
        (alert.undelivered > 0).then(|| format!("{} undelivered", events(alert.undelivered))),
        (alert.lost > 0).then(|| format!("{} lost", events(alert.lost))),
        alert.rejection.as_deref().map(|why| format!("last rejection: {why}")),
        alert.heartbeat_error.as_deref().map(|why| format!("heartbeat failing: {why}")),
    ];
    let remarks = single_line(&join(remarks, "; "));
    (!remarks.is_empty()).then(|| format!("alert {}: {remarks}", alert.name))
}
