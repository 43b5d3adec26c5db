//! Files of the home are torn or corrupt when a new daemon starts.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use upkeep_testkit::{Sandbox, is_alive, kill, wait_until};

use crate::project;
use crate::surviving::{all_of_upkeep, kill_together};

const CONFIG: &str = r#"
    [task.job]
    run = "exec fixture pid=job.pids exit=0"

    [service.web]
    run = "exec fixture print=$INHERITED http"
    needs = ["job"]
    port = "auto"
    ready = { http = "/" }
    health = { every = "200ms", timeout = "60s", misses = 1, on_silent = "restart" }

    [service.spare]
    run = "exec fixture print=up"
    ready = { output = "up" }
    autostart = false
"#;

const JOURNAL: &str = "runs/app/journal/00000000000000000000.jsonl";
const SNAPSHOT: &str = "runs/app/journal/snapshot.json";

/// A project in which `job` is done, `web` runs and `spare` was stopped.
struct Settled {
    sandbox: Sandbox,
    web: u32,
}

impl Deref for Settled {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Settled {
    fn new() -> Self {
        let sandbox = project(CONFIG);
        sandbox.ok("start spare");
        sandbox.ok("stop spare");
        sandbox.upkeep("up").env("INHERITED", "heirloom").ok();
        Self { web: sandbox.pid("web"), sandbox }
    }

    fn file(&self, path: &str) -> PathBuf {
        self.home().join(path)
    }

    /// Kills the daemon, and returns the contents of the journal's files.
    fn kill_daemon(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.kill_daemon_permanently();
        let files = files_in(&self.file("runs/app/journal")).into_iter();
        files.map(|path| (path.clone(), fs::read(path).expect("a file"))).collect()
    }

    fn restore(&self, journal: &[(PathBuf, Vec<u8>)]) {
        for path in files_in(&self.file("runs/app/journal")) {
            fs::remove_file(path).expect("a file");
        }
        journal.iter().for_each(|(path, bytes)| overwrite(path, bytes));
    }

    /// Starts a daemon with a command that waits for the keepers and changes nothing, and checks
    /// the state.
    #[track_caller]
    fn assert_is_intact(&self, after: &str) {
        assert_eq!(self.state("spare"), "stopped", "after {after}");
        self.ok("stop spare");
        assert_eq!(self.wait_for_state("web", "running")["pid"], self.web, "after {after}");
        let job = self.wait_for_node("job", "settled", |job| job["last_exit"].is_object());
        assert_eq!(self.wait_for_pids("job.pids", 1).len(), 1, "after {after}: {job}");
        assert!(is_alive(self.web), "after {after}");
    }

    /// Checks that `web`'s stored environment survived, by restarting it.
    #[track_caller]
    fn assert_restarts_as_before(&self) {
        kill(self.web);
        self.wait_for_replacement("web", self.web);
        assert_eq!(self.log("web").matches("heirloom").count(), 2);
    }
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    fs::read_dir(dir).expect("a folder").map(|entry| entry.expect("an entry").path()).collect()
}

fn overwrite(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::write(path, bytes).expect("a file that can be written");
}

#[test]
fn a_torn_last_line_is_ignored_and_cut() {
    let app = Settled::new();
    app.kill_daemon();
    let (events, whole) = (app.events(), fs::read(app.file(JOURNAL)).expect("a journal"));
    overwrite(&app.file(JOURNAL), [&whole[..], &whole[..40]].concat());
    assert_eq!(app.events(), events);
    app.assert_is_intact("a torn line");
    let lines = fs::read_to_string(app.file(JOURNAL)).expect("a journal").lines().count();
    assert!(lines > events.len() && lines == app.events().len());
    assert!(app.events().starts_with(&events) && app.alarms().is_empty());
}

#[test]
fn no_corrupt_line_stops_a_service_or_repeats_a_task() {
    let app = Settled::new();
    let journal = app.kill_daemon();
    let text = fs::read_to_string(app.file(JOURNAL)).expect("a journal");
    for line in text.lines() {
        app.restore(&journal);
        overwrite(&app.file(JOURNAL), text.replace(line, &"\0".repeat(line.len())));
        app.assert_is_intact(line);
        app.kill_daemon();
    }
    app.ok("daemon start");
    app.assert_restarts_as_before();
}

#[test]
fn a_journal_that_is_cut_short_loses_nothing_that_was_asked_for() {
    let app = Settled::new();
    // The snapshot that is saved with this command also has the result of `job`.
    app.ok("start spare");
    app.ok("stop spare");
    app.kill_daemon();
    overwrite(&app.file(JOURNAL), "{\"v\":");
    app.ok("stop spare");
    app.assert_is_intact("a cut");
    app.assert_restarts_as_before();
}

#[test]
fn restarts_that_the_journal_has_lost_neither_double_nor_block_a_service() {
    let app = Settled::new();
    let journal = app.kill_daemon();
    app.ok("restart web");
    app.ok("restart web");
    let web = app.pid("web");
    app.kill_daemon();
    app.restore(&journal);
    assert_eq!(app.pid("web"), web);
    app.ok("up");
    assert_eq!((app.pid("web"), app.pids_of("fixture")), (web, vec![web]));

    app.kill_daemon();
    kill(web);
    app.restore(&journal);
    app.ok("daemon start");
    app.wait_for_replacement("web", app.web);
}

#[test]
fn no_corrupt_state_file_stops_a_service_or_loses_state() {
    let app = Settled::new();
    let files = [
        SNAPSHOT,
        "runs/app/journal/epoch.json",
        "runs/app/project.json",
        "runs/app/nodes/web/keeper.json",
        "daemon-state.json",
        "watchdog.json",
    ];
    for (file, crashes) in files.into_iter().zip(1..) {
        kill_together(&all_of_upkeep(&app));
        assert!(app.file(file).exists(), "{file}");
        overwrite(&app.file(file), b"{\"v\":1,\xff\0");
        app.assert_is_intact(file);
        app.wait_for_node("web", "kept", |web| {
            web["keeper_pid"].as_u64().and_then(|pid| pid.try_into().ok()).is_some_and(is_alive)
        });
        assert_eq!(app.state("job"), "done", "{file}");
        assert_eq!(app.alarms(), vec!["- daemon-crashed"; crashes], "{file}");
    }
    app.assert_restarts_as_before();
}

#[test]
fn a_task_in_flight_is_not_repeated_when_its_record_is_corrupt() {
    let sandbox = project("[task.job]\nrun = 'exec fixture pid=pids'");
    let client = sandbox.spawn("start job");
    let pid = sandbox.wait_for_pids("pids", 1)[0];
    sandbox.wait_for_event("job", "node-started");
    drop(client);
    kill_together(&[all_of_upkeep(&sandbox), vec![pid]].concat());
    let (journal, record) = (sandbox.home().join(JOURNAL), "runs/app/nodes/job/keeper.json");
    let text = fs::read_to_string(&journal).expect("a journal");
    // Cut the journal as if the daemon had died before it recorded the process.
    overwrite(&journal, &text[..text.find("node-started").expect("the event")]);
    overwrite(&sandbox.home().join(record), "corrupt");
    sandbox.ok("daemon start");
    sandbox.wait_for_state("job", "failed");
    assert_eq!(sandbox.wait_for_pids("pids", 1), [pid]);
}

#[test]
fn corrupt_side_files_stop_no_service_and_up_stores_them_again() {
    let app = Settled::new();
    app.kill_daemon();
    files_in(&app.file("runs/app/private")).iter().for_each(|file| overwrite(file, "corrupt"));
    app.ok("daemon start");
    wait_until("the alarm", || !app.alarms().is_empty());
    app.assert_is_intact("corrupt side files");
    app.ok("status").prints("upkeep cannot check web").prints("`upkeep up` stores it again");

    app.upkeep("up").env("INHERITED", "afresh").ok();
    assert!(app.log("web").contains("afresh") && app.alarms().len() == 1);
}
