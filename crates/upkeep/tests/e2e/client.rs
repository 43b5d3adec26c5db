//! The public API of `upkeep-client`.

use std::env;
use std::time::Duration;

use serde_json::json;
use upkeep_client::{
    ChangeAction, Client, Driver, Ending, ErrorKind, Goal, InstanceId, LogStart, Progress, Return,
    Run, RunOptions, Since, State, Stream, Until, Waited, WatchOptions,
};
use upkeep_testkit::{Sandbox, TIMEOUT, is_alive, signal, wait_for, wait_until};

use crate::configs::{idle, service, task};
use crate::{UPKEEP, project, sandbox, started};

fn client(sandbox: &Sandbox) -> Client {
    Client::at(sandbox.home()).with_program(UPKEEP)
}

fn app(sandbox: &Sandbox) -> Run {
    client(sandbox).run(&"app".parse().unwrap()).unwrap()
}

fn named(id: &str) -> RunOptions {
    let mut options = RunOptions::default();
    options.id = Some(id.parse().unwrap());
    options
}

/// Starts the task run `ci`, of every task in the sandbox's config.
fn run_all(sandbox: &Sandbox) -> Run {
    client(sandbox).run_tasks(sandbox.path("upkeep.toml"), &[], &named("ci")).unwrap()
}

/// Waits until the run ends or needs a person.
fn watch(run: &Run) -> Return {
    run.watch(WatchOptions::default()).unwrap().finish().unwrap()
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
    assert_eq!(app.wait(&web(), &heard, Some(TIMEOUT)).unwrap(), Waited::Met);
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
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Refused); 6]);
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

#[test]
fn a_client_from_the_environment_has_the_home_that_the_command_would_use() {
    // A test may not change its own environment, so it runs itself again in the sandbox's.
    if let Some(home) = env::var_os("EXPECTED_HOME") {
        return assert_eq!(Client::from_env().unwrap().home(), home);
    }
    let sandbox = sandbox();
    let name = "client::a_client_from_the_environment_has_the_home_that_the_command_would_use";
    let again = sandbox.program(env::current_exe().unwrap()).args(["--exact", name]);
    again.env("EXPECTED_HOME", sandbox.home()).ok().prints("1 passed");
}

#[test]
fn run_tasks_runs_the_named_tasks_after_their_needs_with_the_given_variables() {
    let tasks = [
        task("build", "echo build >>order", ""),
        task("ship", "echo ship $TARGET >>order", "needs = 'build'"),
        task("other", "echo other >>order", ""),
    ];
    let sandbox = project(&tasks.concat());
    let (client, config, mut options) =
        (client(&sandbox), sandbox.path("upkeep.toml"), named("ci"));
    options.env.push(("TARGET".into(), "staging".into()));
    let run = client.run_tasks(&config, &["ship".parse().unwrap()], &options).unwrap();
    let end = watch(&run);
    assert_eq!((end.condition, end.condition.exit()), (Ending::Settled, 0));
    assert_eq!(sandbox.read("order"), "build\nship staging\n");
    let summary = run.summary().unwrap();
    assert_eq!((summary.run.as_str(), summary.ok, summary.nodes.len()), ("ci", true, 2));
    assert!(!run.is_standing() && run.events_since(&Since::Now).unwrap().next().is_none());

    let errors = [
        client.run_tasks(&config, &[], &options).err(),
        client.run_tasks(&config, &["nobody".parse().unwrap()], &named("second")).err(),
        client.run_tasks(sandbox.path("missing.toml"), &[], &named("third")).err(),
    ];
    assert_eq!(errors.map(|error| error.map(|error| error.kind())), [Some(ErrorKind::Refused); 3]);
}

#[test]
fn run_command_runs_one_program_in_a_folder_with_a_config_or_without() {
    for sandbox in [sandbox(), project(&idle("web", ""))] {
        sandbox.write("greeting", "hello\n");
        let (command, options) = (["sh", "-c", "cat greeting; exit 3"], RunOptions::default());
        let run = client(&sandbox).run_command(sandbox.dir(), command, &options).unwrap();
        assert_eq!(watch(&run).condition, Ending::NothingDriving);
        let summary = run.summary().unwrap();
        let [main] = &summary.nodes[..] else { panic!("{summary:?}") };
        assert_eq!((summary.ok, main.exit.unwrap().code), (false, Some(3)));
        assert_eq!(main.output, ["hello"]);
        let logs = run.logs(&[], &LogStart::Beginning).unwrap();
        assert_eq!(logs.nodes().map(ToString::to_string).collect::<Vec<_>>(), ["main"]);
        assert_eq!(logs.missed_bytes(), 0);
    }
}

#[test]
fn a_program_can_edit_a_task_run_and_open_its_gate() {
    let sandbox = project("[gate.approve]\nprompt = 'Ship it?'");
    let run = run_all(&sandbox);
    let waiting = watch(&run).waiting.remove(0);
    assert_eq!(waiting.prompt, "Ship it?");
    assert_eq!(run.edit("not a batch").unwrap_err().kind(), ErrorKind::Refused);
    let node = json!({"name": "ship", "run": "echo shipped >result", "needs": "approve"});
    let event = run.edit(json!({"commands": [{"op": "add", "node": node}]}).to_string()).unwrap();
    assert_eq!(event.kind, "edit-committed");
    run.attest(&waiting.gate.unwrap(), Some("agreed")).unwrap();
    assert_eq!(watch(&run).condition, Ending::Settled);
    assert_eq!(sandbox.read("result"), "shipped\n");
}

#[test]
fn a_program_can_raise_read_and_answer_surfaces() {
    let sandbox = started(&idle("web", ""));
    let app = app(&sandbox);
    assert_eq!(app.emit(&web(), "step", json!({"done": 1})).unwrap().data["done"], 1);
    let note = app.surface(&web(), "finding", "a slow query").unwrap();
    let question = app.ask(&web(), "choice", "Which index?").unwrap();
    let asked = question.surface().id;
    let next = || app.next_surface().unwrap().map(|surface| surface.id);
    assert_eq!([next(), next(), next()], [Some(asked), Some(note.id), None]);
    app.reply(asked, "the second").unwrap();
    assert_eq!(question.answer().unwrap().as_deref(), Some("the second"));
}

#[test]
fn a_program_can_adopt_and_cancel_a_task_run_that_nobody_watches() {
    let sandbox = project(&task("hang", "echo ready; exec sleep 1000", ""));
    let (client, run) = (client(&sandbox), run_all(&sandbox));
    let ready = Until::Output("ready".into());
    assert_eq!(run.wait(&"hang".parse().unwrap(), &ready, Some(TIMEOUT)).unwrap(), Waited::Met);
    assert!(run.overview().unwrap().is_unwatched());

    client.stop_daemon().unwrap();
    assert!(!run.adopt().unwrap(), "no daemon had to be replaced");
    let frozen = client.daemon().unwrap().pid.unwrap();
    signal(frozen, "STOP");
    assert!(client.adopt().unwrap(), "the frozen daemon had to be replaced");
    assert_ne!(client.daemon().unwrap().pid, Some(frozen));

    let pending = run.cancel().unwrap();
    assert_eq!(pending.run(), run.id());
    assert!(pending.finish().unwrap().ok);
    assert_eq!(watch(&run).condition, Ending::NothingDriving);
    assert_eq!(run.overview().unwrap().progress, Progress::Stopped);
}

#[test]
fn down_cancels_the_task_runs_of_its_project_first() {
    let sandbox = started(&(idle("web", "") + &task("hang", "exec sleep 1000", "needs = 'web'")));
    let (run, app) = (run_all(&sandbox), app(&sandbox));
    assert_eq!(app.cancel().err().map(|error| error.kind()), Some(ErrorKind::Refused));
    let pending = app.down().unwrap();
    assert_eq!(run.overview().unwrap().progress, Progress::Stopped);
    assert_eq!(pending.planned().changes[0].action, ChangeAction::Stop);
    assert!(pending.finish().unwrap().ok);
}

#[test]
fn stop_this_run_keeps_a_schedule_and_stop_ends_it() {
    let sandbox = started(&task("backup", "echo ready; exec sleep 1000", "schedule = '0 0 1 1 *'"));
    let (app, backup) = (app(&sandbox), ["backup".parse().unwrap()]);
    let start = app.start(&backup).unwrap();
    app.wait(&backup[0], &Until::Output("ready".into()), Some(TIMEOUT)).unwrap();
    assert!(app.stop_this_run(&backup).unwrap().finish().unwrap().ok);
    assert!(!start.finish().unwrap().ok);
    assert!(app.status().unwrap().nodes[0].next_run.is_some());
    assert_eq!(app.stop(&backup).unwrap().finish().unwrap().planned.schedules_ended, backup);
}
