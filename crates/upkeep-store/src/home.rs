//! The paths in a home, the folder that holds all the state of one daemon. A *run* is a
//! project's services, or one `upkeep run`. The *gateway* serves HTTP and hosts MCP servers.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use sha2::{Digest, Sha256};
use upkeep_core::{InstanceId, RunId, proxy_socket_name};
use upkeep_manager::{DEFAULT_HOME, WAKE_FILE};
use upkeep_os::fs::{Access, MetadataExt};

use crate::{FileError, IoContext, files};

/// Defines one method for each entry of a folder, which returns that entry's path.
macro_rules! paths {
    ($($(#[$doc:meta])* $method:ident = $name:expr,)*) => {
        $($(#[$doc])* pub fn $method(&self) -> PathBuf {
            self.path.join($name)
        })*
    };
}

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("cannot tell where to keep state: there is no home folder; set UPKEEP_HOME")]
    Unknown,
    /// The owner could read every secret in the home, and run commands as this user.
    #[error(
        "{} belongs to another user (uid {owner}); run as that user, or set UPKEEP_HOME to a folder of your own",
        path.display()
    )]
    NotOurs { path: PathBuf, owner: u32 },
    #[error(transparent)]
    File(#[from] FileError),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
}

impl Home {
    /// `UPKEEP_HOME`, else `$XDG_STATE_HOME/upkeep`, else `~/.local/state/upkeep`.
    pub fn from_env() -> Result<Self, HomeError> {
        let path = default_path(|name| std::env::var_os(name), std::env::home_dir);
        let path = path.ok_or(HomeError::Unknown)?;
        Ok(Self { path: std::path::absolute(&path).context("locate", &path)? })
    }

    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // Without a current folder the path stays relative, and its first use reports the error.
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) }
    }

    /// The inverse of [`RunDir::instance`]: `dir` is `HOME/runs/RUN/nodes/INSTANCE`.
    pub fn of_instance_folder(dir: &Path) -> Option<(Self, RunId, InstanceId)> {
        let name = |up| dir.ancestors().nth(up)?.file_name()?.to_str();
        let (instance, run) = (name(0)?.parse().ok()?, name(2)?.parse().ok()?);
        let home = Self::at(dir.ancestors().nth(4)?);
        (home.run(&run).instance(&instance) == dir).then_some((home, run, instance))
    }

    /// Creates the folder if it is missing, and makes it private to its owner. Other users keep the
    /// right to pass through it, which they need to reach [their data](crate::data_folders).
    pub fn create(&self) -> Result<(), HomeError> {
        let path = &self.path;
        files::create_dir_synced(path).context("create", path)?;
        let metadata = fs::metadata(path).context("inspect", path)?;
        if let Some(owner) = metadata.other_owner() {
            return Err(HomeError::NotOurs { path: path.clone(), owner });
        }
        if !metadata.access().is_listable_by_owner_only() {
            Access::PRIVATE_DIR.set(path).context("restrict access to", path)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A number that differs between homes, and is the same for one home even before it exists.
    pub fn seed(&self) -> u64 {
        let resolved = |base: &Path| {
            Some(fs::canonicalize(base).ok()?.join(self.path.strip_prefix(base).ok()?))
        };
        let real = self.path.ancestors().find_map(resolved).unwrap_or_else(|| self.path.clone());
        // This drops any final slash.
        let real = PathBuf::from_iter(real.components());
        let digest = Sha256::digest(real.as_os_str().as_encoded_bytes());
        digest.iter().take(size_of::<u64>()).fold(0, |seed, byte| (seed << 8) | u64::from(*byte))
    }

    paths! {
        /// Records which folder this home is, to detect copies.
        origin = "home.json",
        socket = "daemon.sock",
        /// Locked by the daemon while it runs.
        lock = "daemon.lock",
        /// Locked by a client while it starts a daemon.
        start_lock = "start.lock",
        daemon_state = "daemon-state.json",
        /// Remains after the daemon's exit only if the daemon crashed.
        daemon_running = "daemon-running.json",
        /// Tells the watchdog, which replaces a crashed or hung daemon, how to restart it.
        watchdog = "watchdog.json",
        /// Locked by the watchdog while it runs.
        watchdog_lock = "watchdog.lock",
        /// Where an unreadable state file is kept for inspection.
        corrupt_daemon_state = "daemon-state.json.corrupt",
        daemon_log = "daemon.log",
        older_daemon_log = "daemon.log.1",
        gateway_socket = "gateway.sock",
        /// Locked by the gateway while it runs.
        gateway_lock = "gateway.lock",
        gateway_settings = "gateway.json",
        /// Locked while the process that forwards logs is being started or stopped.
        forwarder_lock = "forwarder.lock",
        /// The tunnel's credentials, and the values that its hub has sent.
        tunnel = "tunnel.json",
        /// Holds the files of a home that has joined a fleet, among them its credentials.
        fleet_dir = "fleet",
        /// Records how the daemon is installed in a service manager.
        installation = "installation.json",
        /// The status of the latest upgrade of upkeep itself.
        last_upgrade = "last-upgrade.json",
        /// The request for an upgrade of upkeep itself, while that is in progress.
        upgrade_plan = "upgrade.json",
        /// Locked by the process that upgrades upkeep itself.
        upgrade_lock = "upgrade.lock",
        /// The file that a service manager may watch for requests to start the daemon.
        wake_file = WAKE_FILE,
        /// Holds empty files in reserve, so that a daemon can start on a disk with no free inode.
        spare_inodes = "spare-inodes",
        /// The index from projects to their runs.
        projects = "projects",
        prune_policies = "prune",
        /// Holds a folder for each task with `inputs`, with the record of its last run.
        cache_dir = "cache",
        runs_dir = "runs",
    }

    /// The control socket of the proxy at `address`.
    pub fn proxy_socket(&self, address: SocketAddr) -> PathBuf {
        self.path.join(proxy_socket_name(address))
    }

    pub fn runs(&self) -> Result<Vec<RunId>, FileError> {
        folders_in(&self.runs_dir())
    }

    pub fn run(&self, run: &RunId) -> RunDir {
        RunDir { path: self.runs_dir().join(run.to_string()), id: run.clone() }
    }
}

fn folders_in<T: FromStr + Ord>(dir: &Path) -> Result<Vec<T>, FileError> {
    let mut names: Vec<T> = Vec::new();
    for entry in files::if_present(fs::read_dir(dir)).context("list", dir)?.into_iter().flatten() {
        let entry = entry.context("list", dir)?;
        // The listing has each entry's type, so only a link needs a look of its own.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) || entry.path().is_dir() {
            names.extend(entry.file_name().to_str().and_then(|name| name.parse().ok()));
        }
    }
    names.sort();
    Ok(names)
}

/// An empty variable counts as unset, and so does a relative `XDG_STATE_HOME`, as XDG requires.
fn default_path(
    var: impl Fn(&str) -> Option<OsString>,
    user_home: impl FnOnce() -> Option<PathBuf>,
) -> Option<PathBuf> {
    let path = |name| var(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path("UPKEEP_HOME").or_else(|| {
        let state = path("XDG_STATE_HOME").filter(|state| state.is_absolute());
        state.map(|state| state.join("upkeep")).or_else(|| Some(user_home()?.join(DEFAULT_HOME)))
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunDir {
    path: PathBuf,
    id: RunId,
}

impl RunDir {
    pub fn id(&self) -> &RunId {
        &self.id
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    paths! {
        journal = "journal",
        /// The folder for what may be secret, such as commands and variables.
        private = "private",
        alerts = "alerts",
        /// Records how far the logs have been forwarded.
        forwarding = "forwarding.json",
        /// Records whose services the run holds. A task run has no such file.
        project = "project.json",
        /// An empty file that tells a task run from a standing run. Older task runs lack it.
        task_run_marker = "task-run",
        /// Each `upkeep watch` of the run holds a shared lock on this file.
        watch_lock = "watch.lock",
        instances_dir = "nodes",
    }

    /// The named pipes that become the stdin and stdout of an MCP server's process.
    pub fn relay(&self, number: u64) -> [PathBuf; 2] {
        ["in", "out"].map(|end| self.path.join(format!("relay-{number:016x}.{end}")))
    }

    pub fn instances(&self) -> Result<Vec<InstanceId>, FileError> {
        folders_in(&self.instances_dir())
    }

    /// The folder of an instance, which its keeper (the parent of its process) owns.
    pub fn instance(&self, instance: &InstanceId) -> PathBuf {
        self.instances_dir().join(instance.to_string())
    }

    pub fn log(&self, instance: &InstanceId) -> PathBuf {
        self.instance(instance).join("log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(vars: &[(&str, &str)]) -> PathBuf {
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.into());
        default_path(var, || Some("/me".into())).unwrap()
    }

    #[test]
    fn the_most_specific_usable_variable_names_the_home() {
        assert_eq!(chosen(&[("UPKEEP_HOME", "/a"), ("XDG_STATE_HOME", "/b")]), Path::new("/a"));
        assert_eq!(
            chosen(&[("UPKEEP_HOME", ""), ("XDG_STATE_HOME", "/b")]),
            Path::new("/b/upkeep")
        );
        assert_eq!(chosen(&[("XDG_STATE_HOME", "b")]), Path::new("/me/.local/state/upkeep"));
    }
}
