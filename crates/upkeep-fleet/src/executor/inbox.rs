//! Reads a host's orders from NATS, and passes on those that an operator has signed for this host.
//!
//! NATS keeps the latest order for each project, and an *index* that lists those projects. The
//! subscription only says when to read, since it misses whatever is sent during a reconnect.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout_at};
use upkeep_core::{RunId, Timestamp};
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::order::IssuedOrder;

use super::{MAX_PROJECTS, Reporter};
use crate::host::HostContext;
use crate::nats::{Connection, NatsError, Stored, StreamKind};

/// The subscription gets an order before NATS has stored it, so a read is repeated after these.
const DELAYS_AFTER_NOTICE: [Duration; 4] = [
    Duration::from_millis(20),
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_secs(2),
];

/// How many heartbeats pass between reads while nothing happens.
const IDLE_HEARTBEATS: u32 = 4;

/// How often to look whether the client has reconnected. That asks NATS for nothing.
const RECONNECT_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Inbox<'a> {
    context: &'a HostContext,
    connection: &'a Connection,
    reporter: &'a Reporter,
    arrivals: mpsc::Sender<IssuedOrder>,
    /// The sequence and time of the last message that was read for each project.
    last_read: BTreeMap<RunId, (u64, Timestamp)>,
}

impl<'a> Inbox<'a> {
    pub fn new(
        context: &'a HostContext,
        connection: &'a Connection,
        reporter: &'a Reporter,
        arrivals: mpsc::Sender<IssuedOrder>,
    ) -> Self {
        Self { context, connection, reporter, arrivals, last_read: BTreeMap::new() }
    }

    /// Never returns.
    pub async fn run(mut self) {
        let heartbeat = self.context.settings.heartbeat();
        let mut notices = self.subscribe().await;
        let mut delays = DELAYS_AFTER_NOTICE[..0].iter();
        loop {
            let connects = self.connects();
            let idle_delay = match self.read().await {
                Ok(()) => heartbeat * IDLE_HEARTBEATS,
                Err(_) => heartbeat,
            };
            let mut deadline = Instant::now() + delays.next().copied().unwrap_or(idle_delay);
            while Instant::now() < deadline && self.connects() == connects {
                let next_look = deadline.min(Instant::now() + RECONNECT_POLL_INTERVAL);
                match timeout_at(next_look, notices.next()).await {
                    Ok(Some(_)) => {
                        delays = DELAYS_AFTER_NOTICE[1..].iter();
                        deadline = deadline.min(Instant::now() + DELAYS_AFTER_NOTICE[0]);
                    }
                    Ok(None) => {
                        sleep(RECONNECT_POLL_INTERVAL).await;
                        notices = self.subscribe().await;
                    }
                    Err(_elapsed) => {}
                }
            }
        }
    }

    async fn subscribe(&self) -> Subscriber {
        loop {
            let subject = self.connection.subjects.orders(&self.context.member.name);
            match self.connection.subscribe(subject).await {
                Ok(notices) => return notices,
                Err(_) => sleep(RECONNECT_POLL_INTERVAL).await,
            }
        }
    }

    fn connects(&self) -> u64 {
        self.connection.client.statistics().connects.load(Ordering::Relaxed)
    }

    async fn read(&mut self) -> Result<(), NatsError> {
        let (subjects, host) = (self.connection.subjects, &self.context.member.name);
        let stream = self.connection.stream(StreamKind::Orders);
        let index = stream.last(&subjects.order_index(host)).await?;
        let projects: BTreeSet<RunId> = index.and_then(|it| it.decode().ok()).unwrap_or_default();
        // The index is not signed, so it must not be able to make this grow without a limit.
        let projects = Vec::from_iter(projects.into_iter().take(MAX_PROJECTS));
        self.last_read.retain(|project, _| projects.binary_search(project).is_ok());
        for project in projects {
            let Some(stored) = stream.last(&subjects.order(host, &project)).await? else {
                continue;
            };
            // A replica that is behind has a lower sequence and an earlier time. After a wipe, only
            // the sequence is lower.
            let is_new =
                |(sequence, at): &(u64, Timestamp)| stored.sequence > *sequence || stored.at > *at;
            if self.last_read.get(&project).is_none_or(is_new) {
                self.last_read.insert(project.clone(), (stored.sequence, stored.at));
                if let Some(issued) = self.check(&project, &stored) {
                    let _ = self.arrivals.send(issued).await;
                }
            }
        }
        Ok(())
    }

    /// `None` if the order is refused, or is for an earlier host that had this name.
    fn check(&self, project: &RunId, stored: &Stored) -> Option<IssuedOrder> {
        let (member, verifier) = (&self.context.member, self.context.settings.verifier());
        // What has no signature at all is refused in the same words as what has a wrong one.
        let signed: Signed = stored.decode().unwrap_or_default();
        let cause = match verifier.verify::<IssuedOrder>(&signed) {
            Err(error) => error.to_string(),
            Ok(IssuedOrder { order, .. })
                if (&order.host, &order.project) != (&member.name, project) =>
            {
                format!("it was signed for {} on {}", order.project, order.host)
            }
            Ok(issued) => return (issued.user_key == member.user_key).then_some(issued),
        };
        self.reporter.refuse(None, format!("{project}: {cause}"));
        None
    }
}
