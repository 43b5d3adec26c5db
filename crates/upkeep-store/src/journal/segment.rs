//! The newest file of a journal, to which the writer appends. Its reserve is disk space that is
//! preallocated past its end, so that a stop can be recorded even on a full disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use upkeep_os::disk;
use upkeep_os::fs::{FileExt, MetadataExt, is_still_at};

use super::layout::{RESERVE, SEGMENTS};
use super::unsynced::Lines;
use crate::{FileError, IoContext, files};

/// The reserve is refilled with this much extra, so that most appends need no allocation.
const RESERVE_STEP: u64 = 64 * 1024;
/// The name of a new segment until its reserve is allocated.
const TEMP_NAME: &str = ".next.tmp";

#[derive(Debug)]
pub(super) struct Segment {
    path: PathBuf,
    file: Arc<File>,
    /// The offset in the journal at which this file starts.
    pub(super) start: u64,
    pub(super) len: u64,
    /// The file length up to which space is allocated.
    reserved: u64,
}

impl Segment {
    /// Opens or creates the segment at `start`, and truncates a partial last line.
    pub(super) fn open(dir: &Path, start: u64) -> Result<Self, FileError> {
        let path = SEGMENTS.path(dir, start);
        let file = files::options().create(true).open(&path).context("open", &path)?;
        let len = complete_lines_len(&file).context("read", &path)?;
        // When full, some filesystems refuse to allocate even space that the file already has.
        let reserved = file.metadata().context("inspect", &path)?.allocated_bytes();
        let mut segment = Self { path, file: file.into(), start, len, reserved };
        if segment.excess_bytes()? > 0 {
            segment.truncate()?;
        }
        Ok(segment)
    }

    /// Creates the following segment. Fails if there is no room for its reserve.
    pub(super) fn create_next(&self, dir: &Path) -> Result<Self, FileError> {
        let (temp, path) = (dir.join(TEMP_NAME), SEGMENTS.path(dir, self.end()));
        let result = files::create(&temp).context("create", &path).and_then(|file| {
            let mut next = Self { path, file: file.into(), start: self.end(), len: 0, reserved: 0 };
            next.refill_reserve()?;
            fs::rename(&temp, &next.path).context("create", &next.path)?;
            Ok(next)
        });
        // If the file stays, the next attempt overwrites it.
        result.inspect_err(|_| drop(files::remove(&temp)))
    }

    pub(super) fn lines_from(&self, offset: u64) -> Result<Lines, FileError> {
        let (offset, mut bytes) = (offset.max(self.start), Vec::new());
        let length = self.end().saturating_sub(offset) as usize;
        files::read_more(&self.file, &mut bytes, offset - self.start, length)
            .context("read", &self.path)?;
        Ok(self.lines_at(offset, bytes))
    }

    /// `bytes` are what this file holds at the journal's `offset`.
    pub(super) fn lines_at(&self, offset: u64, bytes: Vec<u8>) -> Lines {
        Lines { segment: self.start, file: Arc::clone(&self.file), offset, bytes: bytes.into() }
    }

    pub(super) fn end(&self) -> u64 {
        self.start + self.len
    }

    /// Whether the path still names the open file, and that file has not been truncated.
    pub(super) fn is_in_place(&self) -> bool {
        is_still_at(&*self.file, &self.path)
            && !self.file.metadata().is_ok_and(|file| file.len() < self.len)
    }

    /// Writes the contents of the open file back to its path.
    pub(super) fn write_again(&mut self) -> Result<(), FileError> {
        // A backup that was unpacked over the file may have shortened it.
        let length = complete_lines_len(&self.file).context("read", &self.path)?.min(self.len);
        let mut bytes = Vec::new();
        files::read_more(&self.file, &mut bytes, 0, length as usize).context("read", &self.path)?;
        crate::atomic::write(&self.path, &bytes)
    }

    pub(super) fn sync_name(&self) -> Result<(), FileError> {
        files::sync_parent(&self.path).context("sync", &self.path)
    }

    /// Preallocates `count` more bytes, if the filesystem supports that.
    pub(super) fn reserve(&mut self, count: u64) -> Result<(), FileError> {
        if self.len + count > self.reserved {
            self.reserved = match disk::reserve(&self.file, self.len, count) {
                Err(error) if error.kind() == io::ErrorKind::Unsupported => u64::MAX,
                result => result.map(|()| self.len + count).context("make room in", &self.path)?,
            };
        }
        Ok(())
    }

    pub(super) fn refill_reserve(&mut self) -> Result<(), FileError> {
        if self.len + RESERVE <= self.reserved {
            return Ok(());
        }
        self.reserve(RESERVE + RESERVE_STEP).or_else(|_| self.reserve(RESERVE))
    }

    /// After an error, part of `lines` may remain in the file until [`Self::truncate`].
    pub(super) fn write(&mut self, lines: &[u8]) -> Result<(), FileError> {
        self.file.write_all_at(lines, self.len).context("write", &self.path)?;
        self.len += lines.len() as u64;
        Ok(())
    }

    /// How many bytes the file has past the last complete write.
    pub(super) fn excess_bytes(&self) -> Result<u64, FileError> {
        Ok(self.file.metadata().context("inspect", &self.path)?.len().saturating_sub(self.len))
    }

    pub(super) fn truncate(&mut self) -> Result<(), FileError> {
        self.reserved = 0;
        self.file.set_len(self.len).context("truncate", &self.path)
    }
}

/// The length of a file up to its last newline.
pub(super) fn complete_lines_len(file: &File) -> io::Result<u64> {
    Ok(files::last_newline(file, 0..file.metadata()?.len())?.map_or(0, |newline| newline + 1))
}
