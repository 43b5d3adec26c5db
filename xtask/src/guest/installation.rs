//! The ways of installing the daemon that the guest lane tests, each with its user, home and
//! projects, and helpers to run commands as that user.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_core::upgrade::shell_word;
use upkeep_core::{State, Status};

use super::machine::Machine;
use crate::support::command;

const PLAIN_PROGRAM: &str = "/usr/local/bin/upkeep";
const ODD_PROGRAM: &str = r#"/opt/5% $off "now" it's a\b&<c>/upkeep"#;

pub const INSTALLATIONS: [Installation; 3] = [
    Installation {
        title: "user unit",
        user: "ann",
        home: "/home/ann/my state/100%",
        program: PLAIN_PROGRAM,
        options: "",
    },
    Installation {
        title: "system unit",
        user: "root",
        home: "/root/.local/state/upkeep",
        program: PLAIN_PROGRAM,
        options: "--system",
    },
    Installation {
        title: "system unit with a user",
        user: "bob",
        home: r#"/home/bob/5%h $HOME "now" it's a\b&<c>"#,
        program: ODD_PROGRAM,
        options: "--system --user bob",
    },
];

/// A second home for the first installation's user, with no projects.
pub const IDLE: Installation = Installation {
    title: "second user unit",
    home: "/home/ann/.local/state/upkeep",
    ..INSTALLATIONS[0]
};

/// A service that takes `$1` seconds to start and `$2` to stop, so a wrong order shows in the file
/// `order`.
const SERVICE: &str = r#"#!/bin/sh
trap 'sleep $2; echo "stop $UPKEEP_NODE" >>order; exit' TERM
env >"$UPKEEP_NODE.env"
sleep $1
echo "start $UPKEEP_NODE" >>order
echo ready
sleep infinity &
wait
"#;

fn service(name: &str, start: u32, stop: u32, needs: &[&str]) -> String {
    format!(
        "[service.{name}]\nrun = ['/usr/local/bin/play', '{start}', '{stop}']\nneeds = {needs:?}\n\
         ready = {{ output = 'ready' }}\nstart_timeout = '5m'\nstop = {{ grace = '1m' }}\n"
    )
}

/// Writes the files for the guest under `root`.
pub fn write_payload(root: &Path, binary: &Path) -> Result<()> {
    let place = |path: &str| -> Result<_> {
        let path = root.join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().context("no folder")?)?;
        Ok(path)
    };
    command::run(Command::new("strip").arg("-o").arg(place(PLAIN_PROGRAM)?).arg(binary))?;
    fs::hard_link(place(PLAIN_PROGRAM)?, place(ODD_PROGRAM)?)?;
    fs::write(place("/usr/local/bin/play")?, SERVICE)?;
    fs::set_permissions(place("/usr/local/bin/play")?, fs::Permissions::from_mode(0o755))?;
    let shop =
        [service("db", 2, 0, &[]), service("web", 0, 2, &["db"]), service("spare", 0, 0, &[])];
    for Installation { user, .. } in INSTALLATIONS {
        fs::write(place(&format!("/srv/{user}/shop/upkeep.toml"))?, shop.concat())?;
        let toy = format!("boot = false\n{}", service("toy", 0, 0, &[]));
        fs::write(place(&format!("/srv/{user}/toy/upkeep.toml"))?, toy)?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Installation {
    pub title: &'static str,
    pub user: &'static str,
    pub home: &'static str,
    pub program: &'static str,
    pub options: &'static str,
}

/// An installation in a running virtual machine.
pub struct Host<'a> {
    pub installation: Installation,
    pub machine: &'a Machine,
}

impl Host<'_> {
    /// Runs upkeep in the `shop` project as the installation's user, without a login session, as
    /// cron would.
    pub fn upkeep(&self, words: &str) -> Result<String> {
        let user = self.installation.user;
        let switch = format!("setpriv --reuid {user} --regid {user} --init-groups --reset-env");
        self.machine.run(&format!("{switch} sh -c {}", shell_word(&self.line(words))))
    }

    /// Runs upkeep in a login session of `user`.
    pub fn logged_in(&self, user: &str, variables: &str, words: &str) -> Result<String> {
        let line = format!("export LANG=C {variables}; {}", self.line(words));
        self.machine.run(&format!("runuser --login {user} -c {}", shell_word(&line)))
    }

    fn line(&self, words: &str) -> String {
        let Installation { user, home, program, .. } = self.installation;
        format!(
            "cd /srv/{user}/shop && UPKEEP_HOME={} {} {words}",
            shell_word(home),
            shell_word(program)
        )
    }

    fn is_system(&self) -> bool {
        !self.installation.options.is_empty()
    }

    fn administrator(&self) -> &str {
        if self.is_system() { "root" } else { self.installation.user }
    }

    /// Runs `daemon install`, which must not warn.
    pub fn install(&self, variables: &str) -> Result<()> {
        let words = format!("daemon install {}", self.installation.options);
        let said = self.logged_in(self.administrator(), variables, &words)?;
        ensure!(!said.contains("warning"), "{said}");
        Ok(())
    }

    pub fn uninstall(&self) -> Result<String> {
        self.logged_in(self.administrator(), "", "daemon uninstall")
    }

    /// The name of the daemon's systemd unit.
    pub fn unit(&self) -> Result<String> {
        let plan =
            self.upkeep(&format!("daemon install --dry-run --json {}", self.installation.options))?;
        Ok(serde_json::from_str::<Value>(&plan)?["name"].as_str().context("no name")?.into())
    }

    pub fn systemctl(&self, words: &str) -> Result<String> {
        let user = self.installation.user;
        let runtime = format!("XDG_RUNTIME_DIR=/run/user/$(id -u {user})");
        self.machine.run(&if self.is_system() {
            format!("systemctl {words}")
        } else {
            format!("{runtime} setpriv --reuid {user} systemctl --user {words}")
        })
    }

    /// Reads a property of the daemon's unit with `systemctl show`.
    pub fn property(&self, name: &str) -> Result<String> {
        self.systemctl(&format!("show --value --property={name} {}", self.unit()?))
    }

    /// Waits until the unit is inactive, and checks that no daemon is running.
    pub fn wait_until_inactive(&self) -> Result<()> {
        self.machine.eventually(|| {
            let state = self.property("ActiveState")?;
            ensure!(state == "inactive", "the unit is {state}");
            Ok(())
        })?;
        let after = self.upkeep("daemon status || echo exit $?")?;
        ensure!(after.ends_with("exit 3"), "{after}");
        Ok(())
    }

    /// Waits until the daemon answers and is the unit's main process, and returns its PID.
    pub fn daemon(&self) -> Result<u64> {
        self.machine.eventually(|| {
            let status: Value = serde_json::from_str(&self.upkeep("daemon status --json")?)?;
            let (pid, watched) =
                (status["pid"].as_u64().context("no pid")?, self.property("MainPID")?);
            ensure!(status["manager"] == "systemd" && pid.to_string() == watched, "{status}");
            Ok(pid)
        })
    }

    pub fn status(&self, project: &str) -> Result<Status> {
        Ok(serde_json::from_str(&self.upkeep(&format!("status --json --file ../{project}"))?)?)
    }

    /// The PID of each running service in both projects.
    pub fn running(&self) -> Result<BTreeMap<String, u32>> {
        let nodes = self.status("shop")?.nodes.into_iter().chain(self.status("toy")?.nodes);
        let mut running = BTreeMap::new();
        for node in nodes.filter(|node| node.state != State::Stopped) {
            ensure!(node.state == State::Running, "{} is {}", node.name, node.state);
            running.insert(node.name.to_string(), node.pid.context("no pid")?);
        }
        Ok(running)
    }

    /// The `shop` project's alarms, except those about the daemon.
    pub fn alarms(&self) -> Result<Vec<Value>> {
        let is_about_daemon = |alarm: &Value| {
            alarm["kind"].as_str().is_some_and(|alarm| alarm.starts_with("daemon-"))
        };
        Ok(self.all_alarms()?.into_iter().filter(|alarm| !is_about_daemon(alarm)).collect())
    }

    pub fn daemon_crashes(&self) -> Result<usize> {
        Ok(self.all_alarms()?.iter().filter(|alarm| alarm["kind"] == "daemon-crashed").count())
    }

    fn all_alarms(&self) -> Result<Vec<Value>> {
        let events = self.upkeep("monitor --json")?;
        let events = events.lines().map(serde_json::from_str).collect::<Result<Vec<Value>, _>>()?;
        Ok(events.into_iter().filter(|event| event["alarm"] == true).collect())
    }

    /// The starts and stops of `db` and `web` since the last call, in order.
    pub fn take_order(&self) -> Result<String> {
        let file = format!("/srv/{}/shop/order", self.installation.user);
        let lines =
            self.machine.run(&format!("grep -E 'db|web' {file}; : >{file}; sync {file}"))?;
        Ok(lines.replace('\n', ", "))
    }

    /// Recent logs, to print when a check fails.
    pub fn diagnostics(&self) -> String {
        let journal = "journalctl --no-pager --lines=15 --output=short-monotonic --grep=upkeep";
        let logs = [self.upkeep("daemon logs -n 10"), self.machine.run(journal)];
        logs.map(|log| log.unwrap_or_else(|error| error.to_string())).join("\n")
    }
}
