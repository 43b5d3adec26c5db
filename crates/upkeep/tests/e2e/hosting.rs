//! The daemon starts and stops MCP server processes on the gateway's behalf.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use upkeep_client::Client;
use upkeep_client_core::hosting::{self, Child, Server};
use upkeep_core::{Environment, InstanceSlot};
use upkeep_testkit::{Sandbox, is_alive, kill, wait_until};

use crate::{UPKEEP, started};

const OWN: InstanceSlot = InstanceSlot::Dedicated { replaces: None };

fn server(sandbox: &Sandbox) -> (Client, Server) {
    let client = Client::at(sandbox.home()).with_program(UPKEEP);
    let server =
        hosting::find_server(&client, &"app".parse().unwrap(), &"echo".parse().unwrap()).unwrap();
    (client, server)
}

fn first_line(child: &Child) -> String {
    let stdout = child.stdout.try_clone().unwrap();
    upkeep_os::unix::fifo::set_blocking(&stdout).unwrap();
    BufReader::new(File::from(stdout)).lines().next().unwrap().unwrap()
}

#[test]
fn up_offers_a_server_and_each_client_gets_a_process_for_as_long_as_it_holds_it() {
    let sandbox = started("[mcp.echo]\nrun = 'echo hello >&2; exec cat'");
    assert_eq!(
        (sandbox.state("echo"), &sandbox.node("echo")["kind"]),
        ("stopped".into(), &"mcp".into())
    );
    let (client, server) = server(&sandbox);
    let [first, second] =
        [OWN, OWN].map(|seat| hosting::spawn_child(&client, &server, seat, None).unwrap());
    assert_eq!([sandbox.pid("echo#1"), sandbox.pid("echo#2")], [first.pid, second.pid]);

    File::from(first.stdin.try_clone().unwrap()).write_all(b"ping\n").unwrap();
    assert_eq!(first_line(&first), "ping");
    hosting::append_to_log(&client, &server.run, &first.instance, b"noise");
    wait_until("the noise", || sandbox.ok("logs echo#1").stdout.contains("noise"));
    sandbox.ok("logs echo#1").prints("hello").omits("ping");

    drop(first.handle);
    sandbox.wait_for_event("echo#1", "service-stopped");
    sandbox.ok("status").omits("echo#1").prints("echo#2");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_crash_is_an_alarm_and_only_the_client_asks_for_a_successor() {
    let sandbox = started("[mcp.echo]\nrun = 'echo last words >&2; echo up; exec cat'");
    let (client, server) = server(&sandbox);
    let child = hosting::spawn_child(&client, &server, OWN, None).unwrap();
    first_line(&child);
    kill(child.pid);

    let parting = child.handle.wait().unwrap();
    assert_eq!(
        (parting.reason.as_str(), parting.was_requested),
        ("it was ended by signal 9", false)
    );
    assert_eq!(parting.stderr, ["last words"]);
    assert_eq!(sandbox.history("echo#1"), ["spawned", "started", "crashed"]);
}

#[test]
fn a_successor_is_spawned_only_once_a_stubborn_forerunner_is_on_record_as_gone() {
    let sandbox = started("[mcp.echo]\nrun = 'exec fixture trap=TERM print=up'\nstop.grace = '1h'");
    let (client, server) = server(&sandbox);
    let old = hosting::spawn_child(&client, &server, OWN, None).unwrap();
    first_line(&old);
    old.handle.kill();

    let seat = InstanceSlot::Dedicated { replaces: Some(old.instance.clone()) };
    let new = hosting::spawn_child(&client, &server, seat, None).unwrap();
    assert_eq!(new.instance, old.instance);
    assert_eq!(sandbox.history("echo#1")[..4], ["spawned", "started", "stopped", "spawned"]);
    new.handle.kill();
    assert!(new.handle.wait().unwrap().was_requested);
}

#[test]
fn a_shared_process_holds_no_secret_of_its_first_client() {
    let sandbox = started("[mcp.echo]\nrun = 'echo \"[$SECRET] [$LANG]\"; read end'");
    let (client, server) = server(&sandbox);
    let environment: Environment = [("SECRET", "hunter2"), ("LANG", "C")].into_iter().collect();
    let spawn =
        |seat| hosting::spawn_child(&client, &server, seat, Some(environment.clone())).unwrap();
    assert_eq!(first_line(&spawn(OWN)), "[hunter2] [C]");
    assert_eq!(first_line(&spawn(InstanceSlot::Shared)), "[] [C]");
}

#[test]
fn a_server_starts_what_it_needs_and_is_refused_when_that_fails() {
    let sandbox = started(
        "[task.prepare]\nrun = 'test -e ok'\n[mcp.echo]\nrun = 'exec cat'\nneeds = 'prepare'",
    );
    let (client, server) = server(&sandbox);
    let error = hosting::spawn_child(&client, &server, OWN, None).unwrap_err();
    assert_eq!(error.to_string(), "echo needs prepare, which is not up");
    sandbox.touch("ok");
    let _child = hosting::spawn_child(&client, &server, OWN, None).unwrap();
    assert_eq!(sandbox.state("prepare"), "done");
}

#[test]
fn a_restart_a_change_and_a_new_daemon_each_end_the_children() {
    let sandbox = started("[mcp.echo]\nrun = 'exec fixture'");
    let (client, server) = server(&sandbox);
    let change = || {
        sandbox.config("[mcp.echo]\nrun = 'exec fixture print=new'");
        sandbox.ok("up");
    };
    let new_daemon = || {
        sandbox.kill_daemon_permanently();
        sandbox.ok("daemon start");
    };
    for end in [&|| drop(sandbox.ok("restart echo")), &change as &dyn Fn(), &new_daemon] {
        let child = hosting::spawn_child(&client, &server, InstanceSlot::Shared, None).unwrap();
        end();
        sandbox.wait_for_state("echo", "stopped");
        assert!(!is_alive(child.pid));
    }
    assert_eq!(sandbox.alarms(), [""; 0]);
}
