//! The one error of this crate.

use std::fmt;

use upkeep_core::{UnknownNode, error_text};
use upkeep_store::{FileError, home::HomeError, journal::ReadError};

/// Why a call did not work. It reads as a sentence, which a `help:` line may follow.
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What sort of [`Error`] it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The call was wrong, or could not be recorded, and nothing changed.
    Refused,
    /// A sandbox or the permissions keep this process from the daemon's socket.
    Blocked,
    /// The daemon is alive, and does not answer.
    Silent,
    /// It was tried, and failed.
    Failed,
}

impl Error {
    /// What sort of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: error_text::lines(&message.to_string()) }
    }

    pub(crate) fn refused(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Refused, message)
    }

    pub(crate) fn failed(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

macro_rules! counts_as {
    ($($source:ty => $make:ident,)*) => {$(
        #[doc(hidden)]
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::$make(error)
            }
        }
    )*};
}

counts_as! {
    FileError => failed,
    ReadError => failed,
    HomeError => refused,
    UnknownNode => refused,
    upkeep_config::Error => refused,
}
