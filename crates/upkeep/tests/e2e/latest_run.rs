//! A command that names a task, and no run, uses that task's latest run.

use upkeep_testkit::{Sandbox, Value};

use crate::configs::{idle, task};
use crate::{project, started};

/// A script that prints how many times it has run.
const COUNT: &str = "echo >>count; echo run $(($(wc -l <count)))";

/// The lines after a cursor, and the next cursor.
fn poll(sandbox: &Sandbox, words: &str) -> (Vec<String>, String) {
    let mut records = sandbox.ok(&format!("logs --json {words}")).json_lines();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let cursor = text(&records.pop().unwrap()["cursor"]);
    (records.iter().map(|record| text(&record["line"])).collect(), cursor)
}

#[test]
fn logs_status_and_wait_find_a_task_that_has_only_run_in_task_runs() {
    let sandbox = project(&(task("f", COUNT, "") + &task("other", "true", "")));
    sandbox.run("logs f").exits(2).says("never been started");
    sandbox.ok("run f");
    sandbox.ok("run f --id second");
    assert_eq!(sandbox.ok("logs f").says("from the run second").lines(), ["run 2"]);
    assert_eq!(sandbox.ok("logs").lines(), ["f | run 2"]);
    for words in ["status f", "status"] {
        let node = &sandbox.json(words)["nodes"][0];
        assert!(node["state"] == "done" && node["reason"] == "in the run second", "{node}");
    }
    assert_eq!(sandbox.json("wait f --for success")["run"], "second");
    sandbox.ok("wait f --for output=run.2");
    sandbox.run("wait f --for output=run.1").exits(1);
    sandbox.run("logs f other").exits(2).says("other has never been started");
    sandbox.run("logs f nobody").exits(2).says("nobody");
}

#[test]
fn the_latest_may_be_the_standing_run_and_naming_a_run_shows_only_that() {
    let sandbox = started(&(idle("web", "needs = 'f'") + &task("f", COUNT, "")));
    sandbox.ok("run f --id ci");
    assert_eq!(sandbox.ok("logs f").lines(), ["run 2"]);
    assert_eq!(sandbox.ok("logs").lines(), ["web | ready", "f   | run 2"]);
    assert_eq!(sandbox.ok("logs f --run app").lines(), ["run 1"]);
    sandbox.ok("restart f");
    assert_eq!(sandbox.ok("logs f").lines(), ["run 1", "run 3"]);
    assert_eq!(sandbox.json("wait f")["run"], "app");
    assert_eq!(sandbox.json("status f")["nodes"][0]["reason"], Value::Null);
    assert_eq!(sandbox.ok("logs f --run ci").lines(), ["run 2"]);
}

#[test]
fn a_task_of_the_same_name_in_another_project_is_not_taken_for_it() {
    let sandbox = project(&task("f", "echo ours", ""));
    sandbox.write("other/upkeep.toml", task("f", "echo theirs", ""));
    sandbox.ok("run f");
    sandbox.ok("run f --file other --id theirs");
    assert_eq!(sandbox.ok("logs f").lines(), ["ours"]);
    let (_, cursor) = poll(&sandbox, "f --file other");
    sandbox.run(&format!("logs f --cursor {cursor}")).exits(2).says("is for the run theirs");
}

#[test]
fn wait_is_for_the_run_that_was_just_made_even_before_its_task_starts() {
    let config =
        task("first", "exec fixture await=go exit=0", "") + &task("f", "true", "needs = 'first'");
    let sandbox = project(&config);
    sandbox.touch("go");
    sandbox.ok("run f");
    sandbox.remove("go");
    sandbox.ok("run f --detach");
    sandbox.run("wait f --timeout 0").exits(5);
    sandbox.touch("go");
    sandbox.ok("wait f");
}

#[test]
fn a_cursor_goes_on_into_the_next_run_and_does_not_grow() {
    let sandbox = started(&(idle("web", "") + &task("f", COUNT, "")));
    let (lines, mut cursor) = poll(&sandbox, "");
    assert_eq!(lines, ["ready"]);
    for number in 1..=3 {
        sandbox.ok("run f");
        sandbox.ok(&format!("wait f --for output=run.{number} --cursor {cursor}"));
        let (lines, next) = poll(&sandbox, &format!("--cursor {cursor}"));
        assert_eq!((lines, next.matches('/').count()), (vec![format!("run {number}")], 1));
        cursor = next;
    }
    assert!(poll(&sandbox, &format!("--cursor {cursor}")).0.is_empty());
}

#[test]
fn a_follower_goes_on_with_each_later_run_of_the_task() {
    let sandbox = project(&task("f", COUNT, ""));
    sandbox.ok("run f");
    let logs = sandbox.spawn("logs -f f");
    logs.wait_for_stdout("run 1");
    // More runs than `logs -f` keeps open.
    let commands = ["start f"].into_iter().chain(["run f"; 36]).chain(["restart f"]);
    let mut expected = String::from("run 1\n");
    for (number, command) in (2..).zip(commands) {
        sandbox.ok(command);
        expected += &format!("run {number}\n");
        logs.wait_for_stdout(&format!("run {number}\n"));
    }
    assert_eq!(logs.stdout(), expected);
}
