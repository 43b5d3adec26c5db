//! Variables that are read from a file or a command for each spawn. Every value starts with `hush`.

use upkeep_testkit::mcp::Stdio;
use upkeep_testkit::{Sandbox, Server, is_alive, json, kill, wait_until};

use crate::project;

/// Adds its `TOKEN` to the file `seen` at each start. Each read adds a line to the file `reads`.
const WEB: &str = "
[service.web]
run = 'echo $TOKEN >> seen; exec fixture print=ready'
env.TOKEN = { command = 'echo >> reads; cat token' }
backoff = { min = '10ms', max = '50ms' }
";

/// A project with `web` running, with these further keys and the value `hush-1`.
fn running_web(keys: &str) -> Sandbox {
    let sandbox = project(&format!("{WEB}{keys}"));
    sandbox.write("token", "hush-1\n");
    sandbox.ok("up");
    sandbox
}

fn crash(sandbox: &Sandbox) {
    let pid = sandbox.pid("web");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
}

#[track_caller]
fn assert_no_file_has_a_value(sandbox: &Sandbox) {
    let search = "find \"$UPKEEP_HOME\" -type f -exec grep -l hush {} +";
    assert_eq!(sandbox.shell(search).run().stdout, "");
}

#[test]
fn each_spawn_reads_once_and_its_probes_and_stop_command_get_the_same_value() {
    let sandbox = running_web(
        "ready.exec = 'test \"$TOKEN\" = \"$(tail -1 seen)\"'\nstop.run = 'echo $TOKEN >> stops; false'",
    );
    sandbox.write("token", "hush-2");
    let pid = sandbox.pid("web");
    sandbox.ok("up");
    assert_eq!(sandbox.pid("web"), pid);
    sandbox.ok("restart web");
    assert_eq!(sandbox.read("seen"), "hush-1\nhush-2\n");
    assert_eq!((sandbox.read("stops"), sandbox.read("reads")), ("hush-1\n".into(), "\n\n".into()));

    for command in ["check --json", "status --json", "up --dry-run"] {
        sandbox.ok(command).omits("hush");
    }
    assert_eq!(sandbox.read("reads"), "\n\n");
    assert_no_file_has_a_value(&sandbox);

    sandbox.config(sandbox.read("upkeep.toml").replace("cat token", "cat ./token"));
    assert_eq!(sandbox.node("web")["differs"], json!(["TOKEN changed"]));
}

#[test]
fn a_failed_read_fails_a_requested_start_with_its_cause_and_none_of_its_output() {
    let sources = [
        ("file = 'missing'", "from `missing`: No such file"),
        ("file = '.'", "it is not a regular file"),
        ("file = 'large'", "longer than the limit of 64 KiB"),
        ("command = 'yes'", "longer than the limit of 64 KiB"),
        ("command = 'false | cat'", "the value is empty"),
        ("command = 'cat token; cat token >&2; exit 3'", "it exited with code 3"),
        ("command = ['no-such-program']", "No such file"),
        ("command = 'fixture pid=pids', timeout = '1s'", "did not finish within 1"),
    ];
    let service = |(place, (source, _))| {
        format!("[service.s{place}]\nrun = 'touch ran'\nenv.TOKEN = {{ {source} }}\n")
    };
    let sandbox = project(&String::from_iter(sources.into_iter().enumerate().map(service)));
    sandbox.write("token", "hush-1");
    sandbox.write("large", "x".repeat((64 << 10) + 1));
    sandbox.run("up").exits(1).says("cannot read TOKEN").omits("hush");
    for (place, (_, cause)) in sources.into_iter().enumerate() {
        let data = sandbox.wait_for_event(&format!("s{place}"), "service-start-failed").data;
        assert_eq!(data["reason"], "secret");
        assert!(data["message"].as_str().unwrap().contains(cause), "{data}");
    }
    assert!(!sandbox.path("ran").exists());
    assert_no_file_has_a_value(&sandbox);
    let hung: Vec<u32> = sandbox.read("pids").lines().map(|pid| pid.parse().unwrap()).collect();
    wait_until("the command that hung to be killed", || !hung.iter().copied().any(is_alive));
    sandbox.run("exec s5 -- true").exits(1).says("code 3\n  │ hush-1");
}

#[test]
fn a_stop_ends_a_read_that_hangs() {
    let sandbox = project(
        "[service.web]\nrun = 'x'\nenv.TOKEN = { command = 'fixture pid=pids', timeout = '1h' }",
    );
    let up = sandbox.spawn("up");
    let reader = sandbox.wait_for_pids("pids", 1)[0];
    sandbox.ok("stop web");
    up.finish();
    wait_until("the command to be killed", || !is_alive(reader));
    assert!(sandbox.alarms().is_empty());
}

#[test]
fn only_an_automatic_restart_reuses_the_last_value_even_under_a_new_daemon() {
    let sandbox = running_web("ready.output = 'ready'");
    sandbox.remove("token");
    sandbox.ok("daemon stop");
    sandbox.ok("daemon start");
    sandbox.ok("up");
    crash(&sandbox);
    assert_eq!(sandbox.read("seen"), "hush-1\nhush-1\n");
    assert_eq!(sandbox.alarms(), ["web service-crashed", "web secrets-reused"]);

    sandbox.run("restart web").exits(1).says("cannot read TOKEN from its command");
    sandbox.wait_for_events("web", "service-start-failed", 2);
    sandbox.write("token", "hush-2");
    assert_eq!(sandbox.wait_for_lines("seen", 3), ["hush-1", "hush-1", "hush-2"]);
    assert_no_file_has_a_value(&sandbox);
}

#[test]
fn probes_and_the_stop_command_read_again_once_both_the_daemon_and_the_keeper_are_lost() {
    let sandbox = running_web(
        "ready.output = 'ready'\nhealth = { exec = 'echo $TOKEN >> probed', every = '50ms' }\n\
         stop.run = 'echo $TOKEN >> stops; false'",
    );
    let (pid, keeper) = (sandbox.pid("web"), sandbox.keeper_pid("web"));
    sandbox.ok("daemon stop");
    kill(keeper);
    sandbox.write("token", "hush-2");
    sandbox.ok("daemon start");
    wait_until("a probe with the new value", || sandbox.read("probed").contains("hush-2"));
    assert!(sandbox.read("probed").lines().all(|line| line.starts_with("hush")));
    assert_eq!(sandbox.pid("web"), pid);
    sandbox.ok("stop web");
    assert_eq!(sandbox.read("stops"), "hush-2\n");
}

#[test]
fn tasks_exec_and_mcp_servers_read_the_secrets_that_they_get() {
    let sandbox = project(
        r#"env.PW = { file = '${STAGE:-dev}.txt' }
        env.URL = 'pg://ann:${PW}@db'
        env.SESSION = { command = 'echo >> reads; echo "$(cat prefix)-$LOGIN"' }
        [task.show]
        run = 'echo $URL $SESSION $LOGIN > shown'
        inherit_env = false
        [mcp.files]
        run = 'echo $DB $PW$SESSION > served; exec fixture mcp'
        env.DB = '${URL}'"#,
    );
    sandbox.write("dev.txt", "hush-pw\r\n");
    sandbox.write("prefix", "hush");
    sandbox.upkeep("run show").env("LOGIN", "ann").ok();
    assert_eq!(sandbox.read("shown"), "pg://ann:hush-pw@db hush-ann\n");
    let echo = ["/bin/sh", "-c", "echo $PW $SESSION"];
    sandbox.upkeep("exec show -e SESSION=given --").args(echo).ok().prints("hush-pw given");

    let _client = Stdio::new(sandbox.upkeep("mcp connect files")).initialized(json!({}));
    assert_eq!(sandbox.read("served"), "pg://ann:hush-pw@db\n");
    assert_eq!(sandbox.read("reads"), "\n");
    assert_no_file_has_a_value(&sandbox);
}

#[test]
fn a_secret_is_read_from_the_folder_of_the_config_that_declares_it() {
    let sandbox = project("include = ['api/upkeep.toml']\nenv.A = { file = 'token' }");
    sandbox.write(
        "api/upkeep.toml",
        "env.B = { file = 'token' }\n[task.show]\nrun = 'true'\nenv.C = { command = 'cat token' }",
    );
    sandbox.write("token", "hush-top");
    sandbox.write("api/token", "hush-api");
    let shown = sandbox.upkeep("exec show -- sh -c").arg("echo $A $B $C").ok();
    assert_eq!(shown.stdout, "hush-top hush-api hush-api\n");
}

#[test]
fn an_alert_reads_only_what_it_mentions_and_masks_what_a_service_has_read() {
    let server = Server::start();
    let sandbox = project(
        r#"env.HOOK = { file = 'hook' }
        env.WORD = { file = 'word' }
        [service.web]
        run = 'echo "had $WORD"; rm word; exit 1'
        [[alert]]
        webhook = '${HOOK}'"#,
    );
    sandbox.write("hook", server.url("/hush-path"));
    sandbox.write("word", "hush-word");
    sandbox.run("up").exits(1);
    let request = server.wait_for_requests(1).remove(0);
    assert_eq!(request.path, "/hush-path");
    assert_eq!(request.json()["output"], json!(["had [redacted]"]));
    sandbox.ok("alert test");
}
