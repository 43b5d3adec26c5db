//! The model's two clocks. The model reads no clock itself, so every call is given the time.

use std::ops::Add;
use std::time::Duration;

use upkeep_core::Timestamp;

/// A reading of the monotonic clock. Unlike `std::time::Instant`, a test can make one up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Duration);

impl Moment {
    /// The time from `earlier` to `self`, or zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(duration))
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Now {
    /// Monotonic time, for deadlines.
    pub moment: Moment,
    /// Wall-clock time, for timestamps and schedules. It may jump forwards or backwards.
    pub wall: Timestamp,
}
