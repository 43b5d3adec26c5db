//! Sleeps until NATS has stored something that matters to one project's rollout: the rollout's
//! record, or the report of a host that the rollout is waiting for.
//!
//! A notice may be lost, as during a reconnect. So a sleep also ends after a while without one.

use std::collections::BTreeSet;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::stream::{SelectAll, select_all};
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use upkeep_core::RunId;
use upkeep_fleet_model::Signable;
use upkeep_fleet_model::rollout::Rollout;

use crate::nats::{NatsError, StreamKind, name_in};
use crate::operator::Fleet;

const MAX_SLEEP: Duration = Duration::from_secs(2);

/// Lets the notices of a batch of hosts gather, so that they cause one read between them.
const GATHER_DELAY: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Notices {
    subscribers: SelectAll<Subscriber>,
    project: RunId,
}

impl Notices {
    /// `kinds` are the streams to hear from: the records, and perhaps the hosts.
    pub async fn subscribe(
        fleet: &Fleet,
        project: &RunId,
        kinds: &[StreamKind],
    ) -> Result<Self, NatsError> {
        let (connection, mut subscribers) = (&fleet.connection, Vec::new());
        for kind in kinds {
            subscribers.push(connection.subscribe(connection.subjects.stored(*kind)).await?);
        }
        Ok(Self { subscribers: select_all(subscribers), project: project.clone() })
    }

    /// `hosts` are the names of the hosts whose reports matter.
    pub async fn wait(&mut self, hosts: &BTreeSet<String>) {
        let _ = timeout(MAX_SLEEP, self.next_that_matters(hosts)).await;
        sleep(GATHER_DELAY).await;
        while let Some(Some(_)) = self.subscribers.next().now_or_never() {}
    }

    async fn next_that_matters(&mut self, hosts: &BTreeSet<String>) {
        while let Some(notice) = self.subscribers.next().await {
            // A subject ends in `record.KIND.NAME` or in `host.NAME.report`.
            let [stream, first, second] =
                [0, 1, 2].map(|skipped| name_in(&notice.subject, skipped).unwrap_or_default());
            let matters = match stream.as_str() {
                "record" => first == Rollout::KIND && second == self.project.as_str(),
                _ => hosts.contains(&first),
            };
            if matters {
                return;
            }
        }
        // The connection has closed for good, which the next read reports.
        std::future::pending().await
    }
}
