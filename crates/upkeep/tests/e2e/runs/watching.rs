//! `watch`, and the cursors that it shares with `monitor`.

use std::fs;
use std::process::Stdio;

use upkeep_testkit::{Sandbox, Value, json, kill, signal, wait_for, wait_until};

use super::{events, running, wait_for_pid, wait_for_states, watch};
use crate::started;

/// `a` is done at once, and `b` once the file `go` exists.
const TWO: &str = "[task]\na.run = 'true'\nb = { run = 'fixture await=go exit=0', needs = 'a' }";
const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'";

fn cursor(record: &Value) -> &str {
    record["cursor"].as_str().unwrap()
}

fn wait_until_watched(sandbox: &Sandbox) {
    wait_until("the watch", || sandbox.json("runs")["runs"][0]["watched"] == true);
}

#[test]
fn a_watch_names_the_first_node_that_settled_past_its_cursor() {
    let sandbox = running(&format!("{TWO}\nc.run = 'exec fixture'"));
    let first = watch(&sandbox, "--until node-settled", 6);
    assert_eq!((&first["condition"], &first["node"]), (&json!("node-settled"), &json!("a")));
    let quiet = watch(
        &sandbox,
        &format!("--until node-settled --timeout 0 --cursor {}", cursor(&first)),
        5,
    );
    assert_eq!((&quiet["condition"], quiet.get("node")), (&json!("elapsed"), None));
    sandbox.touch("go");
    assert_eq!(
        watch(&sandbox, &format!("--until node=b --cursor {}", cursor(&quiet)), 6)["node"],
        "b"
    );
    assert_eq!(watch(&sandbox, "--until node=b --until node=a", 6)["node"], "a");
}

#[test]
fn where_several_endings_hold_the_highest_is_given() {
    let sandbox = running("[task.a]\nrun = 'true'\n[gate.g]\nneeds = 'a'");
    assert_eq!(watch(&sandbox, "--until node=a --until surface", 4).get("node"), None);
    watch(&sandbox, "--until node=a --timeout 0", 6);
    watch(&sandbox, "--until settled,nothing-driving --timeout 0", 5);
    sandbox.kill_daemon_permanently();
    assert_eq!(watch(&sandbox, "--until surface", 3)["reason"], "daemon-absent");
    sandbox.run("daemon status").exits(3);
    sandbox.ok("attest ci g");
    sandbox.ok("daemon stop");
    assert_eq!(watch(&sandbox, "--until node=a", 0).get("node"), None);
}

#[test]
fn a_watch_on_a_standing_run_ends_on_an_alarm_or_once_nothing_is_left() {
    let sandbox = started(&format!(
        "{WEB}\n[service.once]\nrun = 'exec fixture print=up'\nready.output = 'up'\nrestart = 'never'"
    ));
    let now = sandbox.json("status");
    let watch = sandbox.spawn(&format!("watch --until alarm --cursor {}", cursor(&now)));
    kill(sandbox.pid("once"));
    let end = watch.finish().exits(7).says("service-crashed").json_lines().pop().unwrap();
    assert_eq!((&end["alarm"]["node"], end.get("node")), (&json!("once"), None));

    let watch = sandbox.spawn(&format!("watch --until alarm --cursor {}", cursor(&end)));
    sandbox.ok("stop web");
    let end = watch.finish().exits(3).json_lines().pop().unwrap();
    assert_eq!((&end["reason"], &end["failed"][0]["node"]), (&json!("failed"), &json!("once")));
    sandbox.ok("down");
    sandbox.run("watch").exits(3).prints(r#""reason":"stopped""#);
}

#[test]
fn a_watch_notices_a_daemon_that_dies_or_hangs_and_adopt_replaces_it() {
    let sandbox = running(TWO);
    let pid = wait_for_pid(&sandbox, "b");
    for (how, reason) in [("KILL", "daemon-absent"), ("STOP", "daemon-silent")] {
        let mut watch = sandbox.spawn("watch ci --cursor now --tick-interval 0.05");
        watch.next_line();
        match how {
            "KILL" => sandbox.kill_daemon_permanently(),
            _ => signal(sandbox.daemon_pid(), how),
        }
        assert_eq!(watch.finish().exits(3).json_lines().pop().unwrap()["reason"], reason);
        assert_eq!(sandbox.json("adopt ci")["replaced"], how == "STOP");
    }
    assert_eq!(wait_for_pid(&sandbox, "b"), pid);
}

#[test]
fn a_heartbeat_follows_each_quiet_tick_unless_it_is_turned_off() {
    let sandbox = running(TWO);
    wait_for_states(&sandbox, "a=done b=running");
    let mut watch = sandbox.spawn("watch ci --cursor now --tick-interval 20ms");
    let unread = json!({"count": 0, "oldest_seconds": null, "kinds": []});
    for _ in 0..3 {
        let frame: Value = serde_json::from_str(&watch.next_line()).unwrap();
        assert_eq!(
            frame,
            json!({"watch": "heartbeat", "run_id": "ci", "driver": "active", "unread": unread})
        );
    }
    watch.wait_for_stderr("the daemon is active\n");
    sandbox.run("watch ci --tick-interval 0 --timeout 0.2").exits(5).omits("heartbeat");
}

#[test]
fn a_filter_shapes_what_is_shown_and_never_when_the_wait_ends() {
    let sandbox = running(TWO);
    let output = sandbox.run("watch ci --until node=a --filter node!=a").exits(6);
    assert_eq!((output.lines().len(), output.stderr.lines().count()), (1, 1));
    sandbox.touch("go");
    let frames = sandbox.ok("watch ci --filter kind=node-*,node=b").json_lines();
    assert_eq!((frames.len(), &frames[0]["event"]["kind"]), (2, &json!("node-settled")));
}

#[test]
fn watches_and_monitors_chained_by_their_cursors_see_each_event_once() {
    let task = |n: u32| {
        format!(
            "t{n} = {{ run = 'true', needs = [{}] }}\n",
            if n > 0 { format!("'t{}'", n - 1) } else { String::new() }
        )
    };
    let sandbox = running(&format!("[task]\n{}", (0..30).map(task).collect::<String>()));
    let (mut place, mut seen) = ("1:ci:0".to_owned(), Vec::new());
    for words in
        ["monitor ci --json --filter kind=node-settled", "watch ci --timeout 0.02"].iter().cycle()
    {
        let mut lines = sandbox.run(&format!("{words} --cursor {place}")).json_lines();
        let last = lines.pop().unwrap();
        seen.extend(
            lines.iter().map(|line| line.get("event").unwrap_or(line)["seq"].as_u64().unwrap()),
        );
        place = cursor(&last).into();
        if last["condition"] == "settled" {
            break;
        }
    }
    let settled = events(&sandbox).into_iter().filter(|event| event.kind == "node-settled");
    assert_eq!(seen, settled.map(|event| event.seq).collect::<Vec<_>>());
}

#[test]
fn every_refusal_comes_before_any_output_and_records_no_watch() {
    let sandbox = running(TWO);
    let after_a = watch(&sandbox, "--until node=a", 6);
    let lock = sandbox.home().join("runs/ci/watch.lock");
    fs::remove_file(&lock).unwrap();
    let done = format!("--until node=a --cursor {}", cursor(&after_a));
    let cursors = [
        ("--cursor nonsense", "a cursor looks like"),
        ("--cursor 2:ci:0", "has version 2"),
        ("--cursor 1:other:0", "for the run other"),
        ("--cursor 1:ci:99999999", "past the end"),
        ("--cursor 1:ci:5", "inside a record"),
        ("--cursor 1:ci:-1", "a cursor looks like"),
        ("--filter colour=red", "kind=GLOB"),
    ];
    let conditions = [
        ("--until never", "settled, nothing-driving, surface, alarm, node-settled and node=NAME"),
        ("--until node=zzz", "the run has a, b"),
        ("--timeout 99999999999999999999", "--timeout"),
        ("--timeout nan", "--timeout"),
        ("--tick-interval soon", "--tick-interval"),
        (&done, "`a` was done before the cursor"),
    ];
    let refuse =
        |words: String, reason| assert_eq!(sandbox.run(&words).exits(2).says(reason).stdout, "");
    cursors.iter().for_each(|(flags, reason)| refuse(format!("monitor ci {flags}"), *reason));
    cursors
        .iter()
        .chain(&conditions)
        .for_each(|(flags, reason)| refuse(format!("watch ci {flags}"), *reason));
    refuse("watch cj".into(), "did you mean `ci`?");
    assert!(!lock.exists());

    sandbox.touch("go");
    watch(&sandbox, "", 0);
    refuse("watch ci --cursor now --until node-settled".into(), "no node left to settle");
    let journal = sandbox.home().join("runs/ci/journal");
    sandbox.ok("daemon stop");
    fs::create_dir(journal.join("00000000000099999999.jsonl")).unwrap();
    refuse("watch ci".into(), "journal");
}

#[test]
fn a_failed_node_may_settle_again_and_a_service_never_does() {
    let sandbox = running(&format!("{WEB}\n[task]\nbad.run = 'false'\nlong.run = 'exec fixture'"));
    watch(&sandbox, "--until node=bad", 6);
    watch(&sandbox, "--until node=bad --cursor now --timeout 0", 5);
    sandbox.ok("up");
    sandbox.run("watch --until node=web").exits(2).says("never settles");
    sandbox.run("watch --until node-settled").exits(2).says("no node left");
}

#[test]
fn a_closed_pipe_ends_a_watch_with_2_even_if_it_has_nothing_to_say() {
    let sandbox = running(TWO);
    wait_for_states(&sandbox, "a=done b=running");
    for flags in ["", "--cursor now --tick-interval 0", "--until node=a"] {
        let mut command =
            sandbox.upkeep(&format!("watch ci --timeout none {flags}")).into_command();
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut watch = command.stdout(writer).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(wait_for("its end", || watch.try_wait().unwrap()).code(), Some(2));
    }
}

#[test]
fn a_watch_counts_until_it_is_killed() {
    let sandbox = running(TWO);
    assert_eq!(sandbox.run("unwatched --json").exits(6).json()["runs"][0]["run"], "ci");
    let watch = sandbox.spawn("watch ci");
    wait_until_watched(&sandbox);
    sandbox.ok("unwatched");
    kill(watch.pid());
    sandbox.run("unwatched").exits(6);
    sandbox.touch("go");
    wait_for_states(&sandbox, "a=done b=done");
    sandbox.ok("unwatched");
}

#[test]
fn many_watches_sit_on_one_run_and_a_frozen_one_holds_up_nobody() {
    let sandbox = running(TWO);
    let frozen = sandbox.spawn("watch ci");
    wait_until_watched(&sandbox);
    frozen.signal("STOP");
    let watches: Vec<_> = (0..12).map(|_| sandbox.spawn("watch ci")).collect();
    watches.iter().for_each(|watch| watch.wait_for_stdout("node-settled"));
    sandbox.touch("go");
    watches.into_iter().for_each(|watch| assert_eq!(watch.finish().exits(0).lines().len(), 3));
    frozen.signal("CONT");
    assert_eq!(frozen.finish().exits(0).lines().len(), 3);
}

#[test]
fn the_loop_in_the_guide_sees_a_run_through() {
    let sandbox =
        crate::project("[gate.approve]\n[task.deploy]\nrun = 'touch deployed'\nneeds = 'approve'");
    let guide = include_str!("../../../../../docs/guides/agents.md");
    let script = guide.split("```sh\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    sandbox
        .shell(&format!("set -e\n{script}"))
        .ok()
        .prints("every unfinished run is being watched");
    assert!(sandbox.path("deployed").exists());
}
