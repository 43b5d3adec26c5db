//! What `run` does for the task that it names: arguments, exit codes, lists, and `--fail-fast`.

use upkeep_testkit::json;

use super::{count, edit, states, watch};
use crate::project;

#[test]
fn arguments_reach_the_target_alone_and_stay_text() {
    let sandbox = project(
        r#"[task]
        first.run = 'printf "<%s>" none "$@" >first'
        list = { run = ['sh', '-c', 'printf "<%s>" "$@" >got', 'sh'], needs = 'first' }
        command.run = 'cd . && >got /usr/bin/printf "<%s>"'
        script.run = "true\nprintf '<%s>' \"$@\" | cat >got""#,
    );
    let words = ["-k", "a  b", "", "$(touch ran); '\"", "${HOME}", "*", "x\ny", "--json"];
    for task in ["list", "command", "script"] {
        sandbox.upkeep(&format!("run {task} --id {task} --")).args(words).ok();
        assert_eq!(sandbox.read("got"), words.map(|word| format!("<{word}>")).concat(), "{task}");
        sandbox.remove("got");
    }
    assert_eq!(sandbox.read("first"), "<none>");
    sandbox.ok("monitor list --all --json").omits("touch ran");
}

#[test]
fn arguments_that_have_no_clear_place_are_refused_before_anything_runs() {
    let sandbox = project("[task]\npipe.run = 'true | cat'\none.run = 'true'\nboth.needs = 'one'");
    sandbox.run("run pipe -- x").exits(2).says(r#"write "$@" where they belong"#);
    sandbox.run("run both -- x").exits(2).says("`both` has no command");
    sandbox.run("run one pipe -- x").exits(2).says("only one task");
    let long = "x".repeat(100 << 10);
    sandbox.upkeep("run one --").args([&long, &long]).run().exits(2).says("limit of 128 KiB");
    assert_eq!(sandbox.json("runs")["runs"], json!([]));
}

#[test]
fn a_single_target_that_fails_by_itself_gives_its_exit_code() {
    let sandbox = project(
        "[task]\nbad = { run = 'exit 42', retries = 1 }\nkilled.run = 'kill -9 $$'\n\
         next = { run = 'true', needs = 'bad' }\nodd = { run = 'exit $1', success_codes = [3] }",
    );
    for (words, code) in [
        ("bad", 42),
        ("killed", 137),
        ("next", 1),
        ("bad killed", 1),
        ("odd -- 3", 0),
        ("odd -- 0", 1),
    ] {
        sandbox.run(&format!("run {words}")).exits(code);
    }
}

#[test]
fn tasks_are_listed_and_completed_with_their_descriptions() {
    let sandbox = project("[task.test]\nrun = 'true'\ndescription = 'Checks the API'");
    sandbox.ok("run --list").prints("DESCRIPTION").prints("Checks the API");
    assert_eq!(sandbox.json("run --list")["nodes"][0]["description"], "Checks the API");
    let complete = sandbox.upkeep("-- upkeep run t").env("UPKEEP_COMPLETE", "fish");
    complete.ok().prints("test\tChecks the API");
}

#[test]
fn a_task_with_only_needs_is_done_when_they_are_and_has_no_process() {
    let sandbox = project(
        "[task]\na.run = 'echo a >>log'\nb.run = 'echo b >>log'\nboth.needs = ['a', 'b']\n\
         bad.run = 'false'\nnever.needs = 'bad'\n\
         [service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\nneeds = 'both'",
    );
    sandbox.ok("run both --id ci");
    assert_eq!(states(&sandbox), "a=done b=done both=done");
    assert_eq!(count(&sandbox, "node-started"), 2);
    sandbox.ok("wait both --for success");
    sandbox.run("run never").exits(1).prints("it needs bad, which failed");

    sandbox.ok("up");
    sandbox.ok("up");
    assert_eq!(sandbox.read("log").lines().count(), 4);
    sandbox.ok("restart both").prints("both is done\n");
    sandbox.run("start never").exits(1);
}

#[test]
fn fail_fast_ends_the_other_tasks_and_an_edit_resumes_them() {
    let sandbox = project(
        "[task]\nslow.run = 'touch began; exec fixture await=fixed exit=0'\n\
         bad.run = 'fixture await=began exit=0; test -e fixed'\nqueued.run = 'true'",
    );
    sandbox.run("run --all --fail-fast --jobs 2 --id ci").exits(1).prints("ci failed");
    assert_eq!(states(&sandbox), "slow=cancelled bad=failed queued=skipped");
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);

    sandbox.touch("fixed");
    edit(&sandbox, json!([{"op": "retry", "id": "bad"}, {"op": "retry", "id": "slow"}])).exits(0);
    watch(&sandbox, "", 0);
}
