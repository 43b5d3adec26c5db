//! `upkeep fleet logs`.

use upkeep_testkit::fleet::{Host, Operator};
use upkeep_testkit::{json, wait_until};

use super::fleet;

/// A host whose project `app` has the service `api`, which prints what [`print`] gives it.
fn host_with_api(ops: &Operator, name: &str) -> Host {
    let host = ops.add_host(name, "");
    host.touch("output");
    host.config(
        "[service.api]\nrun = 'exec tail -s 0.05 -n +1 -f output'\nready = { after = '0s' }",
    );
    host.ok("up");
    ops.wait_for_host(name, "reporting its project", |host| host["runs"][0]["run"] == "app");
    host
}

/// Has `api` print these lines, and waits until the last is in its log.
fn print(host: &Host, lines: &str) {
    host.shell("cat >> output").stdin(format!("{lines}\n")).ok();
    let last = lines.lines().last();
    wait_until("the lines", || host.ok("logs api -n 1 --raw").stdout.lines().last() == last);
}

#[test]
fn the_logs_of_hosts_are_merged_in_order_of_time_and_can_be_searched() {
    let ops = fleet();
    let [web1, web2] = ["web1", "web2"].map(|name| host_with_api(&ops, name));
    print(&web2, "one");
    print(&web1, "two\x1b[2J");
    print(&web2, "three");

    assert_eq!(
        ops.ok("fleet logs").lines(),
        ["web2 api | one", r"web1 api | two\u{1b}[2J", "web2 api | three"]
    );
    assert_eq!(ops.ok("fleet logs api --on web2 -n 1").lines(), ["web2 api | three"]);
    assert_eq!(ops.ok("fleet logs --since 1h --grep e$ -n 1").lines(), ["web2 api | three"]);
    let mut line = ops.json("fleet logs --grep one");
    assert!(line["ts"].take().is_string());
    assert_eq!(
        line,
        json!({"host": "web2", "ts": null, "node": "api", "stream": "stdout", "line": "one", "partial": false})
    );

    ops.run("fleet logs apy").exits(2).says("apy");
    ops.run("fleet logs --on web3").exits(2).says("web3");
    ops.run("fleet logs --run shop").exits(2).says("none of the chosen hosts has the project shop");

    web1.ok("down --all");
    ops.wait_for_host_state("web1", "unreachable");
    ops.run("fleet logs").exits(5).prints("three").says("unreachable, and so not shown: web1");
}

#[test]
fn a_log_that_is_larger_than_a_message_arrives_whole() {
    let ops = fleet();
    let host = host_with_api(&ops, "web1");
    let lines = Vec::from_iter((0..3000).map(|number| format!("{number:500}")));
    print(&host, &lines.join("\n"));

    let output = ops.ok("fleet logs -n all");
    let shown = output.stdout.lines().filter_map(|line| line.strip_prefix("web1 api | "));
    assert!(shown.eq(&lines));
}

#[test]
fn following_loses_and_repeats_no_line_when_a_host_drops_out() {
    let ops = fleet();
    let host = host_with_api(&ops, "web1");
    print(&host, "before");
    let mut follower = ops.spawn("fleet logs --follow");
    assert_eq!(follower.next_line(), "web1 api | before");

    host.ok("--run upkeep-fleet down");
    follower.wait_for_stderr("web1: its agent");
    print(&host, "meanwhile");
    host.ok("fleet join");
    assert_eq!(follower.next_line(), "web1 api | meanwhile");
    print(&host, "after");
    assert_eq!(follower.next_line(), "web1 api | after");
}

#[test]
fn a_project_outside_the_root_shows_no_logs() {
    let ops = fleet();
    let host = ops.add_host("web1", "");
    let config =
        "[service.api]\nrun = 'exec fixture print=private'\nready = { output = 'private' }";
    host.write(host.root().join("shop/upkeep.toml"), config);
    host.ok("up --file ../../shop");
    ops.wait_for_host("web1", "reporting its project", |host| host["runs"][0]["run"] == "shop");

    let output = ops.run("fleet logs --run shop");
    assert_ne!(output.code, Some(0));
    output.says("web1").omits("private");
}
