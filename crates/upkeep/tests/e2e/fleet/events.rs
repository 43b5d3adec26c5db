//! `fleet watch`: each event of each host is read once, whatever happens to NATS or the agent.

use std::fs;

use upkeep_testkit::fleet::{Host, Operator};
use upkeep_testkit::{Sandbox, Value, json, kill, signal, wait_until};

use super::fleet;

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'";

/// A host whose own admin has started the service `web`.
fn host_with_service(ops: &Operator, name: &str, labels: &str) -> Host {
    let host = ops.add_host(name, labels);
    host.config(WEB);
    host.ok("up");
    host
}

fn crash(host: &Host) {
    let pid = host.pid("web");
    kill(pid);
    host.wait_for_replacement("web", pid);
}

/// The frames of a watch before its return, and the return.
#[track_caller]
fn watch(ops: &Sandbox, arguments: &str, exit: i32) -> (Vec<Value>, Value) {
    let mut frames = ops.run(&format!("fleet watch {arguments}")).exits(exit).json_lines();
    let end = frames.pop().unwrap();
    assert_eq!((&end["watch"], &end["exit"]), (&json!("return"), &json!(exit)));
    (frames, end)
}

fn cursor(end: &Value) -> String {
    end["cursor"].as_str().unwrap().into()
}

/// Follows the fleet with one short watch after another, each from the cursor of the last.
#[derive(Default)]
struct Follower {
    cursor: Option<String>,
    /// The `seq` of each event of the run `app` that was printed.
    read: Vec<u64>,
}

impl Follower {
    /// Reads until it has the last event of the host's journal, and must then have each just once.
    #[track_caller]
    fn catch_up(&mut self, ops: &Sandbox, host: &Host) {
        let last = host.events().pop().unwrap().seq;
        wait_until("the host's events", || {
            let from = self.cursor.as_ref().map_or(String::new(), |it| format!("--cursor {it}"));
            let (frames, end) = watch(ops, &format!("--all --timeout 0 {from}"), 5);
            assert!(frames.iter().all(|frame| frame["watch"] != "gap"), "{frames:?}");
            let events = frames.iter().filter(|frame| frame["run"] == "app");
            self.read.extend(events.map(|frame| frame["event"]["seq"].as_u64().unwrap()));
            self.cursor = Some(cursor(&end));
            self.read.contains(&last)
        });
        assert_eq!(self.read, Vec::from_iter(1..=self.read.len() as u64));
    }
}

#[test]
fn a_crash_on_a_chosen_host_ends_a_watch_and_is_not_shown_again() {
    let ops = fleet();
    let web1 = host_with_service(&ops, "web.1", "role=web");
    let db1 = host_with_service(&ops, "db1", "role=db");
    let (_, start) = watch(&ops, "--cursor now --timeout 0", 5);
    let waiting = "--on role=web --until alarm --filter kind=*-crashed";
    let watching = ops.spawn(&format!("fleet watch {waiting} --cursor {}", cursor(&start)));
    crash(&db1);
    crash(&web1);
    let frames = watching.finish().exits(7).says("service-crashed for web on web.1").json_lines();
    let [event, end] = &frames[..] else { panic!("{frames:?}") };
    assert_eq!((&event["host"], &event["run"]), (&json!("web.1"), &json!("app")));
    assert_eq!(end["alarm"], *event);
    // The offset is a cursor on the host.
    let later = web1.ok(&format!("monitor --json --cursor 1:app:{}", event["offset"])).json_lines();
    assert_eq!(later[0]["seq"], event["event"]["seq"].as_u64().unwrap() + 1);

    let (frames, _) = watch(&ops, &format!("{waiting} --timeout 0 --cursor {}", cursor(end)), 5);
    assert!(frames.is_empty(), "{frames:?}");
    let (frames, _) =
        watch(&ops, "--cursor now --until alarm --filter kind=*-crashed --timeout 0", 5);
    assert!(frames.is_empty(), "{frames:?}");
}

#[test]
fn no_event_is_lost_or_doubled_by_a_killed_agent_an_outage_or_a_wipe() {
    let ops = fleet();
    let web1 = host_with_service(&ops, "web1", "");
    let mut follower = Follower::default();
    follower.catch_up(&ops, &web1);
    let whole = ops.spawn("fleet watch --all --timeout none --filter node=web");
    whole.wait_for_stdout("service-started");

    kill(web1.agent_pid());
    crash(&web1);
    follower.catch_up(&ops, &web1);

    ops.stop_nats();
    crash(&web1);
    ops.wipe_nats();
    web1.ok("stop web");
    follower.catch_up(&ops, &web1);
    // The new stream has the whole journal again.
    Follower::default().catch_up(&ops, &web1);

    whole.wait_for_stdout("service-stopped");
    assert_eq!(whole.stdout().matches("service-crashed").count(), 2, "{}", whole.stdout());
}

#[test]
fn an_event_leaves_its_host_with_the_values_of_variables_masked() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "");
    web1.config(
        r#"[task.tell]
        env.API_KEY = 'hunter2-hunter2'
        run = 'upkeep emit note "{\"text\": \"the key is $API_KEY\"}"'"#,
    );
    let watching = ops.spawn("fleet watch --all --filter kind=note");
    web1.ok("run tell");
    watching.wait_for_stdout("the key is [redacted]");
}

#[test]
fn a_secret_that_was_read_for_a_spawn_is_masked_in_events_reports_and_logs() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "");
    web1.write("key", "hush-key");
    web1.config(
        r#"[service.web]
        env.WORD.file = 'key'
        ready.output = 'printed'
        run = """upkeep emit note "{\\"text\\": \\"told $WORD\\"}"
            echo printed $WORD; exec upkeep surface --blocking "use $WORD?" """"#,
    );
    let watching = ops.spawn("fleet watch --all --filter kind=note");
    web1.ok("up");
    watching.wait_for_stdout("told [redacted]");
    ops.wait_for_host("web1", "reporting a question", |it| {
        it.to_string().contains("use [redacted]?")
    });
    ops.ok("fleet logs web").prints("printed [redacted]").omits("hush");
}

#[test]
fn a_cursor_needs_its_file_or_its_stream() {
    let ops = fleet();
    let web1 = host_with_service(&ops, "web1", "");
    let mut follower = Follower::default();
    follower.catch_up(&ops, &web1);
    fs::remove_dir_all(ops.path("ops/cursors")).unwrap();
    crash(&web1);
    follower.catch_up(&ops, &web1);

    fs::remove_dir_all(ops.path("ops/cursors")).unwrap();
    ops.wipe_nats();
    let refused = ops.run(&format!("fleet watch --cursor {}", follower.cursor.unwrap()));
    assert_eq!(refused.exits(2).says("NATS has lost its storage").stdout, "");
    ops.run("fleet watch --cursor 1:app:0").exits(2).says("the cursor of one run");
    ops.run("fleet watch --until node-settled").exits(2).says("choose from");
    ops.run("fleet watch --on web2").exits(2).says("no host has the name or label");
}

#[test]
fn a_silent_host_is_one_alarm_and_a_silent_server_is_not_called_quiet() {
    let ops = fleet();
    let web1 = ops.add_host("web1", "");
    ops.invite("not-joined", "");
    let agent = web1.agent_pid();
    signal(agent, "STOP");
    let (_, end) = watch(&ops, "--until alarm", 7);
    assert_eq!(
        (&end["alarm"]["host"], &end["alarm"]["state"]),
        (&json!("web1"), &json!("unreachable"))
    );
    assert!(end["alarm"]["last_report_at"].is_string(), "{end}");
    watch(&ops, &format!("--until alarm --timeout 0 --cursor {}", cursor(&end)), 5);

    let watching =
        ops.spawn(&format!("fleet watch --tick-interval 200ms --cursor {}", cursor(&end)));
    signal(agent, "CONT");
    watching.wait_for_stderr("web1 is online again");
    ops.stop_nats();
    watching.wait_for_stdout(r#"{"watch":"heartbeat","connected":false}"#);
}

#[test]
fn a_watch_ends_when_a_rollout_waits_for_a_person_or_is_over() {
    let ops = fleet();
    let hosts = ["web1", "web2"].map(|name| ops.add_host(name, ""));
    watch(&ops, "--until settled", 0);

    ops.ok(&format!("{} --approve --detach", ops.publish("1")));
    let (_, end) = watch(&ops, "--until settled,surface", 4);
    assert_eq!(end["rollouts"][0]["state"], "awaiting-approval");
    let watching = ops.spawn("fleet watch --until settled");
    watching.wait_for_stdout("awaiting-approval");
    ops.ok("fleet approve app");
    let output = watching.finish().exits(0);
    assert_eq!(output.stdout.matches("upgrade-succeeded").count(), 2, "{output}");

    hosts.iter().for_each(|host| host.break_version("2"));
    ops.deploy("2").exits(4);
    let (_, end) = watch(&ops, "--until settled", 3);
    assert_eq!((&end["reason"], &end["rollouts"][0]["exit_code"]), (&json!("failed"), &json!(4)));
}
