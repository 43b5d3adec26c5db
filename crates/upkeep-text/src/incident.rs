//! Describes incident reports: the reminders and all-clears that stand in for repeated alarms.

use upkeep_core::alert::{IncidentReport, IncidentSubject, Resolution};
use upkeep_core::{Event, EventData, duration};

use crate::{alert, count};

/// For example, `web is still failing: 12 alarms in 30m00s, 11 new; last: web crashed: code 1`.
/// `None` if the event is not an incident report.
pub fn headline(event: &Event) -> Option<String> {
    let (EventData::IncidentReminder(report) | EventData::IncidentResolved(report)) =
        event.parse_data()?
    else {
        return None;
    };
    let subject = match &report.subject {
        IncidentSubject::Node(node) => node.to_string(),
        IncidentSubject::Supervision => "supervision".into(),
        IncidentSubject::Kind { kind, node: Some(node) } => format!("{kind} of {node}"),
        IncidentSubject::Kind { kind, node: None } => kind.clone(),
    };
    let state = match (report.resolution, &report.subject) {
        (None, IncidentSubject::Node(_)) => "is still failing",
        (None, IncidentSubject::Supervision) => "is still impaired",
        (None, IncidentSubject::Kind { .. }) => "keeps happening",
        (Some(Resolution::Recovered), _) => "has recovered",
        (Some(Resolution::Stopped), _) => "was stopped, which ends its incident",
        (Some(Resolution::Quiet), _) => "has stopped happening",
    };
    let mut line = format!("{subject} {state}: {}", alarm_count(&report));
    if report.resolution.is_none() {
        let last = alert::headline(&report.last.to_event(event));
        let new = if report.new > 0 { format!(", {} new", report.new) } else { String::new() };
        line += &format!("{new}; last: {last}");
    }
    Some(line)
}

/// For example, `12 alarms in 30m00s`.
pub fn alarm_count(report: &IncidentReport) -> String {
    let alarms = count(usize::try_from(report.count).unwrap_or(usize::MAX), "alarm");
    format!("{alarms} in {}", duration::format(report.duration))
}
