//! How often the agent may do something: again after a failure, or again after a success.

use std::time::{Duration, Instant};

const FIRST_DELAY: Duration = Duration::from_millis(100);

/// A delay that doubles. It is partly random, so that a thousand hosts do not retry at once.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    last: Duration,
}

impl Backoff {
    pub fn next(&mut self, limit: Duration) -> Duration {
        self.last = (self.last * 2).max(FIRST_DELAY).min(limit);
        self.last.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Allows a burst of actions at once, and after that one for each interval.
#[derive(Debug)]
pub(super) struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When the actions so far would have ended, had each taken one interval.
    busy_until: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32, now: Instant) -> Self {
        Self { interval, burst, busy_until: now }
    }

    /// Counts an action, and returns how long it must wait.
    pub fn take(&mut self, now: Instant) -> Duration {
        self.busy_until = self.busy_until.max(now) + self.interval;
        (self.busy_until - now).saturating_sub(self.interval * self.burst)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_burst_is_immediate_and_is_allowed_again_after_a_rest() {
        let now = Instant::now();
        let mut limit = RateLimit::new(SECOND, 2, now);
        assert_eq!([now; 4].map(|now| limit.take(now).as_secs()), [0, 0, 1, 2]);
        assert_eq!([now + SECOND * 60; 3].map(|now| limit.take(now).as_secs()), [0, 0, 1]);
    }

    #[test]
    fn a_backoff_grows_to_its_limit_and_no_further() {
        let mut backoff = Backoff::default();
        let delays = Vec::from_iter((0..100).map(|_| backoff.next(SECOND)));
        assert!(delays[0] <= FIRST_DELAY);
        assert!(delays[10..].iter().all(|delay| (SECOND / 2..=SECOND).contains(delay)));
    }
}
