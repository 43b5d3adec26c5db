//! What `status --all` says, in Prometheus's text format.

use std::fmt::{Display, Write};

use hyper::StatusCode;
use upkeep_client::{Driver, NodeStatus, RunId, State, Status, Timestamp};
use upkeep_client_core::{current_runs, status_with};
use upkeep_view::usage::{Sample, Sampler, Usage};

use super::{Answer, Answered, Call};

const FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";

/// The name, help and value of a metric that each instance may have.
type NodeMetric = (&'static str, &'static str, fn(&NodeStatus, Option<&Usage>) -> Option<f64>);

const NODE_METRICS: [NodeMetric; 11] = [
    (
        "node_running",
        "Whether it is running: a service is ready, or a task has a process.",
        |it, _| Some((it.state == State::Running).into()),
    ),
    ("node_wanted", "Whether it was asked for, and not stopped since.", |it, _| {
        Some(it.wanted.into())
    }),
    ("node_restarts_total", "How often upkeep has restarted it by itself.", |it, _| {
        Some(it.restarts.into())
    }),
    ("node_start_time_seconds", "When its process was spawned, in Unix time.", |it, _| {
        it.started_at.map(unix_time)
    }),
    ("node_cpu_seconds_total", "The CPU time of its whole tree.", |_, usage| {
        usage.map(|it| it.cpu_seconds)
    }),
    ("node_memory_bytes", "The resident memory of its whole tree.", |_, usage| {
        usage.map(|it| it.memory_bytes as f64)
    }),
    ("node_dropped_bytes_total", "How much of its output could not be logged.", |it, _| {
        Some(it.dropped_bytes as f64)
    }),
    (
        "node_last_success_time_seconds",
        "When a task last succeeded, in Unix time; 0 if it has run or is scheduled, and never has.",
        // A missing series would not match a rule such as `time() - metric > 86400`.
        |it, _| {
            let time = it.last_run.and_then(|last| last.succeeded_at).map_or(0.0, unix_time);
            (it.last_run.is_some() || it.next_run.is_some()).then_some(time)
        },
    ),
    (
        "node_last_exit_code",
        "A task's last exit code: 128 plus the number of a signal that ended it, or -1 if unknown.",
        |it, _| {
            let exit = it.last_run?.exit;
            Some(exit.code.or(exit.signal.map(|number| 128 + number)).unwrap_or(-1).into())
        },
    ),
    ("node_last_duration_seconds", "How long a task's last process took.", |it, _| {
        Some(it.last_run?.duration_ms as f64 / 1000.0)
    }),
    ("node_next_run_time_seconds", "When a scheduled task runs next, in Unix time.", |it, _| {
        it.next_run.map(unix_time)
    }),
];

fn unix_time(time: Timestamp) -> f64 {
    time.since(Timestamp::default()).as_secs_f64()
}

pub fn read(call: &Call) -> Answered {
    let driver = call.client.daemon()?.driver;
    let (mut runs, mut unreadable) = (Vec::new(), Vec::new());
    for run in current_runs(&call.client)? {
        match status_with(&run, Some(driver)) {
            Ok(status) => runs.push(status),
            Err(_) => unreadable.push(run.id().clone()),
        }
    }
    let text = render(driver, &runs, &unreadable, &Sampler::default().sample(&runs));
    Ok(Answer::Whole { status: StatusCode::OK, kind: FORMAT, bytes: text.into() })
}

fn render(driver: Driver, runs: &[Status], unreadable: &[RunId], sample: &Sample) -> String {
    let mut page = Exposition::default();
    let nodes = || runs.iter().flat_map(|run| run.nodes.iter().map(|node| (&run.run, node)));
    let releases = || runs.iter().flat_map(|run| run.releases.iter().map(|it| (&run.run, it)));

    page.begin("build_info", "The release of upkeep that serves this.");
    page.add(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    page.begin("daemon_up", "Whether the daemon answers. Without it nothing is restarted.");
    page.add(&[], driver == Driver::Active);

    page.begin("node_state", "Each instance's state, as a label.");
    for (run, NodeStatus { name, kind, state, .. }) in nodes() {
        page.add(&[("run", run), ("node", name), ("kind", kind), ("state", state)], 1);
    }
    for (name, help, value) in NODE_METRICS {
        page.begin(name, help);
        for (run, node) in nodes() {
            if let Some(value) = value(node, sample.get(run).and_then(|it| it.get(&node.name))) {
                page.add(&[("run", run), ("node", &node.name), ("kind", &node.kind)], value);
            }
        }
    }

    page.begin("run_readable", "Whether a run can be read. If not, it has no other metric.");
    runs.iter().for_each(|it| page.add(&[("run", &it.run)], true));
    unreadable.iter().for_each(|run| page.add(&[("run", run)], false));
    page.begin("run_waiting", "How many gates and surfaces wait for a person.");
    for run in runs {
        page.add(&[("run", &run.run)], run.waiting.len() as f64);
    }
    page.begin("release_info", "Each release's current version, as a label.");
    for (run, release) in releases() {
        if let Some(version) = &release.current {
            page.add(&[("run", run), ("release", &release.name), ("version", version)], 1);
        }
    }
    page.begin("release_needs_attention", "Whether a failed upgrade needs a person.");
    for (run, release) in releases() {
        page.add(&[("run", run), ("release", &release.name)], release.needs_attention.is_some());
    }
    page.begin("alert_undelivered", "How many events an alert has yet to take.");
    for (run, alert) in runs.iter().flat_map(|run| run.alerts.iter().map(|it| (&run.run, it))) {
        page.add(&[("run", run), ("alert", &alert.name)], alert.undelivered as f64);
    }
    page.text
}

#[derive(Default)]
struct Exposition {
    text: String,
    /// The metric that is being written.
    name: &'static str,
}

impl Exposition {
    fn begin(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.text += &format!("# HELP upkeep_{name} {help}\n# TYPE upkeep_{name} {kind}\n");
        self.name = name;
    }

    fn add(&mut self, labels: &[(&str, &dyn Display)], value: impl Into<f64>) {
        let label = |(name, value): &(&str, &dyn Display)| {
            let text = value.to_string().replace('\\', r"\\").replace('"', "\\\"");
            format!("{name}=\"{}\"", text.replace('\n', r"\n"))
        };
        let labels = labels.iter().map(label).collect::<Vec<_>>().join(",");
        let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
        // A string takes any text.
        let _ = writeln!(self.text, "upkeep_{}{labels} {}", self.name, value.into());
    }
}
