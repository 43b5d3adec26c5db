//! Reads the fleet's hosts and rollouts for a watch, again and again. It runs as a task of its own,
//! so that reading the reports of many hosts does not delay an event.

use std::rc::Rc;
use std::time::Duration;

use async_nats::Subscriber;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use upkeep_fleet_model::rollout::{Rollout, RolloutProgress};
use upkeep_fleet_model::roster::Roster;

use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, RosterFeed, retry};

/// The least and the most time between two surveys. A change of a record cuts the wait short.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Surveyor {
    fleet: Rc<Fleet>,
    /// Has a message for each record, such as a rollout's, that NATS stores.
    stored_records: Subscriber,
    hosts: RosterFeed,
    rollouts: Vec<Rollout>,
}

/// The surveyor, back from its task. After a failure, what it knows is out of date.
#[derive(Debug)]
pub(super) struct Survey {
    pub(super) surveyor: Surveyor,
    pub(super) outcome: Result<(), NatsError>,
}

impl Surveyor {
    /// Makes the first survey.
    pub(super) async fn start(fleet: Rc<Fleet>) -> Result<Self, NatsError> {
        retry(|| async {
            let subject = fleet.connection.subjects.stored(StreamKind::Records);
            let mut surveyor = Self {
                stored_records: fleet.connection.subscribe(subject).await?,
                fleet: Rc::clone(&fleet),
                hosts: RosterFeed::default(),
                rollouts: Vec::new(),
            };
            surveyor.read().await.map(|()| surveyor)
        })
        .await
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.hosts.roster
    }

    /// The latest rollout of each project. A driver's silence counts only if NATS `is_steady`.
    pub(super) fn rollouts(&self, is_steady: bool) -> Vec<RolloutProgress> {
        let progress = |rollout: &Rollout| match is_steady {
            true => rollout.progress_at(self.roster()),
            false => rollout.progress(),
        };
        self.rollouts.iter().map(progress).collect()
    }

    /// Waits until the next survey is due, and makes it.
    pub(super) async fn survey_again(mut self) -> Survey {
        sleep(MIN_INTERVAL).await;
        // The survey is made whether or not a record has changed.
        let _ = timeout(MAX_INTERVAL - MIN_INTERVAL, self.stored_records.next()).await;
        while let Some(Some(_)) = self.stored_records.next().now_or_never() {}
        let outcome = self.read().await;
        Survey { surveyor: self, outcome }
    }

    async fn read(&mut self) -> Result<(), NatsError> {
        self.hosts.refresh(&self.fleet).await?;
        self.rollouts = self.fleet.list::<Rollout>().await?.into_values().collect();
        Ok(())
    }
}
