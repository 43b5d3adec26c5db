//! Replacing upkeep itself. Each test has a copy of the binary, and most successors are scripts.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use upkeep_testkit::{
    Archive, Fault, FileServer, Output, Running, Sandbox, Value, is_alive, kill, sha256, wait_until,
};

use crate::{UPKEEP, manager::managed, project};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = '^up$' }";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A project that is up, with an `upkeep` of its own.
struct Site {
    sandbox: Sandbox,
    binary: PathBuf,
    inode: u64,
    web: u32,
}

impl Site {
    fn new() -> Self {
        Self::of(project(WEB))
    }

    fn of(sandbox: Sandbox) -> Self {
        let binary = sandbox.root().join("bin/upkeep");
        fs::remove_file(&binary).unwrap();
        // A file that this process writes could be held open by another test's fork.
        sandbox.program("cp").arg(UPKEEP).arg(&binary).ok();
        sandbox.ok("up");
        Self { inode: binary.metadata().unwrap().ino(), web: sandbox.pid("web"), binary, sandbox }
    }

    /// Writes `new`: the real upkeep, but for doing `prelude` before each `daemon run`.
    fn write_successor(&self, prelude: &str) -> String {
        let script = format!(
            "#!/bin/sh\nif [ \"$1 $2\" = 'daemon run' ]; then cd ~/app; {prelude}; fi\n\
             exec '{UPKEEP}' \"$@\"\n"
        );
        self.sandbox.write("new", &script);
        script
    }

    #[track_caller]
    fn upgrade(&self, words: &str, code: i32) -> Value {
        let record = self.sandbox.run(&format!("daemon upgrade --json {words}")).exits(code).json();
        assert_eq!(record, self.record());
        record
    }

    fn record(&self) -> Value {
        let text = self.sandbox.read(self.sandbox.home().join("last-upgrade.json"));
        serde_json::from_str(&text).unwrap_or_default()
    }

    fn is_old(&self) -> bool {
        self.binary.metadata().unwrap().ino() == self.inode
    }

    /// Kills the command, and then the process that it left the work to.
    fn abandon(&self, command: Running) {
        command.signal("KILL");
        command.finish();
        let [driver] = self.sandbox.pids_of("upkeep-upgrade")[..] else { panic!("no one driver") };
        kill(driver);
        wait_until("the driver to end", || !is_alive(driver));
    }

    /// Checks the status, that nothing is left over, and that a daemon watches the same service.
    #[track_caller]
    fn assert_ended_in(&self, status: &str) {
        let alarms: &[_] = if status == "SUCCESS" { &[] } else { &["- daemon-upgrade-failed"] };
        self.assert_ended_with_alarms(status, alarms);
    }

    #[track_caller]
    fn assert_ended_with_alarms(&self, status: &str, alarms: &[&str]) {
        assert_eq!(self.record()["status"], status, "{}", self.record());
        assert_eq!(self.is_old(), status != "SUCCESS");
        wait_until("the driver to end", || self.sandbox.pids_of("upkeep-upgrade").is_empty());
        assert!(!self.binary.with_file_name(".upkeep.upgrade").exists());
        self.sandbox.ok("daemon status");
        assert_eq!(self.sandbox.pid("web"), self.web);
        // A test may have had several upgrades fail.
        let mut raised = self.sandbox.alarms();
        raised.dedup_by(|next, last| next == last && next.ends_with("upgrade-failed"));
        assert_eq!(raised, alarms);
        kill(self.web);
        self.sandbox.wait_for_replacement("web", self.web);
    }
}

#[track_caller]
fn assert_says(record: &Value, reason: &str, words: &str) {
    let detail = record["detail"].as_str().unwrap();
    assert!(record["reason"] == reason && detail.contains(words), "{record}");
}

#[test]
fn a_good_binary_replaces_the_file_and_the_daemon_and_no_service() {
    let site = Site::new();
    let (sandbox, daemon) = (&site.sandbox, site.sandbox.daemon_pid());
    assert_eq!(sandbox.json("daemon upgrade --status"), Value::Null);
    sandbox.shell("cp ../bin/upkeep upkeep-next && echo newer >>upkeep-next").ok();
    fs::set_permissions(&site.binary, fs::Permissions::from_mode(0o750)).unwrap();

    let record = site.upgrade(&format!("upkeep-next --version v{RELEASE}"), 0);
    assert_eq!([&record["previous_version"], &record["target_version"]], [RELEASE, RELEASE]);
    assert_eq!(sandbox.json("daemon upgrade --status"), record);
    sandbox.program("cmp").arg(&site.binary).arg("upkeep-next").ok();
    assert_eq!(site.binary.metadata().unwrap().mode() & 0o777, 0o750);
    assert_eq!(site.binary.with_extension("previous").metadata().unwrap().ino(), site.inode);
    assert!(!is_alive(daemon));

    let daemon = sandbox.daemon_pid();
    let again = sandbox.ok("daemon upgrade upkeep-next");
    // macOS does not say whether a process's file has been replaced.
    let is_kept = sandbox.daemon_pid() == daemon;
    assert_eq!(is_kept, cfg!(target_os = "linux"));
    assert!(!(is_kept && again.stderr.contains("replacing")), "{again}");
    site.assert_ended_in("SUCCESS");
}

#[test]
fn an_installed_daemon_is_restarted_by_its_manager_from_an_archive_at_a_url() {
    let (site, server) = (Site::of(managed(WEB)), FileServer::start());
    site.sandbox.ok("daemon install --manager systemd");
    let archive = Archive::new().file("upkeep-2/README", "");
    let archive =
        archive.program("upkeep-2/bin/upkeep", site.write_successor("touch ran")).tar_gz();
    server.put("/upkeep.tgz.sha256", sha256(&archive));

    site.upgrade(&server.put("/upkeep.tgz", archive), 0);
    assert!(site.sandbox.path("ran").exists());
    assert_eq!(site.sandbox.daemon_pid().to_string(), site.sandbox.read("managed.pid").trim());
    site.assert_ended_in("SUCCESS");
}

#[test]
fn a_source_that_is_unfit_touches_neither_the_file_nor_the_daemon() {
    let site = Site::new();
    let (sandbox, daemon) = (&site.sandbox, site.sandbox.daemon_pid());
    site.write_successor(":");
    sandbox.write("foreign", "#!/no/such/loader\n");
    sandbox.write("crashing", "#!/bin/sh\necho illegal instruction; exit 132");
    sandbox.write("stranger", "#!/bin/sh\necho nginx 1.0");
    sandbox.write("other.zip", Archive::new().file("a", "").file("b", "").zip());
    for (words, reason, detail) in [
        ("gone", "download", "app/gone`"),
        ("foreign", "cannot-load", "/no/such/loader"),
        ("crashing", "cannot-load", "illegal instruction"),
        ("stranger", "missing-program", "nginx 1.0"),
        ("other.zip", "missing-program", "bin/upkeep"),
        ("new --version 99", "unhealthy", "not 99"),
        (&format!("new --sha256 {}", sha256(b"")), "checksum", "--sha256 says"),
    ] {
        assert_says(&site.upgrade(words, 1), reason, detail);
    }
    assert_eq!(sandbox.daemon_pid(), daemon);
    site.assert_ended_in("FAILED");
}

#[test]
fn a_binary_whose_daemon_dies_is_rolled_back() {
    let site = Site::new();
    site.write_successor("echo cannot read the journal >&2; exit 7");
    assert_says(&site.upgrade("new", 4), "unhealthy", "cannot read the journal");
    site.assert_ended_in("ROLLED_BACK");
}

#[test]
fn a_daemon_that_answers_and_then_dies_is_rolled_back() {
    let site = Site::new();
    let script = site.write_successor("echo $$ >daemon.pid");
    let adopt = "\n[ $1 != adopt ] || { kill -9 $(cat ~/app/daemon.pid); exit; }\nexec";
    site.sandbox.write("new", script.replace("\nexec", adopt));
    assert_says(&site.upgrade("new", 4), "unhealthy", "it exited soon after it started");
    site.assert_ended_with_alarms("ROLLED_BACK", &["- daemon-crashed", "- daemon-upgrade-failed"]);
}

#[test]
fn a_daemon_that_cannot_take_charge_of_a_run_is_rolled_back() {
    let site = Site::new();
    let script = site.write_successor(":");
    site.sandbox.write("new", script.replace("\nexec", "\n[ $1 != adopt ] || exit 1\nexec"));
    assert_says(&site.upgrade("new", 4), "unhealthy", "`upkeep adopt app` failed");
    site.assert_ended_in("ROLLED_BACK");
}

#[test]
fn a_daemon_that_hangs_is_killed_and_rolled_back() {
    let site = Site::new();
    site.write_successor("exec fixture trap=TERM pid=hung");
    assert_says(&site.upgrade("new", 4), "unhealthy", "did not answer within");
    assert!(!is_alive(site.sandbox.wait_for_pids("hung", 1)[0]));
    site.assert_ended_in("ROLLED_BACK");
}

#[test]
fn when_the_old_daemon_fails_too_that_is_critical_and_the_command_given_recovers() {
    let site = Site::new();
    let (sandbox, socket) = (&site.sandbox, site.sandbox.home().join("daemon.sock"));
    site.write_successor("mkdir -p \"$UPKEEP_HOME/daemon.sock/in-the-way\"; exit 1");

    sandbox.run("daemon upgrade new").exits(9).prints("CRITICAL: rollback also failed");
    assert!(socket.is_dir() && site.is_old());
    assert_says(&site.record(), "unhealthy", "manual intervention");
    sandbox.ok("daemon logs").prints("CRITICAL: rollback also failed");
    sandbox.run("doctor").exits(1).prints("ROLLBACK_CRITICAL_FAILED");

    fs::remove_dir_all(socket).unwrap();
    sandbox.shell(site.record()["detail"].as_str().unwrap().rsplit('`').nth(1).unwrap()).ok();
    sandbox.run("doctor").omits("ROLLBACK_CRITICAL_FAILED");
    site.assert_ended_in("ROLLBACK_CRITICAL_FAILED");
}

#[test]
fn killing_the_command_changes_nothing_and_a_second_one_is_refused() {
    let site = Site::new();
    let script = site.write_successor(":");
    let wait = "\n[ $1 != --version ] || (cd ~/app; touch asked; fixture await=go exit=0)\nexec";
    site.sandbox.write("new", script.replace("\nexec", wait));
    let command = site.sandbox.spawn("daemon upgrade new");
    site.sandbox.wait_for_file("asked");
    command.signal("KILL");

    let before = site.record();
    site.sandbox.run("daemon upgrade new").exits(2).says("another upgrade of upkeep is running");
    assert_eq!(site.sandbox.json("daemon upgrade --status"), before);
    site.sandbox.touch("go");
    wait_until("the upgrade to end", || site.record()["status"] == "SUCCESS");
    site.assert_ended_in("SUCCESS");
}

#[test]
fn an_upgrade_that_is_abandoned_before_the_swap_has_failed() {
    let (site, server) = (Site::new(), FileServer::start());
    server.plan([Fault::Stall(1)]);
    let url = server.put("/upkeep", site.write_successor(":"));
    let command = site.sandbox.spawn(&format!("daemon upgrade {url}?secret"));
    wait_until("the download", || !server.requests().is_empty());
    site.abandon(command);

    site.sandbox.run("doctor").exits(1).prints("was interrupted");
    site.sandbox.ok("doctor --fix").prints("finish or undo the upgrade");
    assert_says(&site.record(), "interrupted", "before the binary was replaced");
    site.sandbox.shell("! grep -rs secret \"$UPKEEP_HOME\"").ok().omits("secret");
    site.assert_ended_in("FAILED");
}

/// Abandons an upgrade whose first daemon hangs, and has `take_up` see to it.
fn abandoned_after_the_swap(later_daemons: &str, take_up: impl Fn(&Sandbox) -> Output) -> Site {
    let site = Site::new();
    site.write_successor(&format!("[ -e hung ] || exec fixture pid=hung; {later_daemons}"));
    let command = site.sandbox.spawn("daemon upgrade new");
    let hung = site.sandbox.wait_for_pids("hung", 1)[0];
    let plan = site.sandbox.home().join("upgrade.json");
    wait_until("the launch to be noted", || {
        !site.sandbox.read(&plan).contains(r#""launched":null"#)
    });
    site.abandon(command);
    assert_eq!(site.record()["status"], "SWAPPED");

    take_up(&site.sandbox);
    wait_until("the upgrade to end", || site.sandbox.pids_of("upkeep-upgrade").is_empty());
    assert!(!is_alive(hung));
    site
}

#[test]
fn a_look_at_an_upgrade_that_was_abandoned_after_the_swap_undoes_a_bad_one() {
    let look = |sandbox: &Sandbox| sandbox.ok("daemon upgrade --status").prints("ROLLED_BACK");
    abandoned_after_the_swap("exit 1", look).assert_ended_in("ROLLED_BACK");
}

#[test]
fn the_next_daemon_finishes_a_good_upgrade_that_was_abandoned_after_the_swap() {
    let wake = |sandbox: &Sandbox| {
        let output = sandbox.run("daemon start");
        let record = sandbox.home().join("last-upgrade.json");
        wait_until("the upgrade to end", || !sandbox.read(&record).contains("SWAPPED"));
        output
    };
    abandoned_after_the_swap(":", wake).assert_ended_in("SUCCESS");
}

#[test]
fn the_command_replaces_a_driver_that_is_killed_while_it_rolls_back() {
    let site = Site::new();
    site.write_successor("exit 1");
    let command = site.sandbox.spawn("daemon upgrade new");
    wait_until("the rollback", || site.record()["status"] == "ROLLING_BACK");
    site.sandbox.pids_of("upkeep-upgrade").into_iter().for_each(kill);
    command.finish().exits(4);
    site.assert_ended_in("ROLLED_BACK");
}

#[test]
fn it_is_refused_inside_a_node() {
    let task = "\n[task.renew]\nrun = 'upkeep daemon upgrade new; echo exit $?'";
    let site = Site::of(project(&format!("{WEB}{task}")));
    site.write_successor(":");
    site.sandbox.ok("start renew");
    site.sandbox.ok("logs renew").prints("from inside a node").prints("exit 2");
    assert!(site.record().is_null() && site.is_old());
}

#[test]
fn it_is_refused_where_the_binary_cannot_be_replaced() {
    let sandbox = Sandbox::unprivileged(UPKEEP);
    let bin = sandbox.root().join("bin");
    sandbox.shell("mkdir ~/shut && cp ~/bin/upkeep ~/shut && chmod 555 ~/shut").ok();
    let upgrade = sandbox.program(sandbox.root().join("shut/upkeep")).args(["daemon", "upgrade"]);
    upgrade.arg(bin.join("upkeep")).run().exits(2).says("must be able to write to its folder");
    assert!(!sandbox.home().join("last-upgrade.json").exists());
    sandbox.shell("chmod 755 ~/shut").ok();
}
