//! One instance's log, as one of several that are merged.

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use upkeep_store::{
    FileError,
    log::{self, Line, Position, Reader, Start, Unfinished},
};

use super::LINE_PATIENCE;

/// How many lines are held for each instance.
const LINES_AHEAD: usize = 128;

pub(crate) struct Source {
    pub dir: PathBuf,
    reader: Reader,
    ahead: VecDeque<Line>,
    /// Where the log ended when it was last looked at. No read goes past that, so each one ends.
    end: Position,
    /// Just past the lines that were handed out.
    pub position: Position,
    pub missed: u64,
    /// When it was last found to have grown.
    grew: Instant,
    /// Whether it had not grown for [`LINE_PATIENCE`] when it was last looked at.
    pub is_quiet: bool,
}

impl Source {
    pub fn open(dir: PathBuf, start: Start) -> Result<Self, FileError> {
        let reader = Reader::open(&dir, start)?;
        let (position, end) = (reader.position(), log::end(&dir));
        Ok(Self {
            dir,
            reader: reader.up_to(end),
            ahead: VecDeque::new(),
            end,
            position,
            missed: 0,
            grew: Instant::now(),
            is_quiet: false,
        })
    }

    /// Takes in what was written since the last look.
    pub fn extend(&mut self) {
        if std::mem::replace(&mut self.end, log::end(&self.dir)) != self.end {
            self.grew = Instant::now();
        }
        self.is_quiet = self.grew.elapsed() >= LINE_PATIENCE;
        self.reader = self.reader.clone().up_to(self.end);
    }

    /// Whether a line that has no end yet was left unread.
    pub fn holds_back(&self) -> bool {
        self.reader.position() != self.end
    }

    /// How much longer the rest of such a line is waited for.
    pub fn patience(&self) -> Option<Duration> {
        let waited = if self.is_quiet { Duration::ZERO } else { self.grew.elapsed() };
        self.holds_back().then(|| LINE_PATIENCE.saturating_sub(waited))
    }

    /// The time of its next line.
    pub fn peek(&mut self, unfinished: Unfinished) -> Result<Option<SystemTime>, FileError> {
        if self.ahead.is_empty() {
            let batch = self.reader.read(LINES_AHEAD, unfinished)?;
            self.missed += batch.missed;
            self.ahead = batch.lines.into();
            if self.ahead.is_empty() {
                self.position = self.reader.position();
            }
        }
        Ok(self.ahead.front().map(|line| line.time))
    }

    pub fn pop(&mut self) -> Option<Line> {
        self.ahead.pop_front().inspect(|line| self.position.set(line.stream, line.end))
    }
}
