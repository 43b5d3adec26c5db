//! Task runs, and the commands that act on them. Each test's run is called `ci`.

mod answering;
mod borrowing;
mod caching;
mod editing;
mod forgetting;
mod isolating;
mod jobs;
mod pruning;
mod running;
mod scheduling;
mod targets;
mod terminal;
mod watching;

use upkeep_testkit::{Event, Output, Sandbox, Value, json, wait_for, wait_until};

use crate::project;

/// A project with this config, and a detached run `ci` of all its tasks.
#[track_caller]
fn running(config: &str) -> Sandbox {
    let sandbox = project(config);
    sandbox.ok("run --all --detach --id ci");
    sandbox
}

/// Watches `ci`, expects this exit code, and returns the watch's last record.
#[track_caller]
fn watch(sandbox: &Sandbox, flags: &str, code: i32) -> Value {
    let end = sandbox.run(&format!("watch ci {flags}")).exits(code).json_lines().pop().unwrap();
    assert_eq!((&end["watch"], &end["exit"]), (&json!("return"), &json!(code)));
    end
}

fn edit(sandbox: &Sandbox, commands: Value) -> Output {
    sandbox.upkeep("edit ci").stdin(json!({"commands": commands}).to_string()).run()
}

#[track_caller]
fn nodes(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.json("status --run ci")["nodes"].as_array().unwrap().clone()
}

/// Each node of `ci` as `NAME=STATE`.
#[track_caller]
fn states(sandbox: &Sandbox) -> String {
    let word = |node: &Value, key| node[key].as_str().unwrap().to_owned();
    let pair = |node: &Value| format!("{}={}", word(node, "name"), word(node, "state"));
    nodes(sandbox).iter().map(pair).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn wait_for_states(sandbox: &Sandbox, wanted: &str) {
    wait_until(wanted, || states(sandbox) == wanted);
}

#[track_caller]
fn wait_for_pid(sandbox: &Sandbox, name: &str) -> u32 {
    let pid = || nodes(sandbox).iter().find(|node| node["name"] == name)?["pid"].as_u64();
    wait_for("a process", pid) as u32
}

#[track_caller]
fn events(sandbox: &Sandbox) -> Vec<Event> {
    let lines = sandbox.ok("monitor ci --all --json").json_lines();
    lines.into_iter().filter_map(|line| serde_json::from_value(line).ok()).collect()
}

#[track_caller]
fn count(sandbox: &Sandbox, kind: &str) -> usize {
    events(sandbox).iter().filter(|event| event.kind == kind).count()
}
