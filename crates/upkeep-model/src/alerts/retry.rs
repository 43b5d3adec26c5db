//! How long to wait before a failed delivery or heartbeat is tried again.

use std::time::Duration;

use upkeep_core::Backoff;

use crate::restart;

pub const BACKOFF: Backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(60) };

/// The longest `Retry-After` that is honoured, so that a wrong value cannot silence an alert.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

pub(super) fn backoff(failures: u32, jitter: &mut fastrand::Rng) -> Duration {
    restart::jittered_backoff(BACKOFF, failures, jitter)
}

pub(super) fn requested_wait(retry_after: Option<Duration>) -> Duration {
    retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)
}
