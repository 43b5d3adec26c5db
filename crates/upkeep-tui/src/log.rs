//! The log pane: its lines, the place in them, and the search.

use std::{collections::VecDeque, sync::Arc};

use upkeep_client::{InstanceId, LogLine, RunId, Timestamp};

use crate::text::{self, Styled};

/// How many lines can be scrolled through and searched.
pub const MAX_LINES: usize = 2_000;

/// How many bytes of each.
const MAX_LINE_BYTES: usize = 2 << 10;

/// What a row stands for, however the rows move: a run, or an instance of it.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub run: RunId,
    pub node: Option<InstanceId>,
}

/// What to follow. It is read afresh when the number of instances changes.
#[derive(Debug, Clone, PartialEq)]
pub struct LogSource {
    pub target: Target,
    pub instances: usize,
    /// Tells apart two selections of one row, each of which begins with an empty pane.
    pub generation: u64,
}

#[derive(Debug)]
pub struct StyledLine {
    pub node: InstanceId,
    pub ts: Timestamp,
    pub styled: Styled,
}

impl From<LogLine> for StyledLine {
    fn from(LogLine { node, ts, bytes, .. }: LogLine) -> Self {
        let kept = &bytes[..bytes.len().min(MAX_LINE_BYTES)];
        let mut styled = Styled::parse(&String::from_utf8_lossy(kept));
        styled.text.extend((kept.len() < bytes.len()).then_some('…'));
        Self { node, ts, styled }
    }
}

#[derive(Debug)]
pub enum LogUpdate {
    /// The last lines, in place of all earlier ones.
    Replace(Vec<Arc<StyledLine>>),
    Append(Vec<Arc<StyledLine>>),
    Unreadable(String),
}

#[derive(Debug, Default)]
pub struct LogPane {
    lines: VecDeque<Arc<StyledLine>>,
    /// The lines as they were when following stopped, so that no flood can take them away.
    paused: Option<VecDeque<Arc<StyledLine>>>,
    /// How many lines are below the pane.
    pub lines_below: usize,
    /// How many columns are to the left of it.
    pub pan_offset: u16,
    search: String,
    pub is_loaded: bool,
    pub error: Option<String>,
}

impl LogPane {
    /// Makes way for another log. The search stays.
    pub fn reset(&mut self) {
        *self = Self { search: std::mem::take(&mut self.search), ..Self::default() };
    }

    pub fn apply(&mut self, batch: LogUpdate) {
        (self.is_loaded, self.error) = (true, None);
        match batch {
            LogUpdate::Replace(lines) => self.lines = lines.into(),
            LogUpdate::Append(lines) => self.lines.extend(lines),
            LogUpdate::Unreadable(cause) => self.error = Some(cause),
        }
        self.lines.drain(..self.lines.len().saturating_sub(MAX_LINES));
        // A pause before the first lines came would go on saying that there are none.
        if let Some(held) = self.paused.as_mut().filter(|held| held.is_empty()) {
            held.clone_from(&self.lines);
        }
    }

    /// The lines that are searched.
    pub fn all(&self) -> &VecDeque<Arc<StyledLine>> {
        self.paused.as_ref().unwrap_or(&self.lines)
    }

    /// Those that match.
    pub fn shown(&self) -> Vec<&StyledLine> {
        let matches = |line: &&StyledLine| {
            self.search.is_empty() || !text::find(&line.styled.text, &self.search).is_empty()
        };
        self.all().iter().map(Arc::as_ref).filter(matches).collect()
    }

    pub fn search(&self) -> &str {
        &self.search
    }

    pub fn set_search(&mut self, search: String) {
        (self.search, self.lines_below) = (search, 0);
    }

    pub fn is_following(&self) -> bool {
        self.paused.is_none()
    }

    pub fn set_following(&mut self, is_on: bool) {
        (self.paused, self.lines_below) = ((!is_on).then(|| self.lines.clone()), 0);
    }

    /// Moves sideways, but not past the end of the longest line.
    pub fn pan(&mut self, by: i16) {
        let longest = self.shown().iter().map(|line| line.styled.text.len()).max().unwrap_or(0);
        self.pan_offset =
            self.pan_offset.saturating_add_signed(by).min(longest.try_into().unwrap_or(u16::MAX));
    }

    /// Goes up if `by` is negative, which stops following. Going past the end starts it again.
    pub fn scroll(&mut self, by: isize, height: usize) {
        if self.is_following() && by < 0 {
            self.set_following(false);
        }
        match self.lines_below.checked_add_signed(by.saturating_neg()) {
            Some(back) => self.lines_below = back.min(self.shown().len().saturating_sub(height)),
            None => self.set_following(true),
        }
    }
}
