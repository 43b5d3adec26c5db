//! Exit codes, and the errors that lead to them.

use std::{fmt::Display, io, process::ExitCode};

use upkeep_client::{ErrorKind, Exit};

use crate::output;

/// Every way in which a command ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    Success,
    /// It was tried, and failed.
    Failed,
    /// It was refused, and nothing changed.
    Refused,
    /// No daemon runs.
    NotRunning,
    /// The time ran out.
    Elapsed,
    /// A run is going with nobody looking.
    Unwatched,
    /// A command's own, or that of a watch's ending.
    Passed(u8),
}

impl Code {
    pub fn success_if(is_ok: bool) -> Self {
        if is_ok { Self::Success } else { Self::Failed }
    }

    /// What a shell would make of a process that ended so.
    pub fn of(exit: Exit) -> Self {
        let number = exit.code.or(exit.signal.map(|signal| 128 + signal));
        number.and_then(|number| number.try_into().ok()).map_or(Self::Failed, Self::Passed)
    }

    pub fn number(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Failed => 1,
            Self::Refused => 2,
            Self::NotRunning => 3,
            Self::Elapsed => 5,
            Self::Unwatched => 6,
            Self::Passed(code) => code,
        }
    }
}

impl From<Code> for ExitCode {
    fn from(code: Code) -> Self {
        code.number().into()
    }
}

/// What a command gives back.
pub type Outcome = Result<Code, Failure>;

/// An error that ends a command.
#[derive(Debug)]
pub enum Failure {
    Message(Code, String),
    Config(upkeep_config::Error),
    /// Whoever read the output has gone, as `head` does. That needs no comment.
    ClosedOutput,
}

impl Failure {
    pub fn refused(message: impl Display) -> Self {
        Self::Message(Code::Refused, message.to_string())
    }

    pub fn failed(message: impl Display) -> Self {
        Self::Message(Code::Failed, message.to_string())
    }

    pub fn report(self) -> Code {
        match self {
            Self::Message(code, message) => {
                output::error(&message);
                code
            }
            Self::Config(error) => {
                output::note(error.render(true));
                Code::Refused
            }
            Self::ClosedOutput => Code::Success,
        }
    }
}

impl From<upkeep_client::Error> for Failure {
    fn from(error: upkeep_client::Error) -> Self {
        if error.kind() == ErrorKind::Refused { Self::refused(error) } else { Self::failed(error) }
    }
}

impl From<upkeep_config::Error> for Failure {
    fn from(error: upkeep_config::Error) -> Self {
        Self::Config(error)
    }
}

impl From<upkeep_core::UnknownNode> for Failure {
    fn from(error: upkeep_core::UnknownNode) -> Self {
        Self::refused(error)
    }
}

impl From<upkeep_os::interrupt::InterruptError> for Failure {
    fn from(error: upkeep_os::interrupt::InterruptError) -> Self {
        Self::failed(error)
    }
}

/// For errors in writing the output.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedOutput,
            _ => Self::failed(format!("cannot write the output: {error}")),
        }
    }
}
