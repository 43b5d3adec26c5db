//! Where everything lives. No other module, here or elsewhere, spells out one of these names.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use upkeep_core::{InstanceId, RunId};
use upkeep_manager::{USUAL_HOME, WAKE_FILE};
use upkeep_os::disk;

use crate::error::{FileError, IoContext};
use crate::files;

/// Why a home cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    /// Nothing says where it is.
    #[error("cannot tell where to keep state: there is no home folder; set UPKEEP_HOME")]
    Unknown,
    /// Its owner could read every secret in it, and run commands as us.
    #[error(
        "{} belongs to another user (uid {owner}); run as that user, or set UPKEEP_HOME to a folder of your own",
        path.display()
    )]
    NotOurs {
        /// The home.
        path: PathBuf,
        /// Its owner's user id.
        owner: u32,
    },
    /// The OS refused.
    #[error(transparent)]
    File(#[from] FileError),
}

/// The folder that holds all the state of one daemon.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Home {
    path: PathBuf,
}

impl Home {
    /// `UPKEEP_HOME`, else `$XDG_STATE_HOME/upkeep`, else `~/.local/state/upkeep`.
    pub fn from_env() -> Result<Self, HomeError> {
        let path = choose(|name| std::env::var_os(name), std::env::home_dir);
        let path = path.ok_or(HomeError::Unknown)?;
        Ok(Self { path: std::path::absolute(&path).context("locate", &path)? })
    }

    /// The home at `path`, made absolute. It need not exist.
    pub fn at(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        // With no current folder, the first use of a relative path fails and says so.
        Self { path: std::path::absolute(path).unwrap_or_else(|_| path.to_owned()) }
    }

    /// The home, run and instance that a path is the [folder](RunDir::instance) of.
    pub fn of_instance_folder(dir: &Path) -> Option<(Self, RunId, InstanceId)> {
        let name = |up| dir.ancestors().nth(up)?.file_name()?.to_str();
        let (instance, run) = (name(0)?.parse().ok()?, name(2)?.parse().ok()?);
        let home = Self::at(dir.ancestors().nth(4)?);
        (home.run(&run).instance(&instance) == dir).then_some((home, run, instance))
    }

    /// Makes the folder if it is missing, and closes it to other users.
    pub fn create(&self) -> Result<(), HomeError> {
        let path = &self.path;
        files::create_dir_synced(path).context("create", path)?;
        let metadata = fs::metadata(path).context("inspect", path)?;
        if let Some(owner) = disk::other_owner(&metadata) {
            return Err(HomeError::NotOurs { path: path.clone(), owner });
        }
        if metadata.permissions().mode() & 0o777 != files::DIR_MODE {
            fs::set_permissions(path, Permissions::from_mode(files::DIR_MODE))
                .context("restrict access to", path)?;
        }
        Ok(())
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The record of which folder this home is.
    pub fn origin(&self) -> PathBuf {
        self.path.join("home.json")
    }

    /// The socket that the daemon listens on.
    pub fn socket(&self) -> PathBuf {
        self.path.join("daemon.sock")
    }

    /// The file that the daemon locks for as long as it lives.
    pub fn lock(&self) -> PathBuf {
        self.path.join("daemon.lock")
    }

    /// The file that a client locks while it starts a daemon.
    pub fn start_lock(&self) -> PathBuf {
        self.path.join("start.lock")
    }

    /// The daemon's record of itself.
    pub fn daemon_state(&self) -> PathBuf {
        self.path.join("daemon-state.json")
    }

    /// The file that a daemon leaves behind only if it crashes.
    pub fn daemon_running(&self) -> PathBuf {
        self.path.join("daemon-running.json")
    }

    /// How the watchdog is to replace the daemon.
    pub fn watchdog(&self) -> PathBuf {
        self.path.join("watchdog.json")
    }

    /// The file that the watchdog locks for as long as it lives.
    pub fn watchdog_lock(&self) -> PathBuf {
        self.path.join("watchdog.lock")
    }

    /// Where a record that could not be read is kept for whoever wants to see it.
    pub fn corrupt_daemon_state(&self) -> PathBuf {
        self.path.join("daemon-state.json.corrupt")
    }

    /// The daemon's own output.
    pub fn daemon_log(&self) -> PathBuf {
        self.path.join("daemon.log")
    }

    /// What that file held when it was last full.
    pub fn older_daemon_log(&self) -> PathBuf {
        self.path.join("daemon.log.1")
    }

    /// The socket that the gateway listens on.
    pub fn gateway_socket(&self) -> PathBuf {
        self.path.join("gateway.sock")
    }

    /// The file that the gateway locks for as long as it lives.
    pub fn gateway_lock(&self) -> PathBuf {
        self.path.join("gateway.lock")
    }

    /// Where the gateway serves HTTP, and its token.
    pub fn gateway_settings(&self) -> PathBuf {
        self.path.join("gateway.json")
    }

    /// The tunnel's credential, and the values that its hub has sent.
    pub fn tunnel(&self) -> PathBuf {
        self.path.join("tunnel.json")
    }

    /// The record of how the daemon is installed.
    pub fn installation(&self) -> PathBuf {
        self.path.join("installation.json")
    }

    /// How the latest upgrade of upkeep itself stands.
    pub fn last_upgrade(&self) -> PathBuf {
        self.path.join("last-upgrade.json")
    }

    /// What the upgrade of upkeep itself that is in flight was asked to do.
    pub fn upgrade_plan(&self) -> PathBuf {
        self.path.join("upgrade.json")
    }

    /// The lock of the process that drives that upgrade.
    pub fn upgrade_lock(&self) -> PathBuf {
        self.path.join("upgrade.lock")
    }

    /// The file that a service manager may watch for requests to start the daemon.
    pub fn wake_file(&self) -> PathBuf {
        self.path.join(WAKE_FILE)
    }

    /// The folder of [`spare_inodes`](crate::spare_inodes).
    pub(crate) fn spare_inodes(&self) -> PathBuf {
        self.path.join("spare-inodes")
    }

    /// The folder of the index from projects to their runs.
    pub fn projects(&self) -> PathBuf {
        self.path.join("projects")
    }

    /// The folder of the projects' `prune` settings.
    pub fn prune_policies(&self) -> PathBuf {
        self.path.join("prune")
    }

    /// The folder that holds every run.
    pub fn runs_dir(&self) -> PathBuf {
        self.path.join("runs")
    }

    /// Every run that has a folder, in order of name.
    pub fn runs(&self) -> Result<Vec<RunId>, FileError> {
        folders_in(&self.runs_dir())
    }

    /// The folder of `run`, which need not exist.
    pub fn run(&self, run: &RunId) -> RunDir {
        RunDir { path: self.runs_dir().join(run.to_string()), id: run.clone() }
    }
}

/// The folders in `dir` whose names are a `T`, in order.
fn folders_in<T: FromStr + Ord>(dir: &Path) -> Result<Vec<T>, FileError> {
    let mut names: Vec<T> = Vec::new();
    for entry in files::if_present(fs::read_dir(dir)).context("list", dir)?.into_iter().flatten() {
        let entry = entry.context("list", dir)?;
        if entry.path().is_dir() {
            names.extend(entry.file_name().to_str().and_then(|name| name.parse().ok()));
        }
    }
    names.sort();
    Ok(names)
}

/// An empty variable counts as unset, and so does a relative `XDG_STATE_HOME`, as XDG requires.
fn choose(
    var: impl Fn(&str) -> Option<OsString>,
    user_home: impl FnOnce() -> Option<PathBuf>,
) -> Option<PathBuf> {
    let path = |name| var(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    path("UPKEEP_HOME").or_else(|| {
        let state = path("XDG_STATE_HOME").filter(|state| state.is_absolute());
        state.map(|state| state.join("upkeep")).or_else(|| Some(user_home()?.join(USUAL_HOME)))
    })
}

/// The folder of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RunDir {
    path: PathBuf,
    id: RunId,
}

impl RunDir {
    /// Whose folder this is.
    pub fn id(&self) -> &RunId {
        &self.id
    }

    /// The folder itself.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder of the journal's segments. It changes whenever an event is added.
    pub fn journal(&self) -> PathBuf {
        self.path.join("journal")
    }

    /// The folder of what must not reach the journal.
    pub fn private(&self) -> PathBuf {
        self.path.join("private")
    }

    /// The folder of each alert's progress.
    pub fn alerts(&self) -> PathBuf {
        self.path.join("alerts")
    }

    /// The record of which project a standing run belongs to.
    pub fn project(&self) -> PathBuf {
        self.path.join("project.json")
    }

    /// The file that each watch of the run holds a shared lock on.
    pub fn watch_lock(&self) -> PathBuf {
        self.path.join("watch.lock")
    }

    /// The pipes that are to be the stdin and stdout of a process of an MCP server.
    pub fn relay(&self, number: u64) -> [PathBuf; 2] {
        ["in", "out"].map(|end| self.path.join(format!("relay-{number:016x}.{end}")))
    }

    /// The folder that holds every instance.
    pub fn instances_dir(&self) -> PathBuf {
        self.path.join("nodes")
    }

    /// Every instance that has a folder, in order of name.
    pub fn instances(&self) -> Result<Vec<InstanceId>, FileError> {
        folders_in(&self.instances_dir())
    }

    /// The folder of an instance's keeper.
    pub fn instance(&self, instance: &InstanceId) -> PathBuf {
        self.instances_dir().join(instance.to_string())
    }

    /// The folder of an instance's log.
    pub fn log(&self, instance: &InstanceId) -> PathBuf {
        self.instance(instance).join("log")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(vars: &[(&str, &str)]) -> PathBuf {
        let var = |name: &str| vars.iter().find(|var| var.0 == name).map(|var| var.1.into());
        choose(var, || Some("/me".into())).unwrap()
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
