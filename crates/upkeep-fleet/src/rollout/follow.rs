//! Follows a rollout's record for a command that waits, and keeps the *driver* running: the task
//! that advances the record.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use upkeep_core::RunId;
use upkeep_fleet_model::rollout::{Rollout, RolloutProgress};

use super::notices::Notices;
use super::task::{DriverState, DriverTask};
use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, retry};
use crate::{Error, ErrorExt, Result, runtime};

const DRIVER_CHECK_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub enum Update {
    Progress(RolloutProgress),
    /// The record cannot be read for now. The rollout goes on when NATS is back.
    NatsAway(NatsError),
    /// The driver has failed, and will be run again. It has its log in this run.
    DriverFailed(RunId),
    /// A person has stopped this machine's driver.
    DriverStopped,
}

#[derive(Debug)]
pub struct Follower<'a> {
    fleet: &'a Fleet,
    task: DriverTask,
    notices: Notices,
    /// The last progress that was returned.
    progress: RolloutProgress,
    /// The trouble that has been reported, and that has not been seen to pass.
    is_nats_away: bool,
    has_driver_failed: bool,
    last_driver_check: Instant,
}

impl<'a> Follower<'a> {
    /// `progress` is what the caller knows already, and `task` has been started.
    pub async fn new(
        fleet: &'a Fleet,
        task: DriverTask,
        progress: RolloutProgress,
    ) -> Result<Self> {
        let subscribe = || Notices::subscribe(fleet, &progress.project, &[StreamKind::Records]);
        let notices = retry(subscribe).await?;
        let (is_nats_away, has_driver_failed) = (false, false);
        let last_driver_check = Instant::now();
        Ok(Self {
            fleet,
            task,
            notices,
            progress,
            is_nats_away,
            has_driver_failed,
            last_driver_check,
        })
    }

    /// Waits until there is something new to say.
    pub async fn next(&mut self) -> Result<Update> {
        loop {
            if let Some(update) = self.read_record().await? {
                return Ok(update);
            }
            if let Some(update) = self.check_driver().await? {
                return Ok(update);
            }
            self.notices.wait(&BTreeSet::new()).await;
        }
    }

    async fn read_record(&mut self) -> Result<Option<Update>> {
        let RolloutProgress { project, generation, .. } = &self.progress;
        let rollout = match self.fleet.read::<Rollout>(project.as_str()).await {
            Ok(record) => record.value.filter(|rollout| rollout.generation() == *generation),
            Err(NatsError::Conflict) => return Ok(None),
            Err(error) if error.is_temporary() => {
                let was_away = std::mem::replace(&mut self.is_nats_away, true);
                return Ok((!was_away).then_some(Update::NatsAway(error)));
            }
            // Unlike a refusal, this does not mean that nothing has changed.
            Err(error) => return Err(Error::failed(error)),
        };
        self.is_nats_away = false;
        let progress = rollout.map(|rollout| rollout.progress()).ok_or_else(|| {
            Error::failed(format!(
                "a later rollout of {project} began before this one's end was seen"
            ))
            .with_help("`upkeep fleet status` shows the hosts' versions")
        })?;
        if progress == self.progress {
            return Ok(None);
        }
        (self.progress, self.has_driver_failed) = (progress.clone(), false);
        Ok(Some(Update::Progress(progress)))
    }

    async fn check_driver(&mut self) -> Result<Option<Update>> {
        if self.last_driver_check.elapsed() < DRIVER_CHECK_INTERVAL {
            return Ok(None);
        }
        let task = self.task.clone();
        let state = runtime::blocking(move || task.keep_running()).await.map_err(Error::failed)?;
        self.last_driver_check = Instant::now();
        Ok(match state {
            DriverState::Running => None,
            // A driver cannot start while NATS is away, which has been reported.
            DriverState::Retrying(_) if self.has_driver_failed || self.is_nats_away => None,
            DriverState::Retrying(run) => {
                self.has_driver_failed = true;
                Some(Update::DriverFailed(run))
            }
            DriverState::Stopped => Some(Update::DriverStopped),
        })
    }
}
