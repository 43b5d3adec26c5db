//! How output is stored, and how `upkeep logs` reads it.

use std::fs;
use std::process::Stdio;

use upkeep_testkit::{Sandbox, json};

use crate::configs::{idle, script, service, task};
use crate::{project, started};

/// A project in which the task `job` has run this script.
fn after(script: &str, keys: &str) -> Sandbox {
    let sandbox = project(&task("job", script, keys));
    sandbox.ok("start job");
    sandbox
}

fn numbered(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("line {number}")).collect()
}

/// The name and content of each of a node's log files.
fn files(sandbox: &Sandbox, name: &str) -> Vec<(String, Vec<u8>)> {
    let entries = fs::read_dir(sandbox.home().join("runs/app/nodes").join(name).join("log"));
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    entries.unwrap().flatten().map(read).collect()
}

/// A process's peak resident memory, in KiB.
fn peak_memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn logs_stay_under_their_cap_and_rotate_between_lines() {
    let sandbox = after("fixture lines=20000 exit=0", "log = { max_size = '8KiB', keep = 3 }");
    let files = files(&sandbox, "job");
    assert!(files.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() <= 3 * 8192);
    let logs: Vec<_> = files
        .iter()
        .filter(|(name, _)| name.starts_with("stdout") && name.ends_with(".log"))
        .collect();
    assert!((2..=3).contains(&logs.len()), "{} files", logs.len());
    assert!(logs.iter().all(|(_, bytes)| bytes.starts_with(b"line ") && bytes.ends_with(b"\n")));
    let kept = sandbox.ok("logs job -n all");
    assert_eq!(kept.lines(), numbered(20_001 - kept.lines().len() as u32..=20_000));
}

#[test]
fn a_reader_that_has_stalled_slows_nobody_and_is_told_what_it_missed() {
    let steps = "print=ready await=go lines=100000 pid=done";
    let sandbox = started(&service("web", steps, "log = { max_size = '64KiB', keep = 2 }"));
    let mut reader = sandbox.spawn("logs -f web");
    assert_eq!(reader.next_line(), "ready");
    reader.signal("STOP");
    sandbox.touch("go");
    sandbox.wait_for_log("web", "line 100000\n");
    reader.signal("CONT");
    reader.wait_for_stdout("line 100000\n");
    reader.wait_for_stderr("lost to log rotation");
}

#[test]
fn an_endless_line_of_binary_output_costs_bounded_memory() {
    let run = "fixture print=waiting await=go exit=0
               dd if=/dev/zero bs=1048576 count=20 2>/dev/null; echo; exec fixture print=ready";
    let sandbox = project(&script("web", run, "start_timeout = '1h'"));
    let up = sandbox.spawn("up");
    sandbox.wait_for_event("web", "service-spawned");
    let mut reader = sandbox.spawn("logs -f web --grep ^(waiting|ready)");
    assert_eq!(reader.next_line(), "waiting");
    // The daemon reads the log too, to find the ready line.
    let readers = [sandbox.keeper_pid("web"), sandbox.daemon_pid(), reader.pid()];
    let before = readers.map(peak_memory);

    sandbox.touch("go");
    up.finish().exits(0);
    assert_eq!(reader.next_line(), "ready");
    let after = readers.map(peak_memory);
    assert!((0..3).all(|at| after[at] < before[at] + (10 << 10)), "{before:?} to {after:?} KiB");
}

#[test]
fn raw_gives_each_stream_back_byte_for_byte() {
    let sandbox = after(r"printf 'a\377\000\r\n\033[1mb'; printf 'oops\n' >&2", "");
    let raw = sandbox.ok("logs --raw job");
    assert_eq!((&raw.raw_stdout[..], &raw.stderr[..]), (&b"a\xff\0\r\n\x1b[1mb"[..], "oops\n"));
}

#[test]
fn n_shows_the_last_lines_and_the_default_is_a_hundred() {
    let sandbox = after("fixture lines=300 exit=0", "");
    for (flags, first) in
        [("", 201), ("-n 2", 299), ("--lines 0", 301), ("-n all", 1), ("-n 999", 1)]
    {
        assert_eq!(sandbox.ok(&format!("logs job {flags}")).lines(), numbered(first..=300));
    }
}

#[test]
fn n_counts_for_each_node_whatever_else_is_asked() {
    let printing = |name| task(name, "fixture lines=5 exit=0", "");
    let sandbox = project(&(printing("a") + &printing("b")));
    sandbox.ok("start a");
    sandbox.ok("start b");
    for flags in ["", "--grep line", "--since 1h"] {
        assert_eq!(sandbox.ok(&format!("logs -n 1 {flags}")).lines(), ["a | line 5", "b | line 5"]);
    }
}

#[test]
fn grep_searches_all_that_is_kept_and_shows_context() {
    let sandbox = after("fixture lines=300 exit=0", "");
    assert_eq!(sandbox.ok("logs job --grep e.[57]$").lines(), numbered([5, 7]));
    assert_eq!(sandbox.ok("logs job --grep e.[57]$ -C 1").lines(), numbered(4..=8));
    assert_eq!(sandbox.ok("logs job --grep 00 -n 2").lines(), numbered([200, 300]));
    assert_eq!(sandbox.ok("logs job --grep absent").stdout, "");
}

#[test]
fn several_nodes_are_labelled_and_merged_in_order_of_time() {
    let sandbox =
        project(&(task("z", "echo first", "") + &task("long", "echo second >&2", "needs = 'z'")));
    sandbox.ok("start long");
    assert_eq!(sandbox.ok("logs").lines(), ["z    | first", "long | second"]);
    let stamped = sandbox.upkeep("logs z -t").env("TZ", "UTC").ok().stdout;
    let ts = sandbox.ok("logs z --json").json_lines()[0]["ts"].as_str().unwrap().to_owned();
    assert_eq!(stamped, format!("{} first\n", ts.replace('T', " ").trim_end_matches('Z')));
}

#[test]
fn since_takes_a_duration_or_a_time() {
    let sandbox = after("echo $$", "");
    sandbox.ok("start job");
    let lines = sandbox.ok("logs job --json").json_lines();
    let second = lines[1]["ts"].as_str().unwrap();
    assert_eq!(sandbox.ok(&format!("logs job --since {second}")).lines(), [&lines[1]["line"]]);
    for (since, count) in [("1h", 2), ("2001-01-01", 2), ("2999-01-01T10:00", 0)] {
        assert_eq!(sandbox.ok(&format!("logs job --since {since}")).lines().len(), count);
    }
}

#[test]
fn json_ends_with_a_cursor_from_which_each_line_is_seen_once() {
    let sandbox = after("fixture lines=3 exit=0", "");
    let mut first = sandbox.ok("logs job --json").json_lines();
    let cursor = first.pop().unwrap()["cursor"].as_str().unwrap().to_owned();
    let expected = json!({"ts": first[0]["ts"], "node": "job", "stream": "stdout", "line": "line 1", "partial": false});
    assert_eq!((&first[0], first.len()), (&expected, 3));
    assert_eq!(sandbox.ok(&format!("logs job --cursor {cursor}")).stdout, "");

    sandbox.ok("start job");
    let page = sandbox.ok(&format!("logs job --json -n 2 --cursor {cursor}")).json_lines();
    let cursor = page[2]["cursor"].as_str().unwrap();
    assert_eq!(sandbox.ok(&format!("logs job --cursor {cursor}")).lines(), ["line 3"]);
}

#[test]
fn follow_goes_on_through_restarts_and_new_nodes_until_it_is_interrupted() {
    let sandbox = started(&idle("web", ""));
    let mut logs = sandbox.spawn("logs -f --json");
    let mut next = || logs.next_line().parse::<upkeep_testkit::Value>().unwrap()["node"].clone();
    assert_eq!(next(), "web");
    for words in ["restart web", "down", "daemon stop", "up"] {
        sandbox.ok(words);
    }
    assert_eq!([next(), next()], ["web"; 2]);
    sandbox.config(idle("web", "") + &idle("new", ""));
    sandbox.ok("up");
    assert_eq!(next(), "new");
    logs.signal("INT");
    assert!(logs.finish().exits(0).json_lines()[4]["cursor"].is_string());
}

#[test]
fn follow_ends_quietly_when_its_reader_has_gone() {
    let sandbox = started(&service("web", "print=ready tick=5", ""));
    assert_eq!(sandbox.shell("upkeep logs -f web | head -n 1").ok().stderr, "");
}

#[test]
fn follow_ends_when_its_reader_has_gone_even_if_nothing_more_is_written() {
    let sandbox = started(&idle("web", ""));
    sandbox.shell("upkeep logs -f web | grep -q ready").ok();
    sandbox.shell("upkeep daemon logs -f | grep -q .").ok();
}

#[test]
fn follow_shows_a_prompt_while_other_output_never_pauses() {
    let asker = "echo ready; until [ -e ask ]; do sleep 0.01; done; printf 'name? '; exec fixture tick=5 >&2";
    let sandbox =
        started(&(script("asker", asker, "") + &service("chatty", "print=ready tick=5", "")));
    let logs = sandbox.spawn("logs -f");
    logs.wait_for_stdout("line ");
    sandbox.touch("ask");
    logs.wait_for_stdout("name?");
}

#[test]
fn follow_raw_shows_a_line_that_never_pauses_or_ends() {
    let sandbox = started(&script("bar", "echo ready; while printf .; do sleep 0.01; done", ""));
    sandbox.spawn("logs -f --raw").wait_for_stdout(&".".repeat(100));
}

#[test]
fn follow_goes_on_with_a_log_that_was_pruned_and_begun_anew() {
    let (first, other) = (service("web", "lines=50 print=ready", ""), idle("other", ""));
    let sandbox = started(&(first + &other));
    let logs = sandbox.spawn("logs -f");
    logs.wait_for_stdout("line 50");
    sandbox.config(&other);
    for words in ["up", "prune", "restart other"] {
        sandbox.ok(words);
    }
    // The second line shows that `logs -f` has read the folder since the prune.
    upkeep_testkit::wait_until("a second start", || logs.stdout().matches("ready").count() == 3);
    sandbox.config(service("web", "print=again print=ready", "") + &other);
    sandbox.ok("up");
    logs.wait_for_stdout("again");
}

#[test]
fn n_counts_from_one_end_while_the_log_grows() {
    let sandbox =
        started(&service("web", "print=ready tick=0", "log.max_size = '64KiB'\nlog.keep = 100"));
    for _ in 0..20 {
        assert!(sandbox.ok("logs web -n 3").lines().len() <= 3);
    }
}

#[test]
fn a_follower_can_be_interrupted_while_its_reader_stalls() {
    let sandbox = after("fixture lines=20000 exit=0", "");
    let mut command = sandbox.upkeep("logs -f -n all job").into_command();
    let mut logs = command.stdout(Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(logs.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    upkeep_testkit::wait_until("it to end", || {
        upkeep_testkit::signal(logs.id(), "TERM");
        logs.try_wait().unwrap().is_some()
    });
    logs.wait().unwrap();
}

#[test]
fn bad_arguments_are_refused() {
    let sandbox = after("true", "");
    for flags in
        ["nobody", "-n many", "--since soon", "--grep (", "-C 1", "--cursor x", "--raw --json"]
    {
        assert_eq!(sandbox.run(&format!("logs {flags}")).exits(2).stdout, "");
    }
}

#[test]
fn a_node_that_is_only_in_the_config_is_not_called_unknown() {
    let sandbox = started(&(idle("web", "") + &task("seed", "true", "")));
    sandbox.run("logs seed").exits(2).says("seed has never been started");
}
