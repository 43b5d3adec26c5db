//! Decides whether a fleet watch is over, from the rollouts and the alarms that it has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::time::Duration;

use upkeep_client_core::Ending;
use upkeep_core::RunId;
use upkeep_fleet_model::events::Cursor;
use upkeep_fleet_model::rollout::{RolloutProgress, RolloutState};

use super::{Notice, Reason, Return};
use crate::{Error, ErrorExt, Result};

/// How long a watch waits for NATS to come back. That is far longer than an election or a restart.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

/// Something to wait for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Until {
    /// No rollout is unfinished.
    Settled,
    /// NATS is gone. Every watch ends then, so asking only for this ignores all else.
    NothingDriving,
    /// A rollout awaits approval, or is paused.
    Surface,
    /// There is an alarm after the cursor.
    Alarm,
}

impl FromStr for Until {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text {
            "settled" => Ok(Self::Settled),
            "nothing-driving" => Ok(Self::NothingDriving),
            "surface" => Ok(Self::Surface),
            "alarm" => Ok(Self::Alarm),
            _ => Err(Error::refused("choose from settled, nothing-driving, surface and alarm")),
        }
    }
}

/// Why a wait is over.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum End {
    Settled,
    /// No rollout is unfinished, and these did not succeed.
    Unsuccessful(Vec<RolloutProgress>),
    NatsUnreachable,
    Waiting(Vec<RolloutProgress>),
    Alarm(Notice),
    Elapsed,
}

#[derive(Debug, Default)]
pub(super) struct Situation {
    /// The latest rollout of each project. `None` until the first survey.
    rollouts: Option<BTreeMap<RunId, RolloutProgress>>,
    /// The projects whose rollouts have been shown.
    shown: BTreeSet<RunId>,
    first_alarm: Option<Notice>,
}

impl Situation {
    pub(super) fn note(&mut self, notice: &Notice) {
        if self.first_alarm.is_none() && notice.is_alarm() {
            self.first_alarm = Some(notice.clone());
        }
    }

    /// Returns the rollouts to show: at first the unfinished ones, and then each that has changed.
    pub(super) fn update_rollouts(&mut self, latest: Vec<RolloutProgress>) -> Vec<RolloutProgress> {
        let is_news = |rollout: &&RolloutProgress| match &self.rollouts {
            None => !is_finished(rollout),
            Some(known) => known.get(&rollout.project).is_none_or(|known| {
                (known.generation, known.state) != (rollout.generation, rollout.state)
            }),
        };
        let news = Vec::from_iter(latest.iter().filter(is_news).cloned());
        self.shown.extend(news.iter().map(|rollout| rollout.project.clone()));
        self.rollouts = Some(latest.into_iter().map(|it| (it.project.clone(), it)).collect());
        news
    }

    /// The first ending that applies. `outage` is for how long NATS has not answered.
    pub(super) fn end(
        &self,
        until: &[Until],
        outage: Option<Duration>,
        has_elapsed: bool,
    ) -> Option<End> {
        if until.contains(&Until::Settled) && self.rollouts().all(is_finished) {
            let unsuccessful = self.unsuccessful();
            return Some(if unsuccessful.is_empty() {
                End::Settled
            } else {
                End::Unsuccessful(unsuccessful)
            });
        }
        let waiting = Vec::from_iter(self.rollouts().filter(|it| waits_for_person(it)).cloned());
        if until.contains(&Until::Surface) && !waiting.is_empty() {
            return Some(End::Waiting(waiting));
        }
        if let Some(alarm) = self.first_alarm.as_ref().filter(|_| until.contains(&Until::Alarm)) {
            return Some(End::Alarm(alarm.clone()));
        }
        match outage {
            // `elapsed` would claim that nothing has happened, which nobody has seen.
            Some(outage) => (has_elapsed || outage >= MAX_OUTAGE).then_some(End::NatsUnreachable),
            None => has_elapsed.then_some(End::Elapsed),
        }
    }

    fn rollouts(&self) -> impl Iterator<Item = &RolloutProgress> {
        self.rollouts.iter().flat_map(BTreeMap::values)
    }

    /// Of the rollouts that were shown, and the fleet's latest, which may have ended just before
    /// the watch began. An older failure in another project is not what the watch waited for.
    fn unsuccessful(&self) -> Vec<RolloutProgress> {
        let latest = self.rollouts().max_by_key(|it| it.started_at).map(|it| &it.project);
        let awaited = self
            .rollouts()
            .filter(|it| self.shown.contains(&it.project) || Some(&it.project) == latest);
        awaited.filter(|it| it.state != RolloutState::Succeeded).cloned().collect()
    }
}

fn is_finished(rollout: &RolloutProgress) -> bool {
    rollout.exit_code.is_some()
}

fn waits_for_person(rollout: &RolloutProgress) -> bool {
    matches!(rollout.state, RolloutState::AwaitingApproval | RolloutState::Paused)
}

impl End {
    pub(super) fn into_return(self, cursor: Cursor) -> Return {
        let plain = |condition: Ending| {
            let (reason, rollouts, alarm) = Default::default();
            Return { condition, exit: condition.exit(), reason, rollouts, alarm, cursor }
        };
        match self {
            Self::Settled => plain(Ending::Settled),
            Self::Unsuccessful(rollouts) => {
                let has_failed = rollouts.iter().any(|it| it.state == RolloutState::Failed);
                let reason = Some(if has_failed { Reason::Failed } else { Reason::Stopped });
                Return { reason, rollouts, ..plain(Ending::NothingDriving) }
            }
            Self::NatsUnreachable => {
                Return { reason: Some(Reason::NatsUnreachable), ..plain(Ending::NothingDriving) }
            }
            Self::Waiting(rollouts) => Return { rollouts, ..plain(Ending::SurfaceWaiting) },
            Self::Alarm(alarm) => Return { alarm: Some(alarm), ..plain(Ending::Alarm) },
            Self::Elapsed => plain(Ending::Elapsed),
        }
    }
}

#[cfg(test)]
mod tests {
    use upkeep_fleet_model::order::Generation;
    use upkeep_fleet_model::rollout::RolloutKind;

    use super::*;

    fn rollout(project: &str, minute: u32, state: RolloutState) -> RolloutProgress {
        let is_final = matches!(state, RolloutState::Succeeded | RolloutState::Failed);
        RolloutProgress {
            project: project.parse().unwrap(),
            generation: Generation(minute.into()),
            kind: RolloutKind::Deploy,
            release: None,
            version: None,
            on: String::new(),
            state,
            detail: String::new(),
            exit_code: is_final.then_some(0),
            started_at: format!("2027-01-05T10:{minute:02}:00Z").parse().unwrap(),
            finished_at: None,
            hosts: Vec::new(),
        }
    }

    #[test]
    fn a_failure_counts_if_it_was_watched_or_is_the_latest_rollout() {
        let failed = rollout("shop", 1, RolloutState::Failed);
        let later = rollout("blog", 2, RolloutState::Succeeded);
        let end_after = |surveys: &[&[&RolloutProgress]]| {
            let mut situation = Situation::default();
            for survey in surveys {
                situation.update_rollouts(survey.iter().copied().cloned().collect());
            }
            situation.end(&[Until::Settled], None, false)
        };
        let (running, unsuccessful) =
            (rollout("shop", 1, RolloutState::Running), End::Unsuccessful(vec![failed.clone()]));
        assert_eq!(end_after(&[&[&running, &later]]), None);
        assert_eq!(end_after(&[&[&failed, &later]]), Some(End::Settled));
        assert_eq!(end_after(&[&[&failed]]).as_ref(), Some(&unsuccessful));
        assert_eq!(end_after(&[&[&running, &later], &[&failed, &later]]), Some(unsuccessful));
    }

    #[test]
    fn an_outage_is_waited_out_but_is_never_called_quiet() {
        let end =
            |outage, has_elapsed| Situation::default().end(&[Until::Alarm], outage, has_elapsed);
        let short = Some(Duration::from_secs(10));
        assert_eq!(end(short, false), None);
        assert_eq!(end(short, true), Some(End::NatsUnreachable));
        assert_eq!(end(Some(MAX_OUTAGE), false), Some(End::NatsUnreachable));
        assert_eq!(end(None, true), Some(End::Elapsed));
    }
}
