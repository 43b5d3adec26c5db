//! Runs `fleet status` throughout the lane, and looks for anything untrue in what it says.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_core::{Timestamp, duration};
use upkeep_fleet_model::roster::silence_limit;
use upkeep_testkit::fleet::{HEARTBEAT, Operator};
use upkeep_testkit::is_alive;

use super::repeater::Repeater;
use super::testbed::{WebHost, items};

/// How long after a process has ended a report may be stored that still has it running. That is the
/// time that a write can spend in a stalled connection, or waiting for a leader.
const REPORT_DELAY: Duration = Duration::from_secs(15);

pub struct StatusAudit(Repeater<Findings>);

#[derive(Default)]
struct Findings {
    samples: usize,
    errors: Vec<anyhow::Error>,
    /// When each process that was shown as running was first found to have ended.
    ended_at: BTreeMap<u32, Timestamp>,
    /// When each host was first shown to have succeeded in the rollout of each version.
    successes: BTreeMap<(String, String), Timestamp>,
}

impl StatusAudit {
    pub fn start(operator: Arc<Operator>) -> Self {
        // A command that fails says nothing untrue, and does so while NATS is away.
        let record = |findings: &mut Findings, status: Option<Value>| {
            let error = status.and_then(|status| findings.add(&status).err());
            findings.errors.extend(error);
        };
        Self(Repeater::start(move || operator.try_status(), record))
    }

    pub fn check(&self, hosts: &[WebHost]) -> Result<()> {
        let findings = self.0.findings()?;
        ensure!(findings.samples > 0, "`fleet status` has never answered");
        ensure!(findings.errors.is_empty(), "`fleet status` was wrong: {:#?}", findings.errors);
        for host in hosts {
            let events = host.events();
            let successes = findings.successes.iter().filter(|((name, _), _)| *name == host.name);
            for ((name, version), shown_at) in successes {
                let mut earlier = events.iter().filter(|event| event.ts <= *shown_at);
                let is_true = earlier.any(|event| {
                    event.kind == "upgrade-succeeded" && event.data["target_version"] == *version
                });
                ensure!(is_true, "{name} was counted as a success in {version} at {shown_at}");
            }
        }
        Ok(())
    }
}

impl Findings {
    fn add(&mut self, status: &Value) -> Result<()> {
        self.samples += 1;
        let now = Timestamp::from(SystemTime::now());
        for rollout in items(&status["rollouts"]) {
            for host in items(&rollout["hosts"]).filter(|host| host["state"] == "succeeded") {
                let key = (text(&host["name"])?, text(&rollout["version"])?);
                self.successes.entry(key).or_insert(now);
            }
        }
        let read_at = serde_json::from_value(status["at"].clone())?;
        items(&status["hosts"]).try_for_each(|host| self.add_host(host, read_at, now))
    }

    fn add_host(&mut self, host: &Value, read_at: Timestamp, now: Timestamp) -> Result<()> {
        let nodes = items(&host["runs"]).flat_map(|run| items(&run["nodes"]));
        let mut running = nodes.filter(|node| node["state"] == "running");
        if host["state"] != "online" {
            ensure!(running.next().is_none(), "an unreachable host is shown as running: {host}");
            return Ok(());
        }
        let reported_at: Timestamp = serde_json::from_value(host["last_report_at"].clone())?;
        let limit = silence_limit(duration::parse_or_seconds(HEARTBEAT)?);
        ensure!(
            read_at.since(reported_at) <= limit,
            "a silent host is online at {read_at}: {host}"
        );
        let pids = running.filter_map(|node| u32::try_from(node["pid"].as_u64()?).ok());
        for pid in pids.filter(|pid| !is_alive(*pid)) {
            let ended_at = *self.ended_at.entry(pid).or_insert(now);
            let is_excused = reported_at.since(ended_at) <= REPORT_DELAY;
            ensure!(is_excused, "process {pid} had ended by {ended_at}: {host}");
        }
        Ok(())
    }
}

fn text(value: &Value) -> Result<String> {
    value.as_str().map(String::from).with_context(|| format!("{value} is not text"))
}
