//! A fleet on one machine: an [`Operator`] who runs a real NATS server, and any number of [`Host`]s.
//! Each is a [`Sandbox`] with a home and a daemon of its own.
//!
//! ```text
//! let ops = Operator::start(UPKEEP);
//! let web1 = ops.add_host("web1", "role=web");
//! ops.deploy("1").exits(0);
//! web1.break_version("2");
//! ops.deploy("2").exits(4);
//! assert_eq!(web1.served(), "1");
//! assert_eq!(web1.migrations(), ["1", "2"]);
//! ```
//!
//! [`sample`] is the project that these deploy.

pub mod sample;

mod host;
mod nats_server;

use std::ops::Deref;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use serde_json::Value;

pub use self::host::Host;
pub use self::nats_server::nats_server;
use crate::{Output, Sandbox, wait_for};

/// Short, so that a silent host is soon unreachable, but long enough for a busy machine.
pub const HEARTBEAT: &str = "1s";

/// The operator's machine. Its project folder has the config of [`sample`] and the fleet's folder,
/// `ops`, which `UPKEEP_FLEET` names for every command.
pub struct Operator {
    sandbox: Sandbox,
    upkeep: PathBuf,
}

impl Operator {
    /// A machine with `nats-server` on its `PATH`, and no fleet yet.
    pub fn new(upkeep: impl AsRef<Path>) -> Self {
        let mut sandbox = Sandbox::new(&upkeep);
        symlink(nats_server(), sandbox.root().join("bin/nats-server")).expect("a link");
        sandbox.set_variable("UPKEEP_FLEET", sandbox.path("ops"));
        sandbox.config(sample::CONFIG);
        Self { sandbox, upkeep: upkeep.as_ref().into() }
    }

    /// A fleet with no host, whose one server is running on a loopback port.
    #[track_caller]
    pub fn start(upkeep: impl AsRef<Path>) -> Self {
        let operator = Self::new(upkeep);
        operator.init("");
        operator.ok("up --file ops");
        operator
    }

    /// Runs `fleet init` with these further arguments, and returns the server's port.
    #[track_caller]
    pub fn init(&self, arguments: &str) -> u16 {
        let port = self.port();
        let server = format!("--server 127.0.0.1:{port}");
        self.ok(&format!("fleet init ops {server} --heartbeat {HEARTBEAT} {arguments}"));
        port
    }

    /// A second operator's machine, with a copy of the fleet's folder and of the project's config.
    #[track_caller]
    pub fn colleague(&self) -> Self {
        let other = Self::new(&self.upkeep);
        // The server's storage is not an operator's to copy, and changes meanwhile.
        let copy = "tar --create --exclude=ops/servers ops upkeep.toml | tar --extract -C \"$TO\"";
        self.shell(copy).env("TO", other.dir()).ok();
        other
    }

    /// Returns the text of an invite. `labels` has `KEY=VALUE` pairs with spaces between.
    #[track_caller]
    pub fn invite(&self, name: &str, labels: &str) -> String {
        let labels = labels.split_whitespace().flat_map(|label| ["--label", label]);
        self.upkeep("fleet invite").arg(name).args(labels).ok().stdout
    }

    /// Invites a new machine, has it join, and waits until it is online.
    #[track_caller]
    pub fn add_host(&self, name: &str, labels: &str) -> Host {
        let host = Host::new(&self.upkeep);
        host.join(&self.invite(name, labels)).exits(0);
        self.wait_for_host_state(name, "online");
        host
    }

    /// Writes `app-VERSION.tar.gz`, and returns the command line that deploys it.
    pub fn publish(&self, version: &str) -> String {
        self.write(format!("app-{version}.tar.gz"), sample::archive(version).tar_gz());
        format!("fleet deploy app app-{version}.tar.gz --version {version}")
    }

    /// Deploys a version of the sample to every host, with any exit code.
    #[track_caller]
    pub fn deploy(&self, version: &str) -> Output {
        self.run(&self.publish(version))
    }

    /// What `fleet status --json` prints, whatever its exit code. `None` if it prints no hosts.
    pub fn try_status(&self) -> Option<Value> {
        let status: Value = serde_json::from_str(&self.run("fleet status --json").stdout).ok()?;
        status["hosts"].is_array().then_some(status)
    }

    /// A host's entry in `fleet status --json`.
    pub fn try_host(&self, name: &str) -> Option<Value> {
        self.try_status()?["hosts"].as_array()?.iter().find(|host| host["name"] == name).cloned()
    }

    /// Waits until a host's entry in `fleet status --json` matches, and returns the entry.
    #[track_caller]
    pub fn wait_for_host(&self, name: &str, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("{name} to be {what}"), || self.try_host(name).filter(&matches))
    }

    /// Waits until a host is `online` or `unreachable`, and returns its entry.
    #[track_caller]
    pub fn wait_for_host_state(&self, name: &str, state: &str) -> Value {
        self.wait_for_host(name, state, |host| host["state"] == state)
    }

    /// Kills the server, which its daemon then restarts.
    #[track_caller]
    pub fn kill_nats(&self) {
        let server = wait_for("a NATS server", || self.pids_of("nats-server").pop());
        crate::kill(server);
    }

    #[track_caller]
    pub fn stop_nats(&self) {
        self.ok("--file ops stop nats");
    }

    #[track_caller]
    pub fn start_nats(&self) {
        self.ok("--file ops start nats");
    }

    /// Stops the server, deletes all that it has stored, and starts it again.
    #[track_caller]
    pub fn wipe_nats(&self) {
        self.stop_nats();
        wipe_server(&self.path("ops/servers/nats"));
        self.start_nats();
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_output("--file ops logs -n 40");
            self.print_output("logs -n 40 --run upkeep-rollout-app");
        }
    }
}

impl Deref for Operator {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// Deletes the storage of the stopped server whose folder this is.
#[track_caller]
pub fn wipe_server(folder: &Path) {
    for storage in ["data", "accounts"] {
        fs::remove_dir_all(folder.join(storage)).expect("a server's storage to delete");
    }
}
