//! Whether a watch is in contact with NATS, and so whether what it knows of the hosts is current.

use std::time::Duration;

use tokio::time::Instant;
use upkeep_fleet_model::roster::silence_limit;

/// How long a host may take to reconnect and to retry its report, once NATS is back.
const RECONNECT_TIME: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(super) struct Contact {
    heartbeat: Duration,
    /// When the present outage began, if there is one.
    lost_at: Option<Instant>,
    last_failure: Option<Instant>,
}

impl Contact {
    /// `heartbeat` is how often a host reports.
    pub(super) fn new(heartbeat: Duration) -> Self {
        Self { heartbeat, lost_at: None, last_failure: None }
    }

    pub(super) fn failed(&mut self, now: Instant) {
        self.lost_at.get_or_insert(now);
        self.last_failure = Some(now);
    }

    pub(super) fn succeeded(&mut self) {
        self.lost_at = None;
    }

    /// For how long NATS has not answered. `None` if it does.
    pub(super) fn outage(&self, now: Instant) -> Option<Duration> {
        self.lost_at.map(|lost_at| now - lost_at)
    }

    /// Whether an old report is its host's fault. No host could report while NATS was away.
    pub(super) fn have_hosts_had_time(&self, now: Instant) -> bool {
        let needed = silence_limit(self.heartbeat) + RECONNECT_TIME;
        self.last_failure.is_none_or(|failure| now - failure > needed)
    }
}
