//! How long a log follower waits for the rest of a line, before it shows the part that it has.

use std::time::{Duration, Instant};

/// A partial line that stops growing for this long is probably a prompt.
const QUIET_TIMEOUT: Duration = Duration::from_millis(500);

/// The longest wait, for a line that keeps growing or was cut by a buffer flush.
const MAX_WAIT: Duration = Duration::from_secs(5);

/// This many bytes at once are probably a buffer flush, which can end in the middle of a line.
const FLUSH_SIZE: u64 = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct PartialLineTimer {
    /// The offset of the line that is being held back, and since when.
    held: Option<(u64, Instant)>,
    until: Option<Instant>,
}

impl PartialLineTimer {
    pub fn new(now: Instant) -> Self {
        Self { held: None, until: Some(now + QUIET_TIMEOUT) }
    }

    /// Notes that the stream has `grown` by some bytes, and which line is still `held` back.
    pub fn update(&mut self, now: Instant, held: Option<u64>, grown: u64) {
        self.held = self.held.filter(|(offset, _)| Some(*offset) == held).or(held.zip(Some(now)));
        if grown > 0 {
            let since = self.held.map_or(now, |(_, since)| since);
            let pause = if grown < FLUSH_SIZE { QUIET_TIMEOUT } else { MAX_WAIT };
            self.until = Some((now + pause).min(since + MAX_WAIT));
        }
        self.until.take_if(|until| *until <= now);
    }

    pub fn has_expired(self) -> bool {
        self.until.is_none()
    }

    /// How soon to check again. After expiry this is not zero, so an unread line causes no busy
    /// loop.
    pub fn remaining(self, now: Instant) -> Duration {
        self.until.map_or(QUIET_TIMEOUT, |until| until.saturating_duration_since(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tenth of a second at which the timer expires, if the line grows by `growth` in each.
    fn expires_at(growth: impl Fn(u32) -> u64) -> Option<u32> {
        let start = Instant::now();
        let mut timer = PartialLineTimer::new(start);
        (0..100).find(|&tick| {
            let now = start + Duration::from_millis(100) * tick;
            timer.update(now, (tick > 0).then_some(7), growth(tick));
            timer.has_expired()
        })
    }

    #[test]
    fn a_prompt_is_shown_soon_and_a_flushed_block_or_a_progress_bar_in_the_end() {
        assert_eq!(expires_at(|tick| if tick == 0 { 6 } else { 0 }), Some(5));
        assert_eq!(expires_at(|tick| if tick == 0 { 4096 } else { 0 }), Some(50));
        assert_eq!(expires_at(|_| 1), Some(51));
    }
}
