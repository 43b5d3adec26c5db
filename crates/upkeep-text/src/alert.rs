//! One-line summaries of events, which alerts send and commands print, and the health of an alert.

use upkeep_core::alert::{AlertStatus, FleetProblem, IncidentReport, IncidentSubject, Resolution};
use upkeep_core::{Event, EventData, InstanceId, duration};

use crate::{count, event, join, local_time, single_line};

/// An event in one line, such as `web crashed: code 1 after 3s; restarts now`.
pub fn headline(event: &Event) -> String {
    if let Some(headline) = incident_headline(event) {
        return headline;
    }
    let what = match (event.node.as_ref().map(InstanceId::primary), event.kind.as_str()) {
        // The detail starts with the outcome.
        (Some(node), "node-settled") => return format!("{node} {}", event::detail(event)),
        (Some(node), "service-over-memory") => {
            return format!("{node} is {}", event::detail(event));
        }
        (Some(node), "replacement-progress" | "standby-released") => node.to_string(),
        (Some(node), kind) if kind.starts_with("worker") => node.to_string(),
        (Some(node), "schedule-skipped") => format!("{node} skipped a run"),
        (Some(node), "signal-sent") => format!("{node} was sent a signal"),
        (Some(node), "service-start-failed") => format!("{node} did not start"),
        (Some(node), "service-unresponsive") => format!("{node} is not responding"),
        (Some(node), "secrets-reused") => format!("{node} restarts with its last secrets"),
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

/// An incident report is a reminder or all-clear that stands in for repeated alarms, such as
/// `web is still failing: 12 alarms in 30m00s, 11 new; last: web crashed: code 1`.
fn incident_headline(event: &Event) -> Option<String> {
    let (EventData::IncidentReminder(report) | EventData::IncidentResolved(report)) =
        event.parse_data()?
    else {
        return None;
    };
    let subject = match &report.subject {
        IncidentSubject::Node(node) => node.to_string(),
        IncidentSubject::Supervision => "supervision".into(),
        IncidentSubject::Fleet(FleetProblem::Nats) => "NATS".into(),
        IncidentSubject::Fleet(FleetProblem::Host(host)) => format!("host {host}"),
        IncidentSubject::Fleet(FleetProblem::Hosts) => "the outage of many hosts".into(),
        IncidentSubject::Fleet(FleetProblem::PausedRollout(project)) => {
            format!("the rollout of {project}")
        }
        IncidentSubject::Kind { kind, node: Some(node) } => format!("{kind} of {node}"),
        IncidentSubject::Kind { kind, node: None } => kind.clone(),
    };
    let state = match (report.resolution, &report.subject) {
        (resolution, IncidentSubject::Fleet(problem)) => fleet_state(problem, resolution),
        (None, IncidentSubject::Node(_)) => "is still failing",
        (None, IncidentSubject::Supervision) => "is still impaired",
        (None, IncidentSubject::Kind { .. }) => "keeps happening",
        (Some(Resolution::Recovered), _) => "has recovered",
        (Some(Resolution::Stopped), _) => "was stopped, which ends its incident",
        (Some(Resolution::Quiet), _) => "has stopped happening",
    };
    let mut line = format!("{subject} {state}: {}", alarm_count(&report));
    if report.resolution.is_none() {
        let last = headline(&report.last.to_event(event));
        let new = if report.new > 0 { format!(", {} new", report.new) } else { String::new() };
        line += &format!("{new}; last: {last}");
    }
    Some(line)
}

fn fleet_state(problem: &FleetProblem, resolution: Option<Resolution>) -> &'static str {
    match (resolution, problem) {
        (Some(Resolution::Stopped), _) => "is no longer monitored, which ends its incident",
        (None, FleetProblem::Nats | FleetProblem::Host(_)) => "is still unreachable",
        (Some(_), FleetProblem::Nats | FleetProblem::Host(_)) => "has recovered",
        (None, FleetProblem::Hosts) => "goes on for some of them",
        (Some(_), FleetProblem::Hosts) => "is over",
        (None, FleetProblem::PausedRollout(_)) => "is still paused",
        (Some(_), FleetProblem::PausedRollout(_)) => "is no longer paused",
    }
}

/// For example, `12 alarms in 30m00s`.
pub(crate) fn alarm_count(report: &IncidentReport) -> String {
    let alarms = count(usize::try_from(report.count).unwrap_or(usize::MAX), "alarm");
    format!("{alarms} in {}", duration::format(report.duration))
}
