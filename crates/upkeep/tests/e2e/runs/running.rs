//! `run`: order, outcomes, output, and what survives.

use upkeep_testkit::{is_alive, json, kill, wait_until};

use super::{count, edit, events, nodes, running, states, wait_for_pid, wait_for_states, watch};
use crate::{project, sandbox};

#[test]
fn a_task_starts_the_moment_that_its_own_needs_are_done() {
    let sandbox = running(
        "[task]\nslow.run = 'fixture await=go exit=0'\nquick.run = 'true'\n\
         next = { run = 'true', needs = 'quick' }\nlast = { run = 'true', needs = ['slow', 'next'] }",
    );
    wait_for_states(&sandbox, "slow=running quick=done next=done last=pending");
    assert_eq!(nodes(&sandbox)[3]["waiting_for"], json!(["slow"]));
    sandbox.touch("go");
    assert_eq!(watch(&sandbox, "", 0)["condition"], "settled");
}

#[test]
fn only_what_is_named_and_what_that_needs_is_run() {
    let sandbox =
        project("[task]\na.run = 'true'\nb = { run = 'true', needs = 'a' }\nc.run = 'true'");
    sandbox.ok("run b --id ci");
    assert_eq!(states(&sandbox), "a=done b=done");
}

#[test]
fn jobs_bounds_the_tasks_at_work_and_they_go_in_the_order_of_the_file() {
    let task = |name| format!("{name}.run = 'echo {name} >>log; echo {name} >>log'\n");
    let sandbox = project(&format!("[task]\n{}", ["z", "m", "a"].map(task).concat()));
    sandbox.ok("run --all --jobs 1 --id ci");
    assert_eq!(sandbox.read("log"), "z\nz\nm\nm\na\na\n");
    let is_edge = |kind: &String| kind == "node-spawning" || kind == "node-settled";
    let edges: Vec<_> =
        events(&sandbox).into_iter().map(|event| event.kind).filter(is_edge).collect();
    assert_eq!(edges, ["node-spawning", "node-settled"].repeat(3));
}

#[test]
fn a_failure_skips_its_dependents_alone_and_is_summed_up_with_its_output() {
    let sandbox = project(
        "[task]\nbad.run = 'echo boom >&2; exit 3'\nnext = { run = 'true', needs = 'bad' }\n\
         last = { run = 'true', needs = 'next' }\nother.run = 'echo fine'",
    );
    let run = sandbox.run("run --all --id ci").exits(1).prints("other | fine").prints("ci failed");
    run.says("bad failed: it exited with code 3\n  │ boom").says("upkeep logs --run ci bad");
    assert_eq!(states(&sandbox), "bad=failed next=skipped last=skipped other=done");
    assert!(events(&sandbox).iter().all(|event| !event.alarm));

    let summary = sandbox.run("run bad --json").exits(3).json();
    assert_eq!((&summary["ok"], &summary["progress"]), (&json!(false), &json!("failed")));
    assert_eq!(summary["nodes"][0]["exit"], json!({"code": 3, "signal": null}));
    assert_eq!(summary["nodes"][0]["output"], json!(["boom"]));
}

#[test]
fn a_task_is_tried_as_often_as_its_retries_say_and_settled_once() {
    let sandbox = project(
        "[task.flaky]\nrun = 'echo x >>tries; test $(wc -l <tries) -ge 3'\nretries = 5\n\
         [task.broken]\nrun = 'echo x >>failures; false'\nretries = 1",
    );
    sandbox.run("run --all --id ci").exits(1).prints("3 attempts");
    assert_eq!(states(&sandbox), "flaky=done broken=failed");
    assert_eq!((sandbox.read("tries").len(), sandbox.read("failures").len()), (6, 4));
    assert_eq!(count(&sandbox, "node-settled"), 2);
}

#[test]
fn up_waits_through_the_retries_of_a_needed_task() {
    let sandbox = project(
        "[task.flaky]\nrun = 'test -e again || { touch again; false; }'\nretries = 1\n\
         [service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\nneeds = 'flaky'",
    );
    sandbox.ok("up");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_task_past_its_timeout_is_ended_and_fails() {
    let sandbox = project("[task.hang]\nrun = 'exec fixture'\ntimeout = '200ms'");
    sandbox.run("run hang").exits(1).says("hang failed: it timed out after 0.2s");
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
}

#[test]
fn a_command_needs_no_config_and_keeps_its_streams_and_its_exit_code() {
    let sandbox = sandbox();
    let shell = |script| sandbox.upkeep("run -- sh -c").arg(script).run();
    let output = shell("printf 'a ${b}'; echo c >&2; cat; exit 42").exits(42);
    assert_eq!((output.stdout.as_str(), output.stderr.as_str()), ("a ${b}", "c\n"));
    shell("kill -9 $$").exits(137).says("was ended by signal 9");
    sandbox.run("run -- no-such-program").exits(1).says("cannot run `no-such-program`");
}

#[test]
fn a_wrong_run_is_refused_and_leaves_nothing() {
    let sandbox = project("[task.test]\nrun = 'true'\n[service.web]\nrun = 'exec fixture'");
    sandbox.run("run").exits(2).prints("test").omits("web");
    sandbox.run("run tset").exits(2).says("did you mean `test`?");
    sandbox.run("daemon status").exits(3);
    sandbox.run("run web").exits(2).says("is a service");
    sandbox.run("run test --jobs 0").exits(2);
    sandbox.run("run test --id ../x").exits(2);
    sandbox.run("run test --id app").exits(2);
    assert_eq!(sandbox.json("runs")["runs"], json!([]));
    sandbox.ok("run test --id ci");
    sandbox.run("run test --id ci").exits(2).says("a run named `ci` already exists");
}

#[test]
fn an_interrupt_cancels_the_run_and_a_lost_client_does_not() {
    let sandbox =
        project("[task]\na.run = 'exec fixture print=at-work'\nb = { run = 'true', needs = 'a' }");
    let client = sandbox.spawn("run b --id ci");
    client.wait_for_stdout("at-work");
    assert_eq!(sandbox.json("unwatched")["runs"], json!([]));
    client.signal("INT");
    client.finish().exits(1).prints("ci stopped");
    assert_eq!(states(&sandbox), "a=cancelled b=cancelled");
    assert_eq!(watch(&sandbox, "", 3)["reason"], "stopped");

    let client = sandbox.spawn("run b --id lost");
    client.wait_for_stdout("at-work");
    kill(client.pid());
    sandbox.run("unwatched").exits(6).prints("lost");
    sandbox.ok("cancel lost").prints("lost is stopped");
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
    sandbox.ok("cancel lost").prints("already");
}

#[test]
fn a_task_that_ends_while_no_daemon_runs_is_reported_later_and_not_repeated() {
    let sandbox = running(
        "[task.a]\nrun = 'exec fixture pid=pids await=go exit=0'\nretries = 3\n\
         [task.b]\nrun = 'true'\nneeds = 'a'",
    );
    let pid = wait_for_pid(&sandbox, "a");
    sandbox.kill_daemon_permanently();
    sandbox.touch("go");
    wait_until("the task's end", || !is_alive(pid));
    assert_eq!(watch(&sandbox, "", 3)["reason"], "daemon-absent");
    sandbox.ok("adopt ci");
    watch(&sandbox, "", 0);
    assert_eq!(sandbox.read("pids"), format!("{pid}\n"));
}

#[test]
fn an_attached_run_replaces_a_daemon_that_dies() {
    let sandbox = project(
        "[task]\na.run = 'fixture print=at-work await=go exit=0'\nb = { run = 'echo last', needs = 'a' }",
    );
    let client = sandbox.spawn("run b --id ci");
    client.wait_for_stdout("at-work");
    kill(sandbox.daemon_pid());
    sandbox.touch("go");
    client.finish().exits(0).prints("last");
    assert_eq!(count(&sandbox, "node-started"), 2);
}

#[test]
fn prune_removes_the_runs_that_are_over_and_frees_their_names() {
    let sandbox = running("[task]\nlong.run = 'exec fixture'\nshort.run = 'true'");
    sandbox.ok("run short --id over");
    wait_until("its removal", || sandbox.ok("prune").stdout.contains("the task run over"));
    assert_eq!(sandbox.json("runs")["runs"].as_array().unwrap().len(), 1);
    sandbox.ok("run short --id over");
}

#[test]
fn a_task_run_takes_no_command_that_is_for_services() {
    let sandbox = running("[task.a]\nrun = 'exec fixture'");
    sandbox.run("restart a --run ci").exits(2).says("upkeep edit");
    sandbox.run("stop a --run ci").exits(2).says("upkeep edit");
    sandbox.ok("down").prints("ci is cancelled");
    assert_eq!(sandbox.json("runs")["runs"][0]["progress"], "stopped");
}

#[test]
fn wait_goes_by_how_a_node_is_settled_and_not_by_its_first_exit() {
    let sandbox = running(
        "[gate.approve]\n[task]\nbad.run = 'false'\n\
         flaky = { run = 'mkdir tried && exit 1; fixture await=go exit=0', retries = 1 }",
    );
    wait_until("the retry", || count(&sandbox, "node-retrying") == 1);
    sandbox.run("wait --run ci flaky --for success --timeout 0").exits(5);
    sandbox.run("wait --run ci bad --for success").exits(1);
    sandbox.touch("go");
    sandbox.ok("attest ci approve");
    let settle = json!([{"op": "settle", "id": "bad", "outcome": "done", "evidence": "seen"}]);
    edit(&sandbox, settle).exits(0);
    for words in ["flaky --for success", "bad --for success", "approve --for exit"] {
        sandbox.ok(&format!("wait --run ci {words}"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn output_that_cannot_be_written_fails_a_run_unless_its_reader_has_just_gone() {
    let sandbox = project("[task.a]\nrun = 'true'");
    for words in ["-- echo result", "a", "a --json"] {
        let script = format!("upkeep run {words} >/dev/full");
        sandbox.shell(&script).run().exits(1).says("cannot write the output");
    }
    sandbox.shell("(upkeep run -- seq 200000; echo $? >code) | true").ok();
    assert_eq!(sandbox.read("code"), "0\n");
}
