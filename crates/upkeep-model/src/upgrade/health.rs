//! Judging the services and tasks of a release. Old and new versions get the very same test.

use std::time::Duration;

use upkeep_core::{
    DormantState, Exit, ExitRecord, InstanceId, NodeName, Outcome, ServiceCondition, StopReason,
    duration,
    upgrade::{Reason, UpgradeError},
};

use crate::{Moment, Run, instances::slots::Slot, lifecycle::Lifecycle};

/// How one instance of a service is doing.
#[derive(Debug, PartialEq)]
pub(super) enum InstanceHealth {
    /// This daemon has seen it serve, and nothing speaks against it.
    Healthy,
    /// It is on its way there, or has yet to be heard of.
    Pending,
    /// A command, a halt or a reboot has taken its process, and it is owed another.
    AwaitingStart,
    Failed(UpgradeError),
}

/// How a task that an upgrade runs is doing.
pub(super) enum TaskStatus<'a> {
    Running,
    Done(&'a ExitRecord),
    /// How it ended, if it ran, and why that is a failure.
    Failed(Option<&'a ExitRecord>, String),
    /// It was stopped or lost, so nothing is known of its work.
    Interrupted(String),
}

impl Run {
    pub(super) fn form(&self, id: &InstanceId) -> InstanceHealth {
        let unhealthy = |how: String| {
            InstanceHealth::Failed(UpgradeError::new(Reason::Unhealthy, format!("{id} {how}")))
        };
        let Some(instance) = self.state().instance(id).filter(|instance| instance.wanted) else {
            return InstanceHealth::Failed(UpgradeError::new(
                Reason::Interrupted,
                format!("{id} was stopped"),
            ));
        };
        let Some(current) = &instance.current else {
            return match (instance.dormant, &instance.last) {
                (Some(DormantState::Listening), _) if self.is_serving(id) => {
                    InstanceHealth::Healthy
                }
                (Some(_), _) => InstanceHealth::Pending,
                (None, Some(last)) if !instance.is_start_pending() => unhealthy(ended(last)),
                (None, _) => match self.blocker(id) {
                    Some(culprit) if self.is_held_back(id) => InstanceHealth::Failed(
                        UpgradeError::new(Reason::Interrupted, format!("{culprit} was stopped")),
                    ),
                    Some(culprit) => {
                        unhealthy(format!("cannot start, because {culprit} is not up"))
                    }
                    None => InstanceHealth::AwaitingStart,
                },
            };
        };
        if let Some(cause) = self.life(id).and_then(Lifecycle::impairment) {
            return unhealthy(format!("could not be checked: {cause}"));
        }
        match (current.stopping, self.life(id).and_then(Lifecycle::miss)) {
            _ if instance.is_stuck() => unhealthy("could not be ended".into()),
            _ if instance.is_start_pending() => InstanceHealth::AwaitingStart,
            (Some(StopReason::Memory), _) => unhealthy("went over its `max_memory`".into()),
            (_, Some(probe)) => unhealthy(format!("missed its health check: {probe}")),
            _ if current.condition == ServiceCondition::Silent => unhealthy("went silent".into()),
            _ if instance.is_ready() && self.is_serving(id) => InstanceHealth::Healthy,
            _ => InstanceHealth::Pending,
        }
    }

    /// Whether a release has services that are wanted, and each of them is well.
    pub(super) fn are_all_well(&self, release: &NodeName) -> bool {
        let mut wanted = self.state().services_of(release).filter(|(_, it)| it.wanted).peekable();
        wanted.peek().is_some() && wanted.all(|(id, _)| self.form(id) == InstanceHealth::Healthy)
    }

    /// Whether an instance has a health probe that has not been answered since then.
    pub(super) fn owes_answer(&self, id: &InstanceId, since: Moment) -> bool {
        self.life(id).is_some_and(|life| life.owes_answer(since))
    }

    pub(super) fn errand(&self, id: &InstanceId) -> TaskStatus<'_> {
        let stopped = || TaskStatus::Interrupted(format!("{id} was stopped"));
        let Some(instance) = self.state().instance(id) else { return stopped() };
        match &instance.last {
            _ if instance.is_stuck() => TaskStatus::Failed(None, "it could not be ended".into()),
            _ if instance.current.is_some() => TaskStatus::Running,
            _ if !instance.wanted => stopped(),
            Some(last) if instance.is_done() => TaskStatus::Done(last),
            Some(last) if !instance.is_in_progress() => {
                let how =
                    last.message.clone().unwrap_or_else(|| format!("it {}", last.details.exit));
                let has_run = last.details.log.is_some() || last.message.is_none();
                let is_lost =
                    last.details.exit == Exit::default() && (has_run || last.was_lost_in_reboot());
                match is_lost {
                    true => TaskStatus::Interrupted(format!("{id} was cut short: {how}")),
                    false => TaskStatus::Failed(Some(last), how),
                }
            }
            _ => self.blocker(id).map_or(TaskStatus::Running, |culprit| {
                TaskStatus::Failed(None, format!("it needs {culprit}, which is not up"))
            }),
        }
    }

    /// Whether an instance cannot start because a command has stopped what it needs.
    pub(super) fn is_held_back(&self, id: &InstanceId) -> bool {
        let state = self.state();
        let is_stopped = |culprit| state.instance(culprit).is_some_and(|it| !it.wanted);
        state.instance(id).is_some_and(|it| it.current.is_none() && it.is_start_pending())
            && self.blocker(id).is_some_and(is_stopped)
    }

    fn blocker(&self, id: &InstanceId) -> Option<&InstanceId> {
        self.state().unmet_needs(id).next()?;
        self.state().blockers().get(id.node()).copied()
    }

    fn life(&self, id: &InstanceId) -> Option<&Lifecycle> {
        if let Some(Slot::Live(life)) = self.slots.get(id) { Some(life) } else { None }
    }
}

fn ended(last: &ExitRecord) -> String {
    let uptime = duration::format(Duration::from_millis(last.details.uptime_ms));
    match (&last.message, last.outcome) {
        (Some(message), Outcome::Failed) => format!("did not start: {message}"),
        _ => format!("{} after {uptime}", last.details.exit),
    }
}
