//! One instance's log, as one of several that are merged.

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use upkeep_store::{
    FileError,
    log::{Line, Position, Reader, Start, Stream, Unfinished},
};

use super::{ends::is_past, partial_line::PartialLineTimer};

/// How many lines are held for each instance.
const LINES_AHEAD: usize = 128;

pub(crate) struct InstanceLog {
    pub dir: PathBuf,
    /// Its limit is where the log ended when it was last looked at, so that each read ends.
    reader: Reader,
    ahead: VecDeque<Line>,
    /// Just past the lines that were handed out.
    pub position: Position,
    pub missed: u64,
    /// For each of [`Stream::BOTH`].
    patience: [PartialLineTimer; 2],
}

impl InstanceLog {
    pub fn open(dir: PathBuf, start: Start) -> Result<Self, FileError> {
        let reader = Reader::open_bounded(&dir, start)?;
        let (position, patience) = (reader.position(), [PartialLineTimer::new(Instant::now()); 2]);
        Ok(Self { dir, reader, ahead: VecDeque::new(), position, missed: 0, patience })
    }

    /// Takes in what was written since the last look. If the log was deleted, it is followed from
    /// its new end. One that cannot be read is tried again at the next look.
    pub fn refresh(&mut self) {
        let (now, position) = (Instant::now(), self.reader.position());
        let reader = Reader::open_bounded(&self.dir, Start::At(position));
        let reader = reader.unwrap_or_else(|_| self.reader.clone());
        for (stream, patience) in Stream::BOTH.into_iter().zip(&mut self.patience) {
            let [from, old, new] =
                [position, self.reader.limit(), reader.limit()].map(|it| it.of(stream));
            patience.update(now, Some(from).filter(|from| *from < old), new.saturating_sub(old));
        }
        self.reader = reader;
    }

    /// How soon to look again, if a line that has no end yet was left unread.
    pub fn patience(&self) -> Option<Duration> {
        let is_behind = |it: &Stream| self.reader.position().of(*it) < self.reader.limit().of(*it);
        let behind = Stream::BOTH.into_iter().filter(is_behind);
        behind.map(|it| self.patience[it as usize].remaining(Instant::now())).min()
    }

    /// The time of its next line. An unfinished one is held only while patience lasts.
    pub fn peek(&mut self, unfinished: Unfinished) -> Result<Option<SystemTime>, FileError> {
        if self.ahead.is_empty() {
            let unfinished = self
                .patience
                .map(|it| if it.has_expired() { Unfinished::Yield } else { unfinished });
            let batch = self.reader.read_each(LINES_AHEAD, unfinished)?;
            self.missed += batch.missed;
            self.ahead = batch.lines.into();
            if self.ahead.is_empty() {
                self.position = self.reader.position();
            }
        }
        Ok(self.ahead.front().map(|line| line.time))
    }

    /// Whether each line before `position` has been handed out, as of the last [`Self::peek`].
    pub fn has_reached(&self, position: Position) -> bool {
        match self.ahead.front() {
            Some(line) => line.start() >= position.of(line.stream),
            None => !is_past(position, self.position),
        }
    }

    pub fn is_caught_up(&self) -> bool {
        self.position == self.reader.limit()
    }

    pub fn pop(&mut self) -> Option<Line> {
        self.ahead.pop_front().inspect(|line| self.position.set(line.stream, line.end))
    }
}
