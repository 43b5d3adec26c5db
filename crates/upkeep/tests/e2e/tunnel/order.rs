//! A device reports each server process's exit once, and before the start of its replacement.

use std::collections::BTreeMap;
use std::{env, mem};

use upkeep_testkit::tunnel::Wire;
use upkeep_testkit::{Sandbox, Value, is_alive, json, signal, wait_until};

use super::{linked, script, updated, wait_for_tunnel};
use crate::sandbox;

/// A server that prints its PID and never reads. Its child process keeps its stdout open.
const DEAF: &str = r#"sleep 999 & echo "{\"jsonrpc\":\"2.0\",\"method\":\"notifications/born\",\"params\":[$$,$!]}"; wait"#;

/// Tracks the device's reports, and fails on any that is out of order.
#[derive(Default)]
struct Audit {
    /// The PIDs that each running server has printed so far.
    running: BTreeMap<String, Vec<u32>>,
    starts: usize,
    spawns: usize,
    unresponsive: usize,
}

impl Audit {
    #[track_caller]
    fn read_until(&mut self, wire: &mut Wire, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            let frame = wire.receive();
            let id = frame["server_id"].as_str().unwrap().to_owned();
            match frame["code"].as_str().or(frame["type"].as_str()).unwrap() {
                "server_spawn_result" => {
                    assert_eq!(frame["ok"], true, "{frame}");
                    let old = self.running.insert(id, Vec::new());
                    assert!(old.is_none(), "a start came before the last end: {frame}");
                    self.starts += 1;
                }
                "server_offline" => {
                    let tree = self.running.remove(&id).expect("an end that is late or doubled");
                    assert!(!tree.into_iter().any(is_alive), "it is not gone: {frame}");
                }
                "server_unresponsive" => self.unresponsive += 1,
                "mcp_frame" => {
                    let tree = self.running.get_mut(&id).expect("a message after the end");
                    if frame["frame"]["method"] == "notifications/born" {
                        *tree = serde_json::from_value(frame["frame"]["params"].clone()).unwrap();
                        self.spawns += 1;
                    }
                }
                _ => panic!("{frame}"),
            }
        }
    }
}

/// Makes the device respawn a server, with one of the three kinds of frame that do so.
fn reorder(wire: &mut Wire, entry: &mut Value, number: usize) {
    let (id, values) = (entry["server_id"].clone(), json!({ "NAME": format!("value-{number}") }));
    match number % 3 {
        0 => wire.send(json!({ "type": "server_env_update", "server_id": id, "env": values })),
        1 => wire.send(
            json!({ "type": "server_spec_update", "server_id": id, "templated_args": values }),
        ),
        _ => {
            entry["env"] = values;
            wire.send(updated(entry));
        }
    }
}

/// Fills the server's stdin pipe.
fn fill_stdin(wire: &mut Wire, id: &str) {
    wire.pass(id, format!("\"{}\"", "x".repeat(128 << 10)));
}

fn entries(sandbox: &Sandbox, count: usize, text: &str) -> Vec<Value> {
    (0..count).map(|number| script(sandbox, &format!("s{number}"), text)).collect()
}

/// `UPKEEP_RESPAWNS` raises the number of respawns.
#[test]
fn every_cause_of_a_respawn_keeps_the_order_with_stdin_wedged() {
    let respawns: usize = env::var("UPKEEP_RESPAWNS").map_or(40, |count| count.parse().unwrap());
    let (sandbox, mut audit) = (sandbox(), Audit::default());
    let mut entries = entries(&sandbox, (respawns / 25).max(4), DEAF);
    let (_hub, mut wire) = linked(&sandbox, "--trust-hub", json!(entries));
    let (servers, rounds) = (entries.len(), respawns.div_ceil(entries.len()));
    audit.read_until(&mut wire, |audit| audit.spawns == servers);
    for round in 0..rounds {
        for (place, entry) in entries.iter_mut().enumerate() {
            let id = entry["server_id"].as_str().unwrap().to_owned();
            fill_stdin(&mut wire, &id);
            match (place + round) % 4 {
                3 => (0..64).for_each(|_| wire.pass(&id, "{}")),
                cause => reorder(&mut wire, entry, 3 * round + cause),
            }
        }
        audit.read_until(&mut wire, |audit| audit.spawns == servers * (round + 2));
    }
    wire.sync();
    assert_eq!(
        [audit.starts - servers, audit.unresponsive],
        [servers * rounds, servers * rounds / 4]
    );
    sandbox.ok("monitor --run upkeep-tunnel --json").omits(r#""alarm":true"#);
}

/// A kill is faster than a spawn, so the order would usually be right by luck. Freezing the keepers
/// removes that luck.
#[test]
fn a_successor_waits_for_an_end_that_is_slow_to_be_seen() {
    let (sandbox, mut audit) = (sandbox(), Audit::default());
    let mut entries = entries(&sandbox, 4, DEAF);
    let (_hub, mut wire) = linked(&sandbox, "--trust-hub", json!(entries));
    audit.read_until(&mut wire, |audit| audit.spawns == 4);
    let nodes = sandbox.json("status --run upkeep-tunnel")["nodes"].take();
    let keeper = |node: &Value| serde_json::from_value(node["keeper_pid"].clone()).ok();
    let keepers: Vec<u32> = nodes.as_array().unwrap().iter().filter_map(keeper).collect();
    assert_eq!(keepers.len(), 4);
    keepers.iter().for_each(|pid| signal(*pid, "STOP"));
    // These processes are reported as ended before that is confirmed, and must be gone before the
    // next start.
    let trees: Vec<u32> = audit.running.values_mut().flat_map(mem::take).collect();

    (0..3).for_each(|cause| reorder(&mut wire, &mut entries[cause], cause));
    fill_stdin(&mut wire, "s3");
    (0..64).for_each(|_| wire.pass("s3", "{}"));
    audit.read_until(&mut wire, |audit| audit.running.is_empty() || audit.starts > 4);
    keepers.iter().filter(|pid| is_alive(**pid)).for_each(|pid| signal(*pid, "CONT"));
    audit.read_until(&mut wire, |audit| audit.spawns == 8);
    assert!(!trees.into_iter().any(is_alive));
}

#[test]
fn orders_that_come_all_at_once_each_get_their_reports() {
    let (sandbox, mut audit) = (sandbox(), Audit::default());
    let mut entry = script(&sandbox, "a", DEAF);
    let (_hub, mut wire) = linked(&sandbox, "--trust-hub", json!([entry]));
    (0..12).for_each(|number| reorder(&mut wire, &mut entry, number));
    audit.read_until(&mut wire, |audit| {
        audit.starts == 13 && audit.running.get("a").is_some_and(|pids| !pids.is_empty())
    });
    wire.sync();
}

#[test]
fn a_hub_that_stops_reading_wedges_stdout_and_holds_up_no_respawn_or_logout() {
    let (sandbox, mut audit) = (sandbox(), Audit::default());
    let line = json!({ "jsonrpc": "2.0", "method": "notifications/flood", "params": ["x".repeat(1 << 20)] });
    sandbox.write("line", format!("{line}\n"));
    let mut entries = entries(&sandbox, 3, "echo $$ >>pids; while cat line; do echo >>sent; done");
    let (_hub, mut wire) = linked(&sandbox, "--trust-hub", json!(entries));
    sandbox.wait_for_lines("sent", 9);
    for round in 0..4 {
        sandbox.wait_for_pids("pids", 3 * (round + 1));
        for (place, entry) in entries.iter_mut().enumerate() {
            reorder(&mut wire, entry, 4 * round + place);
        }
    }
    let pids = sandbox.wait_for_pids("pids", 15);
    assert_eq!(pids.iter().filter(|pid| is_alive(**pid)).count(), 3);
    let sent = sandbox.read("sent").len();
    assert!(sent < 64, "{sent} MiB were taken for a hub that reads nothing");
    audit.read_until(&mut wire, |audit| audit.starts == 15);

    wait_until("another flood", || sandbox.read("sent").len() > sent + 9);
    wait_for_tunnel(&sandbox, "connected");
    sandbox.ok("tunnel logout");
    assert!(!pids.into_iter().any(is_alive));
}
