//! When a start counts as successful, and how a start fails.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;

use upkeep_testkit::{Sandbox, is_alive, json, kill};

use crate::configs::{idle, probed, script, service, task};
use crate::{project, sandbox, started};

#[test]
fn a_start_counts_only_once_the_ready_probe_passes() {
    let sandbox = project(&probed("web", "http", "port = 'auto'\nready.http = '/ping'"));
    sandbox.write("web.status", "503");
    let up = sandbox.spawn("up");
    sandbox.wait_for_log("web", "GET /ping 503\nGET /ping 503\n");
    assert_eq!(sandbox.state("web"), "starting");
    assert_eq!(sandbox.history("web"), ["spawned"]);
    assert!(up.is_running());

    sandbox.remove("web.status");
    up.finish().exits(0).prints("web is ready");
    assert_eq!(sandbox.history("web"), ["spawned", "started"]);
}

#[test]
fn a_taken_port_fails_the_start_and_names_its_owner_who_is_left_alone() {
    let sandbox = sandbox();
    let port = sandbox.port();
    let _owner = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    sandbox.config(probed("web", "pid=pids http", &format!("port = {port}")));
    let owner = format!("(pid {})", std::process::id());
    sandbox.run("up").exits(1).says(&format!("port {port} is taken by")).says(&owner);
    assert_failed_once(&sandbox, "port-taken");
    assert_eq!(sandbox.read("pids"), "");
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
}

#[track_caller]
fn assert_failed_once(sandbox: &Sandbox, reason: &str) {
    assert_eq!(sandbox.alarms(), ["web service-start-failed"]);
    assert_eq!(sandbox.events_of("web", "service-start-failed")[0].data["reason"], reason);
    let node = sandbox.node("web");
    assert_eq!((&node["state"], &node["pid"]), (&json!("failed"), &json!(null)));
}

#[test]
fn a_service_that_is_not_ready_in_time_is_ended_with_its_tree() {
    let run = "echo still warming up; echo $$ >> pids; fixture escape pid=pids; exec fixture";
    let sandbox = project(&script("web", run, "start_timeout = '2s'"));
    sandbox.run("up").exits(1).says("not ready within 2s").says("│ still warming up");
    assert!(!sandbox.wait_for_pids("pids", 2).into_iter().any(is_alive));
    assert_failed_once(&sandbox, "timeout");
}

#[test]
fn a_service_that_exits_first_fails_at_once_with_its_last_lines() {
    let steps = "lines=30 eprint=KeyError exit=3";
    let sandbox = project(&service("web", steps, "start_timeout = '1h'"));
    let up = sandbox.run("up").exits(1).says("exited with code 3").says("upkeep logs web");
    up.says("│ line 30").says("│ KeyError").omits("line 1\n");
    assert_failed_once(&sandbox, "exited");
}

#[test]
fn exiting_with_0_before_being_ready_is_a_failed_start_too() {
    let sandbox = project(&service("web", "exit=0", ""));
    sandbox.run("up").exits(1).says("exited with code 0");
    assert_failed_once(&sandbox, "exited");
}

#[test]
fn a_service_that_cannot_be_launched_fails_with_the_reason_of_the_os() {
    for (keys, reason) in [
        ("run = ['./missing']", "cannot run `./missing`: No such file"),
        ("run = ['missing']", "not on the node's PATH"),
        ("run = ['./upkeep.toml']", "Permission denied"),
        ("run = ['fixture']\ndir = 'nowhere'", "cannot enter `nowhere`: No such file"),
    ] {
        let sandbox = project(&format!("[service.web]\n{keys}"));
        sandbox.run("up").exits(1).says(reason);
        assert_failed_once(&sandbox, "launch");
    }
}

#[test]
fn a_launch_that_fails_for_a_common_slip_names_it() {
    let slips = [
        ("./bare", "a script must start with a line such as `#!/bin/sh`"),
        ("windows", "its `#!` line has a Windows line ending"),
        ("./orphan", "its `#!` line names `/no/python`, which is missing"),
        ("./upkeep.toml", "`chmod +x` makes it executable"),
        ("./bin", "it is a folder"),
        ("fixture http", "no shell is used, so the first word must be the program alone"),
    ];
    let node = |(place, (program, _))| format!("[service.s{place}]\nrun = ['{program}']\n");
    let nodes: String = slips.into_iter().enumerate().map(node).collect();
    let sandbox = project(&format!("env.PATH = 'bin:${{PATH}}'\n{nodes}"));
    // Write in a child process. Another test's fork could inherit our write descriptor, and exec
    // would then fail with ETXTBSY.
    let write = r"mkdir bin; echo true > bare; printf '#!/bin/sh\r\n' > bin/windows
        echo '#!/no/python -u' > orphan; chmod +x bare bin/windows orphan";
    sandbox.shell(write).ok();
    let up = sandbox.run("up").exits(1);
    for (program, cause) in slips {
        let names_it = |line: &str| line.contains(program) && line.contains(cause);
        assert!(up.stderr.lines().any(names_it), "{program}: {}", up.stderr);
    }
    sandbox.run("exec s0 -- ./bare").exits(126).says(slips[0].1);
}

#[test]
fn a_service_that_was_never_ready_stays_failed_until_it_is_asked_for_again() {
    let run = "test -e fixed && exec fixture print=ready";
    let sandbox = project(&script("web", run, "backoff.min = '1ms'"));
    sandbox.run("up").exits(1);
    assert_eq!(sandbox.events_of("web", "service-start-failed")[0].data.get("restart"), None);
    sandbox.touch("fixed");
    assert_failed_once(&sandbox, "exited");
    sandbox.ok("up");

    // Having been ready counts only until the project is down.
    sandbox.ok("down");
    sandbox.remove("fixed");
    sandbox.run("start web").exits(1).omits("keeps retrying");
    assert_eq!(sandbox.state("web"), "failed");
}

#[test]
fn a_service_that_has_been_ready_is_retried_with_capped_and_jittered_backoff() {
    let run = "test ! -e broken && exec fixture print=ready";
    let sandbox = started(&script("web", run, "backoff = { min = '10ms', max = '80ms' }"));
    sandbox.touch("broken");
    let first = sandbox.pid("web");
    kill(first);
    let failures = sandbox.wait_for_events("web", "service-start-failed", 24);
    let waits: Vec<u64> =
        failures.iter().map(|event| event.data["restart"]["in_ms"].as_u64().unwrap()).collect();
    assert!((16..=24).contains(&waits[0]) && (32..=48).contains(&waits[1]), "{waits:?}");
    assert!(waits[2..].iter().all(|wait| (64..=80).contains(wait)), "{waits:?}");
    assert!(waits[2..].iter().any(|wait| *wait != waits[2]), "{waits:?}");
    let spawns = sandbox.events_of("web", "service-spawned");
    let waited = spawns[10].ts.since(failures[8].ts).as_millis();
    assert!(waited + 1 >= waits[8].into(), "it waited only {waited} ms");

    sandbox.remove("broken");
    sandbox.wait_for_replacement("web", first);
}

#[test]
fn under_always_a_failed_start_is_retried_and_its_dependents_then_start_unaided() {
    let run = "test -e fixed && exec fixture print=ready";
    let db = script("db", run, "restart = 'always'\nbackoff.max = '50ms'");
    let sandbox = project(&(db + &idle("web", "needs = 'db'")));
    sandbox.run("up").exits(1).says("db did not start").says("web is blocked by db");
    sandbox.wait_for_events("db", "service-start-failed", 2);
    sandbox.touch("fixed");
    sandbox.wait_for_state("web", "running");
}

#[test]
fn racing_commands_never_give_two_incarnations() {
    // Each incarnation checks whether the previous one, which is slow to exit, is still alive.
    let run = "kill -0 $(cat pid) && touch twice; echo $$ > pid
               trap 'sleep 0.05; exit' TERM; echo ready; fixture & wait";
    let sandbox = project(&script("web", run, ""));
    thread::scope(|scope| {
        for words in ["up", "restart web", "start web", "restart web", "stop web", "down"] {
            let sandbox = &sandbox;
            scope.spawn(move || {
                for _ in 0..6 {
                    let output = sandbox.run(words);
                    assert!(matches!(output.code, Some(0 | 1)), "{output}");
                }
            });
        }
    });
    sandbox.ok("up");
    assert!(!sandbox.path("twice").exists());
    let mut history = sandbox.history("web");
    history.retain(|kind| kind != "started");
    assert!(!history.windows(2).any(|pair| pair == ["spawned", "spawned"]), "{history:?}");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn many_first_commands_at_once_run_each_node_once() {
    let migrate = task("migrate", "echo once >> runs", "");
    let sandbox =
        project(&(migrate + &service("web", "pid=pids print=ready", "needs = 'migrate'")));
    let ups: Vec<_> = (0..12).map(|_| sandbox.spawn("up")).collect();
    ups.into_iter().for_each(|up| drop(up.finish().exits(0)));
    assert_eq!(sandbox.read("runs"), "once\n");
    assert_eq!(sandbox.wait_for_pids("pids", 1), [sandbox.pid("web")]);
    assert_eq!(sandbox.json("status --all")["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn starting_what_runs_changes_nothing() {
    let sandbox = started(&idle("web", ""));
    let before = sandbox.events();
    for words in ["up", "up web", "start web"] {
        sandbox.ok(words).prints("web is already running");
    }
    assert_eq!(sandbox.events(), before);
}

#[test]
fn a_process_starts_clean_whatever_its_caller_had() {
    let sandbox = project(&service("web", "inspect print=ready", ""));
    sandbox.shell("trap '' HUP INT QUIT TERM USR1 PIPE; exec 7<upkeep.toml; upkeep up").ok();
    let log = sandbox.log("web");
    let seen: upkeep_testkit::Value = log.lines().next().unwrap().parse().unwrap();
    assert_eq!((&seen["ignored"], &seen["blocked"]), (&json!(0), &json!(0)), "{seen}");
    assert_eq!(seen["session"], sandbox.pid("web"));

    // Beyond stdio, the process has only a spare read end of each output pipe.
    let descriptors = seen["descriptors"].as_object().unwrap();
    let outputs = [&descriptors["1"], &descriptors["2"]];
    let others = descriptors.iter().filter(|(number, _)| number.parse::<u32>().unwrap() > 2);
    let others: Vec<_> = others.map(|(_, target)| target).collect();
    assert!(others.len() == 2 && others.iter().all(|target| outputs.contains(target)), "{seen}");
}

#[test]
fn the_stdin_of_a_service_stays_open_and_that_of_a_task_is_empty() {
    let reader = "[service.web]\nrun = ['cat']\nready.after = '300ms'\nneeds = 'count'\n";
    let sandbox = project(&(task("count", "wc -c", "") + reader));
    sandbox.upkeep("up").stdin("meant for nobody\n").ok();
    assert_eq!((sandbox.log("count").trim(), sandbox.log("web").as_str()), ("0", ""));
    assert_eq!(sandbox.state("web"), "running");
}
