//! Works out the next move of one node's rollout from the run's state.

use std::collections::BTreeMap;
use std::time::Duration;

use upkeep_core::{
    Instance, InstanceId, NextAction, NodeState, Outcome, ReplacementStep as Step, RunState,
    Timestamp,
};

use crate::instances::Instances;
use crate::{Hook, Moment, Now, upgrade};

/// A hook, and the incarnation that it runs for.
type HookRun = (u64, Hook);

/// What this daemon knows of a node's rollout that is not in the journal.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// The hooks that this daemon has started, with the result of each that has finished.
    hooks: BTreeMap<InstanceId, (HookRun, Option<Result<(), String>>)>,
    /// The end of the pause after the replacement that finished at the given time.
    pause: Option<(Timestamp, Moment)>,
}

impl Progress {
    pub fn set_hook_result(&mut self, id: &InstanceId, run: HookRun, result: Result<(), String>) {
        if let Some((_, slot)) = self.hooks.get_mut(id).filter(|(started, _)| *started == run) {
            *slot = Some(result);
        }
    }
}

pub(super) enum Move {
    WaitUntil(Moment),
    /// Each with its timeout.
    RunHooks(Vec<(InstanceId, HookRun, Duration)>),
    /// With no step, the instance's replacement has finished.
    Step(InstanceId, Option<Step>),
    /// Stop an old process that ran beside its replacement.
    Release(InstanceId),
    Halt(String),
}

pub(super) struct NodeRollout<'a> {
    pub state: &'a RunState,
    pub instances: &'a Instances,
    pub node: &'a NodeState,
    pub now: Now,
}

impl NodeRollout<'_> {
    pub fn next_move(&self, progress: &mut Progress) -> Option<Move> {
        let all = || self.node.instances.iter();
        progress.hooks.retain(|id, (run, _)| self.due_hook(id) == Some(*run));
        let own = all().find_map(|(id, instance)| self.advance_instance(id, instance, progress));
        own.or_else(|| self.start_hooks(progress)).or_else(|| self.next_turn(progress))
    }

    /// The move that follows from one instance's own state.
    fn advance_instance(
        &self,
        id: &InstanceId,
        instance: &Instance,
        progress: &Progress,
    ) -> Option<Move> {
        let step = |step| Some(Move::Step(id.clone(), step));
        let is_up = instance.is_available() && self.instances.is_serving(id);
        let is_upgrading = self.state.is_managed_by_upgrade(id);
        if instance.standby.is_some() {
            let new = self.node.instances.get(&id.counterpart()).filter(|new| new.wanted);
            // A new process that is to be replaced in turn needs this instance for its successor.
            let is_needed = new.is_some_and(|new| {
                (new.replacement.is_some() || is_upgrading) && !new.awaits_turn()
            });
            return (!is_needed).then(|| Move::Release(id.clone()));
        }
        match (instance.replacement, progress.hooks.get(id)) {
            (_, Some(((_, hook), Some(result)))) => match result {
                // A rollback goes on whatever the hooks say, because nothing else is left to try.
                Err(error) if !self.is_rolling_back() => {
                    Some(Move::Halt(format!("{hook} of {} {error}", id.primary())))
                }
                _ => step((*hook == Hook::BeforeStop).then_some(Step::Starting)),
            },
            (_, Some((_, None))) => None,
            // A replica whose replacement failed has recovered by itself.
            (None, _) if instance.owes_after_ready && is_up => {
                step(self.step_after_start(id, instance))
            }
            (None, _) => None,
            (Some(Step::Queued), _) if instance.has_started() => None,
            // During an upgrade, its old settings must not start in the new version.
            (Some(Step::Queued), _) if instance.is_in_progress() && !is_upgrading => None,
            (Some(Step::Queued), _) => step(Some(Step::Starting)),
            _ if self.due_hook(id).is_some() => None,
            (Some(Step::BeforeStop), _) => step(Some(Step::Starting)),
            _ if is_up => step(self.step_after_start(id, instance)),
            _ if is_upgrading => None,
            _ => self.failure(id, instance).map(Move::Halt),
        }
    }

    fn step_after_start(&self, id: &InstanceId, instance: &Instance) -> Option<Step> {
        let has_hook = self.state.definition(id)?.policy.rollout.after_ready;
        (has_hook && instance.has_started()).then_some(Step::AfterReady)
    }

    /// The hook that the instance's step runs, if the instance has a process to run it for.
    fn due_hook(&self, id: &InstanceId) -> Option<HookRun> {
        let instance = self.node.instances.get(id).filter(|instance| instance.has_started())?;
        let rollout = self.state.definition(id)?.policy.rollout;
        let hook = match instance.replacement? {
            Step::BeforeStop if rollout.before_stop => Hook::BeforeStop,
            Step::AfterReady if rollout.after_ready => Hook::AfterReady,
            _ => return None,
        };
        Some((instance.current.as_ref()?.number, hook))
    }

    fn start_hooks(&self, progress: &mut Progress) -> Option<Move> {
        let policy = &self.node.definition.policy;
        let mut hooks = Vec::new();
        for id in self.node.instances.keys() {
            if let Some(run) = self.due_hook(id).filter(|_| !progress.hooks.contains_key(id)) {
                progress.hooks.insert(id.clone(), (run, None));
                let is_stop = run.1 == Hook::BeforeStop;
                hooks.push((
                    id.clone(),
                    run,
                    if is_stop { policy.stop.max_drain } else { policy.start_timeout },
                ));
            }
        }
        (!hooks.is_empty()).then_some(Move::RunHooks(hooks))
    }

    /// Begins the replacement of the next queued replica, once the earlier ones are done.
    fn next_turn(&self, progress: &mut Progress) -> Option<Move> {
        let members = || self.node.declared_instances();
        let queued = members().filter(|(_, instance)| instance.replacement == Some(Step::Queued));
        // A replica that has crashed meanwhile goes first, because that takes no other one down.
        let (id, next) = queued.min_by_key(|(_, instance)| instance.has_started())?;
        let has_hook = self.state.definition(id)?.policy.rollout.before_stop && next.has_started();
        let turn =
            Move::Step(id.clone(), Some(if has_hook { Step::BeforeStop } else { Step::Starting }));
        let is_upgrading = self.state.is_managed_by_upgrade(id);
        let starts_first = self.node.starts_first(next);
        if starts_first
            && self.node.instances.get(&id.counterpart()).is_some_and(|old| !old.is_stuck())
        {
            // The process before the present one is still draining.
            return None;
        } else if is_upgrading && starts_first {
            return Some(turn);
        }

        if !is_upgrading {
            let is_earlier = |other: &Instance| {
                other.replacement.is_none() && other.wanted && other.replaced_at >= next.queued_at
            };
            let earlier = || members().filter(|(_, other)| is_earlier(other));
            // A halt now would leave a replica out of its load balancer, with nothing to put it back.
            if members().any(|(_, other)| other.replacement == Some(Step::BeforeStop)) {
                return None;
            }
            let failure = earlier().find_map(|(id, other)| self.failure(id, other));
            let is_restarting = |other: &Instance| !other.has_started() && !other.is_available();
            if let Some(reason) = failure.or_else(|| self.blocked_need(id)) {
                return Some(Move::Halt(reason));
            } else if self.state.unmet_needs(id).next().is_some()
                || earlier().any(|(_, other)| other.is_in_progress() && is_restarting(other))
            {
                return None;
            }
        }
        // While an upgrade swaps the files nothing can start, so waiting for a start would not end.
        let waits_for_starts = !upgrade::is_between_versions(self.state, id);
        let is_busy = members().any(|(_, other)| match other.replacement {
            None | Some(Step::Queued) => false,
            Some(Step::Starting) => waits_for_starts,
            Some(Step::BeforeStop | Step::AfterReady) => true,
        });
        let paused = self.pause_end(id, progress).filter(|end| *end > self.now.moment);
        (!is_busy).then(|| paused.map_or(turn, Move::WaitUntil))
    }

    /// When the pause after the latest replacement of another replica than `id` is over. The wait is
    /// never longer than the pause, even if the wall clock jumps.
    fn pause_end(&self, id: &InstanceId, progress: &mut Progress) -> Option<Moment> {
        let others = self.node.declared_instances().filter(|(other, _)| *other != id);
        let latest = others.filter_map(|(_, other)| other.replaced_at).max()?;
        let left = self.node.definition.rollout_pause().saturating_sub(self.now.wall.since(latest));
        progress.pause.take_if(|(after, _)| *after != latest);
        Some(progress.pause.get_or_insert((latest, self.now.moment + left)).1)
    }

    /// Why an instance that was to get a new process is not up, if that has gone wrong.
    fn failure(&self, id: &InstanceId, instance: &Instance) -> Option<String> {
        let name = id.primary();
        let has_ended = instance.current.is_none() && instance.next != NextAction::Start;
        // A retry with no backoff begins before the rollout has seen the failure.
        let is_retried = instance.replacement.is_some() && instance.consecutive_restarts > 0;
        match &instance.last {
            _ if instance.is_stuck() => Some(format!("{name} could not be stopped")),
            _ if instance.is_silent() && instance.next != NextAction::Start => {
                Some(format!("{name} is not responding"))
            }
            Some(last) if has_ended || is_retried => {
                let how =
                    last.message.clone().unwrap_or_else(|| format!("it {}", last.details.exit));
                let what = if last.outcome == Outcome::Failed { "did not start" } else { "ended" };
                Some(format!("{name} {what}: {how}"))
            }
            _ if instance.current.is_none() && instance.dormant.is_none() => self.blocked_need(id),
            _ => None,
        }
    }

    fn blocked_need(&self, id: &InstanceId) -> Option<String> {
        // `blockers` walks the whole graph, so skip it in the usual case.
        self.state.unmet_needs(id).next()?;
        let need = self.state.blockers().get(id.node())?.primary();
        Some(format!("{} needs {need}, which is not up", id.node()))
    }

    fn is_rolling_back(&self) -> bool {
        self.state
            .upgrade_of(&self.node.definition.name)
            .is_some_and(|upgrade| upgrade.cause.is_some())
    }
}
