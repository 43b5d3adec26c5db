//! Starts a rollout: checks that the project is free and that the hosts exist, uploads the artifact,
//! and writes the rollout's record.

use std::time::Duration;

use upkeep_core::upgrade::Version;
use upkeep_core::{NodeName, RunId};
use upkeep_fleet_model::history::{History, RollbackError};
use upkeep_fleet_model::order::Action;
use upkeep_fleet_model::rollout::{Facts, Pace, Rollout, RolloutError, RolloutRequest};
use upkeep_fleet_model::roster::Roster;
use upkeep_fleet_model::selector::Selector;

use super::control::refusal;
use super::preview::Preview;
use crate::operator::{Fleet, retry, select};
use crate::{Error, ErrorExt, Result};

const REBUILD_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// A rollout that could start now, and whose action is yet to be given.
#[derive(Debug)]
pub struct Draft<'a> {
    fleet: &'a Fleet,
    project: RunId,
    selector: Selector,
    pace: Pace,
    token: String,
    roster: Roster,
    previous: Option<Rollout>,
    history: History,
}

impl<'a> Draft<'a> {
    /// Is refused if the project has a rollout already, or if `selector` chooses no host.
    pub async fn new(
        fleet: &'a Fleet,
        project: RunId,
        selector: Selector,
        pace: Pace,
    ) -> Result<Self> {
        let token = format!("{:032x}", fastrand::u128(..));
        let (roster, previous, history) = Default::default();
        let mut draft = Self { fleet, project, selector, pace, token, roster, previous, history };
        draft.refresh().await?;
        select(&draft.roster, &draft.selector)?;
        if let Some(active) = draft.previous.as_ref().filter(|it| !it.is_finished()) {
            let busy = RolloutError::Busy { project: draft.project, state: active.state() };
            return Err(refusal(busy));
        }
        Ok(draft)
    }

    /// The action that takes the chosen hosts back to `to`, or else to their last good version.
    pub fn rollback(&self, release: &NodeName, to: Option<&Version>) -> Result<Action> {
        let deployed = self.history.releases();
        if !deployed.contains(release) {
            let help = match upkeep_text::list(deployed) {
                names if names.is_empty() => "name the project with --file or --run".into(),
                names => format!("choose from {names}"),
            };
            let project = &self.project;
            let message = format!("the fleet has deployed no release `{release}` of {project}");
            return Err(Error::refused(message).with_help(help));
        }
        let members = self.roster.select(&self.selector).map(|host| host.member);
        self.history.rollback(release, to, members).map_err(|error| {
            let help = match error {
                RollbackError::NoEarlierVersion { .. } => "`--to VERSION` names one that it has",
                RollbackError::VersionsDiffer(..) => {
                    "choose hosts with --on, or a version with --to"
                }
                RollbackError::ConfigsDiffer(..) | RollbackError::NoHosts => {
                    "choose hosts with --on"
                }
            };
            Error::refused(error).with_help(help)
        })
    }

    /// Changes nothing.
    pub async fn preview(mut self, action: Action) -> Result<Preview> {
        self.refresh().await?;
        let rollout = self.rollout_after(&action, self.previous.as_ref())?;
        Ok(Preview::of(self.fleet, &rollout).await)
    }

    /// Writes the rollout's record. No host gets an order until a driver reads the record.
    pub async fn start(mut self, action: Action) -> Result<Rollout> {
        let fleet = self.fleet;
        self.refresh().await?;
        self.rollout_after(&action, self.previous.as_ref())?;
        // A new upload replaces a stored copy that has been damaged. A rollback may be urgent, so
        // the driver uploads its artifact only if that is missing.
        let is_rollback = matches!(action, Action::Rollback { .. });
        if let Some(artifact) = action.artifact().filter(|_| !is_rollback) {
            retry(|| fleet.upload_artifact(artifact)).await?;
            self.refresh().await?;
        }
        fleet.update(self.project.as_str(), |previous| self.rollout_after(&action, previous)).await
    }

    /// The rollout that would follow `previous`.
    fn rollout_after(&self, action: &Action, previous: Option<&Rollout>) -> Result<Rollout> {
        let request = RolloutRequest {
            token: self.token.clone(),
            project: self.project.clone(),
            action: action.clone(),
            selector: self.selector.clone(),
            pace: self.pace,
        };
        let facts = facts(self.fleet, &self.project, &self.roster, &self.history);
        Rollout::start(request, previous, &facts).map_err(refusal)
    }

    /// Reads the records and the hosts. Just after a wipe, it waits for the hosts to report again.
    async fn refresh(&mut self) -> Result<()> {
        let (fleet, name) = (self.fleet, self.project.as_str());
        self.previous = retry(|| fleet.read(name)).await?.value;
        self.history = retry(|| fleet.read(name)).await?.value.unwrap_or_default();
        loop {
            self.roster = fleet.roster().await?;
            if !self.roster.is_rebuilding() {
                return Ok(());
            }
            tokio::time::sleep(REBUILD_POLL_INTERVAL).await;
        }
    }
}

pub(super) fn facts<'a>(
    fleet: &Fleet,
    project: &RunId,
    roster: &'a Roster,
    history: &'a History,
) -> Facts<'a> {
    Facts { roster, history, highest_reported: fleet.highest_reported_generation(roster, project) }
}
