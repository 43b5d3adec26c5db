//! `logs` says where processes ended, and why.

use upkeep_testkit::{Sandbox, kill};

use crate::configs::{idle, probed, service, task};
use crate::{project, started};

/// The stdout and stderr of `logs`, interleaved. The details of each exit notice, from its uptime
/// on, are removed.
fn merged(sandbox: &Sandbox, words: &str) -> Vec<String> {
    brief(&sandbox.shell(&format!("upkeep logs {words} 2>&1")).ok().stdout)
}

fn brief(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split(" after ").next().unwrap().to_owned()).collect()
}

#[test]
fn each_end_is_told_on_stderr_between_the_lines_of_two_processes() {
    let sandbox = started(&service("web", "eprint=warning print=ready", ""));
    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
    sandbox.ok("stop web");
    let (crash, stop) = ("upkeep: web crashed: SIGKILL", "upkeep: web was stopped: SIGTERM");
    let all = merged(&sandbox, "web");
    assert_eq!((all.len(), &*all[2], &*all[5]), (6, crash, stop), "{all:?}");
    for flags in ["-n 1", "-n 1 --since 1h"] {
        assert_eq!(merged(&sandbox, &format!("web {flags}"))[1..], [stop]);
    }
    assert!(merged(&sandbox, "web -n 0").is_empty());
    assert!(merged(&sandbox, "web --since 2999-01-01T00:00").is_empty());

    assert_eq!(sandbox.ok("logs web").says("; restarts").lines().len(), 4);
    assert_eq!(sandbox.ok("logs web --json").stderr, "");
    assert_eq!(sandbox.ok("logs web --raw").stderr, "warning\nwarning\n");
    assert_eq!(merged(&sandbox, "web --grep ready"), ["ready", "ready"]);
}

#[test]
fn a_follower_is_told_of_each_end_as_it_comes_even_if_no_line_follows() {
    let sandbox = started(&idle("web", ""));
    let logs = sandbox.shell("exec upkeep logs -f web 2>&1").spawn();
    logs.wait_for_stdout("ready");
    for _ in 0..3 {
        sandbox.ok("restart web");
    }
    kill(sandbox.pid("web"));
    sandbox.wait_for_events("web", "service-started", 5);
    sandbox.ok("stop web");
    let [stop, crash] = ["upkeep: web was stopped: SIGTERM", "upkeep: web crashed: SIGKILL"];
    let expected: Vec<_> = [stop, stop, stop, crash, stop].map(|end| ["ready", end]).concat();
    upkeep_testkit::wait_until("the last end", || logs.stdout().lines().count() >= expected.len());
    assert_eq!(brief(&logs.stdout()), expected);
}

#[test]
fn the_reason_is_given_for_a_process_that_printed_nothing_or_never_ran() {
    let slow = probed("slow", "", "ready.output = 'never'\nstart_timeout = '200ms'");
    let missing = "[service.missing]\nrun = ['./no-such-program']\n";
    let sandbox = project(&(slow + missing + &task("late", "exec fixture", "timeout = '200ms'")));
    sandbox.run("start slow missing late").exits(1);
    sandbox.wait_for_event("late", "node-settled");
    sandbox.wait_for_event("slow", "service-start-failed");
    assert_eq!(sandbox.ok("logs slow").says("upkeep: slow did not start").stdout, "");
    sandbox.ok("logs missing").says("missing did not start").says("no-such-program");
    sandbox.ok("logs late").says("late failed").says("timed out");
}

#[test]
fn of_many_ends_with_no_output_between_them_only_the_last_is_told() {
    let keys = "retries = 4\nbackoff = { min = '1ms', max = '1ms' }";
    let sandbox = project(&task("job", "exit 3", keys));
    sandbox.run("start job").exits(1);
    assert_eq!(merged(&sandbox, "job"), ["upkeep: job failed: code 3"]);
}

#[test]
fn an_end_is_found_however_much_the_journal_has_grown_since() {
    let fill = r#"data=$(printf '{"text":"%060000d"}' 0)
        while [ $(ls "$UPKEEP_HOME"/runs/app/journal/*.jsonl | wc -l) -lt 2 ]; do
            upkeep emit filler "$data" || exit
        done"#;
    let sandbox = started(&(idle("web", "") + &task("fill", fill, "")));
    sandbox.ok("restart web");
    sandbox.ok("start fill");
    sandbox.ok("stop web");
    let stop = "upkeep: web was stopped: SIGTERM";
    assert_eq!(merged(&sandbox, "web"), ["ready", stop, "ready", stop]);
    assert_eq!(merged(&sandbox, "web -n 1"), ["ready", stop]);
}
