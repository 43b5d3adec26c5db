//! The errors of sending and receiving.

use std::io;

/// Why a message was not sent or received. It never quotes the message, which may hold secrets.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection was closed")]
    Closed,
    #[error("a message is longer than the limit of {} MiB", limit >> 20)]
    TooLong { limit: usize },
    /// The line is not JSON of the expected shape.
    #[error("a message is not in a form that this version of upkeep understands")]
    Malformed,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// Whether a non-blocking socket has no data yet, or a blocking socket has timed out.
    pub fn would_block(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            Error::Closed => Self::new(io::ErrorKind::UnexpectedEof, error),
            Error::TooLong { .. } | Error::Malformed => {
                Self::new(io::ErrorKind::InvalidData, error)
            }
        }
    }
}
