//! What a rollout would do, for `--dry-run`: its hosts in order, each with the host's own plan.

use futures_util::{StreamExt, stream};
use serde::Serialize;
use upkeep_core::RunId;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::order::{HostPlan, Order};
use upkeep_fleet_model::rollout::{HostState, Rollout};

use crate::ErrorExt;
use crate::operator::Fleet;
use crate::query::{self, Answer, Query};

const CONCURRENT_QUERIES: usize = 32;

#[derive(Debug, Serialize)]
pub struct Preview {
    pub project: RunId,
    /// In the order in which they would be changed.
    pub hosts: Vec<PlannedHost>,
    /// The chosen hosts that are unreachable.
    pub skipped: Vec<HostName>,
}

#[derive(Debug, Serialize)]
pub struct PlannedHost {
    pub name: HostName,
    /// 0 for the canary. The batches count from 1.
    pub batch: usize,
    #[serde(flatten)]
    pub plan: HostPlan,
}

impl Preview {
    /// `rollout` has just been made, and is not written.
    pub(super) async fn of(fleet: &Fleet, rollout: &Rollout) -> Self {
        let batches = rollout.planned_batches();
        let has_canary = rollout.request().pace.canary.of(batches.concat().len()) > 0;
        let numbered = (usize::from(!has_canary)..).zip(batches);
        let hosts =
            numbered.flat_map(|(batch, names)| names.into_iter().map(move |it| (batch, it)));
        let plans = stream::iter(hosts).map(|(batch, name)| async move {
            PlannedHost {
                name: name.clone(),
                batch,
                plan: plan(fleet, rollout.order_for(name)).await,
            }
        });
        let skipped =
            rollout.progress().hosts.into_iter().filter(|it| it.state == HostState::Skipped);
        Self {
            project: rollout.project().clone(),
            hosts: plans.buffered(CONCURRENT_QUERIES).collect().await,
            skipped: skipped.map(|host| host.name).collect(),
        }
    }

    /// Whether every host that was asked has a plan.
    pub fn is_ok(&self) -> bool {
        self.hosts.iter().all(|host| host.plan.error.is_none())
    }
}

async fn plan(fleet: &Fleet, order: Order) -> HostPlan {
    let host = order.host.clone();
    let error = match query::ask(fleet, &host, Query::Plan(order)).await {
        Ok(Answer::Plan(plan)) => return plan,
        Ok(_) => query::unexpected_answer(),
        Err(error) => error,
    };
    HostPlan { changes: None, error: Some(error.message().into()) }
}
