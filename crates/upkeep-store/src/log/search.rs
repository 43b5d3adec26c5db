//! Looking for a line in a log that is still being written.

use std::path::Path;

use regex::bytes::Regex;

use super::{Batch, Position, Reader, Start, Unfinished};
use crate::FileError;

/// How many lines one step reads.
const LINES_PER_STEP: usize = 1000;

/// A regular expression for lines of output. Colour codes and a final CR do not get in its way.
#[derive(Clone, Debug)]
pub struct Pattern(Regex);

impl Pattern {
    /// Compiles `text`.
    pub fn new(text: &str) -> Result<Self, regex::Error> {
        Regex::new(text).map(Self)
    }

    /// Whether it matches anywhere in the line.
    pub fn is_match(&self, line: &[u8]) -> bool {
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        self.0.is_match(line)
            || line.contains(&0x1b) && self.0.is_match(&strip_ansi_escapes::strip(line))
    }
}

/// A search of both streams, in steps of bounded length.
#[derive(Debug)]
pub struct Search {
    pattern: Pattern,
    reader: Reader,
    has_missed: bool,
}

/// What a step of a [`Search`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchStep {
    /// A line matches.
    Match,
    /// None did, and there may be more to read.
    NotYet,
    /// None does in all that has been written.
    CaughtUp,
}

impl Search {
    /// A search of the log in `dir`, from `from` on.
    pub fn new(dir: &Path, from: Position, pattern: Pattern) -> Result<Self, FileError> {
        Ok(Self { pattern, reader: Reader::open(dir, Start::At(from))?, has_missed: false })
    }

    /// Whether some output was deleted before it could be searched.
    pub fn has_missed(&self) -> bool {
        self.has_missed
    }

    /// Reads on.
    pub fn step(&mut self) -> Result<SearchStep, FileError> {
        let Batch { mut lines, missed } = self.reader.read(LINES_PER_STEP, Unfinished::Hold)?;
        self.has_missed |= missed > 0;
        let otherwise = if lines.is_empty() { SearchStep::CaughtUp } else { SearchStep::NotYet };
        if lines.is_empty() {
            // A prompt has no newline. It is read again, whole, if it grows.
            lines = self.reader.clone().read(LINES_PER_STEP, Unfinished::Yield)?.lines;
        }
        let matches = lines.iter().any(|line| self.pattern.is_match(&line.bytes));
        Ok(if matches { SearchStep::Match } else { otherwise })
    }
}
