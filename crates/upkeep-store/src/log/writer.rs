//! Moving a process's output from its pipes into its log, with no buffer in between.

use std::cell::OnceCell;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use upkeep_os::disk::{self, Moved, Pending};

use super::catalog::Catalog;
use super::index::{self, Micros};
use super::segment::Segment;
use super::{Position, Stream, layout};

/// The most that one [`Writer::pump`] moves, so that one stream cannot starve the other.
const MAX_MOVE: usize = 1024 * 1024;
/// Writes to one stream that follow each other this closely share an index entry.
const COALESCE: Micros = 1000;

/// How much of a log is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// The most bytes in one file and its index together; at least [`Self::MIN_SIZE`].
    pub max_size: u64,
    /// How many files are kept, of both streams together. The newest of each always stays.
    pub keep: u32,
}

impl Retention {
    /// A smaller `max_size` counts as this, since the index alone needs half of it.
    pub const MIN_SIZE: u64 = 128;
}

/// What one [`Writer::pump`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pumped {
    /// It took this many bytes from the pipe, and logged them or counted them as dropped.
    Moved(usize),
    /// The pipe had nothing.
    Empty,
    /// The pipe had nothing, and has no writer left.
    Closed,
}

/// The only writer of one log.
#[derive(Debug)]
pub struct Writer {
    dir: PathBuf,
    retention: Retention,
    segments: [Option<Segment>; 2],
    /// Where the log was found to end, which stays true of a stream until it has a segment.
    found: OnceCell<Position>,
    /// A line has ended, and the index does not say so yet.
    owes_break: [bool; 2],
    /// The time of the newest entry in either index, once it is known.
    last_time: Option<Micros>,
    /// The stream of that entry, if this writer made it.
    last_stream: Option<Stream>,
    dropped: u64,
}

impl Writer {
    /// A writer that goes on where the last one stopped. It touches nothing until it is used.
    pub fn open(dir: &Path, retention: Retention) -> Self {
        Self {
            dir: dir.to_owned(),
            retention,
            segments: [None, None],
            found: OnceCell::new(),
            owes_break: [false; 2],
            last_time: None,
            last_stream: None,
            dropped: 0,
        }
    }

    /// Changes the limits. Files past a lower `keep` go at once.
    pub fn set_retention(&mut self, retention: Retention) {
        if retention.keep < self.retention.keep {
            // The next rotation tries again.
            let _ = layout::tidy(&self.dir, retention.keep);
        }
        self.retention = retention;
    }

    /// Moves some of what waits in `pipe`, which is non-blocking, to the end of `stream`.
    ///
    /// Bytes that cannot be stored are dropped, so that a full disk blocks no process.
    /// An error is always about the pipe.
    pub fn pump(&mut self, stream: Stream, pipe: BorrowedFd<'_>) -> io::Result<Pumped> {
        let len = match disk::pending(pipe)? {
            Pending::Bytes(len) => len.min(MAX_MOVE),
            Pending::Empty => return Ok(Pumped::Empty),
            Pending::Closed => return Ok(Pumped::Closed),
        };
        let moved = match self.store(stream, pipe, len) {
            Ok(moved) => moved,
            Err(_) => Moved { written: 0, lost: disk::discard(pipe, len)? },
        };
        if moved.lost > 0 {
            self.dropped += moved.lost as u64;
            self.end_line(stream);
        }
        Ok(match moved.written + moved.lost {
            0 => Pumped::Empty,
            count => Pumped::Moved(count),
        })
    }

    /// Ends the unfinished last line of each stream, so that what comes next starts a new one.
    pub fn end_lines(&mut self) {
        for stream in Stream::BOTH {
            self.end_line(stream);
        }
    }

    /// Where the log ends.
    pub fn position(&self) -> Position {
        let [out, err] = Stream::BOTH.map(|stream| match &self.segments[stream as usize] {
            Some(segment) => segment.end(),
            None => self.found().unwrap_or_default().of(stream),
        });
        Position { out, err }
    }

    /// How many bytes this writer has had to drop.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    fn store(&mut self, stream: Stream, pipe: BorrowedFd<'_>, len: usize) -> io::Result<Moved> {
        let now = index::micros(SystemTime::now());
        let last = self.last_time();
        self.resume(stream)?;
        let segment = match &mut self.segments[stream as usize] {
            Some(segment) => segment,
            none => {
                let first = none.insert(Segment::create(&self.dir, stream, 0)?);
                layout::tidy(&self.dir, self.retention.keep)?;
                first
            }
        };
        if self.owes_break[stream as usize] {
            segment.end_line(last)?;
            self.owes_break[stream as usize] = false;
        }
        let room = make_room(segment, &self.dir, stream, self.retention)?;
        let recent = self.last_stream == Some(stream) && now < last.saturating_add(COALESCE);
        if !(recent && segment.is_flowing()) {
            // No two writes share a time, so their order across the streams is never in doubt.
            let time = now.max(last.saturating_add(1));
            segment.stamp(time)?;
            (self.last_time, self.last_stream) = (Some(time), Some(stream));
        }
        segment.take(pipe, len.min(usize::try_from(room).unwrap_or(usize::MAX)))
    }

    fn found(&self) -> Option<Position> {
        let look = || layout::ends(&self.dir).ok().map(|end| self.found.get_or_init(|| end));
        self.found.get().or_else(look).copied()
    }

    fn end_line(&mut self, stream: Stream) {
        let is_unopened = self.segments[stream as usize].is_none();
        if is_unopened && self.found().is_some_and(|end| end.of(stream) == 0) {
            return;
        }
        let time = self.last_time();
        let ended = self.resume(stream).and_then(|()| match &mut self.segments[stream as usize] {
            Some(segment) => segment.end_line(time),
            None => Ok(()),
        });
        self.owes_break[stream as usize] = ended.is_err();
    }

    /// Opens the newest file of `stream`, if it has one and it is not open yet.
    fn resume(&mut self, stream: Stream) -> io::Result<()> {
        if self.segments[stream as usize].is_none()
            && let Some(start) = layout::repair(&self.dir, stream)?
        {
            self.segments[stream as usize] = Some(Segment::resume(&self.dir, stream, start)?);
            layout::tidy(&self.dir, self.retention.keep)?;
        }
        Ok(())
    }

    fn last_time(&mut self) -> Micros {
        *self.last_time.get_or_insert_with(|| {
            let Ok(catalog) = Catalog::of(&self.dir) else { return 0 };
            let times = Stream::BOTH.into_iter().flat_map(|stream| {
                // The newest file has no entry yet if its writer was killed as it rotated.
                let newest = catalog.starts(stream).iter().rev().take(2);
                newest.map(move |&start| (stream, start))
            });
            let times = times.map(|(stream, start)| layout::last_time(&self.dir, stream, start));
            times.max().unwrap_or(0)
        })
    }
}

/// Rotates if `segment` is full, and says how many bytes fit now.
fn make_room(
    segment: &mut Segment,
    dir: &Path,
    stream: Stream,
    retention: Retention,
) -> io::Result<u64> {
    let max_size = retention.max_size.max(Retention::MIN_SIZE);
    if segment.room(max_size) == 0 {
        // Deleting first frees the space that the new file needs on a full disk.
        layout::prune(dir, retention.keep.saturating_sub(1))?;
        segment.rotate(dir, stream, max_size)?;
        layout::tidy(dir, retention.keep)?;
    }
    Ok(segment.room(max_size))
}
