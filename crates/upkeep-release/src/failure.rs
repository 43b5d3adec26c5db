//! Helpers that build the errors of this crate: a [`Reason`] and one line of detail for the user.

use std::{io, path::Path};

use crate::{Fault, Reason};

const LONGEST_NAME_SHOWN: usize = 200;

/// Builds errors from a [`Reason`]. Callers must keep a URL's password and query out of the detail.
pub(crate) trait Because {
    /// Control characters are escaped, because the detail quotes names from archives and servers
    /// and is printed to a terminal.
    fn because(self, detail: impl AsRef<str>) -> Fault;

    /// For a file operation that failed. A full disk or quota overrides the reason.
    fn while_trying(self, doing: &str, path: &Path, error: &io::Error) -> Fault;
}

impl Because for Reason {
    fn because(self, detail: impl AsRef<str>) -> Fault {
        let escape =
            |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
        Fault { reason: self, detail: detail.as_ref().chars().map(escape).collect() }
    }

    fn while_trying(self, doing: &str, path: &Path, error: &io::Error) -> Fault {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let is_full = matches!(error.kind(), StorageFull | QuotaExceeded);
        let reason = if is_full { Self::DiskSpace } else { self };
        reason.because(format!("cannot {doing} {}: {error}", shown(path)))
    }
}

/// Formats a path for a message: in backticks, and truncated if it is very long.
pub(crate) fn shown(path: &Path) -> String {
    let name = path.to_string_lossy();
    match name.char_indices().nth(LONGEST_NAME_SHOWN) {
        Some((end, _)) => format!("`{}…`", &name[..end]),
        None => format!("`{name}`"),
    }
}

/// Adds the operation and the path to an I/O error, as in "cannot read `path`: ...".
pub(crate) trait Trying<T> {
    fn trying(self, doing: &str, path: &Path) -> Result<T, Fault>;
}

impl<T> Trying<T> for io::Result<T> {
    fn trying(self, doing: &str, path: &Path) -> Result<T, Fault> {
        self.map_err(|error| Reason::Archive.while_trying(doing, path, &error))
    }
}
