//! How an installation can have gone wrong since it was made.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{Installation, Scope};

/// One thing that is wrong with an installation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(tag = "fault", rename_all = "kebab-case")]
#[allow(missing_docs, reason = "each message says what its variant and fields mean")]
pub enum InstallProblem {
    #[error("the unit {} is missing", path.display())]
    UnitMissing { path: PathBuf },
    #[error("the unit {} is not what this upkeep would write", path.display())]
    UnitDiffers { path: PathBuf },
    #[error("the daemon is installed as {}, which cannot be run", path.display())]
    ProgramMissing { path: PathBuf },
    #[error("the daemon is installed as {}, which is not this binary", path.display())]
    OtherProgram { path: PathBuf },
    #[error("the service manager cannot be reached: {cause}")]
    Unreachable { cause: String },
    #[error("the daemon is not enabled, so it will not start at boot")]
    NotEnabled,
    #[error("{user} does not linger, so services run only while {user} is logged in")]
    NoLinger { user: String },
}

impl Installation {
    /// All that is wrong with it, as seen from the binary at `this`. It changes nothing.
    pub fn problems(&self, this: &Path) -> Vec<InstallProblem> {
        let mut faults = self.problems_in_files(this);
        match self.check_reachable() {
            Ok(()) => faults.extend(self.control().faults()),
            Err(error) => faults.push(InstallProblem::Unreachable { cause: error.to_string() }),
        }
        faults
    }

    pub(super) fn problems_in_files(&self, this: &Path) -> Vec<InstallProblem> {
        let mut faults = Vec::new();
        for unit in self.units() {
            match fs::read(&unit.path) {
                Ok(text) if text == unit.text.as_bytes() => {}
                Ok(_) => faults.push(InstallProblem::UnitDiffers { path: unit.path }),
                Err(_) => faults.push(InstallProblem::UnitMissing { path: unit.path }),
            }
        }
        let path = self.program.as_ref().to_owned();
        if !self.is_executable() {
            faults.push(InstallProblem::ProgramMissing { path });
        } else if path.canonicalize().ok() != this.canonicalize().ok() {
            faults.push(InstallProblem::OtherProgram { path });
        }
        faults
    }

    /// Whether this process may run its binary.
    pub fn is_executable(&self) -> bool {
        upkeep_os::privilege::may_execute(self.program.as_ref())
    }

    /// What to do about a fault, as a sentence.
    pub fn help(&self, fault: &InstallProblem) -> String {
        match fault {
            InstallProblem::NoLinger { user } => {
                format!("run `sudo loginctl enable-linger {user}`")
            }
            InstallProblem::Unreachable { .. } => {
                format!("run this from a login session, on a system that runs {}", self.manager)
            }
            _ => format!("run `{}` again", self.command("install")),
        }
    }

    /// The command line that does `verb`, which is `install` or `uninstall`, for it.
    pub fn command(&self, verb: &str) -> String {
        let sudo = if self.scope == Scope::System { "sudo " } else { "" };
        let system =
            if self.scope == Scope::System && verb == "install" { " --system" } else { "" };
        let user = if self.uses_wake_file() { format!(" --user {}", self.user) } else { "".into() };
        format!("{sudo}upkeep daemon {verb}{system}{user}")
    }
}
