//! The metrics of a fleet. An unreachable host has no metric of a daemon, run or instance.

use std::collections::BTreeSet;

use serde::Serialize;
use upkeep_client::{Driver, Progress, Status};
use upkeep_fleet_model::status::{FleetStatus, HostStatus, Reachability};

use super::exposition::{Exposition, unix_time};
use super::runs;

/// The name and help text of a per-host metric, and how to compute its value.
type HostMetric = (&'static str, &'static str, fn(&HostStatus) -> Option<f64>);

const HOST_METRICS: [HostMetric; 6] = [
    ("host_up", "Whether the host is online.", |host| Some(is_online(host).into())),
    ("host_joined", "Whether the host has used its invite.", |host| Some(host.joined.into())),
    ("host_last_report_time_seconds", "When the host last reported, in Unix time.", |host| {
        host.last_report_at.map(unix_time)
    }),
    ("host_daemon_up", "Whether the host's daemon is responding.", |host| {
        is_online(host).then(|| (host.driver == Some(Driver::Active)).into())
    }),
    ("host_problems", "How many problems `upkeep fleet status` lists for the host.", |host| {
        is_online(host).then_some(host.problems.len() as f64)
    }),
    ("host_drifted", "Whether the host lacks a version that it should have.", |host| {
        is_online(host).then(|| (!host.drift.is_empty()).into())
    }),
];

fn is_online(host: &HostStatus) -> bool {
    host.state == Reachability::Online
}

/// `status` is `None` if the fleet cannot be read.
pub fn render(status: Option<&FleetStatus>) -> String {
    let mut page = Exposition::new("upkeep_fleet_");
    page.begin("up", "Whether the fleet can be read from NATS. If not, it has no other metric.");
    page.add(&[], status.is_some());
    if let Some(status) = status {
        render_hosts(&mut page, &status.hosts);
        render_rollouts(&mut page, status);
    }
    page.text
}

fn render_hosts(page: &mut Exposition, hosts: &[HostStatus]) {
    for (name, help, value) in HOST_METRICS {
        page.begin(name, help);
        for (host, value) in hosts.iter().filter_map(|host| Some((host, value(host)?))) {
            page.add(&[("host", &host.name)], value);
        }
    }
    page.begin("host_label", "Each of a host's labels, as `key` and `value`.");
    for host in hosts {
        for (key, value) in &host.labels {
            page.add(&[("host", &host.name), ("key", key), ("value", value)], 1);
        }
    }
    page.begin("build_info", "The version of upkeep on each host, as a label.");
    for host in hosts {
        if let Some(version) = &host.upkeep_version {
            page.add(&[("host", &host.name), ("version", version)], 1);
        }
    }
    let is_current = |run: &Status| run.progress.is_none_or(|it| it == Progress::Running);
    let all = hosts.iter().flat_map(|host| host.runs.iter().map(|run| (Some(&host.name), run)));
    let current = Vec::from_iter(all.filter(|(_, run)| is_current(run)));
    runs::render(page, &current, &Default::default());
}

fn render_rollouts(page: &mut Exposition, FleetStatus { rollouts, .. }: &FleetStatus) {
    page.begin("rollout_state", "The state of each project's latest rollout, as a label.");
    for rollout in rollouts {
        page.add(&[("project", &rollout.project), ("state", &word(rollout.state))], 1);
    }
    page.begin("rollout_hosts", "How many of that rollout's hosts are in each state.");
    for rollout in rollouts {
        for state in BTreeSet::from_iter(rollout.hosts.iter().map(|host| host.state)) {
            let count = rollout.count(state) as f64;
            page.add(&[("project", &rollout.project), ("state", &word(state))], count);
        }
    }
}

/// A state as JSON names it.
fn word(state: impl Serialize) -> String {
    serde_json::json!(state).as_str().unwrap_or_default().into()
}
