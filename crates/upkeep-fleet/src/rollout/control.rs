//! What an operator can do to a rollout that has started, from any machine with the fleet's folder.

use upkeep_core::RunId;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::rollout::{Rollout, RolloutError, RolloutState};

use crate::nats::StreamKind;
use crate::operator::{Fleet, retry};
use crate::{Error, ErrorExt, Result};

#[derive(Debug)]
pub enum Control {
    Approve,
    /// Stops waiting for the hosts in `skip`. There may be none.
    Resume {
        skip: Vec<HostName>,
    },
    Cancel,
}

/// Changes the record of the project's rollout. A driver then acts on the change.
pub async fn control(fleet: &Fleet, project: &RunId, control: &Control) -> Result<Rollout> {
    let now = retry(|| fleet.stream_info(StreamKind::Records)).await?.now;
    let change = |rollout: Option<&Rollout>| {
        let rollout = rollout.ok_or_else(|| {
            Error::refused(format!("{project} has never had a rollout"))
                .with_help("`upkeep fleet status` shows the rollouts")
        })?;
        let changed = match control {
            _ if rollout.is_finished() => Err(RolloutError::Ended(project.clone())),
            Control::Approve => rollout.approved(),
            Control::Resume { skip } if skip.is_empty() => Ok(rollout.clone()),
            Control::Resume { skip } => rollout.skipping(skip),
            Control::Cancel => rollout.cancelled(),
        };
        changed.map(|rollout| rollout.driven(now)).map_err(refusal)
    };
    fleet.update(project.as_str(), change).await
}

/// The projects whose rollouts have not finished.
pub async fn unfinished_projects(fleet: &Fleet) -> Result<Vec<RunId>> {
    let rollouts = retry(|| fleet.list::<Rollout>()).await?.into_values();
    Ok(rollouts.filter(|it| !it.is_finished()).map(|it| it.project().clone()).collect())
}

pub(super) fn refusal(error: RolloutError) -> Error {
    let help = match &error {
        RolloutError::Busy { project, state: RolloutState::AwaitingApproval } => format!(
            "`upkeep fleet approve {project}` goes on with it, and \
             `upkeep fleet cancel {project}` takes it back"
        ),
        RolloutError::Busy { project, .. } => format!(
            "`upkeep fleet resume {project}` sees it to its end, and \
             `upkeep fleet cancel {project}` takes it back"
        ),
        RolloutError::Rebuilding => "try again in a few seconds".into(),
        RolloutError::NoHostOnline => "`upkeep fleet status` shows when each last reported".into(),
        RolloutError::Ended(_) => "`upkeep fleet status` shows how it ended".into(),
        _ => "`upkeep fleet status` shows the rollout and its hosts".into(),
    };
    Error::refused(error).with_help(help)
}
