//! How `mcp connect` finds its server, and when that server is started and stopped.

use std::fs;

use upkeep_testkit::mcp::{Stdio, greeting, request};
use upkeep_testkit::{is_alive, json, kill, wait_until};

use super::{call, connect, fails, hosting, pid, session, subscription, update};
use crate::{project, sandbox};

#[test]
fn each_client_has_a_child_with_its_own_environment_until_it_leaves() {
    let sandbox = hosting("both", "");
    let [mut first, mut second] = ["one", "two"].map(|secret| {
        Stdio::new(sandbox.upkeep("mcp connect fake").env("SECRET", secret)).initialized(json!({}))
    });
    let children = [first.ok(call("whoami")), second.ok(call("whoami"))];
    assert_eq!([&children[0]["secret"], &children[1]["secret"]], ["one", "two"]);
    assert_eq!(children[0]["greeting"], greeting(json!({}))["params"]);
    let children = children.map(pid);
    assert_eq!(children, [sandbox.pid("fake#1"), sandbox.pid("fake#2")]);

    assert_eq!(first.close(), Some(0));
    second.send(call("hang"));
    sandbox.wait_for_file("hanging");
    kill(second.pid());
    wait_until("both children to end", || !children.into_iter().any(is_alive));
    sandbox.wait_for_event("fake#2", "service-stopped");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_call_fails_with_its_child_and_the_next_finds_all_as_it_was() {
    let sandbox = hosting("old", "");
    let mut client = session(&sandbox);
    client.ok(subscription("file:///a"));
    client.ok(request(1, "logging/setLevel", json!({ "level": "error" })));
    let mut before = client.ok(call("whoami"));

    client.send(call("hang"));
    kill(sandbox.wait_for_pids("hanging", 1)[0]);
    fails(client.receive(), "fake did not answer: it");
    let after = client.ok(call("whoami"));
    assert_ne!(before["pid"], after["pid"]);
    before["pid"] = after["pid"].clone();
    assert_eq!(before, after);
    assert_eq!(sandbox.read("hanging").lines().count(), 1, "the call is not retried");
    client.send(update("file:///a"));
    assert_eq!(client.receive()["params"]["uri"], "file:///a");
    assert_eq!(sandbox.alarms(), ["fake#1 service-crashed"]);
}

#[test]
fn a_server_that_cannot_start_says_why_on_each_call_until_it_can() {
    let sandbox =
        project("[mcp.fake]\nrun = 'test -e ok && exec fixture mcp; echo no key >&2; exit 4'");
    let mut client = connect(&sandbox);
    for _ in 0..3 {
        fails(client.call(greeting(json!({}))), "fake did not answer");
    }
    sandbox.wait_for_events("fake#1", "service-spawned", 3);
    sandbox.ok("logs").prints("no key");
    sandbox.touch("ok");
    client.initialized(json!({})).ok(call("whoami"));
}

#[test]
fn an_unused_child_is_stopped_and_its_client_does_not_notice() {
    let sandbox = hosting("old", "idle_stop = '200ms'");
    let mut client = session(&sandbox);
    let first = pid(client.ok(call("whoami")));
    wait_until("the child to be stopped", || !is_alive(first));
    assert_ne!(pid(client.ok(call("whoami"))), first);
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn calls_that_a_script_pipes_in_are_answered() {
    let input = format!("{}\n{}", greeting(json!({})), call("whoami"));
    let sandbox = hosting("old", "");
    let answers = sandbox.upkeep("mcp connect fake").stdin(input).ok().json_lines();
    assert_eq!((answers.len(), &answers[1]["result"]["revision"]), (2, &json!("old")));
}

#[test]
fn a_command_needs_no_config_and_outlives_an_up_that_forgets_it() {
    let sandbox = sandbox();
    let mut client =
        Stdio::new(sandbox.upkeep("mcp connect -- fixture mcp")).initialized(json!({}));
    sandbox.ok("status").prints("fixture-");
    fails(client.call(call("crash")), "did not answer");
    sandbox.config("[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'");
    sandbox.ok("up");
    client.ok(call("whoami"));
}

#[test]
fn a_name_is_looked_for_in_the_project_and_then_in_the_users_own_config() {
    let server =
        |name, secret| format!("[mcp.{name}]\nrun = 'exec fixture mcp'\nenv.SECRET = '{secret}'\n");
    let sandbox = project(&server("both", "project"));
    let folder = sandbox.root().join(".config/upkeep");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("upkeep.toml"), server("both", "user") + &server("notes", "user"))
        .unwrap();
    for (name, whose) in [("both", "project"), ("notes", "user")] {
        let mut client = Stdio::new(sandbox.upkeep("mcp connect").arg(name)).initialized(json!({}));
        assert_eq!(client.ok(call("whoami"))["secret"], whose);
    }
    let refusal = sandbox.run("mcp connect note").exits(2).says("did you mean `notes`?");
    assert_eq!(refusal.stdout, "");
}

#[test]
fn a_program_that_is_missing_is_named_to_the_client() {
    let sandbox = project("[mcp.fake]\nrun = ['no-such-program']");
    let answer = connect(&sandbox).call(greeting(json!({})));
    fails(answer, "fake did not answer: cannot run `no-such-program`");
}

#[test]
fn a_command_that_would_start_a_server_says_what_does() {
    let sandbox = hosting("old", "");
    for command in ["up fake", "start fake", "restart fake"] {
        sandbox.ok(command).prints("fake starts when a client calls it");
    }
}
