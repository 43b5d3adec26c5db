//! What an upgrade does next, given how things stand.

use upkeep_core::{
    ExitRecord, Instance, InstanceId, LogOffsets, NodeName, ReleaseState, RunState, UpgradeState,
    upgrade::{
        Reason, Status, StepStart, UpgradeError, UpgradePlan, UpgradeRecord, UpgradeStep,
        UpgradeTask, Version,
    },
};

use super::{
    ReleaseOpKind, Retention, StepState,
    health::{InstanceHealth, TaskStatus},
};
use crate::{Moment, Now, Run};

pub(super) enum NextMove {
    /// Until there is news.
    Wait,
    Until(Moment),
    Do(ReleaseOpKind),
    /// Send these their health probes now.
    Probe(Vec<InstanceId>),
    Take(Box<StepStart>),
    /// Say that it is over.
    End(UpgradeRecord),
}

/// One upgrade's view of its run, for the length of one turn.
pub(super) struct UpgradeContext<'a> {
    pub run: &'a Run,
    pub now: Now,
    pub name: &'a NodeName,
    pub release: &'a ReleaseState,
    pub upgrade: &'a UpgradeState,
    pub record: &'a UpgradeRecord,
}

impl UpgradeContext<'_> {
    pub fn turn(&self, memory: &mut StepState) -> NextMove {
        match self.upgrade.step {
            UpgradeStep::Concluding => self.concluding(memory),
            _ if self.run.state().halted => NextMove::Wait,
            UpgradeStep::Requested if is_already_current(self.run.state(), &self.upgrade.plan) => {
                self.succeed_unchanged()
            }
            UpgradeStep::Requested if self.has(UpgradeTask::Fetch) => {
                self.go(UpgradeStep::Fetching, Vec::new())
            }
            UpgradeStep::Requested => self.go(UpgradeStep::Installing, Vec::new()),
            UpgradeStep::Fetching | UpgradeStep::Installing | UpgradeStep::BeforeSwap => {
                self.preparing(memory)
            }
            UpgradeStep::Draining => self.draining(),
            UpgradeStep::Linking => self.linking(memory),
            UpgradeStep::Undoing => self.undoing(),
            UpgradeStep::Starting | UpgradeStep::Checking | UpgradeStep::Settling => {
                self.proving(memory)
            }
        }
    }

    fn preparing(&self, memory: &mut StepState) -> NextMove {
        let Some(id) = self.upgrade.step_task() else { return self.next_task() };
        let see_logs = |how: String| format!("{id} failed: {how} (`upkeep logs {id}`)");
        match (self.run.errand(&id), self.upgrade.step) {
            (TaskStatus::Running, _) => NextMove::Wait,
            (TaskStatus::Done(_), _) => self.next_task(),
            (TaskStatus::Interrupted(how), _) => {
                self.fail(UpgradeError::new(Reason::Interrupted, how))
            }
            // The current files have been replaced by now, so only a restart can tell. This is how
            // an old version is recovered, and its migration may refuse a database that is ahead.
            (TaskStatus::Failed(..), UpgradeStep::BeforeSwap) if self.is_reinstall() => {
                self.next_task()
            }
            (TaskStatus::Failed(_, how), UpgradeStep::BeforeSwap) => {
                self.fail(UpgradeError::new(Reason::Task, see_logs(how)))
            }
            (TaskStatus::Failed(_, how), UpgradeStep::Installing) => {
                self.fail(UpgradeError::new(Reason::Install, see_logs(how)))
            }
            (TaskStatus::Failed(last, how), _) => {
                let read = || ReleaseOpKind::ReadFetchError(id.clone(), output(last));
                ask(memory, read, |answer| {
                    // One that gives no reason was killed, or never ran.
                    let unexplained = || UpgradeError::new(Reason::Interrupted, see_logs(how));
                    self.fail(answer.err().unwrap_or_else(unexplained))
                })
            }
        }
    }

    /// The next task of `before_swap` or, after the last, the swap.
    fn next_task(&self) -> NextMove {
        let mut tasks = self.upgrade.plan.before_swap.iter();
        if self.upgrade.step == UpgradeStep::BeforeSwap {
            tasks.find(|task| self.upgrade.nodes.iter().any(|id| id.node() == *task));
        }
        match tasks.next().map(|task| InstanceId::from(task.clone())) {
            // It runs in the old version, for a command that came first.
            Some(task) if self.run.state().current(&task).is_some() => NextMove::Wait,
            Some(task) => self.go(UpgradeStep::BeforeSwap, vec![task]),
            None => self.go(UpgradeStep::Draining, self.first_batch()),
        }
    }

    /// A version cannot be proved without running it, so if nothing is wanted, the upgrade wants it.
    fn first_batch(&self) -> Vec<InstanceId> {
        let services = || self.run.state().services_of(self.name);
        if services().any(|(_, instance)| instance.wanted) {
            return self.batch(|_| true);
        }
        let chosen = services().filter(|(id, _)| self.upgrade.plan.services.contains(id.node()));
        chosen.map(|(id, _)| id.clone()).collect()
    }

    /// Of the wanted instances that have yet to move: the lowest replica of each service, and all
    /// that serve nobody in any case.
    fn batch(&self, is_due: impl Fn(&InstanceId) -> bool) -> Vec<InstanceId> {
        let due: Vec<&InstanceId> = self.wanted().filter(|id| is_due(id)).collect();
        let lowest = due.iter().map(|id| id.replica().unwrap_or(1)).min();
        let goes = |id: &&InstanceId| Some(id.replica().unwrap_or(1)) == lowest;
        due.into_iter().filter(|id| goes(id) || !self.serves(id)).cloned().collect()
    }

    /// Whether an instance must be started anew to be in the previous version.
    fn is_wrong_version(&self, id: &InstanceId) -> bool {
        let berth = self.run.state().current(id).and_then(|current| current.location.as_ref());
        self.upgrade.touched.contains(id)
            || berth.is_some_and(|berth| berth.version != self.upgrade.previous)
            || !self.serves(id)
    }

    /// Those that go back first. One that was never moved, and serves, is left alone throughout.
    pub fn first_rollback_batch(&self) -> Vec<InstanceId> {
        self.batch(|id| self.upgrade.moved.contains(id) || self.is_wrong_version(id))
    }

    fn serves(&self, id: &InstanceId) -> bool {
        let is_starting = |it: &Instance| !it.is_available() && it.dormant.is_none();
        matches!(self.run.form(id), InstanceHealth::Healthy | InstanceHealth::Pending)
            && !self.run.state().instance(id).is_some_and(is_starting)
    }

    fn draining(&self) -> NextMove {
        let state = self.run.state();
        let leaving = || self.upgrade.nodes.iter().filter(|id| state.current(id).is_some());
        if let Some(id) = leaving().find(|id| state.instance(id).is_some_and(|it| it.is_stuck())) {
            return self
                .fail(UpgradeError::new(Reason::Unhealthy, format!("{id} could not be ended")));
        }
        match (self.release.is_packaged, self.is_rolling_back()) {
            _ if leaving().next().is_some() => NextMove::Wait,
            (false, _) => self.go(UpgradeStep::Linking, Vec::new()),
            (true, true) => self.go(UpgradeStep::Undoing, Vec::new()),
            (true, false) => self.go(UpgradeStep::Starting, Vec::new()),
        }
    }

    fn linking(&self, memory: &mut StepState) -> NextMove {
        let Some(version) = self.destination().cloned() else {
            return self.go(UpgradeStep::Starting, vec![]);
        };
        ask(
            memory,
            || ReleaseOpKind::Link(version),
            |answer| match answer {
                Ok(()) => self.go(UpgradeStep::Starting, Vec::new()),
                Err(fault) => self.fail(fault),
            },
        )
    }

    fn undoing(&self) -> NextMove {
        let Some(id) = self.upgrade.step_task() else {
            return self.go(UpgradeStep::Starting, Vec::new());
        };
        let is_wanted = self.run.state().instance(&id).is_some_and(|instance| instance.wanted);
        match self.run.errand(&id) {
            TaskStatus::Running => NextMove::Wait,
            TaskStatus::Done(_) if self.upgrade.is_swapping() => {
                self.go(UpgradeStep::Starting, Vec::new())
            }
            TaskStatus::Done(_) => self.fail_after_undo(),
            TaskStatus::Interrupted(_) if is_wanted => self.go(UpgradeStep::Undoing, Vec::new()),
            TaskStatus::Interrupted(how) => self.require_manual_rollback(None, &how),
            TaskStatus::Failed(_, how) => self.fail_critical(None, &format!("{id} failed: {how}")),
        }
    }

    fn proving(&self, memory: &mut StepState) -> NextMove {
        let (step, moved) = (self.upgrade.step, &self.upgrade.moved);
        // A replica that fails in the version that is being left would hold up what needs it, and
        // the blame would fall on this one. So it does not wait for its turn.
        let fallen = self.wanted().filter(|id| !moved.contains(id) && !self.serves(id));
        let fallen = Vec::from_iter(fallen.cloned());
        if step == UpgradeStep::Starting && !fallen.is_empty() {
            return self.go(UpgradeStep::Starting, fallen);
        }
        // On the way back, what a command has stopped is left out of the proof.
        let stopped = moved.iter().filter(|id| !self.is_rolling_back() && !self.is_wanted(id));
        let judged = self.wanted().filter(|id| step != UpgradeStep::Starting || moved.contains(id));
        let mut are_well = true;
        for id in stopped.chain(judged) {
            match self.run.form(id) {
                InstanceHealth::Healthy => {}
                InstanceHealth::Failed(fault) => return self.fail(fault),
                InstanceHealth::AwaitingStart if step != UpgradeStep::Starting => {
                    return self.fail(UpgradeError::new(
                        Reason::Interrupted,
                        format!("{id} was restarted"),
                    ));
                }
                InstanceHealth::AwaitingStart | InstanceHealth::Pending => are_well = false,
            }
        }
        match step {
            _ if self.is_rolling_back() && self.wanted().next().is_none() => self.fail_unverified(),
            _ if !are_well => {
                if memory.healthy_since.take().is_some() {
                    memory.has_asked = false;
                }
                NextMove::Wait
            }
            UpgradeStep::Starting => self.next_batch(),
            UpgradeStep::Checking => self.checking(memory),
            _ => self.settling(memory),
        }
    }

    fn next_batch(&self) -> NextMove {
        let is_due = |id: &InstanceId| !self.is_rolling_back() || self.is_wrong_version(id);
        match self.batch(|id| !self.upgrade.moved.contains(id) && is_due(id)) {
            wave if !wave.is_empty() => self.go(UpgradeStep::Starting, wave),
            _ if self.has(UpgradeTask::Version) && self.destination().is_some() => {
                self.go(UpgradeStep::Checking, Vec::new())
            }
            _ => self.go(UpgradeStep::Settling, Vec::new()),
        }
    }

    fn checking(&self, memory: &mut StepState) -> NextMove {
        let Some((id, version)) = self.upgrade.step_task().zip(self.destination().cloned()) else {
            return self.go(UpgradeStep::Settling, Vec::new());
        };
        match self.run.errand(&id) {
            TaskStatus::Running => NextMove::Wait,
            TaskStatus::Interrupted(how) => self.fail(UpgradeError::new(Reason::Interrupted, how)),
            TaskStatus::Failed(_, how) => {
                self.fail(UpgradeError::new(Reason::Unhealthy, format!("{id} failed: {how}")))
            }
            TaskStatus::Done(last) => {
                let find = || ReleaseOpKind::FindVersion(id.clone(), output(Some(last)), version);
                ask(memory, find, |answer| match answer {
                    Ok(()) => self.go(UpgradeStep::Settling, Vec::new()),
                    Err(fault) => self.fail(fault),
                })
            }
        }
    }

    /// However short the window is, it ends with a health probe that passes.
    fn settling(&self, memory: &mut StepState) -> NextMove {
        let end = *memory.healthy_since.get_or_insert(self.now.moment) + self.upgrade.plan.settle;
        let unheard = self.wanted().filter(|id| self.run.owes_answer(id, end));
        match unheard.cloned().collect::<Vec<_>>() {
            _ if end > self.now.moment && self.wanted().next().is_some() => NextMove::Until(end),
            ids if ids.is_empty() => self.succeed(),
            _ if std::mem::replace(&mut memory.has_asked, true) => NextMove::Wait,
            ids => NextMove::Probe(ids),
        }
    }

    /// The verdict stands even if the folder cannot be written, which the daemon then logs.
    fn concluding(&self, memory: &mut StepState) -> NextMove {
        let state = self.run.state();
        let is_leaving = |it: &Instance| state.should_stop(it) && !it.is_stuck();
        let record = self.upgrade.final_record.clone().unwrap_or_else(|| self.record.clone());
        if !self.upgrade.has_previous && state.services_of(self.name).any(|it| is_leaving(it.1)) {
            return NextMove::Wait;
        }
        let retention = (!self.release.is_packaged).then(|| self.retention(record.status));
        ask(
            memory,
            || ReleaseOpKind::Finish { record: record.clone(), retention },
            |_| NextMove::End(record.clone()),
        )
    }

    /// A version that was swapped in and failed is kept until the next upgrade, to be looked into.
    fn retention(&self, status: Status) -> Retention {
        let UpgradeState { plan: mission, previous, .. } = self.upgrade;
        let live = self.run.state().instances().filter_map(|(_, it)| it.current.as_ref());
        let berths = live.filter_map(|current| current.location.as_ref());
        let is_ours = |root: &std::path::PathBuf| root.starts_with(&self.release.dir);
        let in_use = berths.filter(|it| it.root.as_ref().is_some_and(is_ours));
        let proved = self.release.proved.iter().rev().map(|(version, _)| version);
        let spared = (self.release.current.iter().chain(previous))
            .chain(self.release.fallback())
            .chain(Some(&mission.target).filter(|_| status != Status::Failed))
            .chain(in_use.filter_map(|berth| berth.version.as_ref()));
        let has_failed = status != Status::Success && status != Status::Failed;
        Retention {
            current: self.release.current.clone(),
            spared: spared.cloned().collect(),
            preferred: proved.cloned().collect(),
            keep: mission.keep.saturating_add(has_failed.into()),
        }
    }

    pub fn go(&self, step: UpgradeStep, nodes: Vec<InstanceId>) -> NextMove {
        NextMove::Take(Box::new(self.stride(step, nodes, None)))
    }

    /// `turning` is the fault that it goes back for, if this step is where it turns.
    pub fn stride(
        &self,
        step: UpgradeStep,
        nodes: Vec<InstanceId>,
        turning: Option<UpgradeError>,
    ) -> StepStart {
        let is_back = self.is_rolling_back() || turning.is_some();
        let mut record = self.record.clone();
        record.status = match step {
            _ if is_back => Status::RollingBack,
            UpgradeStep::Starting => Status::Swapped,
            _ => record.status,
        };
        let heading = if is_back { self.upgrade.previous.as_ref() } else { self.destination() };
        record.updated_at = self.now.wall;
        record.reason = record.reason.or(turning.as_ref().map(|fault| fault.reason));
        record.detail = Some(match &turning {
            Some(fault) => format!("going back, because {}", fault.detail),
            None => self.describe(step, &nodes, heading),
        });
        let current =
            if step == UpgradeStep::Starting { heading } else { self.release.current.as_ref() };
        let (release, current) = (self.name.clone(), current.cloned());
        let cause = turning.map(|fault| fault.detail);
        StepStart { release, step, nodes, current, record, cause, final_record: None }
    }

    /// Whether it is to the version that is current already.
    pub fn is_reinstall(&self) -> bool {
        self.upgrade.previous.as_ref() == Some(&self.upgrade.plan.target)
    }

    pub fn is_rolling_back(&self) -> bool {
        self.upgrade.cause.is_some()
    }

    /// The version that is to be proved.
    fn destination(&self) -> Option<&Version> {
        if self.is_rolling_back() {
            self.upgrade.previous.as_ref()
        } else {
            Some(&self.upgrade.plan.target)
        }
    }

    pub fn has(&self, chore: UpgradeTask) -> bool {
        self.upgrade.plan.tasks.contains_key(&chore)
    }

    pub fn wanted(&self) -> impl Iterator<Item = &InstanceId> {
        let wanted = self.run.state().services_of(self.name).filter(|(_, it)| it.wanted);
        wanted.map(|(id, _)| id).filter(|id| !(self.is_rolling_back() && self.run.is_held_back(id)))
    }

    fn is_wanted(&self, id: &InstanceId) -> bool {
        self.run.state().instance(id).is_some_and(|instance| instance.wanted)
    }
}

/// Whether the target is current, and the release's services are healthy in it as they are to be.
pub(crate) fn is_already_current(state: &RunState, mission: &UpgradePlan) -> bool {
    let Some(release) = state.releases.get(&mission.release) else { return false };
    let services = || state.services_of(&mission.release).map(|(_, instance)| instance);
    let is_well = |it: &Instance| it.is_ready() || it.dormant.is_some() && it.is_available();
    let runs_it = |it: &Instance| {
        let berth = it.current.as_ref().map(|current| current.location.as_ref());
        berth.is_none_or(|berth| berth.is_some_and(|it| it.version == release.current))
    };
    release.current.as_ref() == Some(&mission.target)
        && release.unresolved_failure.is_none()
        && !mission.changes_variables
        && (services().next().is_none() || services().any(|it| it.wanted))
        && services().all(|it| runs_it(it) && (!it.wanted || is_well(it)))
}

/// Has the step's deed done once, and goes on by its answer.
fn ask(
    memory: &mut StepState,
    work: impl FnOnce() -> ReleaseOpKind,
    then: impl FnOnce(Result<(), UpgradeError>) -> NextMove,
) -> NextMove {
    match memory.answer.clone() {
        Some(answer) => then(answer),
        None if std::mem::replace(&mut memory.has_asked, true) => NextMove::Wait,
        None => NextMove::Do(work()),
    }
}

fn output(ending: Option<&ExitRecord>) -> (LogOffsets, LogOffsets) {
    ending.and_then(|ending| ending.details.log).unwrap_or_default()
}
