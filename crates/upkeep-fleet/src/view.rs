//! Reads all that `fleet status`, the monitor and the dashboard show of a fleet: its hosts with their
//! latest reports, and each project's rollout and history.

use std::collections::BTreeMap;
use std::rc::Rc;

use upkeep_core::RunId;
use upkeep_fleet_model::Signable;
use upkeep_fleet_model::roster::Roster;
use upkeep_fleet_model::selector::Selector;
use upkeep_fleet_model::status::{FleetStatus, Projects};

use crate::Result;
use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, Folder, RosterFeed, retry, select};

/// For a process that reads a fleet again and again. A refresh reads only what has changed.
#[derive(Debug)]
pub struct FleetView {
    folder: Folder,
    fleet: Option<Rc<Fleet>>,
    feed: Feed,
}

#[derive(Debug, Default)]
struct Feed {
    hosts: RosterFeed,
    projects: Projects,
    /// The id and the last sequence of the stream of records, when `projects` was read.
    records_read: (String, u64),
}

impl Fleet {
    /// Reads the fleet once. A selector that is given must match.
    pub async fn status(&self, selector: &Selector) -> Result<FleetStatus> {
        let read = || async {
            let mut feed = Feed::default();
            feed.refresh(self).await.map(|()| feed)
        };
        let feed = retry(read).await?;
        if !selector.is_everything() {
            select(&feed.hosts.roster, selector)?;
        }
        Ok(feed.status(self, selector))
    }
}

impl FleetView {
    /// It is empty until the first refresh.
    pub fn new(folder: Folder) -> Self {
        Self { folder, fleet: None, feed: Feed::default() }
    }

    /// Connects if need be, and returns the connection. After an error, the view is out of date.
    pub async fn refresh(&mut self) -> Result<Rc<Fleet>> {
        // Unlike the client's own reconnecting, a new attempt says why it fails.
        let fleet = match self.fleet.take().filter(|fleet| fleet.connection.ready().is_ok()) {
            Some(fleet) => fleet,
            None => Rc::new(Fleet::connect(self.folder.clone()).await?),
        };
        self.fleet = Some(fleet.clone());
        self.feed.refresh(&fleet).await?;
        Ok(fleet)
    }

    pub fn roster(&self) -> &Roster {
        &self.feed.hosts.roster
    }

    pub fn projects(&self) -> &Projects {
        &self.feed.projects
    }

    pub fn status(&self, fleet: &Fleet) -> FleetStatus {
        self.feed.status(fleet, &Selector::default())
    }
}

impl Feed {
    async fn refresh(&mut self, fleet: &Fleet) -> Result<(), NatsError> {
        let info = fleet.stream_info(StreamKind::Records).await?;
        let position = (info.id, info.last_sequence);
        if position != self.records_read {
            // A rollout's end is written to the history first, so that is read last.
            let rollouts = by_project(fleet).await?;
            self.projects = Projects { rollouts, histories: by_project(fleet).await? };
            self.records_read = position;
        }
        self.hosts.refresh(fleet).await
    }

    fn status(&self, fleet: &Fleet, selector: &Selector) -> FleetStatus {
        FleetStatus::new(fleet.settings.name.clone(), &self.hosts.roster, &self.projects, selector)
    }
}

async fn by_project<T: Signable>(fleet: &Fleet) -> Result<BTreeMap<RunId, T>, NatsError> {
    let records = fleet.list::<T>().await?.into_iter();
    Ok(records.filter_map(|(name, record)| Some((name.parse().ok()?, record))).collect())
}
