//! One instance's log, as one of several that are merged.

use std::{
    collections::VecDeque,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use upkeep_store::{
    FileError,
    log::{self, Line, Position, Reader, Start, Stream, Unfinished},
};

/// How long a stream must pause in mid-line before a follower shows what there is.
const LINE_PATIENCE: Duration = Duration::from_millis(500);

/// How many lines are held for each instance.
const LINES_AHEAD: usize = 128;

pub(crate) struct Source {
    pub dir: PathBuf,
    /// Its limit is where the log ended when it was last looked at, so that each read ends.
    reader: Reader,
    ahead: VecDeque<Line>,
    /// Just past the lines that were handed out.
    pub position: Position,
    pub missed: u64,
    /// When each stream was last found to have grown, or `None` once it has been found to pause.
    grew: [Option<Instant>; 2],
}

impl Source {
    pub fn open(dir: PathBuf, start: Start) -> Result<Self, FileError> {
        let reader = Reader::open_bounded(&dir, start)?;
        let (position, grew) = (reader.position(), [Some(Instant::now()); 2]);
        Ok(Self { dir, reader, ahead: VecDeque::new(), position, missed: 0, grew })
    }

    /// Takes in what was written since the last look.
    pub fn extend(&mut self) {
        let end = log::end(&self.dir);
        for (stream, grew) in Stream::BOTH.into_iter().zip(&mut self.grew) {
            let has_grown = end.of(stream) != self.reader.limit().of(stream);
            let recently = grew.filter(|at| at.elapsed() < LINE_PATIENCE);
            *grew = has_grown.then(Instant::now).or(recently);
        }
        self.reader = self.reader.clone().up_to(end);
    }

    /// How soon to look again, if a line that has no end yet was left unread.
    pub fn patience(&self) -> Option<Duration> {
        let is_behind = |it: &Stream| self.reader.position().of(*it) != self.reader.limit().of(*it);
        let waited = |it: Stream| self.grew[it as usize].map(|at| at.elapsed()).unwrap_or_default();
        let longest = Stream::BOTH.into_iter().filter(is_behind).map(waited).max()?;
        Some(LINE_PATIENCE.saturating_sub(longest))
    }

    /// The time of its next line. An unfinished one is held only until its stream pauses.
    pub fn peek(&mut self, unfinished: Unfinished) -> Result<Option<SystemTime>, FileError> {
        if self.ahead.is_empty() {
            let unfinished = self.grew.map(|grew| grew.map_or(Unfinished::Yield, |_| unfinished));
            let batch = self.reader.read_each(LINES_AHEAD, unfinished)?;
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
