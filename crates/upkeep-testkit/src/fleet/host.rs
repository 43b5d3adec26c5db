//! A machine that joins a fleet, and the ways in which a test steers the sample project on it.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::thread;

use crate::{Output, Sandbox, Site, wait_for, wait_until};

/// A sandbox whose project folder is `srv/app`, where the fleet puts the project `app`. So `status`,
/// `logs` and the sandbox's own methods are about the deployed project.
pub struct Host(Sandbox);

impl Host {
    /// A machine that has not joined.
    pub fn new(upkeep: impl AsRef<Path>) -> Self {
        Self(Sandbox::with_paths(upkeep, "srv/app", "state"))
    }

    /// The folder that is given as `--root`.
    pub fn fleet_root(&self) -> PathBuf {
        self.root().join("srv")
    }

    /// Runs `fleet join` with the text of an invite, with any exit code.
    #[track_caller]
    pub fn join(&self, invite: &str) -> Output {
        let file = self.root().join("invite");
        self.write(&file, invite);
        let join = self.upkeep("fleet join").arg(file).arg("--root").arg(self.fleet_root());
        join.dir(self.root()).run()
    }

    /// Waits until the agent is running, and returns its PID.
    #[track_caller]
    pub fn agent_pid(&self) -> u32 {
        wait_for("the agent", || self.pids_of("upkeep-agent").pop())
    }

    /// The version with which the sample's service answers a request.
    #[track_caller]
    pub fn served(&self) -> String {
        let page = Site::on(self.port_of("api")).page();
        page["version"].as_str().expect("a version").into()
    }

    /// Waits until the sample's service is running in this version, and its upgrade has ended.
    #[track_caller]
    pub fn wait_for_version(&self, version: &str) {
        self.wait_for_node("api", &format!("running in version {version}"), |node| {
            node["state"] == "running" && node["version"] == version
        });
        wait_until("the upgrade to end", || {
            let record = self.run("upgrade app --status --json").json();
            !matches!(record["status"].as_str(), Some("IN_PROGRESS" | "SWAPPED" | "ROLLING_BACK"))
        });
    }

    /// The version of each migration that has started here, in order.
    pub fn migrations(&self) -> Vec<String> {
        self.read("migrations").lines().map(String::from).collect()
    }

    /// From now on, the service of this version exits as soon as it is started here.
    pub fn break_version(&self, version: &str) {
        self.touch(&format!("broken-{version}"));
    }

    #[track_caller]
    pub fn repair_version(&self, version: &str) {
        self.remove(&format!("broken-{version}"));
    }

    /// Makes the migration of this version wait, until [`Self::release_migration`].
    pub fn hold_migration(&self, version: &str) {
        self.touch(&format!("hold-{version}"));
    }

    /// Waits until a migration that is being held has started.
    #[track_caller]
    pub fn wait_for_migration(&self, version: &str) {
        self.wait_for_hold(&format!("hold-{version}"));
    }

    #[track_caller]
    pub fn release_migration(&self, version: &str) {
        self.remove(&format!("hold-{version}"));
    }
}

impl Deref for Host {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl DerefMut for Host {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.0
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_output("logs -n 40 --run upkeep-fleet");
        }
    }
}
