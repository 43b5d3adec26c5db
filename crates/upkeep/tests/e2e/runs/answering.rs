//! Gates, surfaces and nodes' own events.

use std::io::Write;

use upkeep_testkit::{json, kill, wait_until};

use super::{count, edit, events, running, states, wait_for_pid, wait_for_states, watch};
use crate::project;

const GATED: &str = "[gate.approve]\nprompt = 'Ship it?'\nneeds = 'build'\n\
    [task]\nbuild.run = 'fixture await=built exit=0'\nship = { run = 'true', needs = 'approve' }\n\
    other.run = 'true'";

const ASKING: &str = r#"
[task.ask]
run = 'upkeep surface --kind finding one; upkeep surface --blocking "Which?" >answer'
[task.other]
run = "true"
"#;

#[test]
fn a_gate_holds_back_only_what_depends_on_it() {
    let sandbox = running(GATED);
    sandbox.run("attest ci approve").exits(2).says("waiting for build");
    sandbox.run("attest ci build").exits(2).says("not a gate");
    sandbox.run("attest ci aprove").exits(2).says("did you mean `approve`?");
    sandbox.touch("built");
    assert_eq!(watch(&sandbox, "", 4)["waiting"][0]["prompt"], "Ship it?");
    wait_for_states(&sandbox, "approve=waiting build=done ship=pending other=done");
    sandbox.ok("attest ci approve --note agreed");
    watch(&sandbox, "", 0);
    assert!(events(&sandbox).iter().any(|event| event.data["answer"] == "agreed"));
}

#[test]
fn the_run_flag_names_the_run_or_is_refused_with_the_way_to_name_it() {
    let sandbox = running(GATED);
    assert_eq!(sandbox.ok("next --run ci").json(), json!({"surface": null}));
    sandbox.run("next").exits(2).says("no run was named");
    let batch = json!({"commands": [{"op": "cancel", "id": "ship"}]});
    sandbox.upkeep("edit --run ci").stdin(batch.to_string()).ok();
    for words in ["attest --run ci approve", "reply --run ci s1 yes"] {
        sandbox.run(words).exits(2).says("give the run's name as its first argument");
    }
    sandbox.ok("cancel --run ci").prints("ci is ");
}

#[test]
fn on_a_terminal_a_run_shows_progress_and_asks_about_gates_and_surfaces() {
    let sandbox = project(
        "[gate]\nfirst = { prompt = 'Ship it?', needs = 'build' }\nsecond = { prompt = 'Again?', needs = 'ask' }\n\
         [task]\nbuild.run = 'fixture await=built exit=0'\n\
         ask = { run = 'upkeep surface --blocking Where?', needs = 'first' }",
    );
    let (run, mut keyboard) = sandbox.upkeep("run --all --id ci").spawn_with_keyboard();
    wait_until("the live list", || run.screen().contains("build running"));
    sandbox.touch("built");
    for (question, answer) in
        [("Ship it? [y/n]", "y"), ("Where? >", "Far away"), ("Again? [y/n]", "n")]
    {
        wait_until(question, || run.screen().contains(question));
        writeln!(keyboard, "{answer}").unwrap();
    }
    drop(keyboard);
    let screen = run.finish().exits(1).screen();
    assert!(screen.contains("| Far away") && !screen.contains("running"), "{screen}");
    assert_eq!(states(&sandbox), "first=done second=cancelled build=done ask=done");
}

#[test]
fn up_waits_at_a_gate_that_a_service_needs() {
    let sandbox = project(
        "[gate.approve]\n[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\nneeds = 'approve'",
    );
    let up = sandbox.spawn("up");
    up.wait_for_stderr("upkeep attest app approve");
    assert_eq!(sandbox.state("web"), "waiting");
    sandbox.ok("attest app approve");
    up.finish().exits(0).prints("approve is open").prints("web is ready");
}

#[test]
fn next_gives_each_surface_once_and_a_blocking_one_waits_until_it_is_answered() {
    let sandbox = running(ASKING);
    let unread = &watch(&sandbox, "", 4)["unread"];
    assert_eq!(unread["count"], 2);
    assert_eq!(unread["kinds"][0], json!({"kind": "finding", "count": 1}));
    let next = || sandbox.ok("next ci").json()["surface"].clone();
    assert_eq!(
        [next()["text"].clone(), next()["text"].clone(), next()],
        [json!("Which?"), json!("one"), json!(null)]
    );

    let end = watch(&sandbox, "--cursor now", 4);
    assert_eq!(end["unread"], json!({"count": 0, "oldest_seconds": null, "kinds": []}));
    sandbox.run("reply ci s1 no").exits(2).says("is not waiting for a reply");
    sandbox.run("reply ci s9 no").exits(2).says("there is no surface s9");
    sandbox.upkeep("reply ci s2").arg("the $(blue) one").ok();
    watch(&sandbox, "", 0);
    assert_eq!(sandbox.read("answer"), "the $(blue) one\n");
}

#[test]
fn a_task_that_waits_for_a_reply_takes_no_job() {
    let sandbox = project(ASKING);
    sandbox.ok("run --all --jobs 1 --detach --id ci");
    wait_for_states(&sandbox, "ask=running other=done");
}

#[test]
fn answers_adopt_a_run_whose_daemon_is_dead_and_are_refused_by_one_that_is_stopped() {
    let sandbox = running(&format!("{ASKING}[gate.approve]\n[gate.never]"));
    wait_until("the question", || count(&sandbox, "decision-pending") == 3);
    for answer in ["reply ci s2 yes", "attest ci approve"] {
        sandbox.kill_daemon_permanently();
        sandbox.ok(answer);
    }
    sandbox.kill_daemon_permanently();
    edit(&sandbox, json!([{"op": "complete", "reason": "enough"}])).exits(0);
    assert_eq!(watch(&sandbox, "", 3)["reason"], "stopped");
    assert_eq!(states(&sandbox), "ask=done other=done approve=done never=skipped");
    sandbox.run("attest ci never").exits(2).says("stopped");
    sandbox.run("reply ci s2 no").exits(2).says("stopped");
    edit(&sandbox, json!([{"op": "retry", "id": "never"}])).exits(2).says("stopped");
}

#[test]
fn a_question_goes_with_the_task_that_asked_it() {
    let sandbox = running(ASKING);
    watch(&sandbox, "", 4);
    kill(wait_for_pid(&sandbox, "ask"));
    watch(&sandbox, "--until settled", 3);
    assert_eq!(sandbox.json("status --run ci")["waiting"], json!([]));
    assert!(events(&sandbox).iter().any(|event| event.data["withdrawn"] == true));
}

#[test]
fn a_node_that_speaks_while_no_daemon_runs_waits_for_one_and_starts_none() {
    let sandbox = running(
        "[task.a]\nrun = 'fixture await=go exit=0; upkeep emit step & echo $! >pid; wait $!'",
    );
    wait_for_pid(&sandbox, "a");
    sandbox.kill_daemon_permanently();
    sandbox.touch("go");
    sandbox.wait_for_pids("pid", 1);
    sandbox.run("daemon status").exits(3);
    sandbox.ok("adopt");
    watch(&sandbox, "", 0);
    assert_eq!(count(&sandbox, "step"), 1);
}

#[test]
fn an_emitted_event_never_counts_as_upkeeps_own() {
    let sandbox = running(
        r#"[task.a]
        run = '''upkeep emit node-settled '{"outcome":"done","incarnation":1,"uptime_ms":1}'; exec fixture'''"#,
    );
    wait_until("the event", || count(&sandbox, "node-settled") == 1);
    assert_eq!(events(&sandbox).pop().unwrap().source, "node");
    assert_eq!(sandbox.run("watch ci --until node=a --timeout 0").exits(5).lines().len(), 1);
    sandbox.ok("monitor ci").omits("node-settled");
    assert_eq!(states(&sandbox), "a=running");

    sandbox.run("emit step").exits(2).says("only inside a task or service");
    let inside = |words| sandbox.upkeep(words).env("UPKEEP_RUN", "ci").env("UPKEEP_NODE", "a");
    inside("emit step [1]").run().exits(2).says("must be an object");
    inside("emit").arg("two words").run().exits(2).says("one word");
    inside("surface").arg("x".repeat(65_537)).run().exits(2).says("64 KiB");
}

#[test]
fn a_service_that_gives_up_raises_a_blocking_surface_until_it_is_started_again() {
    let sandbox = project(
        "[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\nmax_restarts = 0",
    );
    sandbox.ok("up");
    kill(sandbox.pid("web"));
    let end = sandbox.run("watch").exits(4).json_lines().pop().unwrap();
    assert!(end["waiting"][0]["prompt"].as_str().unwrap().contains("web gave up"), "{end}");
    sandbox.ok("restart web");
    assert_eq!(sandbox.json("status")["waiting"], json!([]));
}

#[test]
fn a_surface_and_a_reply_may_start_with_a_dash() {
    let sandbox = running("[task.ask]\nrun = \"upkeep surface --blocking '- flags?' >answer\"");
    assert_eq!(watch(&sandbox, "", 4)["waiting"][0]["prompt"], "- flags?");
    sandbox.ok("reply ci s1 --force");
    watch(&sandbox, "", 0);
    assert_eq!(sandbox.read("answer"), "--force\n");
}

#[test]
fn a_question_on_a_terminal_stays_below_the_output_of_other_tasks() {
    let sandbox = project(
        "[gate.g]\nprompt = 'Go?'\n[task.talk]\nrun = 'fixture await=go print=hi await=end exit=0'",
    );
    let (run, mut keyboard) = sandbox.upkeep("run --all").spawn_with_keyboard();
    wait_until("the question", || run.screen().ends_with("Go? [y/n]"));
    sandbox.touch("go");
    wait_until("the question, after the output", || {
        let screen = run.screen();
        screen.contains("\ntalk | hi") && screen.ends_with("Go? [y/n]")
    });
    writeln!(keyboard, "y").unwrap();
    drop(keyboard);
    // Output that arrives after the answer is typed, but before it is read, would make the prompt
    // repeat.
    wait_until("the answer", || {
        !run.screen().ends_with("[y/n] y") && run.screen().contains("[y/n] y")
    });
    sandbox.touch("end");
    assert_eq!(run.finish().exits(0).screen().matches("[y/n]").count(), 1);
}

#[test]
fn a_nodes_event_cannot_pass_for_one_of_upkeeps_in_monitors_text() {
    let sandbox = running("[task.a]\nrun = 'upkeep emit run-stopped'");
    watch(&sandbox, "", 0);
    sandbox.ok("monitor ci --all").prints("emitted run-stopped");
}
