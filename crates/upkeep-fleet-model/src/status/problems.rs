//! What is wrong on a host, in words, from the host's report.

use upkeep_core::error_text::{escape, truncate_middle};
use upkeep_core::{Driver, Kind, NodeStatus, State, Status};

use crate::report::{Outcome, Report};

const MAX_PROBLEMS: usize = 20;
const MAX_PROBLEM_BYTES: usize = 1000;

/// The most serious come first. Each is one line that is safe to print.
pub(super) fn of(report: &Report) -> Vec<String> {
    let upgrades = report.runs.iter().flat_map(failed_upgrades);
    let daemon = match report.driver {
        Some(Driver::Active) => None,
        Some(Driver::Silent) => Some("the daemon is not responding".into()),
        Some(_) => Some("no daemon is running".into()),
        None => Some("the daemon's state is unknown".into()),
    };
    let runs = report.runs.iter().flat_map(of_run);
    let unreadable = report.unreadable.iter().cloned();
    let refused = report.refused.iter().map(|order| format!("refused an order: {}", order.cause));
    let orders = report.orders.iter().filter_map(|(project, order)| match order.outcome? {
        Outcome::Held => Some(format!("{project}: {}", order.detail)),
        Outcome::Failed | Outcome::RolledBack => {
            Some(format!("the last order for {project} failed: {}", order.detail))
        }
        // The release shows the worse outcomes, and only until a person has repaired it.
        Outcome::Success | Outcome::RollbackNeeded | Outcome::RollbackCriticalFailed => None,
    });
    let all = upgrades.chain(daemon).chain(runs).chain(unreadable).chain(refused).chain(orders);
    let all = all.chain(stopped_projects(report));
    all.take(MAX_PROBLEMS).map(|text| printable(&text)).collect()
}

/// A host's text as one line of limited length, with no control character.
pub(super) fn printable(text: &str) -> String {
    escape(&truncate_middle(text, MAX_PROBLEM_BYTES).replace('\n', " "), |_| false).into_owned()
}

/// The projects that the fleet has deployed, that have services, and of which nothing is to run.
fn stopped_projects(report: &Report) -> impl Iterator<Item = String> {
    let ended = report.orders.iter().filter(|(_, order)| order.outcome.is_some());
    ended.filter_map(|(project, order)| {
        let nodes = &report.runs.iter().find(|it| Some(&it.run) == order.run.as_ref())?.nodes;
        let is_service = |node: &NodeStatus| node.kind == Kind::Service;
        let is_to_run =
            |node: &NodeStatus| is_service(node) && node.wanted || node.next_run.is_some();
        let is_stopped = nodes.iter().any(is_service) && !nodes.iter().any(is_to_run);
        is_stopped.then(|| format!("{project} is stopped"))
    })
}

fn failed_upgrades(status: &Status) -> impl Iterator<Item = String> {
    status.releases.iter().filter_map(move |release| {
        let record = release.needs_attention.as_ref()?;
        let detail = record.detail.as_deref().unwrap_or("its upgrade failed");
        Some(format!("{}/{} {}: {detail}", status.run, release.name, record.status))
    })
}

fn of_run(status: &Status) -> impl Iterator<Item = String> {
    let run = &status.run;
    let unrecorded =
        status.unrecorded.iter().map(move |why| format!("{run} is not recorded: {why}"));
    let impaired = status.impaired.iter().map(move |reason| format!("{run}: {reason}"));
    // Whoever started a task run is told of its failures.
    let nodes = status.nodes.iter().filter(move |_| status.progress.is_none());
    let nodes =
        nodes.filter_map(move |node| Some(format!("{run}/{} {}", node.name, of_node(node)?)));
    let waiting =
        status.waiting.iter().map(move |it| format!("{run}/{} waits for a person", it.node));
    let alerts = status.alerts.iter().filter_map(move |alert| {
        Some(format!("the alert {} of {run} is failing: {}", alert.name, alert.error.as_ref()?))
    });
    unrecorded.chain(impaired).chain(nodes).chain(waiting).chain(alerts)
}

fn of_node(node: &NodeStatus) -> Option<String> {
    let workers_down = node.workers.map_or(0, |workers| workers.down);
    let what = match node.state {
        _ if !node.wanted && node.next_run.is_none() => return None,
        State::Silent => "is not responding".into(),
        State::Crashed | State::Failed => node.state.to_string(),
        _ if node.crash_loop => "keeps crashing".into(),
        _ if workers_down > 0 => format!("lacks {workers_down} of its workers"),
        _ => return None,
    };
    Some(node.reason.as_ref().map_or(what.clone(), |reason| format!("{what}: {reason}")))
}
