//! Sends orders, after making sure that the object store has the artifacts that they name.
//!
//! A *catch-up* is the order that brings a host that missed some rollouts to where those left the
//! other hosts.

use std::collections::BTreeMap;

use upkeep_fleet_model::history::History;
use upkeep_fleet_model::order::{Action, Artifact, Order};
use upkeep_fleet_model::rollout::Rollout;
use upkeep_fleet_model::roster::{Host, Roster};

use crate::Result;
use crate::nats::NatsError;
use crate::operator::{Fleet, retry};

pub(super) async fn deliver(
    fleet: &Fleet,
    roster: &Roster,
    orders: Vec<Order>,
) -> Result<(), NatsError> {
    ensure_artifacts(fleet, orders.iter().flat_map(|order| artifacts_of(&order.action))).await?;
    fleet.send_orders(roster, orders).await
}

impl Fleet {
    /// Sends the catch-ups that are due, for every project. A repeat is harmless.
    pub async fn send_catch_ups(&self, roster: &Roster) -> Result<()> {
        Ok(retry(|| send_catch_ups(self, roster)).await?)
    }
}

async fn send_catch_ups(fleet: &Fleet, roster: &Roster) -> Result<(), NatsError> {
    // A rollout writes its history before it finishes, so the histories are read second.
    let rollouts = fleet.list::<Rollout>().await?;
    let is_rebuilding = roster.is_rebuilding();
    let may_yet_report =
        |host: Host<'_>| is_rebuilding && host.has_joined() && host.last_report.is_none();
    for (project, history) in fleet.list::<History>().await? {
        let mut orders = history.catch_up_orders(roster, rollouts.get(&project));
        orders.retain(|order| !roster.host(&order.host).is_some_and(may_yet_report));
        deliver(fleet, roster, orders).await?;
        // NATS may have lost an artifact after a host accepted its catch-up.
        if is_any_host_catching_up(roster, &project, &history) {
            ensure_artifacts(fleet, history.artifacts()).await?;
        }
    }
    Ok(())
}

fn is_any_host_catching_up(roster: &Roster, project: &str, history: &History) -> bool {
    let reports = roster.hosts().filter_map(|host| host.current_report());
    reports.flat_map(|report| &report.orders).any(|(name, status)| {
        let is_catch_up = name.as_str() == project && status.generation == history.generation();
        is_catch_up && status.outcome.is_none()
    })
}

/// An artifact that this operator has no copy of is left to the operator who has one.
async fn ensure_artifacts<'a>(
    fleet: &Fleet,
    artifacts: impl Iterator<Item = &'a Artifact>,
) -> Result<(), NatsError> {
    let distinct = BTreeMap::from_iter(artifacts.map(|artifact| (&artifact.sha256, artifact)));
    for artifact in distinct.into_values() {
        fleet.ensure_artifact(artifact).await?;
    }
    Ok(())
}

fn artifacts_of(action: &Action) -> Vec<&Artifact> {
    match action {
        Action::CatchUp(catch_up) => {
            let releases = catch_up.goals.iter().filter_map(|goal| goal.release.as_ref());
            releases.filter_map(|release| release.artifact.as_ref()).collect()
        }
        _ => Vec::from_iter(action.artifact()),
    }
}
