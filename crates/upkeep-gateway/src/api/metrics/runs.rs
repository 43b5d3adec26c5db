//! The metrics of runs and their instances, on this machine or on a fleet's hosts.

use upkeep_client::{NodeStatus, State, Status};
use upkeep_fleet_model::HostName;
use upkeep_view::usage::{Sample, Usage};

use super::exposition::{Exposition, Label, unix_time};

/// A run, with its host if it is on one of a fleet.
pub type HostedRun<'a> = (Option<&'a HostName>, &'a Status);

/// The name and help text of a per-instance metric, and how to compute its value.
type NodeMetric = (&'static str, &'static str, fn(&NodeStatus, Option<&Usage>) -> Option<f64>);

const NODE_METRICS: [NodeMetric; 11] = [
    ("node_running", "Whether a service is ready, or a task has a process.", |node, _| {
        Some((node.state == State::Running).into())
    }),
    ("node_wanted", "Whether the instance was started and not stopped since.", |node, _| {
        Some(node.wanted.into())
    }),
    ("node_restarts_total", "The number of automatic restarts.", |node, _| {
        Some(node.restarts.into())
    }),
    ("node_start_time_seconds", "When the process was spawned, in Unix time.", |node, _| {
        node.started_at.map(unix_time)
    }),
    ("node_cpu_seconds_total", "The CPU time of the process tree.", |_, usage| {
        Some(usage?.cpu_seconds)
    }),
    ("node_memory_bytes", "The resident memory of the process tree.", |_, usage| {
        Some(usage?.memory_bytes as f64)
    }),
    ("node_dropped_bytes_total", "Output that could not be logged.", |node, _| {
        Some(node.dropped_bytes as f64)
    }),
    (
        "node_last_success_time_seconds",
        "When a task last succeeded, in Unix time; 0 if it has run or is scheduled, and never has.",
        // A missing series would not match a rule such as `time() - metric > 86400`.
        |node, _| {
            let time = node.last_run.and_then(|last| last.succeeded_at).map_or(0.0, unix_time);
            (node.last_run.is_some() || node.next_run.is_some()).then_some(time)
        },
    ),
    (
        "node_last_exit_code",
        "A task's last exit code: 128 plus the number of a signal that ended it, or -1 if unknown.",
        |node, _| {
            let exit = node.last_run?.exit;
            Some(exit.code.or(exit.signal.map(|number| 128 + number)).unwrap_or(-1).into())
        },
    ),
    ("node_last_duration_seconds", "How long a task's last process took.", |node, _| {
        Some(node.last_run?.duration_ms as f64 / 1000.0)
    }),
    ("node_next_run_time_seconds", "When a scheduled task runs next, in Unix time.", |node, _| {
        node.next_run.map(unix_time)
    }),
];

pub fn render(page: &mut Exposition, runs: &[HostedRun<'_>], sample: &Sample) {
    let nodes = || runs.iter().flat_map(|run| run.1.nodes.iter().map(move |node| (*run, node)));
    let releases = || runs.iter().flat_map(|run| run.1.releases.iter().map(move |it| (*run, it)));

    page.begin("node_state", "Each instance's state, as a label.");
    for (run, NodeStatus { name, kind, state, .. }) in nodes() {
        page.add(&labels(run, &[("node", name), ("kind", kind), ("state", state)]), 1);
    }
    for (name, help, value) in NODE_METRICS {
        page.begin(name, help);
        for (run @ (_, status), node) in nodes() {
            let usage = sample.get(&status.run).and_then(|nodes| nodes.get(&node.name));
            if let Some(value) = value(node, usage) {
                page.add(&labels(run, &[("node", &node.name), ("kind", &node.kind)]), value);
            }
        }
    }

    page.begin("run_waiting", "How many gates and surfaces wait for a person.");
    for run @ (_, status) in runs.iter().copied() {
        page.add(&labels(run, &[]), status.waiting.len() as f64);
    }
    page.begin("release_info", "Each release's current version, as a label.");
    for (run, release) in releases() {
        if let Some(version) = &release.current {
            page.add(&labels(run, &[("release", &release.name), ("version", version)]), 1);
        }
    }
    page.begin("release_needs_attention", "Whether a failed upgrade needs a person.");
    for (run, release) in releases() {
        page.add(&labels(run, &[("release", &release.name)]), release.needs_attention.is_some());
    }
    page.begin("alert_undelivered", "How many events an alert has yet to deliver.");
    for run @ (_, status) in runs.iter().copied() {
        for alert in &status.alerts {
            page.add(&labels(run, &[("alert", &alert.name)]), alert.undelivered as f64);
        }
    }
}

/// The labels that name a run, followed by `more`.
fn labels<'a>((host, status): HostedRun<'a>, more: &[Label<'a>]) -> Vec<Label<'a>> {
    let host = host.map(|host| -> Label<'a> { ("host", host) });
    let run: Label<'a> = ("run", &status.run);
    host.into_iter().chain([run]).chain(more.iter().copied()).collect()
}
