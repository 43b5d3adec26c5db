//! What `status`, `monitor` and the commands that change something print.

use upkeep_testkit::{Value, json, kill};

use crate::configs::{idle, probed, service, task};
use crate::{project, started};

/// Later releases may add fields, so only those of `expected` are compared.
#[track_caller]
fn assert_has(actual: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(actual.get(key), Some(value), "{key} of {actual}");
    }
}

#[test]
fn status_json_has_an_entry_for_each_instance() {
    let web = probed("web", "http", "port = 'auto'\nneeds = 'job'");
    let sandbox = started(&(task("job", "true", "") + &web));
    let status = sandbox.json("status");
    assert_has(&status, json!({"run": "app", "driver": "active"}));
    assert!(status["cursor"].as_str().unwrap().starts_with("1:app:"));
    let (job, web) = (&status["nodes"][0], &status["nodes"][1]);
    let exit = json!({"code": 0, "signal": null});
    assert_has(
        job,
        json!({"name": "job", "kind": "task", "state": "done", "pid": null, "port": null, "last_exit": exit}),
    );
    let [pid, keeper] = ["fixture", "upkeep-keeper"].map(|name| sandbox.pids_of(name));
    assert_has(
        web,
        json!({"name": "web", "kind": "service", "state": "running", "pid": pid[0], "restarts": 0, "last_exit": null}),
    );
    assert!(keeper.contains(&sandbox.keeper_pid("web")));
    assert!(web["port"].is_u64() && web["uptime_seconds"].is_u64(), "{web}");
    assert!(web["memory_bytes"].as_u64().unwrap() > 100_000, "{web}");
    assert_eq!(sandbox.json("status web")["nodes"].as_array().unwrap().len(), 1);
}

#[test]
fn status_is_a_table_with_no_colour_or_trailing_space_off_a_terminal() {
    let sandbox = started(&idle("web", "port = 'auto'"));
    let first = sandbox.pid("web");
    kill(first);
    let [pid, port] = [sandbox.wait_for_replacement("web", first), sandbox.port_of("web").into()];
    let status = sandbox.ok("status").omits("\x1b").omits(" \n");
    let rows: Vec<Vec<&str>> =
        status.lines().iter().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["app:", "1", "running"]);
    assert_eq!(rows[1].join(" "), "NAME STATE PID UPTIME RESTARTS PORT MEMORY LAST EXIT");
    let cells = [0, 1, 2, 4, 5, 7].map(|column| rows[2][column]).join(" ");
    assert_eq!(cells, format!("web running {pid} 1 {port} SIGKILL"));
}

#[test]
fn status_lists_what_the_config_declares_before_it_is_started() {
    let sandbox = project(&idle("web", "replicas = 2"));
    assert_has(&sandbox.json("status"), json!({"driver": "absent", "cursor": "1:app:0"}));
    assert_eq!(sandbox.state("web#2"), "stopped");
    sandbox.ok("up");
    sandbox.config(idle("web", "replicas = 2") + &idle("new", ""));
    assert_eq!(sandbox.json("status new")["nodes"][0]["state"], "stopped");
}

#[test]
fn with_no_daemon_status_says_so_and_does_not_call_the_dead_running() {
    let sandbox = started(&(idle("web", "") + &idle("db", "")));
    sandbox.ok("daemon stop");
    kill(sandbox.pid("web"));
    sandbox.ok("status").prints("No daemon is running");
    assert_has(&sandbox.node("web"), json!({"state": "crashed", "pid": null}));
    assert_eq!(sandbox.state("db"), "running");
}

#[test]
fn a_command_reports_on_each_instance_as_json() {
    let config =
        [idle("web", ""), service("bad", "print=why exit=1", ""), idle("next", "needs = 'bad'")];
    let sandbox = project(&config.concat());
    let node = |report: &Value, name: &str| {
        report["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["name"] == name)
            .unwrap()
            .clone()
    };
    let up = sandbox.run("up --json").exits(1).json();
    assert_has(&up, json!({"run": "app", "ok": false, "alarms": []}));
    assert_has(
        &node(&up, "web"),
        json!({"goal": "up", "ok": true, "changed": true, "state": "running", "error": null}),
    );
    assert_has(&node(&up, "bad"), json!({"ok": false, "state": "failed", "output": ["why"]}));
    assert_has(&node(&up, "next"), json!({"ok": false, "state": "waiting", "blocked_by": "bad"}));

    for (words, goal, changed) in [
        ("start web", "up", false),
        ("restart web", "up", true),
        ("stop web", "down", true),
        ("stop web", "down", false),
        ("start web", "up", true),
        ("down", "down", true),
    ] {
        let report = sandbox.json(words);
        assert!(report["ok"] == true && report["cursor"].is_string(), "{report}");
        assert_has(
            &node(&report, "web"),
            json!({"goal": goal, "changed": changed, "killed": false}),
        );
    }
}

#[test]
fn up_mentions_a_service_that_crashed_after_it_was_ready() {
    let early = service("early", "print=ready await=crash exit=1", "restart = 'never'");
    let sandbox = project(&(early + &service("late", "await=go print=ready", "")));
    let up = sandbox.spawn("up");
    up.wait_for_stdout("early is ready");
    sandbox.touch("crash");
    sandbox.wait_for_state("early", "crashed");
    sandbox.touch("go");
    up.finish().says("meanwhile, early crashed");
}

#[test]
fn monitor_prints_each_event_once_when_chained_by_its_cursors() {
    let sandbox = started(&idle("web", ""));
    let (mut seen, mut cursor) = (Vec::new(), "1:app:0".to_owned());
    for words in ["restart web", "status", "down", "status"] {
        seen.extend(sandbox.ok(&format!("monitor --json --cursor {cursor}")).json_lines());
        cursor = seen.pop().unwrap()["cursor"].as_str().unwrap().into();
        sandbox.ok(words);
    }
    assert_eq!(json!(seen), json!(sandbox.events()));
    assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    let stopped = seen.iter().find(|event| event["kind"] == "service-stopped").unwrap();
    assert_has(
        stopped,
        json!({"v": 1, "run": "app", "source": "upkeep", "node": "web", "alarm": false}),
    );
    assert_eq!(
        sandbox.ok("monitor app").lines().pop(),
        Some(format!("-- cursor {cursor}").as_str())
    );
}

#[test]
fn monitor_filters_and_refuses_bad_cursors_before_any_output() {
    let sandbox = started(&(idle("web", "") + &idle("db", "")));
    let shown =
        sandbox.ok("monitor --json --filter kind=service-*,kind!=*spawned,node=w*").json_lines();
    assert_has(&shown[0], json!({"kind": "service-started", "node": "web"}));
    assert_eq!(shown[1], json!({"cursor": sandbox.json("status")["cursor"]}));
    for flags in [
        "--cursor 1:app:1",
        "--cursor 1:app:99999999",
        "--cursor 1:other:0",
        "--cursor 2:app:0",
        "--filter colour=red",
        "other",
    ] {
        assert_eq!(sandbox.run(&format!("monitor {flags}")).exits(2).stdout, "");
    }
}

#[test]
fn on_a_terminal_up_shows_each_node_live_and_leaves_only_the_results() {
    let db = service("db", "await=go print=ready", "");
    let sandbox = project(&(db + &idle("web", "needs = 'db'")));
    let up = sandbox.upkeep("up").spawn_on_terminal();
    let shows = |text: &str| upkeep_testkit::wait_until(text, || up.screen().contains(text));
    shows("db starting");
    shows("web waiting for db");
    sandbox.touch("go");
    let up = up.finish().exits(0).prints("\x1b[32m");
    let screen = up.screen();
    let lines: Vec<&str> = screen.lines().collect();
    assert!(
        matches!(lines[..], [db, web] if db.starts_with("✓ db is ready") && web.starts_with("✓ web is ready")),
        "{screen}"
    );
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let sandbox = started(&idle("web", ""));
    for words in ["status", "monitor", "logs", "restart web", "check", "stop nobody"] {
        sandbox.run(words).omits("\x1b");
        sandbox.upkeep(words).spawn_on_terminal().finish().prints("\x1b[0m");
        sandbox.upkeep(words).env("NO_COLOR", "1").spawn_on_terminal().finish().omits("\x1b[0m");
    }
}
