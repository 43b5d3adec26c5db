//! Joining and leaving a fleet, and what a host's agent reports.

use std::fs;

use upkeep_testkit::fleet::{Host, Operator};
use upkeep_testkit::{Value, is_alive, json, kill, wait_for, wait_until};

use super::fleet;
use crate::UPKEEP;

const WEB: &str = "[service.web]\nrun = 'exec fixture'\nready = { after = '0s' }";

/// The finding of `doctor`'s check `fleet`.
fn finding(host: &Host) -> Value {
    let report = host.run("doctor --json").json();
    let findings = report["findings"].as_array().unwrap();
    findings.iter().find(|finding| finding["check"] == "fleet").unwrap().clone()
}

fn wait_for_finding(host: &Host, text: &str) -> Value {
    let has_text = |finding: &Value| finding["message"].as_str().unwrap().contains(text);
    wait_for(text, || Some(finding(host)).filter(has_text))
}

fn wait_for_reported_pid(ops: &Operator, pid: u32) {
    ops.wait_for_host("web1", "reporting its service", |host| {
        host["state"] == "online" && host["runs"][0]["nodes"][0]["pid"] == pid
    });
}

#[test]
fn a_host_is_online_once_it_has_joined_and_reports_through_any_crash() {
    let (ops, host) = (fleet(), Host::new(UPKEEP));
    let invite = ops.invite("web1", "role=web");
    let join = host.upkeep("--json fleet join - --root ../../new/root").stdin(invite);
    let root = host.root().join("new/root");
    assert_eq!(
        join.env("SECRET", "hunter2").ok().json(),
        json!({"fleet": "ops", "host": "web1", "labels": {"role": "web"}, "root": root})
    );
    assert_eq!(ops.try_host("web1").unwrap()["state"], "online");
    assert_eq!(finding(&host)["message"], "reporting to the fleet ops as the host web1");
    let agent = host.agent_pid();
    let environment = fs::read(format!("/proc/{agent}/environ")).unwrap();
    assert!(!String::from_utf8_lossy(&environment).contains("hunter2"));

    host.config(WEB);
    host.ok("up");
    let first = host.pid("web");
    wait_for_reported_pid(&ops, first);
    kill(agent);
    kill(first);
    wait_for_reported_pid(&ops, host.wait_for_replacement("web", first));
}

#[test]
fn an_invite_works_once_even_after_nats_is_wiped() {
    let (ops, host, other) = (fleet(), Host::new(UPKEEP), Host::new(UPKEEP));
    let invite = ops.invite("web1", "");
    other.join("not an invite").exits(2);
    other.write("invite", &invite);
    other.run("fleet join invite --root invite").exits(2).says("is not a folder");
    other.run("fleet join").exits(2).says("in no fleet");

    host.join(&invite).exits(0);
    let agent = host.agent_pid();
    host.join(&invite).exits(2).says("already been used");
    other.join(&invite).exits(2).says("already been used");
    host.join(&ops.invite("web2", "")).exits(2).says("`upkeep fleet leave` first");

    ops.stop_nats();
    wait_for_finding(&host, "cannot connect to 127.0.0.1");
    host.ok("status --all").says("web1 is not reporting to the fleet ops");
    other.join(&invite).exits(1).says("cannot connect");
    ops.start_nats();
    ops.wipe_nats();
    ops.wait_for_host_state("web1", "online");
    wait_for_finding(&host, "reporting to the fleet ops as");
    other.join(&invite).exits(2).says("already been used");

    assert_eq!(host.agent_pid(), agent);
    assert!(!other.home().exists());
}

#[test]
fn a_revoked_host_says_so_and_comes_back_with_a_new_invite() {
    let ops = fleet();
    let host = ops.add_host("web1", "");
    ops.ok("fleet revoke web1");
    assert_eq!(wait_for_finding(&host, "revoked")["status"], "warning");

    host.join(&ops.invite("web1", "")).exits(0);
    assert_eq!(ops.try_host("web1").unwrap()["state"], "online");
}

#[test]
fn a_host_that_leaves_keeps_its_services_and_loses_its_credentials() {
    let (ops, host) = (fleet(), Host::new(UPKEEP));
    let invite = ops.invite("web1", "");
    host.join(&invite).exits(0);
    host.config(WEB);
    host.ok("up");
    let (agent, service) = (host.agent_pid(), host.pid("web"));

    assert_eq!(host.json("fleet leave"), json!({"left": ["web1"], "told": true}));
    assert!(!is_alive(agent) && is_alive(service));
    assert!(!host.home().join("fleet").exists());
    assert_eq!(ops.try_host("web1"), None);
    host.ok("fleet leave").prints("in no fleet");
    host.join(&invite).exits(2);

    host.join(&ops.invite("web2", "")).exits(0);
    let agent = host.agent_pid();
    assert_eq!(ops.json("fleet leave --on web2")["left"], json!(["web2"]));
    assert_eq!(ops.try_host("web2"), None);
    wait_until("the agent to end", || !is_alive(agent));
    assert_eq!(finding(&host)["message"], "this machine is in no fleet");

    host.join(&ops.invite("web3", "")).exits(0);
    ops.stop_nats();
    host.ok("fleet leave").says("`upkeep fleet revoke web3`");
    assert!(!host.home().join("fleet").exists() && is_alive(service));
}

#[test]
fn the_agent_outlives_daemon_stop_but_not_down_all() {
    let ops = fleet();
    let host = ops.add_host("web1", "");
    host.config(WEB);
    host.ok("up");
    let agent = host.agent_pid();

    host.ok("daemon stop");
    ops.wait_for_host("web1", "without a daemon", |host| host["runs"][0]["driver"] == "absent");
    host.run("daemon status").exits(3);

    host.ok("down --all").says("`upkeep fleet join` starts it again");
    assert!(!is_alive(agent));
    let last_report = ops.try_host("web1").unwrap();
    assert_ne!(last_report["runs"][0]["nodes"][0]["state"], "running");

    host.ok("fleet join");
    assert_eq!(finding(&host)["status"], "ok");
}

#[test]
fn a_copy_of_a_hosts_home_is_in_no_fleet() {
    let ops = fleet();
    let (host, copy) = (ops.add_host("web1", ""), Host::new(UPKEEP));
    host.program("cp").arg("-a").args([host.home(), copy.home()]).ok();

    copy.ok("fleet leave").prints("in no fleet");
    copy.config(WEB);
    copy.ok("up");
    assert!(!copy.home().join("fleet").exists());
    assert!(copy.pids_of("upkeep-agent").is_empty());
    assert_eq!(ops.try_host("web1").unwrap()["runs"], json!([]));
}

#[test]
fn a_cloned_machine_does_not_act_as_the_host_while_its_original_reports() {
    let ops = fleet();
    let (host, clone) = (ops.add_host("web1", ""), Host::new(UPKEEP));
    let agent = host.agent_pid();
    // On another machine, nothing in the home would show that it is a copy.
    let file = |host: &Host| host.home().join("fleet/host.json");
    clone.write(file(&clone), host.read(file(&host)));
    clone.config(WEB);
    clone.ok("up");

    clone.run("fleet join").exits(1).says("another machine has just reported as this host");
    assert_eq!(ops.try_host("web1").unwrap()["runs"], json!([]));
    assert_eq!(host.agent_pid(), agent);

    host.ok("down --all");
    wait_for_reported_pid(&ops, clone.pid("web"));
    host.ok("fleet leave");
    assert_eq!(ops.try_host("web1").unwrap()["state"], "online");
}
