//! Starting a program in a known state: default signal handling, an empty signal mask, and exactly
//! the folder, environment, user and limits asked for.

mod inherited;
mod limits;
pub(crate) mod prepared;
mod size;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use inherited::InheritedLimits;
pub use limits::{Limit, limit_names};
pub(crate) use prepared::reset_signals;
pub use size::{MAX_EXEC_SIZE, MAX_EXEC_STRING, exec_size, max_exec_size};

use crate::account::Account;
use prepared::PreparedLaunch;

/// Where a program is looked for when its environment has no `PATH`.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// All that it takes to start a program. It may hold secrets, so `Debug` shows none of it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    /// The program, then its arguments. A name is looked up in the `PATH` of [`env`](Self::env);
    /// a relative path starts at [`dir`](Self::dir).
    #[serde(with = "crate::serde_os_str::list")]
    pub argv: Vec<OsString>,
    /// Its working folder, as an absolute path.
    #[serde(with = "crate::serde_os_str")]
    pub dir: PathBuf,
    /// Its whole environment: nothing is inherited.
    #[serde(with = "crate::serde_os_str::pairs")]
    pub env: BTreeMap<OsString, OsString>,
    /// Whom it runs as, if not as us.
    pub account: Option<Account>,
    /// Its umask, if not ours.
    pub umask: Option<u32>,
    /// Resource limits, by one of the [`limit_names`].
    #[serde(default)]
    pub limits: BTreeMap<String, Limit>,
}

impl Launch {
    /// A launch with an empty environment, and our own user, umask and limits.
    pub fn new(argv: impl IntoIterator<Item: Into<OsString>>, dir: impl Into<PathBuf>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            dir: dir.into(),
            env: BTreeMap::new(),
            account: None,
            umask: None,
            limits: BTreeMap::new(),
        }
    }

    /// Becomes the program, keeping our stdio, terminal and PID. It returns only on failure, and
    /// may have changed our user and folder by then.
    pub fn replace_current_process(&self) -> LaunchError {
        let prepared = match PreparedLaunch::new(self) {
            Ok(prepared) => prepared,
            Err(error) => return error,
        };
        prepared::reset_signals();
        let failure = prepared.apply().err().unwrap_or_else(|| prepared.execute());
        failure.into_launch_error(self)
    }
}

impl fmt::Debug for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Launch").finish_non_exhaustive()
    }
}

/// The part of a launch that failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LaunchStep {
    /// Entering its working folder.
    Dir,
    /// Becoming its user and group.
    User,
    /// Setting the named resource limit.
    Limit(String),
    /// Finding and running the program.
    Exec,
    /// Making its stdin, stdout, stderr or notify socket.
    #[serde(rename = "channels")]
    Stdio,
    /// Recording its identity, without which it must not run.
    Record,
    /// Making the process, or a step that only a newer version knows.
    #[serde(other)]
    Spawn,
}

/// Why a program was not started. It names no argument, path or variable, since those may hold
/// expanded secrets.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {step}: {reason}")]
pub struct LaunchError {
    /// What failed.
    pub step: LaunchStep,
    /// The system's error number, if it gave one.
    pub code: Option<i32>,
    /// Why, such as `No such file or directory`.
    pub reason: String,
}

impl LaunchError {
    /// A failure of `step` with the system's reason.
    pub fn new(step: LaunchStep, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let mut reason = error.to_string();
        reason.truncate(reason.find(" (os error").unwrap_or(reason.len()));
        Self { step, code: error.raw_os_error(), reason }
    }

    /// The kind of the system's error, to tell a missing program from a forbidden one.
    pub fn kind(&self) -> io::ErrorKind {
        self.code.map_or(io::ErrorKind::Other, |code| io::Error::from_raw_os_error(code).kind())
    }

    /// Whether the system had run out of something, which says nothing about the program.
    pub fn is_shortage(&self) -> bool {
        self.code
            .is_some_and(|code| crate::shortage::is_shortage(&io::Error::from_raw_os_error(code)))
    }

    fn invalid(step: LaunchStep, reason: &str) -> Self {
        Self { step, code: None, reason: reason.to_owned() }
    }
}

impl fmt::Display for LaunchStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dir => f.write_str("enter its folder"),
            Self::User => f.write_str("switch to its user"),
            Self::Limit(name) => write!(f, "set its `{name}` limit"),
            Self::Exec => f.write_str("run its program"),
            Self::Stdio => f.write_str("set up its input and output"),
            Self::Record => f.write_str("record its identity"),
            Self::Spawn => f.write_str("create its process"),
        }
    }
}
