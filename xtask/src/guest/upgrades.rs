//! Cuts the guest's power at each step of an upgrade, with the daemon installed to start at boot.
//!
//! Each [`Cut`] has its own project. The project's programs pause at the step named in `/run/hold`,
//! and that file is gone after the power cut.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use upkeep_core::State;
use upkeep_core::upgrade::{Status, UpgradeRecord};

use super::checks;
use super::installation::{Host, INSTALLATIONS, Installation};
use super::machine::{Disk, Machine};
use crate::support::{Report, command};

const SOURCES: &str = "/opt/sources";

const CONFIG: &str = r#"
[service.api]
release = "app"
run = ["./api", "serve"]
ready = { output = "ready" }
start_timeout = "5m"
stop = { grace = "5m" }

[task.migrate]
run = ["/bin/sh", "-c", "exec ./api migrate"]

[release.app]
settle = "10s"
before_swap = ["migrate"]
"#;

/// The service. It refuses to start if any file of its version is damaged.
const API: &str = r#"#!/bin/sh
step() {
    grep -qsx "$1-VERSION" /run/hold || return 0
    touch /run/held
    [ $1 = serving ] || exec sleep infinity
}
sha256sum --quiet --check SUMS || exit 1
[ $1 = serve ] || { step migrating; exit; }
trap 'step stopping; exit' TERM
step starting
[ VERSION != bad ] || exit 1
echo ready
step serving
sleep infinity &
wait
"#;

struct Cut {
    /// Completes the sentence "the power is cut …".
    when: &'static str,
    /// The version to upgrade to, from 1.
    to: &'static str,
    /// What is written to `/run/hold`.
    hold: &'static str,
    /// A command that succeeds once the step is reached.
    reached: &'static str,
    /// The upgrade's status when the power is cut.
    before: Status,
    /// The allowed final statuses. A separate check verifies that the status is accurate.
    after: &'static [Status],
}

const HELD: Cut = Cut {
    when: "",
    to: "2",
    hold: "",
    reached: "test -e /run/held",
    before: Status::Swapped,
    after: &[Status::Success, Status::RolledBack],
};

const PREPARING: Cut =
    Cut { before: Status::InProgress, after: &[Status::Failed, Status::Success], ..HELD };

const CUTS: [Cut; 8] = [
    Cut {
        when: "while the archive is unpacked",
        to: "large",
        reached: "find releases -name ballast | grep -v versions/",
        ..PREPARING
    },
    Cut { when: "during `before_swap`", hold: "migrating-2", ..PREPARING },
    Cut {
        when: "while the old version stops",
        hold: "stopping-1",
        after: &[Status::Success, Status::RolledBack],
        ..PREPARING
    },
    Cut { when: "while the new version starts", hold: "starting-2", ..HELD },
    Cut { when: "while the new version settles", hold: "serving-2", ..HELD },
    Cut {
        when: "while a bad version starts",
        to: "bad",
        hold: "starting-bad",
        after: &[Status::RolledBack],
        ..HELD
    },
    Cut {
        when: "during the rollback",
        to: "bad",
        hold: "starting-1",
        before: Status::RollingBack,
        after: &[Status::RolledBack],
        ..HELD
    },
    Cut {
        when: "as soon as it has succeeded",
        reached: "true",
        before: Status::Success,
        after: &[Status::Success],
        ..HELD
    },
];

/// Adds the projects, and an archive of each version, to the guest's files.
pub fn write_payload(root: &Path) -> Result<()> {
    for number in 0..CUTS.len() {
        let project = root.join(format!("srv/cut-{number}"));
        fs::create_dir_all(&project)?;
        fs::write(project.join("upkeep.toml"), CONFIG)?;
    }
    for version in ["1", "2", "bad", "large"] {
        let folder = root.join(SOURCES.trim_start_matches('/')).join(version);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("api"), API.replace("VERSION", version))?;
        fs::set_permissions(folder.join("api"), fs::Permissions::from_mode(0o755))?;
        let ballast = if version == "large" { "truncate -s 400M ballast" } else { ":" };
        let pack = format!(
            "{ballast}; seq 100000 >data; sha256sum api data >SUMS; tar -czf ../{version}.tgz ."
        );
        command::run(Command::new("sh").args(["-ec", &pack]).current_dir(&folder))?;
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}

pub fn run(disk: &Disk, report: &mut Report) -> Result<()> {
    let mut machine = super::set_up(disk)?;
    for installation in INSTALLATIONS {
        let host = Host { installation, machine: &machine };
        report.check(
            &format!("{}: `daemon upgrade` changes no service's PID", installation.title),
            || upgrades_itself(&host).map_err(|error| anyhow!("{error:#}\n{}", host.diagnostics())),
        );
    }
    for (number, cut) in CUTS.iter().enumerate() {
        let folder = format!("/srv/cut-{number}");
        let reached = Project { machine: &machine, folder: &folder }.bring_to(cut);
        machine.cut_power()?;
        machine = disk.boot()?;
        let project = Project { machine: &machine, folder: &folder };
        report.check(&format!("an upgrade ends truly after a power cut {}", cut.when), || {
            let outcome = reached.and_then(|()| project.has_recovered(cut));
            outcome.map_err(|error| anyhow!("{error:#}\n{}", project.diagnostics()))
        });
        project.run("upkeep down")?;
    }
    machine.cut_power()
}

/// Tests `daemon upgrade`, on a copy of the binary that the installation's user may replace.
fn upgrades_itself(host: &Host) -> Result<()> {
    let (user, bin) = (host.installation.user, format!("/srv/{}/bin", host.installation.user));
    host.machine.run(&format!(
        "mkdir {bin} && cd {bin} && cp /usr/local/bin/upkeep . && cp upkeep good && echo >>good && \
         printf '#!/bin/sh\\n[ $1 = --version ] && echo upkeep 9\\n' >bad && chown -R {user} ."
    ))?;
    let own = Host {
        installation: Installation { program: format!("{bin}/upkeep").leak(), ..host.installation },
        ..*host
    };
    own.install("")?;
    own.upkeep("up")?;
    own.upkeep("up --file ../toy")?;
    checks::undisturbed(&own, || {
        for (source, code) in [("good", 0), ("bad", 4)] {
            let daemon = own.daemon()?;
            let said = own.upkeep(&format!("daemon upgrade {bin}/{source}; echo exit $?"))?;
            ensure!(said.ends_with(&format!("exit {code}")), "{said}");
            ensure!(own.daemon()? != daemon, "the daemon is the same");
            own.machine.run(&format!("cmp {bin}/good /proc/{}/exe", own.daemon()?))?;
        }
        Ok(())
    })?;
    own.upkeep("down --all").map(drop)
}

/// One of root's projects, in a running virtual machine.
struct Project<'a> {
    machine: &'a Machine,
    folder: &'a str,
}

impl Project<'_> {
    fn run(&self, script: &str) -> Result<String> {
        self.machine.run(&format!("export HOME=/root; cd {} && {script}", self.folder))
    }

    fn upgrade(&self, version: &str, flags: &str) -> Result<()> {
        let source = format!("{SOURCES}/{version}.tgz");
        self.run(&format!("upkeep upgrade app {source} --version {version} {flags}")).map(drop)
    }

    fn record(&self) -> Result<UpgradeRecord> {
        Ok(serde_json::from_str(&self.run("cat releases/app/last-upgrade.json")?)?)
    }

    fn bring_to(&self, cut: &Cut) -> Result<()> {
        self.upgrade("1", "")?;
        // Sync now, so that only the upgrade's own writes are at risk from the power cut.
        self.run(&format!("sync; echo {} >/run/hold", cut.hold))?;
        self.upgrade(cut.to, "--detach")?;
        self.machine.eventually(|| {
            let said = self.run(&format!(
                "{} >/dev/null && cat releases/app/last-upgrade.json",
                cut.reached
            ))?;
            let record: UpgradeRecord = serde_json::from_str(&said)?;
            ensure!(record.status == cut.before && is_about(&record, cut), "not yet: {record:?}");
            Ok(())
        })
    }

    /// Uses only read-only commands until the end, so the daemon must have been started by the
    /// boot.
    fn has_recovered(&self, cut: &Cut) -> Result<()> {
        self.run("cd releases/app/current && sha256sum --quiet --check SUMS")?;
        let record = self.machine.eventually(|| {
            let record = self.record()?;
            ensure!(record.status.exit_code().is_some(), "still in flight: {record:?}");
            Ok(record)
        })?;
        ensure!(cut.after.contains(&record.status) && is_about(&record, cut), "{record:?}");
        let shown = self.run("upkeep upgrade app --status --json")?;
        ensure!(serde_json::from_str::<UpgradeRecord>(&shown)? == record, "--status says {shown}");

        let version = if record.status == Status::Success { cut.to } else { "1" };
        let pid = self.machine.eventually(|| {
            let status: upkeep_core::Status =
                serde_json::from_str(&self.run("upkeep status api --json")?)?;
            let api = status.nodes.into_iter().find(|node| node.state == State::Running);
            api.and_then(|api| api.pid).context("api does not run")
        })?;
        let folders = self.run(&format!("realpath releases/app/current /proc/{pid}/cwd"))?;
        let expected = format!("{}/releases/app/versions/{version}", self.folder);
        ensure!(folders.lines().eq([&expected; 2]), "{record:?}, but these are in use:\n{folders}");
        self.run(
            "for it in releases/app/versions/*; do (cd $it && sha256sum -c SUMS) || exit; done",
        )?;
        println!("       {} became {}", cut.before, record.status);
        // Whatever the power cut left behind must not block the next upgrade.
        self.upgrade("2", "")
    }

    fn diagnostics(&self) -> String {
        let script = "ls -lR releases; upkeep monitor | tail -n 30; upkeep daemon logs -n 10";
        self.run(script).unwrap_or_else(|error| error.to_string())
    }
}

fn is_about(record: &UpgradeRecord, cut: &Cut) -> bool {
    record.target_version.as_ref().is_some_and(|version| version.as_str() == cut.to)
}
