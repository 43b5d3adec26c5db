//! The config keys that set a process's folder, ports, user and limits.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::PermissionsExt;

use upkeep_testkit::{Sandbox, is_root, kill};

use crate::configs::{idle, probed, script, task};
use crate::{UPKEEP, project, sandbox, started};

#[test]
fn dir_starts_at_the_folder_of_the_config_wherever_the_command_runs() {
    let sandbox =
        project(&(task("here", "pwd", "") + &task("there", "pwd -P; echo $PWD", "dir = 'sub'")));
    sandbox.touch("sub/deep/file");
    sandbox.upkeep("start here there").dir(sandbox.path("sub/deep")).ok();
    assert_eq!(sandbox.log("here"), format!("{}\n", sandbox.dir().display()));
    assert_eq!(sandbox.log("there"), format!("{}\n", sandbox.path("sub").display()).repeat(2));
}

#[test]
fn an_automatic_port_stays_the_same_across_restarts() {
    let sandbox = started(&probed("web", "http", "port = 'auto'"));
    let (port, first) = (sandbox.port_of("web"), sandbox.pid("web"));
    kill(first);
    sandbox.wait_for_replacement("web", first);
    for words in ["restart web", "down", "daemon stop", "up"] {
        sandbox.ok(words);
        assert_eq!(sandbox.port_of("web"), port, "after {words}");
    }
}

#[test]
fn an_automatic_port_that_was_taken_meanwhile_is_exchanged() {
    let sandbox = started(&probed("web", "http", "port = 'auto'"));
    let port = sandbox.port_of("web");
    sandbox.ok("stop web");
    let _taker = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    sandbox.ok("start web");
    assert_ne!(sandbox.port_of("web"), port);
}

#[test]
fn replicas_have_numbers_and_ports_that_count_up() {
    let sandbox = sandbox();
    let replicated = |name, port: &str| {
        let steps = "print=$UPKEEP_NODE,$UPKEEP_REPLICA,$PORT http";
        probed(name, steps, &format!("replicas = 3\nport = {port}"))
    };
    let fixed = sandbox.ports(3);
    sandbox.config(replicated("fixed", &fixed.to_string()) + &replicated("auto", "'auto'"));
    sandbox.ok("up");
    for (name, first) in [("fixed", fixed), ("auto", sandbox.port_of("auto#1"))] {
        for number in 1..=3 {
            let (id, port) = (format!("{name}#{number}"), first + number - 1);
            assert_eq!(sandbox.wait_for_log(&id, "\n"), format!("{id},{number},{port}\n"));
            assert_eq!(sandbox.port_of(&id), port);
        }
    }
}

#[test]
fn one_replica_can_be_stopped_and_restarted_alone() {
    let sandbox = started(&idle("web", "replicas = 2"));
    let first = sandbox.pid("web#1");
    sandbox.ok("restart web#2");
    sandbox.ok("stop web#2");
    assert_eq!((sandbox.pid("web#1"), sandbox.state("web#2").as_str()), (first, "stopped"));
    sandbox.run("stop web#3").exits(2).says("web#3");
    sandbox.ok("start web").prints("web#2 is ready").prints("web#1 is already running");
}

#[test]
fn without_autostart_a_service_runs_only_when_it_is_named_or_needed() {
    let manual = |name| idle(name, "autostart = false");
    let sandbox = started(&[manual("debug"), manual("db"), idle("web", "needs = 'db'")].concat());
    assert_eq!([sandbox.state("debug"), sandbox.state("db")], ["stopped", "running"]);
    sandbox.ok("up debug");
    sandbox.ok("up").prints("debug is already running");
}

#[test]
fn umask_and_limits_apply_to_the_process() {
    let keys = "umask = '027'\nlimits = { nofile = { soft = 100, hard = 200 }, core = 0 }";
    let sandbox = project(&task("show", "touch made; ulimit -Sn; ulimit -Hn; ulimit -c", keys));
    sandbox.ok("start show");
    assert_eq!(sandbox.log("show"), "100\n200\n0\n");
    assert_eq!(fs::metadata(sandbox.path("made")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn with_no_umask_or_limits_a_process_has_those_that_the_daemon_was_started_with() {
    let sandbox = project(&task("show", "umask; ulimit -Sn", ""));
    sandbox.shell("umask 002; ulimit -Sn 300; upkeep start show").ok();
    assert_eq!(sandbox.log("show"), "0002\n300\n");
}

#[test]
fn a_limit_that_cannot_be_set_fails_the_start() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    sandbox.config(idle("web", "limits.nofile = 400"));
    sandbox.shell("ulimit -n 300; upkeep up").run().exits(1).says("nofile");
}

#[test]
fn a_process_runs_as_its_user_and_group() {
    // Only root can switch users. Others can name only themselves.
    let sandbox = sandbox();
    let own = |flag| sandbox.program("id").arg(flag).ok().stdout.trim().to_owned();
    let (user, group) =
        if is_root() { ("4001".into(), "4002".into()) } else { (own("-u"), own("-g")) };
    let keys = format!(
        "user = {user}\ngroup = {group}
         health = {{ exec = 'test $(id -u) = {user} && test ! -e sick', every = '10ms', timeout = '1m' }}"
    );
    sandbox.config(script("web", "id -u; id -g > /dev/stdout; echo ready; exec cat", &keys));
    sandbox.ok("up");
    assert_eq!(sandbox.log("web"), format!("{user}\n{group}\nready\n"));
    assert_eq!(sandbox.ok("exec web -- id -u").stdout.trim(), user);
    sandbox.touch("sick");
    sandbox.wait_for_state("web", "silent");
    sandbox.remove("sick");
    sandbox.wait_for_state("web", "running");
    sandbox.ok("down").omits("killed");
}

#[test]
fn without_root_another_user_is_refused_with_the_reason() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    sandbox.config(script("web", "touch ran", "user = 'root'"));
    let up = sandbox.run("up").says("only root may");
    assert!(up.code != Some(0) && !sandbox.path("ran").exists(), "{up}");
}
