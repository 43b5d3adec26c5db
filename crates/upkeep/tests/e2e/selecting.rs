//! Choosing nodes by profile and by glob.

use upkeep_testkit::Sandbox;

use crate::configs::idle;
use crate::{project, started};

fn config() -> String {
    let task = "[task.api-seed]\nrun = 'echo x >> seeded'\nprofiles = 'backend'\n";
    let backend = "profiles = ['backend']";
    [idle("web", ""), idle("api-a", backend), idle("api-b", backend), task.into()].concat()
}

fn states(sandbox: &Sandbox) -> [String; 3] {
    ["web", "api-a", "api-b"].map(|name| sandbox.state(name))
}

#[test]
fn a_profile_is_started_only_on_request_and_then_kept_until_down() {
    let sandbox = project(&config());
    sandbox.ok("up");
    assert_eq!(states(&sandbox), ["running", "stopped", "stopped"]);
    sandbox.ok("up --profile backend");
    assert_eq!(states(&sandbox), ["running"; 3]);
    let pid = sandbox.pid("api-a");
    sandbox.ok("up");
    assert_eq!(sandbox.pid("api-a"), pid);
    assert!(!sandbox.path("seeded").exists());
    sandbox.ok("down");
    sandbox.ok("up --profile backend");
    assert_eq!(states(&sandbox), ["running"; 3]);
}

#[test]
fn other_commands_act_only_on_the_profile_even_with_a_broken_config() {
    let sandbox = project(&config());
    sandbox.ok("start --profile backend");
    assert_eq!(states(&sandbox), ["stopped", "running", "running"]);
    sandbox.ok("up");
    sandbox.ok("status --profile backend").prints("api-a").omits("web");
    sandbox.ok("run --profile backend");
    assert_eq!(sandbox.read("seeded"), "x\n");
    sandbox.config("[");
    sandbox.ok("stop --profile backend");
    assert_eq!(states(&sandbox), ["running", "stopped", "stopped"]);
}

#[test]
fn an_unknown_profile_or_a_glob_without_a_match_changes_nothing() {
    let sandbox = project(&config());
    sandbox.run("up --profile backnd").exits(2).says("did you mean `backend`?");
    sandbox.run("up db-*").exits(2).says("no service matches `db-*`");
    sandbox.run("up [").exits(2).says("unclosed character class");
    sandbox.run(&format!("up {}", "*".repeat(1025))).exits(2).says("at most 1024 bytes");
    sandbox.run("daemon status").exits(3);
}

#[test]
fn a_glob_neither_runs_a_task_nor_restarts_what_was_stopped() {
    let sandbox = project(&config());
    sandbox.ok("up api-*");
    assert_eq!(states(&sandbox), ["stopped", "running", "running"]);
    sandbox.ok("stop *-b");
    let pid = sandbox.pid("api-a");
    sandbox.ok("restart *");
    assert_ne!(sandbox.pid("api-a"), pid);
    assert_eq!(states(&sandbox), ["stopped", "running", "stopped"]);
    assert!(!sandbox.path("seeded").exists());
    sandbox.ok("run api-*");
    assert_eq!(sandbox.read("seeded"), "x\n");
}

#[test]
fn a_command_for_one_node_needs_a_glob_with_one_match() {
    let sandbox = started(&config());
    sandbox.ok("exec w* -- printenv UPKEEP_NODE").prints("web");
    sandbox.run("wait api-?").exits(2).says("several match: api-a, api-b");
}

#[test]
fn a_new_profile_restarts_nothing() {
    let sandbox = started(&idle("web", ""));
    let pid = sandbox.pid("web");
    sandbox.config(idle("web", "profiles = ['site']"));
    sandbox.ok("up");
    assert_eq!(sandbox.pid("web"), pid);
}
