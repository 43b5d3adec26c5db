//! Reads the fleet's events throughout the lane, each `fleet watch` continuing from the cursor of the
//! one before, and compares them with the hosts' own journals.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;
use upkeep_testkit::Output;
use upkeep_testkit::fleet::Operator;

use super::repeater::Repeater;
use super::testbed::{Testbed, WebHost};
use crate::support::eventually;

/// The deployed project, and the run of the host's agent.
const RUNS: [&str; 2] = ["app", "upkeep-fleet"];

pub struct EventAudit(Repeater<Seen>);

/// All that a chain of watches has printed.
#[derive(Default)]
struct Seen {
    /// By host and run.
    events: BTreeMap<(String, String), Vec<Value>>,
    errors: Vec<String>,
}

impl EventAudit {
    pub fn start(operator: Arc<Operator>) -> Self {
        let mut cursor = None;
        Self(Repeater::start(move || watch(&operator, &mut cursor, "1"), Seen::add))
    }

    pub fn check(&self, hosts: &[WebHost]) -> Result<()> {
        hosts.iter().try_for_each(|host| {
            RUNS.iter().try_for_each(|run| {
                let journal = journal(host, run);
                eventually(|| self.0.findings()?.compare(host, run, &journal))
            })
        })
    }
}

/// A step of the lane: a chain of watches that starts now, with no cursor, reads every event too.
pub fn from_start(testbed: &Testbed) -> Result<()> {
    let (mut seen, mut cursor) = (Seen::default(), None);
    eventually(|| {
        seen.add(watch(&testbed.operator, &mut cursor, "0"));
        testbed.hosts.iter().try_for_each(|host| {
            RUNS.iter().try_for_each(|run| seen.compare(host, run, &journal(host, run)))
        })
    })
}

/// Runs one watch, and moves `cursor` past what it has printed.
fn watch(operator: &Operator, cursor: &mut Option<String>, timeout: &str) -> Output {
    let since = cursor.iter().flat_map(|cursor| ["--cursor", cursor]);
    let output = operator.upkeep("fleet watch --all --timeout").arg(timeout).args(since).run();
    let next = output.json_lines().last().and_then(|it| it["cursor"].as_str().map(String::from));
    *cursor = next.or(cursor.take());
    output
}

fn journal(host: &WebHost, run: &str) -> Vec<Value> {
    let mut lines = host.ok(&format!("monitor --json --run {run}")).json_lines();
    // The last line is a cursor.
    lines.pop();
    lines.into_iter().map(without_data).collect()
}

/// A host masks the values of variables in the `data` that it publishes.
fn without_data(mut event: Value) -> Value {
    event["data"].take();
    event
}

impl Seen {
    fn add(&mut self, output: Output) {
        // A watch exits with 1 if NATS is away at its start, and with 2 if it refuses its cursor.
        if matches!(output.code, None | Some(2)) {
            self.errors.push(output.to_string());
        }
        for mut frame in output.json_lines() {
            match (frame["watch"].as_str(), frame["host"].as_str(), frame["run"].as_str()) {
                (Some("event"), Some(host), Some(run)) => {
                    let events = self.events.entry((host.into(), run.into())).or_default();
                    events.push(without_data(frame["event"].take()));
                }
                (Some("gap"), ..) => self.errors.push(frame.to_string()),
                _ => {}
            }
        }
    }

    /// Fails unless the watches have printed `journal`, in order, and nothing twice. They may have
    /// printed later events too.
    fn compare(&self, host: &WebHost, run: &str, journal: &[Value]) -> Result<()> {
        ensure!(self.errors.is_empty(), "a watch has failed: {}", self.errors.join("\n"));
        let seen = self.events.get(&(host.name.clone(), run.into()));
        let seen = seen.map_or(&[][..], Vec::as_slice);
        let numbers = |events: &[Value]| Vec::from_iter(events.iter().map(|it| it["seq"].as_u64()));
        let is_each_once = numbers(seen).is_sorted_by(|earlier, later| earlier < later);
        ensure!(
            is_each_once && seen.starts_with(journal),
            "of {run} on {}, the watches read {:?}, and the journal has {:?}",
            host.name,
            Vec::from_iter(numbers(seen).into_iter().flatten()),
            Vec::from_iter(numbers(journal).into_iter().flatten()),
        );
        Ok(())
    }
}
