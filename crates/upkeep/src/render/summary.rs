//! The output of `upkeep run`: the list of tasks, progress lines, and the final summary. A task
//! settles when it has its final outcome, with incarnation 0 if it had no process. A run leases the
//! services that its tasks need, to keep them up. A surface is a task's message or question.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use console::Alignment::{Left, Right};
use upkeep_client::{CrashedService, Event, NodeName, RunId, State, Summary, TaskReport};
use upkeep_core::{EventData, Lease, Node, Outcome, RunState};
use upkeep_text::style::{self, BAD, BOLD, DIM, GOOD, HINT, WARN, paint};
use upkeep_text::{count, event, join, list, millis, quote_lines, single_line, wrap_if_some};

use super::table::{self, or_dash};
use super::watch;
use crate::output;

pub fn task_table<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    let row = |node: &Node| {
        let description = node.description.clone().unwrap_or_default();
        [node.name.to_string(), node.kind.to_string(), list(&node.needs), description]
    };
    let rows = Vec::from_iter(nodes.map(row));
    let has_descriptions = rows.iter().any(|[.., description]| !description.is_empty());
    let last = if has_descriptions { "DESCRIPTION" } else { "" };
    table::layout([("NAME", Left), ("KIND", Left), ("NEEDS", Left), (last, Left)], rows)
}

/// `None` if the event is not shown. `ready_services` has the leased services that were last shown
/// as ready, and is kept up to date.
pub fn progress_line(
    run: &RunId,
    state: &RunState,
    event: &Event,
    data: &EventData,
    ready_services: &mut BTreeSet<NodeName>,
) -> Option<String> {
    let node = event.node.as_ref().map_or(String::new(), |node| paint(BOLD, node));
    let marked_line =
        |style, mark: &str| format!("{} {node} {}", paint(style, mark), event::detail(event));
    Some(match data {
        EventData::RunCreated(config) => {
            paint(DIM, format!("run {run}: {}", count(config.nodes.len(), "node")))
        }
        EventData::NodeSettled { end, .. } if end.cached => {
            format!("{} {node} is cached", paint(GOOD, "✓"))
        }
        EventData::NodeSettled { outcome: Outcome::Done, end, .. } if end.had_process() => {
            format!("{} {node} is done in {}", paint(GOOD, "✓"), millis(end.uptime_ms))
        }
        EventData::NodeSettled { outcome: Outcome::Done, message: None, .. } => {
            format!("{} {node} is done", paint(GOOD, "✓"))
        }
        EventData::NodeSettled { outcome: Outcome::Done, .. } => marked_line(GOOD, "✓"),
        EventData::NodeSettled { outcome: Outcome::Failed, .. } => marked_line(BAD, "✗"),
        EventData::NodeSettled { .. } => marked_line(DIM, "-"),
        EventData::NodeWaiting { .. } => marked_line(WARN, "…"),
        EventData::NodeRetrying { .. } => marked_line(WARN, "↻"),
        EventData::StopFailed { .. } => format!("{} {node} could not be stopped", paint(BAD, "✗")),
        EventData::SurfaceQueued(surface) => {
            format!("{} {}", paint(HINT, "»"), watch::surface(run, surface))
        }
        // A decision is a gate (a manual approval), or a question, which is shown as a surface.
        EventData::DecisionPending(gate) if gate.gate.is_some() => {
            format!("{} {}", paint(WARN, "»"), watch::decision(run, gate))
        }
        EventData::LeasesChanged { leases, .. } => {
            lease_lines(leases, ready_services, &service_logs(run, state.is_isolated()))?
        }
        EventData::EditCommitted { .. } | EventData::CommandAccepted { .. } => {
            paint(DIM, format!("edited: {}", event::detail(event)))
        }
        _ => return None,
    })
}

/// Says which leased services are no longer ready, and which have become ready.
fn lease_lines(
    changed: &BTreeMap<NodeName, Lease>,
    ready_services: &mut BTreeSet<NodeName>,
    logs: &str,
) -> Option<String> {
    let (mut lines, mut newly_ready) = (Vec::new(), Vec::new());
    for (name, lease) in changed {
        let was_ready = ready_services.remove(name);
        let why = match lease {
            Lease::Ready => {
                ready_services.insert(name.clone());
                newly_ready.push(name);
                continue;
            }
            Lease::Pending if was_ready => format!("; see `{logs} {name}`"),
            Lease::Failed(why) if was_ready => format!(": {}", single_line(why)),
            _ => continue,
        };
        lines.push(format!("{} {} is no longer ready{why}", paint(WARN, "↻"), paint(BOLD, name)));
    }
    if !newly_ready.is_empty() {
        let names = paint(BOLD, list(newly_ready));
        lines.push(format!("{} services ready: {names}", paint(GOOD, "✓")));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The command that shows the output of a run's services. An isolated run has its own.
fn service_logs(run: &RunId, is_isolated: bool) -> String {
    if is_isolated { format!("upkeep logs --run {run}") } else { "upkeep logs".into() }
}

/// Names each service that crashed during the run, which may be why a task failed.
fn warn_of_crashes(summary: &Summary) {
    let logs = service_logs(&summary.run, summary.isolated);
    for CrashedService { name, crashes, exit, .. } in &summary.crashed_services {
        let times = if *crashes > 1 { format!(" {crashes} times") } else { String::new() };
        output::warning(&format!(
            "{name} crashed{times} during the run: it {exit}\nhelp: see its output with `{logs} {name}`"
        ));
    }
}

/// Prints each failure with its output to stderr, and the summary table to stdout.
pub fn print(summary: &Summary) -> io::Result<()> {
    let run = &summary.run;
    for node in summary.nodes.iter().filter(|node| node.state == State::Failed) {
        let help =
            format!("\nhelp: see all of its output with `upkeep logs --run {run} {}`", node.name);
        let help = if node.output.is_empty() { "" } else { &help };
        output::note("");
        output::error(&format!("{}{}{help}", describe_failure(node), quote_lines(&node.output)));
    }
    warn_of_crashes(summary);
    let columns = [("NAME", Left), ("OUTCOME", Left), ("TIME", Right), ("NOTE", Left)];
    let table = table::layout(columns, summary.nodes.iter().map(row).collect());
    let progress = paint(style::of_progress(summary.progress), summary.progress);
    output::note("");
    let (run, took) = (paint(BOLD, run), millis(summary.took_ms));
    output::line(format_args!("{table}\nrun {run} {progress} after {took}"))
}

/// For an ad hoc command: prints only failures that its own output and exit code do not explain.
pub fn print_unexplained_failures(summary: &Summary) {
    let is_unexplained = |node: &&TaskReport| {
        node.reason.is_some() || node.exit.is_none_or(|exit| exit.code.is_none())
    };
    let failures = summary.nodes.iter().filter(|node| node.state != State::Done);
    failures.filter(is_unexplained).for_each(|node| output::error(&describe_failure(node)));
}

fn describe_failure(node: &TaskReport) -> String {
    let how = node.reason.clone().or(node.exit.map(|exit| format!("it {exit}")));
    let verb =
        if node.state == State::Failed { "failed".into() } else { format!("was {}", node.state) };
    single_line(&format!("{} {verb}{}", node.name, wrap_if_some(": ", how, "")))
}

fn row(node: &TaskReport) -> [String; 4] {
    let exit = node.exit.filter(|exit| !exit.is_success()).map(upkeep_text::exit);
    let retries = (node.retries > 0).then(|| count(node.retries as usize + 1, "attempt"));
    let notes = [node.reason.clone().or(exit), retries];
    [
        node.name.to_string(),
        paint(style::of_state(node.state), node.state),
        or_dash(node.took_ms.map(millis)),
        single_line(&join(notes, "; ")),
    ]
}
