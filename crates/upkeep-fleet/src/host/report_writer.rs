//! Stores a host's reports in NATS, each by compare-and-swap on the one before.
//!
//! A swap that fails shows that NATS has lost its storage, or that a clone of the machine is writing
//! too. Of a machine and its clone, the one that is reporting keeps the host's name, and the other
//! may take the name only after a silence.

use std::time::{Duration, Instant};

use upkeep_client_core::now;
use upkeep_core::Timestamp;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::report::Report;
use upkeep_fleet_model::roster::silence_limit;

use crate::nats::codec::{self, CodecError};
use crate::nats::{Connection, Expect, NatsError, Stored, Stream, StreamKind};
use crate::settings::Settings;

#[derive(Debug)]
pub struct ReportWriter {
    stream: Stream,
    subject: String,
    silence_limit: Duration,
    /// The sequence of the report that NATS is thought to have, or 0 for none.
    sequence: u64,
    has_written: bool,
    /// When NATS stored the latest report of a clone, and when this writer first read that report.
    clone_report: Option<(Timestamp, Instant)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Written {
    /// The report has replaced the one that was expected.
    InSequence,
    /// The report is stored, but NATS did not have the one before. It may have lost more.
    AfterGap,
    /// The report is not stored, because a clone is reporting as this host.
    Contested,
}

impl ReportWriter {
    pub fn new(connection: &Connection, settings: &Settings, host: &HostName) -> Self {
        Self {
            stream: connection.stream(StreamKind::Hosts),
            subject: connection.subjects.report(host),
            silence_limit: silence_limit(settings.heartbeat()),
            sequence: 0,
            has_written: false,
            clone_report: None,
        }
    }

    /// Stores `report`, without its last runs if it is too large for one message.
    pub async fn write(&mut self, report: &Report) -> Result<Written, NatsError> {
        match self.swap(report).await {
            Err(NatsError::Conflict) => {}
            swapped => return swapped.map(|()| Written::InSequence),
        }
        if self.is_contested(report).await? {
            return Ok(Written::Contested);
        }
        self.swap(report).await.map(|()| Written::AfterGap)
    }

    /// Whether a clone of the machine that made `own` is reporting as this host.
    pub async fn is_contested(&mut self, own: &Report) -> Result<bool, NatsError> {
        let stored = self.stream.last(&self.subject).await?;
        let of_clone = stored.as_ref().filter(|stored| is_from_clone(stored, own));
        if of_clone.is_some_and(|stored| self.is_recent(stored.at)) {
            return Ok(true);
        }
        self.sequence = stored.map_or(0, |stored| stored.sequence);
        Ok(false)
    }

    /// Whether a clone's report, which NATS stored at `stored_at`, is too recent to replace.
    fn is_recent(&mut self, stored_at: Timestamp) -> bool {
        self.clone_report.take_if(|(known, _)| *known != stored_at);
        let (_, first_read) = self.clone_report.get_or_insert((stored_at, Instant::now()));
        // After a reboot, a machine's own last report looks like a clone's. The clock spares it the
        // wait, but may be wrong, so it is not trusted once a report of this writer was replaced.
        let is_old_by_clock = !self.has_written && now().since(stored_at) > self.silence_limit;
        !is_old_by_clock && first_read.elapsed() <= self.silence_limit
    }

    async fn swap(&mut self, report: &Report) -> Result<(), NatsError> {
        let (payload, condition) = (encode_to_fit(report)?, Expect::Last(self.sequence));
        self.sequence = self.stream.write_payload(&self.subject, payload, condition).await?;
        self.has_written = true;
        Ok(())
    }
}

fn is_from_clone(stored: &Stored, own: &Report) -> bool {
    stored.decode::<Report>().is_ok_and(|other| {
        let is_same_host = other.member == own.member && other.home == own.home;
        is_same_host && other.writer != own.writer && !other.has_left
    })
}

/// Leaves out the last runs until the report fits in a message, and says so in the report.
fn encode_to_fit(report: &Report) -> Result<Vec<u8>, CodecError> {
    let mut encoded = codec::encode(report);
    let mut kept = report.runs.len();
    while matches!(encoded, Err(CodecError::TooLarge)) && kept > 0 {
        kept /= 2;
        let mut shorter = report.clone();
        shorter.runs.truncate(kept);
        let left_out = upkeep_text::count(report.runs.len() - kept, "run");
        shorter.unreadable.push(format!("{left_out} did not fit in the host's report"));
        encoded = codec::encode(&shorter);
    }
    encoded
}

#[cfg(test)]
mod tests {
    use upkeep_core::{Cursor, RunState};

    use super::*;

    #[test]
    fn a_report_that_is_too_large_leaves_out_runs_and_says_so() {
        let cursor = Cursor::new("shop".parse().unwrap(), 0);
        let mut run = RunState::default().status(cursor, None, Timestamp::default());
        run.impaired = Some(std::iter::repeat_with(fastrand::alphanumeric).take(400_000).collect());
        let report = Report { runs: vec![run; 4], ..Report::default() };

        let stored: Report = codec::decode(&encode_to_fit(&report).unwrap()).unwrap();
        assert_eq!(stored.runs.len(), 2);
        assert_eq!(stored.unreadable, ["2 runs did not fit in the host's report"]);
    }
}
