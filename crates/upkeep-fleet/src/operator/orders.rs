//! Signs orders and stores them for their hosts, and finds the highest generation that hosts know.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};
use upkeep_core::RunId;
use upkeep_fleet_model::order::{Generation, IssuedGeneration, IssuedOrder, Order};
use upkeep_fleet_model::roster::Roster;
use upkeep_fleet_model::{HostName, Signed};

use super::Fleet;
use crate::nats::{Expect, NatsError, StreamKind};

const CONCURRENT_SENDS: usize = 32;

impl Fleet {
    /// Stores each order, unless NATS has it or a later one already, so a repeat is harmless. An
    /// order to a host that is not in `roster`, as after it was revoked, is dropped.
    pub async fn send_orders(&self, roster: &Roster, orders: Vec<Order>) -> Result<(), NatsError> {
        if orders.is_empty() {
            return Ok(());
        }
        self.stream_info(StreamKind::Orders).await?;
        let issued = orders.into_iter().filter_map(|order| {
            let user_key = roster.host(&order.host)?.member.user_key.clone();
            let (project, generation) = (order.project.clone(), order.generation);
            let proof = self.signer.sign(&IssuedGeneration { project, generation });
            Some(IssuedOrder { order, user_key, proof })
        });
        let sends = stream::iter(issued).map(|issued| self.send_order(issued));
        sends.buffer_unordered(CONCURRENT_SENDS).try_collect().await
    }

    async fn send_order(&self, issued: IssuedOrder) -> Result<(), NatsError> {
        let Order { host, project, generation, .. } = &issued.order;
        self.add_to_index(host, project).await?;
        let stream = self.connection.stream(StreamKind::Orders);
        let subject = self.connection.subjects.order(host, project);
        let last = stream.last_from_leader(&subject).await?;
        let signed = last.as_ref().and_then(|last| last.decode::<Signed>().ok());
        let stored = signed.and_then(|signed| self.verifier.verify::<IssuedOrder>(&signed).ok());
        let is_needless = stored.is_some_and(|stored| {
            let is_for_same =
                stored.user_key == issued.user_key && stored.order.project == *project;
            is_for_same && stored.order.generation >= *generation
        });
        if !is_needless {
            let expect = Expect::Last(last.map_or(0, |last| last.sequence));
            stream.write(&subject, &self.signer.sign(&issued), expect).await?;
        }
        Ok(())
    }

    /// The index is a set of project names, from which a host knows which orders to read.
    async fn add_to_index(&self, host: &HostName, project: &RunId) -> Result<(), NatsError> {
        let stream = self.connection.stream(StreamKind::Orders);
        let subject = self.connection.subjects.order_index(host);
        let last = stream.last_from_leader(&subject).await?;
        let mut projects: BTreeSet<RunId> =
            last.as_ref().and_then(|last| last.decode().ok()).unwrap_or_default();
        if projects.insert(project.clone()) {
            let expect = Expect::Last(last.map_or(0, |last| last.sequence));
            stream.write(&subject, &projects, expect).await?;
        }
        Ok(())
    }

    /// The highest generation of `project` that any host's report proves an operator to have used.
    pub fn highest_reported_generation(&self, roster: &Roster, project: &RunId) -> Generation {
        let statuses = roster.reports.values().filter_map(|it| it.report.orders.get(project));
        let proofs = BTreeSet::from_iter(statuses.map(|status| &status.proof));
        let issued = proofs.into_iter().flat_map(|it| self.verifier.verify::<IssuedGeneration>(it));
        issued.filter(|it| it.project == *project).map(|it| it.generation).max().unwrap_or_default()
    }
}
