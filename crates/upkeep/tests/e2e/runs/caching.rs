//! Tasks with `inputs`: when they are cached, when `up` repeats them, and `run --watch`. Each task
//! adds its name to the file `ran`.

use upkeep_testkit::{Sandbox, json, kill, wait_until};

use super::{wait_for_pid, watch};
use crate::project;

const BUILD: &str = r#"
[task.build]
run = "echo build >>ran; test ! -e broken && cp src/a out"
inputs = ["src"]
outputs = ["out"]
"#;

const STACK: &str = r#"
[service.db]
run = "exec fixture print=up"
ready.output = "up"
[task.migrate]
run = "echo migrate >>ran; test ! -e broken"
inputs = ["src"]
needs = "db"
[task.seed]
run = "echo seed >>ran"
needs = "migrate"
[service.api]
run = "exec fixture print=up"
ready.output = "up"
needs = "seed"
[task.test]
run = "echo test >>ran"
inputs = ["upkeep.toml"]
needs = "api"
"#;

fn with_source(config: &str) -> Sandbox {
    let sandbox = project(config);
    sandbox.write("src/a", "1");
    sandbox
}

/// Runs a command that must succeed, and returns the names of the tasks that really ran.
#[track_caller]
fn ran(sandbox: &Sandbox, command: &str) -> String {
    sandbox.write("ran", "");
    sandbox.ok(command);
    sandbox.read("ran").trim().replace('\n', " ")
}

#[test]
fn a_task_is_cached_until_its_files_change_or_it_is_forced() {
    let sandbox = with_source(BUILD);
    assert_eq!(sandbox.json("run build")["nodes"][0]["cached"], false);
    sandbox.write("src/a", "1");
    let task = &sandbox.json("run build --id again")["nodes"][0];
    assert_eq!(json!([task["state"], task["cached"], task["exit"]]), json!(["done", true, null]));
    assert_eq!(sandbox.json("status --run again")["nodes"][0]["cached"], true);
    kill(sandbox.daemon_pid());
    sandbox.ok("run build").says("build is cached");
    assert_eq!(sandbox.read("ran"), "build\n");

    assert_eq!(ran(&sandbox, "run build --force"), "build");
    assert_eq!(ran(&sandbox, "run build"), "");
    sandbox.write("src/a", "2");
    assert_eq!((ran(&sandbox, "run build"), sandbox.read("out")), ("build".into(), "2".into()));
    sandbox.remove("out");
    assert_eq!(ran(&sandbox, "run build"), "build");
}

#[test]
fn a_failure_ends_the_earlier_result() {
    let sandbox = with_source(BUILD);
    sandbox.ok("run build");
    sandbox.touch("broken");
    sandbox.run("run build --force").exits(1);
    sandbox.remove("broken");
    assert_eq!(ran(&sandbox, "run build"), "build");
}

#[test]
fn the_command_and_declared_variables_count_and_other_variables_do_not() {
    let config = |word: &str| {
        format!(
            "[task.build]\nrun = 'echo {word} >>ran; : $NAMED'\ninputs = 'src'\n\
             env.MODE = '${{WANTED:-debug}}'"
        )
    };
    let sandbox = with_source(&config("old"));
    let run_with = |name| {
        sandbox.write("ran", "");
        sandbox.upkeep("run build").env(name, "1").ok();
        sandbox.read("ran")
    };
    assert_eq!(
        ["A", "B", "WANTED", "NAMED", "A"].map(run_with).map(|ran| !ran.is_empty()),
        [true, false, true, true, true]
    );
    assert_eq!(ran(&sandbox, "run build -e OTHER=1"), "old");
    sandbox.config(config("new"));
    assert_eq!(ran(&sandbox, "run build -e OTHER=1"), "new");
}

#[test]
fn a_variable_that_a_script_in_a_list_of_words_names_counts() {
    let sandbox =
        with_source("[task.build]\nrun = ['sh', '-c', 'echo $MODE >>ran']\ninputs = 'src'");
    for mode in ["debug", "debug", "release"] {
        sandbox.upkeep("run build").env("MODE", mode).ok();
    }
    assert_eq!(sandbox.read("ran"), "debug\nrelease\n");
}

#[test]
fn other_arguments_or_another_secret_are_a_change_and_the_secret_is_read_once() {
    let sandbox = with_source(
        "[task.show]\nrun = ['sh', '-c', 'echo $TOKEN $1 >>ran', 'sh']\ninputs = 'src'\n\
         env.TOKEN = { command = 'echo x >>reads; cat token' }",
    );
    sandbox.write("token", "one");
    assert_eq!([ran(&sandbox, "run show -- a"), ran(&sandbox, "run show -- a")], ["one a", ""]);
    assert_eq!(ran(&sandbox, "run show -- b"), "one b");
    sandbox.write("token", "two");
    assert_eq!(ran(&sandbox, "run show -- b"), "two b");
    assert_eq!(sandbox.read("reads").lines().count(), 4);
    sandbox.remove("token");
    sandbox.run("run show -- b").exits(1).says("TOKEN");
}

#[test]
fn the_globs_of_an_included_config_start_at_its_folder() {
    let sandbox = with_source("include = ['web/upkeep.toml']");
    sandbox.write("web/upkeep.toml", "[task.build]\nrun = 'echo build >>../ran'\ninputs = 'src'");
    sandbox.write("web/src/a", "1");
    sandbox.ok("run build");
    sandbox.write("src/a", "2");
    assert_eq!(ran(&sandbox, "run build"), "");
    sandbox.write("web/src/a", "2");
    assert_eq!(ran(&sandbox, "run build"), "build");
}

#[test]
fn a_task_runs_again_once_a_task_that_it_needs_has_run() {
    let sandbox = with_source(&format!(
        "{BUILD}[task.pack]\nrun = 'echo pack >>ran'\ninputs = 'upkeep.toml'\nneeds = 'build'\n\
         [task.fetch]\nrun = 'echo fetch >>ran'\n\
         [task.index]\nrun = 'echo index >>ran'\ninputs = 'src'\nneeds = 'fetch'"
    ));
    assert_eq!([ran(&sandbox, "run pack"), ran(&sandbox, "run pack")], ["build pack", ""]);
    sandbox.ok("run build --force");
    assert_eq!(ran(&sandbox, "run pack"), "pack");
    assert_eq!([ran(&sandbox, "run index"), ran(&sandbox, "run index")], ["fetch index"; 2]);
}

#[test]
fn a_result_that_cannot_be_trusted_is_not_cached_and_the_summary_says_why() {
    let sandbox = with_source(
        "[task.typo]\nrun = 'echo typo >>ran'\ninputs = ['src', 'scr/**']\n\
         [task.slow]\nrun = 'echo slow >>ran; fixture await=go exit=0'\ninputs = 'src'",
    );
    sandbox.ok("run typo").prints("not cached: `scr/**` matches no file");
    assert_eq!(ran(&sandbox, "run typo"), "typo");

    sandbox.ok("run slow --detach --id ci");
    wait_for_pid(&sandbox, "slow");
    sandbox.write("src/a", "2");
    sandbox.touch("go");
    watch(&sandbox, "", 0);
    sandbox.ok("status --run ci").prints("changed while the task ran");
    assert_eq!(ran(&sandbox, "run slow"), "slow");
}

#[test]
fn up_repeats_a_needed_task_whose_inputs_changed_and_restarts_no_service() {
    let sandbox = with_source(STACK);
    assert_eq!([ran(&sandbox, "up"), ran(&sandbox, "up")], ["migrate seed", ""]);
    let api = sandbox.pid("api");
    sandbox.write("src/a", "1");
    assert_eq!(sandbox.json("up --dry-run")["changes"], json!([]));

    sandbox.write("src/b", "1");
    sandbox.ok("up --dry-run").prints("its inputs changed");
    sandbox.touch("broken");
    sandbox.run("up").exits(1);
    sandbox.remove("broken");
    assert_eq!([ran(&sandbox, "up"), ran(&sandbox, "up")], ["migrate seed", ""]);

    sandbox.write("src/c", "1");
    sandbox.touch("broken");
    sandbox.run("run test").exits(1).says("migrate is failed");
    sandbox.remove("broken");
    assert_eq!(ran(&sandbox, "run test"), "migrate seed test");
    assert_eq!(sandbox.pid("api"), api);
}

#[test]
fn a_result_holds_across_runs_until_a_service_that_the_task_needs_restarts() {
    let sandbox = with_source(STACK);
    sandbox.ok("up");
    assert_eq!(ran(&sandbox, "run migrate"), "");
    assert_eq!([ran(&sandbox, "run test"), ran(&sandbox, "run test")], ["test", ""]);
    sandbox.ok("restart db");
    assert_eq!(ran(&sandbox, "run test"), "test");
    assert_eq!(ran(&sandbox, "run migrate"), "migrate");
    sandbox.ok("stop api");
    assert_eq!(ran(&sandbox, "up"), "seed");
    sandbox.ok("down");
    assert_eq!(ran(&sandbox, "up"), "migrate seed");
}

#[test]
fn a_result_ends_when_a_task_behind_a_needed_service_runs_by_itself() {
    let sandbox = with_source(STACK);
    sandbox.ok("up");
    assert_eq!([ran(&sandbox, "run test"), ran(&sandbox, "run seed")], ["test", "seed"]);
    assert_eq!([ran(&sandbox, "run test"), ran(&sandbox, "run test")], ["test", ""]);
}

#[test]
fn a_result_ends_when_its_task_runs_from_a_config_without_inputs() {
    let sandbox = with_source(BUILD);
    sandbox.ok("run build");
    sandbox.config("[task.build]\nrun = 'true'");
    sandbox.ok("run build");
    sandbox.config(BUILD);
    assert_eq!(ran(&sandbox, "run build"), "build");
}

#[test]
fn a_scheduled_task_is_never_cached() {
    let sandbox = with_source(&format!("{BUILD}schedule = '@yearly'\nrun_at_start = true"));
    assert_eq!([ran(&sandbox, "run build"), ran(&sandbox, "run build")], ["build"; 2]);
    sandbox.ok("up");
    sandbox.wait_for_lines("ran", 2);
}

#[test]
fn an_isolated_run_neither_uses_nor_stores_a_result() {
    let sandbox = with_source(BUILD);
    for command in ["run build --isolated", "run build", "run build --isolated"] {
        assert_eq!(ran(&sandbox, command), "build", "{command}");
    }
}

#[test]
fn bad_globs_are_errors_with_their_place() {
    let many = format!("inputs = [{}]", "'a',".repeat(257));
    let long = format!("inputs = 'a'\noutputs = '{}'", "a".repeat(1025));
    for (keys, place, message) in [
        ("outputs = 'out'", "upkeep.toml:3", "`outputs` requires `inputs`"),
        ("inputs = '!src'", "upkeep.toml:3", "`inputs` only excludes"),
        ("inputs = '{a,../b}'", "upkeep.toml:3", "match nothing inside braces"),
        (many.as_str(), "upkeep.toml:3", "the limit of 256 globs"),
        (long.as_str(), "upkeep.toml:4", "the limit of 1024 bytes"),
    ] {
        let sandbox = project(&format!("[task.build]\nrun = 'true'\n{keys}"));
        sandbox.run("run build").exits(2).says(place).says(message);
    }
}

#[test]
fn watch_runs_again_after_each_change_and_survives_a_failure() {
    let sandbox = with_source(&format!("{BUILD}[task.plain]\nrun = 'true'"));
    sandbox.run("run --watch plain").exits(2).says("nothing to watch");
    sandbox.touch("broken");
    let watcher = sandbox.spawn("run --watch build");
    let wait_for_runs = |count| {
        let finished = || watcher.stderr().matches("waiting for changes").count();
        wait_until("the end of the run", || finished() == count);
    };
    wait_for_runs(1);
    sandbox.remove("broken");
    sandbox.write("src/new/b", "1");
    wait_for_runs(2);
    sandbox.write("src/new/b", "2");
    wait_for_runs(3);
    watcher.signal("TERM");
    watcher.finish().exits(0).says("src/new/b changed");
    assert_eq!(sandbox.read("ran"), "build\n".repeat(3));
}

#[test]
fn watch_sees_an_edit_to_a_file_that_a_task_rewrites_and_not_the_rewrite() {
    let sandbox = with_source(
        "[task.format]\nrun = 'echo format >>ran; echo x >>src/a'\ninputs = 'src'\noutputs = 'src'",
    );
    let watcher = sandbox.spawn("run --watch format");
    watcher.wait_for_stderr("waiting for changes");
    sandbox.write("src/b", "1");
    let finished = || watcher.stderr().matches("waiting for changes").count();
    wait_until("the end of the second run", || finished() == 2);
    watcher.signal("TERM");
    watcher.finish().exits(0).says("src/b changed").omits("src/a changed");
    assert_eq!(sandbox.read("ran"), "format\n".repeat(2));
}

#[test]
fn watch_does_not_loop_on_a_task_that_changes_its_own_inputs() {
    let sandbox = with_source("[task.grow]\nrun = 'echo x >>src/a'\ninputs = 'src'");
    let watcher = sandbox.spawn("run --watch grow");
    watcher.wait_for_stderr("inputs change during every run");
    watcher.signal("TERM");
    watcher.finish().exits(0);
    assert_eq!(sandbox.read("src/a").lines().count(), 5);
}
