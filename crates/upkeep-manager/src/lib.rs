//! Living under the system's service manager.
//!
//! An [`Installation`] says how one home's daemon is installed. Its [units](Installation::units)
//! are a pure function of it, on any system, and its other methods call the manager's own tools.

mod launchd;
mod problem;
mod systemd;
#[cfg(test)]
mod tests;
mod tool;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fmt, fs};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use upkeep_os::account::Account;

pub use self::{problem::InstallProblem, tool::ToolError};

/// Where a home is when nothing says otherwise, from its user's own folder.
pub const DEFAULT_HOME: &str = ".local/state/upkeep";

/// The file in a home by which a user who may not ask the manager has it start the daemon.
pub const WAKE_FILE: &str = "wake";

/// A service manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Manager {
    /// That of most Linux systems.
    Systemd,
    /// That of macOS.
    Launchd,
}

impl Manager {
    /// The one that this kind of system has.
    pub const NATIVE: Self = if cfg!(target_os = "macos") { Self::Launchd } else { Self::Systemd };

    /// Where `account` keeps its own units.
    pub fn user_unit_dir(self, account: &Account) -> PathBuf {
        let own = env::home_dir().unwrap_or_else(|| account.home.clone());
        let config = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
        match self {
            Self::Systemd => config
                .filter(|config| config.is_absolute())
                .unwrap_or_else(|| own.join(".config"))
                .join("systemd/user"),
            Self::Launchd => own.join("Library/LaunchAgents"),
        }
    }
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Systemd => "systemd",
            Self::Launchd => "launchd",
        })
    }
}

impl FromStr for Manager {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = [Self::Systemd, Self::Launchd];
        known.into_iter().find(|it| it.to_string() == text).ok_or("write systemd or launchd")
    }
}

/// Whose manager it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "scope", rename_all = "kebab-case")]
pub enum Scope {
    /// One user's.
    User {
        /// Where the units are.
        folder: PathBuf,
    },
    /// The machine's.
    System,
}

/// Text that a unit file can hold: UTF-8, with no control character.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UnitText(String);

/// Something is not [`Text`].
#[derive(Debug, thiserror::Error)]
#[error("a unit file cannot hold {0:?}, which is not UTF-8 or has a control character")]
pub struct InvalidUnitText(PathBuf);

impl UnitText {
    /// Checks a path, or any other text.
    pub fn new(text: impl AsRef<Path>) -> Result<Self, InvalidUnitText> {
        let text = text.as_ref();
        let fit = text.to_str().filter(|text| !text.contains(char::is_control));
        fit.map(|text| Self(text.into())).ok_or_else(|| InvalidUnitText(text.into()))
    }
}

impl TryFrom<String> for UnitText {
    type Error = InvalidUnitText;

    fn try_from(text: String) -> Result<Self, InvalidUnitText> {
        Self::new(text)
    }
}

impl AsRef<Path> for UnitText {
    fn as_ref(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl fmt::Display for UnitText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How one home's daemon is installed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installation {
    /// Who starts it.
    pub manager: Manager,
    /// For whom.
    #[serde(flatten)]
    pub scope: Scope,
    /// Whom it runs as.
    pub user: UnitText,
    /// That user's id.
    pub uid: u32,
    /// Its home, with no link in the path.
    pub home: UnitText,
    /// Whether its units go by the bare name `upkeep`. All others have the home's hash in theirs.
    pub primary: bool,
    /// The binary.
    pub program: UnitText,
    /// Its `UPKEEP_IDLE_EXIT`.
    pub idle_exit: Option<UnitText>,
}

/// A file that the manager reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Unit {
    /// Where it belongs.
    pub path: PathBuf,
    /// What it says.
    pub text: String,
}

impl Installation {
    /// What the manager calls the daemon.
    pub fn name(&self) -> String {
        if self.primary { "upkeep".into() } else { format!("upkeep-{}", self.home_hash()) }
    }

    /// Its files: the daemon's first, then that of the companion which acts at shutdown.
    pub fn units(&self) -> Vec<Unit> {
        match self.manager {
            Manager::Systemd => systemd::units(self),
            Manager::Launchd => launchd::units(self),
        }
    }

    /// Whether something that was not written for this home is in the unit's place.
    pub fn is_foreign_unit(&self, unit: &Unit) -> bool {
        fs::symlink_metadata(&unit.path).is_ok()
            && !fs::read_to_string(&unit.path)
                .is_ok_and(|text| text.contains(&self.marker_comment()))
    }

    /// Whether the daemon's user has no say over the manager, and uses [`WAKE_FILE`] instead.
    pub fn uses_wake_file(&self) -> bool {
        self.scope == Scope::System && self.uid != 0
    }

    /// Checks that the manager is there and answers.
    pub fn check_reachable(&self) -> Result<(), ToolError> {
        self.control().reach()
    }

    /// Has the manager read the units, and start the daemon at each boot from now on.
    pub fn enable(&self) -> Result<(), ToolError> {
        self.control().enable()
    }

    /// Has the manager start the daemon, unless it has.
    pub fn start(&self) -> Result<(), ToolError> {
        self.control().start()
    }

    /// Tells the manager to end the daemon and leave it down, and does not wait.
    pub fn stop(&self) -> Result<(), ToolError> {
        self.control().stop()
    }

    /// Has the manager count these processes as the daemon's, and no longer as those of the login
    /// session that they were started from, which is ended early and in no order.
    pub fn attach_processes(&self, pids: &[u32]) -> Result<(), ToolError> {
        self.control().claim(pids)
    }

    /// Ends the daemon and undoes [`enable`](Self::enable). Services go on.
    pub fn disable(&self) -> Result<(), ToolError> {
        self.control().disable()
    }

    /// Has the manager forget units whose files have been removed.
    pub fn reload_after_removal(&self) -> Result<(), ToolError> {
        self.control().forget()
    }

    fn control(&self) -> Box<dyn ManagerControl + '_> {
        match self.manager {
            Manager::Systemd => Box::new(systemd::Systemd(self)),
            Manager::Launchd => Box::new(launchd::Launchd(self)),
        }
    }

    fn shutdown_unit_name(&self) -> String {
        format!("{}-services", self.name())
    }

    fn home_hash(&self) -> String {
        hex::encode(&Sha256::digest(&self.home.0)[..6])
    }

    /// The comment by which a unit is known as this home's, in every release.
    fn marker_comment(&self) -> String {
        format!("Written by `upkeep daemon install` for home {}.", self.home_hash())
    }

    fn unit_dir(&self, system: &str) -> PathBuf {
        match &self.scope {
            Scope::User { folder } => folder.clone(),
            Scope::System => system.into(),
        }
    }

    fn environment(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let idle_exit = self.idle_exit.as_ref().map(|idle| ("UPKEEP_IDLE_EXIT", idle.0.as_str()));
        [("UPKEEP_HOME", self.home.0.as_str())].into_iter().chain(idle_exit)
    }

    fn wake_file(&self) -> String {
        format!("{}/{WAKE_FILE}", self.home)
    }
}

/// One manager's way to do what the methods of [`Installation`] with these names say.
trait ManagerControl {
    fn reach(&self) -> Result<(), ToolError>;
    fn enable(&self) -> Result<(), ToolError>;
    fn start(&self) -> Result<(), ToolError>;
    fn stop(&self) -> Result<(), ToolError>;
    fn claim(&self, pids: &[u32]) -> Result<(), ToolError>;
    fn disable(&self) -> Result<(), ToolError>;
    fn forget(&self) -> Result<(), ToolError>;
    /// What the manager knows that would keep the daemon from starting at boot.
    fn faults(&self) -> Vec<InstallProblem>;
}
