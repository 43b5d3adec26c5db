//! The public API of `upkeep-client`.

use std::time::Duration;

use upkeep_client::{
    Client, Driver, ErrorKind, Goal, InstanceId, LogStart, Run, State, Stream, Until, Waited,
};
use upkeep_testkit::{PATIENCE, Sandbox, is_alive, signal, wait_for, wait_until};

use crate::{
    UPKEEP,
    configs::{idle, service},
    sandbox, started,
};

fn client(sandbox: &Sandbox) -> Client {
    Client::at(sandbox.home()).with_program(UPKEEP)
}

fn app(sandbox: &Sandbox) -> Run {
    client(sandbox).run(&"app".parse().unwrap()).unwrap()
}

fn web() -> InstanceId {
    "web".parse().unwrap()
}

#[test]
fn a_program_can_stop_start_restart_and_signal_a_service() {
    let sandbox = started(&service("web", "trap=HUP print=ready", ""));
    let (app, first) = (app(&sandbox), sandbox.pid("web"));
    let stopped = app.stop(&[web()]).unwrap().finish().unwrap();
    assert!(stopped.ok && stopped.nodes[0].goal == Goal::Down && !is_alive(first));
    let second = app.start(&[web()]).unwrap().finish().unwrap().nodes[0].status.pid;
    assert_eq!(second, Some(sandbox.pid("web")));
    app.restart(&[web()]).unwrap().finish().unwrap();
    let status = app.status().unwrap();
    assert_eq!((status.driver, status.nodes[0].state), (Some(Driver::Active), State::Running));
    assert_ne!(status.nodes[0].pid, second);

    assert_eq!(app.signal(&web(), "HUP").unwrap(), [web()]);
    let heard = Until::Output("got HUP".into());
    assert_eq!(app.wait(&web(), &heard, Some(PATIENCE)).unwrap(), Waited::Met);
    assert_eq!(app.wait(&web(), &Until::Exit, Some(Duration::ZERO)).unwrap(), Waited::Elapsed);
    assert!(app.down().unwrap().finish().unwrap().ok);
    assert!(matches!(app.wait(&web(), &Until::Ready, None), Ok(Waited::Impossible(_))));
}

#[test]
fn a_pending_command_shows_its_progress_and_its_failure() {
    let run = "test -e broken || exec fixture print=ready; exec fixture await=go print=why exit=1";
    let sandbox = started(&crate::configs::script("web", run, ""));
    sandbox.touch("broken");
    let mut pending = app(&sandbox).restart(&[web()]).unwrap();
    wait_until("web to be starting", || {
        pending.poll(Duration::from_millis(10)).unwrap();
        pending.open().any(|node| node.state == State::Starting)
    });
    assert!(pending.settled().is_empty() && !pending.is_finished());
    sandbox.touch("go");
    let report = pending.finish().unwrap();
    assert!(!report.ok && report.nodes[0].error.as_ref().unwrap().contains("code 1"));
    assert_eq!(report.nodes[0].output, ["why"]);
}

#[test]
fn events_and_logs_go_on_from_where_they_were() {
    let sandbox = started(&service("web", "print=ready await=go eprint=later", ""));
    let app = app(&sandbox);
    let mut events = app.events(None).unwrap();
    assert_eq!(events.by_ref().last().unwrap().unwrap().kind, "service-started");
    let mut logs = app.logs(&[], &LogStart::Beginning).unwrap();
    assert_eq!(logs.by_ref().map(|line| line.unwrap().bytes).collect::<Vec<_>>(), [b"ready"]);
    let (event_cursor, log_cursor) = (events.cursor(), logs.cursor().to_string());

    sandbox.touch("go");
    let line = wait_for("another line", || {
        logs.wait(Some(Duration::from_millis(100))).unwrap();
        logs.next()
    });
    let line = line.unwrap();
    assert_eq!((line.stream, line.bytes.as_slice()), (Stream::Stderr, &b"later"[..]));
    let mut resumed = app.logs(&[web()], &LogStart::Cursor(log_cursor.parse().unwrap())).unwrap();
    assert_eq!(resumed.next().unwrap().unwrap(), line);

    sandbox.ok("stop web");
    let news: Vec<_> = events.map(Result::unwrap).collect();
    assert_eq!(news.last().unwrap().kind, "service-stopped");
    assert_eq!(
        app.events(Some(&event_cursor)).unwrap().map(Result::unwrap).collect::<Vec<_>>(),
        news
    );
}

#[test]
fn a_wrong_call_is_refused() {
    let sandbox = started(&idle("web", ""));
    let (app, nobody) = (app(&sandbox), "nobody".parse::<InstanceId>().unwrap());
    let errors = [
        client(&sandbox).run(&"nobody".parse().unwrap()).err(),
        app.start(std::slice::from_ref(&nobody)).err(),
        app.stop(std::slice::from_ref(&nobody)).err(),
        app.wait(&nobody, &Until::Ready, None).err(),
        app.signal(&web(), "LOUD").err(),
        app.events(Some(&"1:app:1".parse().unwrap())).err(),
    ];
    assert_eq!(errors.map(|error| error.map(|it| it.kind())), [Some(ErrorKind::Refused); 6]);
}

#[test]
fn a_program_can_start_judge_and_stop_the_daemon() {
    let sandbox = sandbox();
    let client = client(&sandbox);
    assert!(client.runs().unwrap().is_empty() && !client.daemon().unwrap().running);
    assert!(!sandbox.home().exists());
    let pid = client.start_daemon().unwrap().pid.unwrap();
    signal(pid, "STOP");
    assert_eq!(client.daemon().unwrap().driver, Driver::Silent);
    signal(pid, "CONT");
    assert_eq!(client.stop_daemon().unwrap(), Some(pid));
    assert_eq!(client.daemon().unwrap().driver, Driver::Absent);
}
