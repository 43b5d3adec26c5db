//! `upkeep daemon upgrade`. Each test has its own copy of the binary, and most new versions are
//! shell scripts.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use upkeep_testkit::{
    Archive, Fault, FileServer, Output, Running, Sandbox, Signer, Value, is_alive, kill, sha256,
    wait_until,
};

use crate::manager::managed;
use crate::{UPKEEP, project};

const WEB: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = '^up$' }";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

/// A running project with its own copy of `upkeep`.
struct Installation {
    sandbox: Sandbox,
    binary: PathBuf,
    inode: u64,
    web: u32,
}

impl Installation {
    fn new() -> Self {
        Self::of(project(WEB))
    }

    fn of(sandbox: Sandbox) -> Self {
        let binary = sandbox.root().join("bin/upkeep");
        fs::remove_file(&binary).unwrap();
        // Copy in a child process. Another test's fork could inherit our write descriptor, and exec
        // would then fail with ETXTBSY.
        sandbox.program("cp").arg(UPKEEP).arg(&binary).ok();
        sandbox.ok("up");
        Self { inode: binary.metadata().unwrap().ino(), web: sandbox.pid("web"), binary, sandbox }
    }

    /// Writes `new`, a wrapper around the real upkeep that runs `prelude` before each `daemon run`.
    fn write_new_version(&self, prelude: &str) -> String {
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

    /// Kills the command, and then the detached process that performs the upgrade.
    fn abandon(&self, command: Running) {
        command.signal("KILL");
        command.finish();
        let [driver] = self.sandbox.pids_of("upkeep-upgrade")[..] else { panic!("no one driver") };
        kill(driver);
        wait_until("the driver to end", || !is_alive(driver));
    }

    /// Checks the final status, that no files are left over, and that a daemon supervises the same
    /// process.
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
        // A test may have had several failed upgrades.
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
    let installation = Installation::new();
    let (sandbox, daemon) = (&installation.sandbox, installation.sandbox.daemon_pid());
    assert_eq!(sandbox.json("daemon upgrade --status"), Value::Null);
    sandbox.shell("cp ../bin/upkeep upkeep-next && echo newer >>upkeep-next").ok();
    fs::set_permissions(&installation.binary, fs::Permissions::from_mode(0o750)).unwrap();

    let record = installation.upgrade(&format!("upkeep-next --version v{RELEASE}"), 0);
    assert_eq!([&record["previous_version"], &record["target_version"]], [RELEASE, RELEASE]);
    assert_eq!(sandbox.json("daemon upgrade --status"), record);
    sandbox.program("cmp").arg(&installation.binary).arg("upkeep-next").ok();
    assert_eq!(installation.binary.metadata().unwrap().mode() & 0o777, 0o750);
    assert_eq!(
        installation.binary.with_extension("previous").metadata().unwrap().ino(),
        installation.inode
    );
    assert!(!is_alive(daemon));

    let daemon = sandbox.daemon_pid();
    let again = sandbox.ok("daemon upgrade upkeep-next");
    // macOS does not say whether a process's file has been replaced.
    let is_kept = sandbox.daemon_pid() == daemon;
    assert_eq!(is_kept, cfg!(target_os = "linux"));
    assert!(!(is_kept && again.stderr.contains("replacing")), "{again}");
    installation.assert_ended_in("SUCCESS");
}

#[test]
fn an_installed_daemon_is_restarted_by_its_manager_from_an_archive_at_a_url() {
    let (installation, server) = (Installation::of(managed(WEB)), FileServer::start());
    installation.sandbox.ok("daemon install --manager systemd");
    let archive = Archive::new().file("upkeep-2/README", "");
    let archive = archive
        .program("upkeep-2/bin/upkeep", installation.write_new_version("touch ran"))
        .tar_gz();
    server.put("/upkeep.tgz.sha256", sha256(&archive));

    installation.upgrade(&server.put("/upkeep.tgz", archive), 0);
    assert!(installation.sandbox.path("ran").exists());
    assert_eq!(
        installation.sandbox.daemon_pid().to_string(),
        installation.sandbox.read("managed.pid").trim()
    );
    installation.assert_ended_in("SUCCESS");
}

#[test]
fn a_source_that_is_unfit_touches_neither_the_file_nor_the_daemon() {
    let installation = Installation::new();
    let (sandbox, daemon) = (&installation.sandbox, installation.sandbox.daemon_pid());
    installation.write_new_version(":");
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
        assert_says(&installation.upgrade(words, 1), reason, detail);
    }
    assert_eq!(sandbox.daemon_pid(), daemon);
    installation.assert_ended_in("FAILED");
}

#[test]
fn a_public_key_requires_its_signature_before_the_binary_is_run() {
    let (installation, signer) = (Installation::new(), Signer::new(1));
    let sandbox = &installation.sandbox;
    let words = format!("new --public-key {}", signer.public_key());
    let unsigned = "#!/bin/sh\ntouch ~/app/ran\n";
    sandbox.write("new", unsigned);
    assert_says(&installation.upgrade(&words, 1), "signature", "new.minisig was not found");
    sandbox.write("new.minisig", Signer::new(2).sign(unsigned.as_bytes()));
    assert_says(&installation.upgrade(&words, 1), "signature", "another key");
    assert!(installation.is_old() && !sandbox.path("ran").exists());

    sandbox.write("new.minisig", signer.sign(installation.write_new_version(":").as_bytes()));
    installation.upgrade(&words, 0);
    installation.assert_ended_with_alarms("SUCCESS", &["- daemon-upgrade-failed"]);
}

#[test]
fn a_binary_whose_daemon_dies_is_rolled_back() {
    let installation = Installation::new();
    installation.write_new_version("echo cannot read the journal >&2; exit 7");
    assert_says(&installation.upgrade("new", 4), "unhealthy", "cannot read the journal");
    installation.assert_ended_in("ROLLED_BACK");
}

#[test]
fn a_daemon_that_answers_and_then_dies_is_rolled_back() {
    let installation = Installation::new();
    let script = installation.write_new_version("echo $$ >daemon.pid");
    let adopt = "\n[ $1 != adopt ] || { kill -9 $(cat ~/app/daemon.pid); exit; }\nexec";
    installation.sandbox.write("new", script.replace("\nexec", adopt));
    assert_says(&installation.upgrade("new", 4), "unhealthy", "it exited soon after it started");
    installation
        .assert_ended_with_alarms("ROLLED_BACK", &["- daemon-crashed", "- daemon-upgrade-failed"]);
}

#[test]
fn a_daemon_that_cannot_take_charge_of_a_run_is_rolled_back() {
    let installation = Installation::new();
    let script = installation.write_new_version(":");
    installation
        .sandbox
        .write("new", script.replace("\nexec", "\n[ $1 != adopt ] || exit 1\nexec"));
    assert_says(&installation.upgrade("new", 4), "unhealthy", "`upkeep adopt app` failed");
    installation.assert_ended_in("ROLLED_BACK");
}

#[test]
fn a_daemon_that_hangs_is_killed_and_rolled_back() {
    let installation = Installation::new();
    installation.write_new_version("exec fixture trap=TERM pid=hung");
    assert_says(&installation.upgrade("new", 4), "unhealthy", "did not answer within");
    assert!(!is_alive(installation.sandbox.wait_for_pids("hung", 1)[0]));
    installation.assert_ended_in("ROLLED_BACK");
}

#[test]
fn when_the_old_daemon_fails_too_that_is_critical_and_the_command_given_recovers() {
    let installation = Installation::new();
    let (sandbox, socket) =
        (&installation.sandbox, installation.sandbox.home().join("daemon.sock"));
    installation.write_new_version("mkdir -p \"$UPKEEP_HOME/daemon.sock/in-the-way\"; exit 1");

    sandbox.run("daemon upgrade new").exits(9).prints("CRITICAL: rollback also failed");
    assert!(socket.is_dir() && installation.is_old());
    assert_says(&installation.record(), "unhealthy", "manual intervention");
    sandbox.ok("daemon logs").prints("CRITICAL: rollback also failed");
    sandbox.run("doctor").exits(1).prints("ROLLBACK_CRITICAL_FAILED");

    fs::remove_dir_all(socket).unwrap();
    sandbox
        .shell(installation.record()["detail"].as_str().unwrap().rsplit('`').nth(1).unwrap())
        .ok();
    sandbox.run("doctor").omits("ROLLBACK_CRITICAL_FAILED");
    installation.assert_ended_in("ROLLBACK_CRITICAL_FAILED");
}

#[test]
fn killing_the_command_changes_nothing_and_a_second_one_is_refused() {
    let installation = Installation::new();
    let script = installation.write_new_version(":");
    let wait = "\n[ $1 != --version ] || (cd ~/app; touch asked; fixture await=go exit=0)\nexec";
    installation.sandbox.write("new", script.replace("\nexec", wait));
    let command = installation.sandbox.spawn("daemon upgrade new");
    installation.sandbox.wait_for_file("asked");
    command.signal("KILL");

    let before = installation.record();
    installation
        .sandbox
        .run("daemon upgrade new")
        .exits(2)
        .says("another upgrade of upkeep is running");
    assert_eq!(installation.sandbox.json("daemon upgrade --status"), before);
    installation.sandbox.touch("go");
    wait_until("the upgrade to end", || installation.record()["status"] == "SUCCESS");
    installation.assert_ended_in("SUCCESS");
}

#[test]
fn an_upgrade_that_is_abandoned_before_the_swap_has_failed() {
    let (installation, server) = (Installation::new(), FileServer::start());
    server.plan([Fault::Stall(1)]);
    let url = server.put("/upkeep", installation.write_new_version(":"));
    let command = installation.sandbox.spawn(&format!("daemon upgrade {url}?secret"));
    wait_until("the download", || !server.requests().is_empty());
    installation.abandon(command);

    installation.sandbox.run("doctor").exits(1).prints("was interrupted");
    installation.sandbox.ok("doctor --fix").prints("finish or undo the upgrade");
    assert_says(&installation.record(), "interrupted", "before the binary was replaced");
    installation.sandbox.shell("! grep -rs secret \"$UPKEEP_HOME\"").ok().omits("secret");
    installation.assert_ended_in("FAILED");
}

/// Abandons an upgrade while its new daemon hangs, and calls `resume` to resume it.
fn abandoned_after_the_swap(
    later_daemons: &str,
    resume: impl Fn(&Sandbox) -> Output,
) -> Installation {
    let installation = Installation::new();
    installation
        .write_new_version(&format!("[ -e hung ] || exec fixture pid=hung; {later_daemons}"));
    let command = installation.sandbox.spawn("daemon upgrade new");
    let hung = installation.sandbox.wait_for_pids("hung", 1)[0];
    let plan = installation.sandbox.home().join("upgrade.json");
    wait_until("the launch to be noted", || {
        !installation.sandbox.read(&plan).contains(r#""launched":null"#)
    });
    installation.abandon(command);
    assert_eq!(installation.record()["status"], "SWAPPED");

    resume(&installation.sandbox);
    wait_until("the upgrade to end", || installation.sandbox.pids_of("upkeep-upgrade").is_empty());
    assert!(!is_alive(hung));
    installation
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
    let installation = Installation::new();
    installation.write_new_version("exit 1");
    let command = installation.sandbox.spawn("daemon upgrade new");
    wait_until("the rollback", || installation.record()["status"] == "ROLLING_BACK");
    installation.sandbox.pids_of("upkeep-upgrade").into_iter().for_each(kill);
    command.finish().exits(4);
    installation.assert_ended_in("ROLLED_BACK");
}

#[test]
fn it_is_refused_inside_a_node() {
    let task = "\n[task.renew]\nrun = 'upkeep daemon upgrade new; echo exit $?'";
    let installation = Installation::of(project(&format!("{WEB}{task}")));
    installation.write_new_version(":");
    installation.sandbox.ok("start renew");
    installation.sandbox.ok("logs renew").prints("from inside a node").prints("exit 2");
    assert!(installation.record().is_null() && installation.is_old());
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
