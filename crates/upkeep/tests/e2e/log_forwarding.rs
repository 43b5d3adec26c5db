//! `log.forward`.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use upkeep_testkit::{Sandbox, Value, kill, wait_until};

use crate::{project, sandbox};

const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

const ECHO: &str = "[service.web]\nrun = 'echo ready; exec sleep 1000'\n\
                    ready.output = 'ready'\n";

fn forwarder(sandbox: &Sandbox) -> Value {
    sandbox.json("status --run upkeep-logs")["nodes"][0].take()
}

fn delivered(sandbox: &Sandbox, count: usize) -> Vec<String> {
    let lines = sandbox.wait_for_lines("sent", count).into_iter();
    let text = |line: String| serde_json::from_str::<Value>(&line).unwrap()["line"].take();
    lines.map(|line| text(line).as_str().unwrap().into()).collect()
}

#[test]
fn a_failing_command_holds_up_nothing_and_later_gets_every_line_once() {
    let sandbox = project(
        "env.OUT = 'sent'\nlog.forward.command = 'test -e open && cat >> $OUT'\n\
         [service.web]\nrun = 'seq 30000; exec sleep 1000'\nready.output = '^30000$'\n\
         log = { max_size = '64KiB', keep = 10 }",
    );
    sandbox.ok("up");
    wait_until("status warns", || {
        sandbox.ok("status").stderr.contains("web is not being forwarded")
    });
    sandbox.touch("open");
    assert!(delivered(&sandbox, 30_000).into_iter().eq((1..=30_000).map(|n| n.to_string())));
    wait_until("the warning is gone", || !sandbox.ok("status").stderr.contains("forwarded"));
}

#[test]
fn a_killed_forwarder_goes_on_from_its_cursor_and_stops_after_the_last_line() {
    let sandbox = project(
        "[service.web]\nrun = \"trap 'echo bye; exit' TERM; echo hello; sleep 1000 & wait\"\n\
         ready.output = 'hello'\nlog.forward.command = 'cat >> sent'",
    );
    sandbox.ok("up");
    let run = sandbox.json("status")["run"].take();
    let stored = sandbox.home().join("runs").join(run.as_str().unwrap()).join("forwarding.json");
    let has_position =
        || std::fs::read_to_string(&stored).is_ok_and(|text| text.contains("\"out\":6"));
    wait_until("the cursor is stored", has_position);
    let old = forwarder(&sandbox)["pid"].take();
    kill(old.as_u64().unwrap() as u32);
    wait_until("it is replaced", || {
        let now = forwarder(&sandbox);
        now["state"] == "running" && now["pid"] != old
    });
    sandbox.ok("down");
    wait_until("it has stopped", || forwarder(&sandbox)["state"] == "stopped");
    assert_eq!(delivered(&sandbox, 2), ["hello", "bye"]);
}

#[test]
fn an_included_command_runs_in_its_own_folder_and_gets_no_secret() {
    let sandbox = project("include = 'api/upkeep.toml'");
    sandbox.write("api/token", "hunter2-first");
    sandbox.write(
        "api/upkeep.toml",
        "[service.api]\nrun = 'echo using $A; exec sleep 1000'\nready.output = 'using'\n\
         env.A.file = 'token'\nlog.forward.command = 'cat >> ../sent'",
    );
    sandbox.ok("up");
    sandbox.write("api/token", "hunter2-second");
    sandbox.ok("restart api");
    assert_eq!(delivered(&sandbox, 2), ["using [redacted]"; 2]);
}

#[test]
fn a_new_destination_restarts_nothing() {
    let sandbox = crate::started(ECHO);
    let pid = sandbox.pid("web");
    sandbox.config(format!("{ECHO}log.forward.command = 'cat >> sent'"));
    sandbox.ok("up");
    assert_eq!(delivered(&sandbox, 1), ["ready"]);
    assert_eq!(sandbox.pid("web"), pid);
}

#[test]
fn journald_and_syslog_get_their_own_formats() {
    let sandbox = sandbox();
    let bind = |name: &str| {
        let socket = UnixDatagram::bind(sandbox.path(name)).unwrap();
        socket.set_read_timeout(TIMEOUT).unwrap();
        (socket, sandbox.path(name).display().to_string())
    };
    let ((journal, journal_path), (local, local_path)) = (bind("journal"), bind("log"));
    let (udp, tcp) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    udp.set_read_timeout(TIMEOUT).unwrap();
    let service = |name: &str, forward: String| {
        format!(
            "[service.{name}]\nrun = 'echo hi; exec sleep 1000'\nready.output = 'hi'\nlog.forward.{forward}\n"
        )
    };
    sandbox.config(
        [
            "name = 'shop'\n".into(),
            service("a", format!("journald = '{journal_path}'")),
            service("b", format!("syslog = '{local_path}'")),
            service("c", format!("syslog = 'udp://{}'", udp.local_addr().unwrap())),
            service("d", format!("syslog = 'tcp://{}'", tcp.local_addr().unwrap())),
        ]
        .concat(),
    );
    sandbox.ok("up");
    let received = |receive: &dyn Fn(&mut [u8]) -> std::io::Result<usize>| {
        let mut buffer = [0; 1024];
        let length = receive(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..length]).into_owned()
    };
    let text = received(&|buffer| journal.recv(buffer));
    assert!(text.contains("\nSYSLOG_IDENTIFIER=shop.a\n"), "{text}");
    assert!(text.ends_with("\nMESSAGE\n\x02\0\0\0\0\0\0\0hi\n"), "{text}");
    let text = received(&|buffer| local.recv(buffer));
    assert!(text.starts_with("<30>") && text.ends_with(" shop.b: hi"), "{text}");
    let text = received(&|buffer| udp.recv(buffer));
    assert!(text.starts_with("<30>1 20") && text.ends_with(" shop.c - stdout - hi"), "{text}");

    tcp.set_nonblocking(true).unwrap();
    let (mut stream, _) = upkeep_testkit::wait_for("a connection", || tcp.accept().ok());
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    let (length, message) = text.split_once(' ').unwrap();
    assert_eq!(length.parse(), Ok(message.len()));
    assert!(message.ends_with(" shop.d - stdout - hi"), "{text}");
}

#[test]
fn a_destination_that_is_not_understood_is_refused() {
    for forward in
        ["'stdout'", "true", "{}", "{ syslog = 'logs:514' }", "{ syslog = '/a', command = 'b' }"]
    {
        project(&format!("{ECHO}log.forward = {forward}"))
            .run("check")
            .exits(2)
            .says("upkeep.toml:4");
    }
}
