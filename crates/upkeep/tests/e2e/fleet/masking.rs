//! The values of a host's variables reach no server.

use upkeep_testkit::wait_until;

use super::fleet;

const CONFIG: &str = r#"
env_file = '.env'

[service.api]
run = 'echo "key $API_KEY"; exec upkeep surface --blocking "may I use $API_KEY?"'
ready = { output = 'key' }

[task.tell]
run = 'echo "told $GIVEN"; upkeep emit note "{\"text\": \"told $GIVEN\"}"'
"#;

#[test]
fn reports_and_logs_are_masked_also_after_a_secret_is_rotated() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "");
    web1.config(CONFIG);
    web1.write(".env", "API_KEY=hunter2-first");
    web1.ok("up");
    ops.wait_for_host("web1", "reporting a question", |it| {
        it.to_string().contains("may I use [redacted]?")
    });

    web1.write(".env", "API_KEY=hunter2-second");
    web1.ok("up");
    // The file of the process that `up` replaced is deleted at the next command.
    web1.ok("restart api");
    let stored = || web1.shell("grep -rls hunter2-first \"$UPKEEP_HOME\"/runs/*/private").run();
    wait_until("the first key to be deleted", || stored().stdout.is_empty());
    assert_eq!(ops.ok("fleet logs api --grep ^key").lines(), ["web1 api | key [redacted]"; 3]);
    ops.ok("fleet status --json").omits("hunter2");
    web1.ok("logs api").prints("key hunter2-first");
}

#[test]
fn a_task_run_stays_masked_once_its_variables_are_deleted_and_after_a_wipe() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "");
    web1.config(CONFIG);
    web1.write(".env", "API_KEY=unused-here");
    web1.ok("up");
    web1.ok("run tell -e GIVEN=hunter2-given");
    let stored = || web1.shell("grep -rls hunter2 \"$UPKEEP_HOME\"/runs/*/private").run();
    wait_until("the run's variables to be deleted", || stored().stdout.is_empty());

    ops.wipe_nats();
    ops.wait_for_host_state("web1", "online");
    ops.spawn("fleet watch --all --filter kind=note").wait_for_stdout("told [redacted]");
    ops.ok("fleet logs tell").prints("told [redacted]");
}
