use std::io;
use std::path::{Path, PathBuf};

/// A file or folder that could not be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct FileError {
    /// What was tried, such as `write`.
    pub action: &'static str,
    /// What it was tried on.
    pub path: PathBuf,
    /// The reason, which the message includes.
    pub cause: io::Error,
}

impl FileError {
    /// Whether it does not exist.
    pub fn is_missing(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }

    /// Whether it was read, and does not hold what it should.
    pub fn is_corrupt(&self) -> bool {
        self.cause.kind() == io::ErrorKind::InvalidData
    }

    /// Whether the disk, or the user's quota of it, is used up.
    pub fn is_disk_full(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
    }
}

impl std::borrow::Borrow<io::Error> for FileError {
    fn borrow(&self) -> &io::Error {
        &self.cause
    }
}

impl From<FileError> for io::Error {
    fn from(error: FileError) -> Self {
        Self::new(error.cause.kind(), error)
    }
}

/// Adds to an OS error what was being done, and to what.
pub trait IoContext<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|cause| FileError { action, path: path.to_owned(), cause })
    }
}
