//! Decides when the agent reports: at once after a change, within a rate limit, and otherwise at
//! each heartbeat. A report's fate also tells the agent whether NATS has lost anything.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, sleep_until};
use upkeep_fleet_model::report::Report;

use super::observer::Observation;
use super::pace::{Backoff, RateLimit};
use crate::events::Signal;
use crate::executor::OrdersStatus;
use crate::host::link::{Link, LinkRecorder, Obstacle};
use crate::host::{HostContext, ReportWriter, Written, claim};
use crate::nats::Connection;
use crate::{Error, ErrorExt};

/// Each report is a synced write on every server, so a service in a crash loop must not cause many.
const REPORT_INTERVAL: Duration = Duration::from_millis(250);
const REPORT_BURST: u32 = 8;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// How much older than two heartbeats an observation may be. A hung daemon delays each by seconds.
const OBSERVATION_DELAY: Duration = Duration::from_secs(10);

/// A NATS that the fleet does not run keeps a revoked host connected, so the agent looks for itself.
const HEARTBEATS_PER_CLAIM: u32 = 12;

/// What a report is made of.
pub(super) struct Sources {
    pub home: watch::Receiver<Option<Observation>>,
    pub orders: watch::Receiver<OrdersStatus>,
}

pub(super) struct Reporter<'a> {
    host: &'a HostContext,
    connection: &'a Connection,
    writer: ReportWriter,
    link: &'a LinkRecorder,
    sources: Sources,
    signals: mpsc::UnboundedSender<Signal>,
    /// How many times the client had connected at the last report. 0 before the first.
    connects: u64,
    /// When to check next that this home is still the host.
    claim_due: Instant,
}

impl<'a> Reporter<'a> {
    pub fn new(
        host: &'a HostContext,
        connection: &'a Connection,
        writer: ReportWriter,
        link: &'a LinkRecorder,
        sources: Sources,
        signals: mpsc::UnboundedSender<Signal>,
    ) -> Self {
        let (connects, claim_due) = (0, Instant::now());
        Self { host, connection, writer, link, sources, signals, connects, claim_due }
    }

    /// Returns only when the agent must exit.
    pub async fn run(&mut self) -> Error {
        let mut rate = RateLimit::new(REPORT_INTERVAL, REPORT_BURST, Instant::now());
        let mut backoff = Backoff::default();
        loop {
            // The first observation counts as a change, so this waits only at the start.
            let observed = self.sources.home.wait_for(Option::is_some).await.is_ok();
            if !observed || self.sources.home.has_changed().is_err() {
                return Error::failed("the agent cannot follow the journals");
            }
            let next_heartbeat = Instant::now() + self.host.settings.heartbeat();
            match self.report().await {
                Ok(()) => {
                    self.link.record(Link::Online);
                    backoff = Backoff::default();
                    tokio::select! {
                        () = sleep_until(next_heartbeat.into()) => {}
                        () = self.sources.changed() => sleep(rate.take(Instant::now())).await,
                    }
                }
                Err(obstacle) if obstacle.excludes_home() => return obstacle.into_error(self.host),
                Err(obstacle) => {
                    // While the connection is down, a better cause may have been recorded.
                    if self.connection.ready().is_ok() || !self.link.is_offline() {
                        self.link.record(Link::Offline(obstacle));
                    }
                    sleep(backoff.next(MAX_RETRY_DELAY)).await;
                }
            }
        }
    }

    /// Stores one report, and makes again whatever else NATS may have lost.
    pub async fn report(&mut self) -> Result<(), Obstacle> {
        self.connection.ready()?;
        let report = self.sources.make_report(self.host).ok_or(Obstacle::Stalled)?;
        let written = self.writer.write(&report).await?;
        if written == Written::Contested {
            return Err(Obstacle::Cloned);
        }
        let connects = self.connection.client.statistics().connects.load(Ordering::Relaxed);
        if written == Written::AfterGap || connects != self.connects {
            (self.connects, self.claim_due) = (connects, Instant::now());
            // The receiver is gone only when the agent is ending.
            let _ = self.signals.send(Signal::Resync);
        }
        // A claim that cannot be checked stays due, and does not make the stored report a failure.
        if self.claim_due <= Instant::now()
            && let Ok(standing) = claim::claim(self.host, self.connection).await
        {
            standing.require()?;
            self.claim_due = Instant::now() + self.host.settings.heartbeat() * HEARTBEATS_PER_CLAIM;
        }
        Ok(())
    }
}

impl Sources {
    /// Waits for a change that no report has had.
    async fn changed(&mut self) {
        tokio::select! {
            _ = self.home.changed() => {}
            Ok(()) = self.orders.changed() => {}
        }
    }

    /// `None` if the latest observation is old, as on a hung disk: it may no longer be true.
    fn make_report(&mut self, host: &HostContext) -> Option<Report> {
        let max_age = host.settings.heartbeat() * 2 + OBSERVATION_DELAY;
        let home = self.home.borrow_and_update().clone();
        let Observation { driver, runs, unreadable, .. } =
            home.filter(|home| home.made_at.elapsed() <= max_age)?;
        let status = self.orders.borrow_and_update();
        let (orders, refused) = (status.orders.clone(), status.refused.clone());
        Some(Report { driver, runs, unreadable, orders, refused, ..host.empty_report() })
    }
}
