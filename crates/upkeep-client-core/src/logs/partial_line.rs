//! How long a follower waits for the rest of a line, before it shows what there is.

use std::time::{Duration, Instant};

/// A pause of this length is taken to mean a prompt.
const QUIET_TIMEOUT: Duration = Duration::from_millis(500);

/// The longest wait, for a line that keeps growing or is cut by a full buffer.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// So much at once is a program's buffer being flushed, which ends wherever it was full.
const FLUSH_SIZE: u64 = 4096;

/// The wait for the last line of one stream.
#[derive(Debug, Clone, Copy)]
pub(super) struct PartialLineTimer {
    /// The offset of the line that was being held back at the last look, and since when.
    held: Option<(u64, Instant)>,
    /// `None` once the time is up.
    until: Option<Instant>,
}

impl PartialLineTimer {
    pub fn new(now: Instant) -> Self {
        Self { held: None, until: Some(now + QUIET_TIMEOUT) }
    }

    /// Takes in a look that found the stream `grown` by some bytes, with a line `held` from before.
    pub fn update(&mut self, now: Instant, held: Option<u64>, grown: u64) {
        self.held = self.held.filter(|(offset, _)| Some(*offset) == held).or(held.zip(Some(now)));
        if grown > 0 {
            let (since, pause) = (
                self.held.map_or(now, |it| it.1),
                if grown < FLUSH_SIZE { QUIET_TIMEOUT } else { MAX_WAIT },
            );
            self.until = Some((now + pause).min(since + MAX_WAIT));
        }
        self.until.take_if(|until| *until <= now);
    }

    pub fn has_expired(self) -> bool {
        self.until.is_none()
    }

    /// How soon to look again. It is never at once for long, even if the line is left unread.
    pub fn remaining(self, now: Instant) -> Duration {
        self.until.map_or(QUIET_TIMEOUT, |until| until.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenth of a second at which a line is given up on, if it grows by these amounts in turn.
    fn spent_at(growth: impl Fn(u32) -> u64) -> Option<u32> {
        let start = Instant::now();
        let mut patience = PartialLineTimer::new(start);
        (0..100).find(|&tick| {
            let now = start + Duration::from_millis(100) * tick;
            patience.update(now, (tick > 0).then_some(7), growth(tick));
            patience.has_expired()
        })
    }

    #[test]
    fn a_prompt_is_shown_soon_and_a_flushed_block_or_a_progress_bar_in_the_end() {
        assert_eq!(spent_at(|tick| if tick == 0 { 6 } else { 0 }), Some(5));
        assert_eq!(spent_at(|tick| if tick == 0 { 4096 } else { 0 }), Some(50));
        assert_eq!(spent_at(|_| 1), Some(51));
    }
}
