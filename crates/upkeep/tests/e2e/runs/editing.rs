//! `upkeep edit` changes a task run.

use upkeep_testkit::{Value, is_alive, json};

use super::{count, edit, events, running, states, wait_for_pid, wait_for_states, watch};

/// `a` runs until the file `go` exists, and fails if `bad` does.
const CHAIN: &str = "env.GREETING = 'hello'\n[task]\n\
    a.run = 'fixture await=go exit=0; test ! -e bad'\n\
    b = { run = 'true', needs = 'a' }\nc = { run = 'true', needs = 'b' }";

fn add(name: &str, needs: &[&str]) -> Value {
    json!({"op": "add", "node": {"name": name, "kind": "task", "run": "true", "needs": needs}})
}

#[test]
fn nodes_are_added_and_reparented_while_the_run_goes() {
    let sandbox = running(CHAIN);
    let greet = json!({"name": "greet", "run": "echo $GREETING $WHO >out", "env": {"WHO": "secret-name"}, "needs": "later"});
    let reparent = json!({"op": "reparent", "id": "c", "needs": ["greet"]});
    edit(&sandbox, json!([{"op": "add", "node": greet}, add("later", &[]), reparent])).exits(0);
    wait_for_states(&sandbox, "a=running b=pending c=done greet=done later=done");
    assert_eq!(sandbox.read("out"), "hello secret-name\n");
    assert_eq!(count(&sandbox, "edit-committed"), 1);
    sandbox.ok("monitor ci --json").omits("secret-name");
}

#[test]
fn an_added_node_inherits_no_more_than_the_config_allows() {
    let sandbox = crate::project(&format!("inherit_env = ['PATH']\n{CHAIN}"));
    sandbox.upkeep("run --all --detach --id ci").env("SECRET", "hunter2").run().exits(0);
    edit(&sandbox, json!([{"op": "add", "node": {"name": "d", "run": "echo [$SECRET] >out"}}]))
        .exits(0);
    wait_for_states(&sandbox, "a=running b=pending c=pending d=done");
    assert_eq!(sandbox.read("out"), "[]\n");
}

#[test]
fn a_dropped_node_is_stopped_and_its_dependents_go_or_are_detached() {
    let sandbox = running(CHAIN);
    let pid = wait_for_pid(&sandbox, "a");
    edit(&sandbox, json!([{"op": "drop", "id": "a"}])).exits(2).says("`a` is needed by b");
    edit(&sandbox, json!([add("d", &["a"]), {"op": "drop", "id": "b", "dependents": "drop"}]))
        .exits(0);
    assert_eq!(states(&sandbox), "a=running d=pending");
    edit(&sandbox, json!([{"op": "drop", "id": "a", "dependents": "detach"}])).exits(0);
    watch(&sandbox, "", 0);
    assert_eq!((states(&sandbox), is_alive(pid)), ("d=done".into(), false));
}

#[test]
fn a_retry_runs_a_failed_node_as_it_was_or_as_given_and_unskips_its_dependents() {
    let sandbox = running(CHAIN);
    sandbox.touch("bad");
    sandbox.touch("go");
    assert_eq!(watch(&sandbox, "", 3)["failed"][0]["exit"], json!({"code": 1, "signal": null}));
    edit(&sandbox, json!([{"op": "retry", "id": "a"}])).exits(0).prints("command-accepted");
    watch(&sandbox, "", 3);
    assert_eq!(
        (states(&sandbox), count(&sandbox, "node-started")),
        ("a=failed b=skipped c=skipped".into(), 2)
    );
    edit(&sandbox, json!([{"op": "retry", "id": "a", "node": {"run": "true"}}]))
        .exits(0)
        .prints("edit-committed");
    watch(&sandbox, "", 0);
}

#[test]
fn a_cancelled_node_is_parked_until_it_is_requeued() {
    let sandbox = running(CHAIN);
    let pid = wait_for_pid(&sandbox, "a");
    edit(&sandbox, json!([{"op": "cancel", "id": "a"}, {"op": "cancel", "id": "c"}])).exits(0);
    watch(&sandbox, "", 3);
    assert_eq!(
        (states(&sandbox), is_alive(pid)),
        ("a=cancelled b=skipped c=cancelled".into(), false)
    );
    sandbox.touch("go");
    edit(&sandbox, json!([{"op": "requeue", "id": "a"}])).exits(0);
    watch(&sandbox, "", 3);
    assert_eq!(states(&sandbox), "a=done b=done c=cancelled");
}

#[test]
fn settling_corrects_the_record_and_runs_nothing_of_that_node() {
    let sandbox = running(CHAIN);
    wait_for_pid(&sandbox, "a");
    let settle = json!({"op": "settle", "id": "a", "outcome": "done", "evidence": "seen by hand"});
    edit(&sandbox, json!([settle])).exits(2).says("must be cancelled before");
    edit(&sandbox, json!([{"op": "cancel", "id": "a"}, settle])).exits(0);
    watch(&sandbox, "", 0);
    assert_eq!(count(&sandbox, "node-started"), 3);
    edit(
        &sandbox,
        json!([{"op": "settle", "id": "c", "outcome": "failed", "evidence": "it lied"}]),
    )
    .exits(0);
    assert_eq!(watch(&sandbox, "", 3)["failed"][0]["reason"], "settled by hand: it lied");
}

#[test]
fn completing_starts_nothing_more_and_lets_what_runs_finish() {
    let sandbox = running(CHAIN);
    wait_for_pid(&sandbox, "a");
    edit(&sandbox, json!([{"op": "complete", "reason": "enough"}])).exits(0);
    assert_eq!(states(&sandbox), "a=running b=skipped c=skipped");
    edit(&sandbox, json!([add("d", &[])])).exits(2).says("the run is ending");
    sandbox.touch("go");
    assert_eq!(watch(&sandbox, "", 3)["reason"], "stopped");
    assert_eq!(
        (states(&sandbox), count(&sandbox, "completion-requested")),
        ("a=done b=skipped c=skipped".into(), 1)
    );
}

#[test]
fn a_bad_batch_is_rejected_whole_with_the_reason_and_journalled() {
    let sandbox = running(CHAIN);
    wait_for_pid(&sandbox, "a");
    let node = |node: Value| json!({"op": "add", "node": node});
    let cases = [
        (json!({"op": "reparent", "id": "b", "needs": ["c"]}), "a cycle: b → c → b"),
        (add("loop", &["loop"]), "a cycle: loop → loop"),
        (add("d", &["nope"]), "`d` needs `nope`"),
        (add("b", &[]), "named `b` already"),
        (add("../x", &[]), "`name`"),
        (json!({"op": "retry", "id": "b"}), "command 2 (retry): `b` is pending"),
        (json!({"op": "requeue", "id": "a"}), "`a` is running"),
        (json!({"op": "reparent", "id": "a", "needs": []}), "`a` is running"),
        (json!({"op": "cancel", "id": "zzz"}), "no node named `zzz`"),
        (json!({"op": "explode"}), "`explode`, expected one of `add`"),
        (json!({"op": "cancel", "id": "b", "force": true}), "unknown field `force`"),
        (json!({"op": "settle", "id": "b", "outcome": "done"}), "`evidence`"),
        (json!({"op": "complete", "reason": " "}), "`reason` cannot be empty"),
        (node(json!({"name": "d"})), "the task `d` has no `run`"),
        (node(json!({"name": "d", "kind": "service", "run": "true"})), "`kind` must be"),
        (node(json!({"name": "d", "run": "true", "timeuot": "1s"})), "did you mean `timeout`?"),
        (node(json!({"name": "d", "run": ["${UNSET}"]})), "UNSET"),
    ];
    for (command, reason) in &cases {
        let output = edit(&sandbox, json!([add("good", &[]), command])).exits(2).says(reason);
        assert_eq!(output.stdout, "");
    }
    let garbage = ["", "[]", "{\"commands\": []}", "{\"commands\": [", "{\"command\": []}"];
    for text in garbage {
        sandbox.upkeep("edit ci").stdin(text).run().exits(2).says("the batch was rejected");
    }
    assert_eq!(states(&sandbox), "a=running b=pending c=pending");
    let rejected = events(&sandbox).into_iter().filter(|event| event.kind == "edit-rejected");
    assert_eq!(rejected.count(), cases.len() + garbage.len());
}

#[test]
fn a_run_whose_every_node_is_dropped_is_neither_waited_for_nor_a_success() {
    let sandbox = crate::project("[gate.only]");
    let run = sandbox.spawn("run only --id ci");
    run.wait_for_stderr("upkeep attest ci only");
    edit(&sandbox, json!([{"op": "drop", "id": "only"}])).exits(0);
    assert_eq!(watch(&sandbox, "", 3)["reason"], "stopped");
    run.finish().exits(1);
}
