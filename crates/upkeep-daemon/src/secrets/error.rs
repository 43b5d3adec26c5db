//! Why a secret could not be read. The text of an error goes to the journal, so it quotes neither a
//! command nor anything that the command printed.

use std::time::Duration;
use std::{fmt, io};

use upkeep_core::{Exit, InstanceId, ReadMethod, SecretRead, StartFailure, duration};
use upkeep_os::launch::LaunchError;
use upkeep_os::shortage::is_shortage;

use super::MAX_VALUE;

pub struct SecretError {
    name: String,
    /// The file's path as it may be shown, or `None` for a command.
    file: Option<String>,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}")]
    Unlaunchable(LaunchError),
    #[error("it {exit}")]
    Failed { exit: Exit, stderr: String },
    #[error("the read did not finish within {}", duration::format(*.0))]
    TimedOut(Duration),
    #[error("it is not a regular file")]
    NotRegular,
    #[error("the value is longer than the limit of {} KiB", MAX_VALUE >> 10)]
    TooLong,
    #[error("the value is not UTF-8 text, or has a NUL character")]
    NotText,
    #[error("the value is empty")]
    Empty,
}

impl SecretError {
    pub(super) fn new(read: &SecretRead, cause: Cause) -> Self {
        let file = match &read.method {
            ReadMethod::File { shown, .. } => Some(shown.clone()),
            ReadMethod::Command { .. } => None,
        };
        Self { name: read.name.clone(), file, cause }
    }

    /// The end of what a failed command wrote to stderr. It may hold a secret, so it is only for the
    /// terminal of a user who could print that secret anyway.
    pub(crate) fn stderr(&self) -> &str {
        if let Cause::Failed { stderr, .. } = &self.cause { stderr.trim() } else { "" }
    }

    pub(crate) fn into_start_failure(self, id: &InstanceId) -> StartFailure {
        let message = match &self.cause {
            Cause::Io(error) if is_shortage(error) => return StartFailure::resource_shortage(self),
            _ if self.stderr().is_empty() => self.to_string(),
            _ => format!("{self}; `upkeep exec {} -- true` shows its errors", id.node()),
        };
        StartFailure { reason: "secret".into(), message }
    }
}

impl fmt::Display for SecretError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, file, cause } = self;
        match file {
            Some(file) => write!(f, "cannot read {name} from `{file}`: {cause}"),
            None => write!(f, "cannot read {name} from its command: {cause}"),
        }
    }
}

/// Leaves out the command's stderr, so that `{:?}` cannot leak a secret into a log.
impl fmt::Debug for SecretError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SecretError {}
