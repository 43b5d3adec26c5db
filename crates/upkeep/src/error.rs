//! Exit codes, and the errors that lead to them.

use std::{fmt::Display, io, process::ExitCode};

use upkeep_client::{ErrorKind, Exit};

use crate::output;

/// Every way in which a command ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitStatus {
    Success,
    /// It was tried, and failed.
    Failed,
    /// It was refused, and nothing changed.
    Refused,
    /// No daemon runs.
    NotRunning,
    /// The time ran out.
    TimedOut,
    /// A run is going with nobody looking.
    Unwatched,
    /// A command's own, or that of a watch's ending.
    Other(u8),
}

impl ExitStatus {
    pub fn success_if(is_ok: bool) -> Self {
        if is_ok { Self::Success } else { Self::Failed }
    }

    /// What a shell would make of a process that ended so.
    pub fn from_exit(exit: Exit) -> Self {
        let number = exit.code.or(exit.signal.map(|signal| 128 + signal));
        number.and_then(|number| number.try_into().ok()).map_or(Self::Failed, Self::Other)
    }

    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::NotRunning => 3,
            Self::TimedOut => 5,
            Self::Unwatched => 6,
            Self::Other(code) => code,
        }
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(code: ExitStatus) -> Self {
        code.code().into()
    }
}

/// What a command gives back.
pub type CommandResult = Result<ExitStatus, CliError>;

/// An error that ends a command.
#[derive(Debug)]
pub enum CliError {
    Message(ExitStatus, String),
    Config(upkeep_config::Error),
    /// Whoever read the output has gone, as `head` does. That needs no comment.
    BrokenPipe,
}

impl CliError {
    pub fn refused(message: impl Display) -> Self {
        Self::Message(ExitStatus::Refused, message.to_string())
    }

    pub fn failed(message: impl Display) -> Self {
        Self::Message(ExitStatus::Failed, message.to_string())
    }

    pub fn report(self) -> ExitStatus {
        match self {
            Self::Message(code, message) => {
                output::error(&message);
                code
            }
            Self::Config(error) => {
                output::note(error.render(true));
                ExitStatus::Refused
            }
            Self::BrokenPipe => ExitStatus::Success,
        }
    }
}

impl From<upkeep_client::Error> for CliError {
    fn from(error: upkeep_client::Error) -> Self {
        if error.kind() == ErrorKind::Refused { Self::refused(error) } else { Self::failed(error) }
    }
}

impl From<upkeep_config::Error> for CliError {
    fn from(error: upkeep_config::Error) -> Self {
        Self::Config(error)
    }
}

impl From<upkeep_core::UnknownNode> for CliError {
    fn from(error: upkeep_core::UnknownNode) -> Self {
        Self::refused(error)
    }
}

impl From<upkeep_os::interrupt::InterruptError> for CliError {
    fn from(error: upkeep_os::interrupt::InterruptError) -> Self {
        Self::failed(error)
    }
}

/// For errors in writing the output.
impl From<io::Error> for CliError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => Self::failed(format!("cannot write the output: {error}")),
        }
    }
}
