//! `daemon.log`: what the daemon says of itself.
//!
//! A full file is copied to `daemon.log.1` and emptied, and not renamed, since it is also the
//! stderr of a daemon that a command started.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{atomic, files};

/// The most that each of the two files holds, in bytes.
pub const MAX_SIZE: u64 = 1 << 20;

/// Adds whole lines. The home must exist.
pub fn append(home: &Home, lines: &[u8]) -> Result<(), FileError> {
    let (path, lines) = (home.daemon_log(), &lines[..lines.len().min(MAX_SIZE as usize)]);
    let append = || {
        let mut file = files::options().append(true).create(true).open(&path)?;
        let size = file.metadata()?.len();
        if size + lines.len() as u64 > MAX_SIZE {
            // With no room for the copy, the old lines give way to the new.
            let _ = atomic::write_unsynced(&home.older_daemon_log(), &read(&path, 0)?.0);
            file.set_len(0)?;
        }
        file.write_all(lines)
    };
    append().context("write", &path)
}

/// Reads the log from its oldest line on, a piece at a time.
#[derive(Debug)]
pub struct Reader {
    home: Home,
    /// How much of the newer file has been read; `None` before the older one has.
    offset: Option<u64>,
}

impl Reader {
    /// A reader that has read nothing yet.
    pub fn new(home: &Home) -> Self {
        Self { home: home.clone(), offset: None }
    }

    /// The whole lines that have been added since the last call.
    pub fn read_new_lines(&mut self) -> Result<Vec<u8>, FileError> {
        let (newer, older) = (self.home.daemon_log(), self.home.older_daemon_log());
        let size = fs::metadata(&newer).map_or(0, |metadata| metadata.len());
        let (mut lines, from) = match self.offset {
            Some(offset) if offset <= size => (Vec::new(), offset),
            offset => (read(&older, offset.unwrap_or(0)).context("read", &older)?.0, 0),
        };
        let (more, end) = read(&newer, from).context("read", &newer)?;
        self.offset = Some(end);
        lines.extend(more);
        Ok(lines)
    }
}

/// The whole lines from `offset` on, or the last [`MAX_SIZE`] bytes of them, and where they end.
fn read(path: &Path, offset: u64) -> io::Result<(Vec<u8>, u64)> {
    let mut bytes = Vec::new();
    let Some(file) = files::if_present(File::open(path))? else { return Ok((bytes, 0)) };
    let size = file.metadata()?.len();
    let from = offset.max(size.saturating_sub(MAX_SIZE));
    files::read_more(&file, &mut bytes, from, size.saturating_sub(from) as usize)?;
    bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1));
    let end = from + bytes.len() as u64;
    Ok((bytes, end))
}
