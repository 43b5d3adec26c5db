//! The machine that moves a release to another version, and back if that does not prove itself.
//!
//! ```text
//! Requested ─▶ Fetching or Installing ─▶ BeforeSwap… ─▶ Draining ─▶ Linking or Undoing
//!                                                          ▲              │
//!                               a fault from here on ──────┤              ▼
//!                               turns it back, once        └── Starting… ─▶ Checking ─▶ Settling
//! ```
//!
//! Any step may lead to `Concluding`. Each is an event, and `steps` works out the next from the
//! run's state alone, so a new daemon goes on where the last one died. `proof` judges the services,
//! `needs` starts what they wait for, and `verdicts` words how it ends. Only timers and the answers
//! to deeds are held here.

mod health;
mod needs;
mod outcome;
mod steps;

use std::{collections::BTreeMap, path::PathBuf};

use upkeep_core::{
    EventData, InstanceId, Kind, LogOffsets, NodeName, ReleaseState, SurfaceDraft, UpgradeState,
    upgrade::{Status, StepStart, UpgradeError, UpgradeRecord, UpgradeStep, Version},
};

use self::steps::{NextMove, UpgradeContext};
pub(crate) use self::{needs::tasks_to_repeat, steps::is_already_current};
use crate::{Moment, Now, Run, lifecycle::Lifecycle, restart};

/// Something to do in a release's folder. Deeds are done in order, each once the events before it
/// are on disk. All but `Publish` are answered with [`Run::done`].
#[derive(Debug, Clone, PartialEq)]
pub struct ReleaseOp {
    /// The release.
    pub release: NodeName,
    /// Its folder.
    pub dir: PathBuf,
    /// Names the answer.
    pub step_seq: u64,
    /// What to do.
    pub kind: ReleaseOpKind,
}

/// What a [`Deed`] does.
#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOpKind {
    /// Write `last-upgrade.json`.
    WriteRecord(UpgradeRecord),
    /// Have `current` name this version.
    Link(Version),
    /// Answer with the fault that this output of the fetch ends with, if it has one.
    ReadFetchError(InstanceId, (LogOffsets, LogOffsets)),
    /// Answer with a fault unless this output names the version.
    FindVersion(InstanceId, (LogOffsets, LogOffsets), Version),
    /// Leave the folder as it is to stay, and then write the record.
    Finish {
        /// How the upgrade ended.
        record: UpgradeRecord,
        /// What becomes of the versions, unless a package manager has them.
        retention: Option<Retention>,
    },
}

/// Which versions a release keeps.
#[derive(Debug, Clone, PartialEq)]
pub struct Retention {
    /// The one that `current` names. With none, there is no such link.
    pub current: Option<Version>,
    /// Those that stay in any case.
    pub spared: Vec<Version>,
    /// Those that stay first, in this order, while there are fewer than `keep`.
    pub preferred: Vec<Version>,
    /// That number.
    pub keep: u32,
}

#[derive(Debug, Default)]
pub(crate) struct Upgrades {
    memories: BTreeMap<NodeName, StepState>,
    pub deadline: Option<Moment>,
}

/// What this daemon knows of one step beyond the journal. It goes with the step.
#[derive(Debug, Clone, Default)]
struct StepState {
    /// The number of the event that began the step, or 0 while a trouble is watched.
    ticket: u64,
    /// Whether its deed has been asked for, or its last probes have.
    has_asked: bool,
    answer: Option<Result<(), UpgradeError>>,
    /// Since when the services have been seen to be healthy.
    healthy_since: Option<Moment>,
}

impl Run {
    /// Takes the answer to a deed.
    pub fn finish_release_op(
        &mut self,
        release: &NodeName,
        ticket: u64,
        answer: Result<(), UpgradeError>,
    ) {
        if let Some(memory) =
            self.upgrades.memories.get_mut(release).filter(|it| it.ticket == ticket)
        {
            memory.answer = Some(answer);
        }
    }

    /// Whether a node must not be started, because its release is between two versions.
    pub(crate) fn is_held_for_swap(&self, id: &InstanceId) -> bool {
        self.state().upgrade_of(id.node()).is_some_and(|upgrade| {
            upgrade.is_swapping()
                && (UpgradeStep::Draining..=UpgradeStep::Undoing).contains(&upgrade.step)
        })
    }

    /// Takes each release one turn further, and says whether any event came of that.
    pub(crate) fn tend_releases(&mut self, now: Now) -> bool {
        let releases = self.state().releases.iter();
        let busy =
            releases.filter(|(_, it)| it.upgrade.is_some() || it.unresolved_failure.is_some());
        let (busy, seq) = (Vec::from_iter(busy.map(|(name, _)| name.clone())), self.state().seq);
        let mut memories = std::mem::take(&mut self.upgrades).memories;
        for name in busy {
            let memory = self.tend(now, &name, memories.remove(&name));
            self.upgrades.memories.insert(name, memory);
        }
        let has_acted = self.state().seq != seq;
        if has_acted {
            self.mark_all_dirty();
        }
        has_acted
    }

    fn tend(&mut self, now: Now, name: &NodeName, memory: Option<StepState>) -> StepState {
        let Some(release) = self.state().releases.get(name).cloned() else {
            return StepState::default();
        };
        let ticket = release.upgrade.as_ref().map_or(0, |upgrade| upgrade.since);
        let deed = |work| ReleaseOp {
            release: name.clone(),
            dir: release.dir.clone(),
            step_seq: ticket,
            kind: work,
        };
        let mut memory = memory.filter(|memory| memory.ticket == ticket).unwrap_or_else(|| {
            let in_flight = release.record.clone().filter(|_| release.upgrade.is_some());
            in_flight
                .into_iter()
                .for_each(|record| self.ledger.ask(deed(ReleaseOpKind::WriteRecord(record))));
            StepState { ticket, ..StepState::default() }
        });
        let Some((upgrade, record)) = release.upgrade.as_ref().zip(release.record.as_ref()) else {
            self.watch_trouble(now, name, &release, &mut memory);
            return memory;
        };

        match (UpgradeContext { run: self, now, name, release: &release, upgrade, record })
            .turn(&mut memory)
        {
            NextMove::Wait => {}
            NextMove::Until(moment) => self.wake_at(moment),
            NextMove::Do(work) => self.ledger.ask(deed(work)),
            NextMove::Probe(ids) => {
                ids.iter().for_each(|id| self.drive(now, id, Lifecycle::check_now))
            }
            NextMove::Take(stride) => self.stride(now, upgrade, *stride),
            NextMove::End(record) => self.end_upgrade(now, name, &release, record),
        }
        memory
    }

    fn stride(&mut self, now: Now, upgrade: &UpgradeState, stride: StepStart) {
        let name = stride.release.clone();
        let is_abandoned =
            stride.final_record.as_ref().is_some_and(|it| it.status == Status::Failed)
                && upgrade.is_swapping()
                && !upgrade.has_previous;
        if is_abandoned {
            // A first version that has failed is not left running, since its files are to go.
            let going = self.state().services_of(&name).filter(|(_, it)| it.is_in_progress());
            let nodes: Vec<InstanceId> = going.map(|(id, _)| id.clone()).collect();
            if !nodes.is_empty() {
                let fact = EventData::StopRequested { nodes, down: false, critical: None };
                self.ledger.record(now, None, fact);
            }
        }
        self.ledger.record(now, None, EventData::UpgradeProgress(Box::new(stride)));
        self.meet_needs(now, &name);
    }

    fn end_upgrade(
        &mut self,
        now: Now,
        name: &NodeName,
        before: &ReleaseState,
        record: UpgradeRecord,
    ) {
        let (release, status) = (name.clone(), record.status);
        if status != Status::Failed {
            self.withdraw_trouble(now, before);
        }
        self.retry_failed(now, name);
        if let Some(upgrade) = before.upgrade.as_ref().filter(|_| status == Status::Success) {
            self.arm_schedules(now, &upgrade.plan);
        }
        let is_raised = status.needs_a_person() && self.alarm_node(name).is_some();
        let surface = is_raised.then(|| self.state().inbox.last.successor());
        let fact = match status {
            Status::Success => EventData::UpgradeSucceeded { release, record },
            _ => EventData::UpgradeFailed { release, record, surface },
        };
        self.ledger.record(now, None, fact);
        self.raise_trouble(now, name);
    }

    /// Restarts are suspended during a swap. What failed in it, as when its database was away, is
    /// handed back to its restart policy.
    fn retry_failed(&mut self, now: Now, name: &NodeName) {
        let state = self.state();
        let has_swapped = state.releases.get(name).and_then(|release| release.upgrade.as_ref());
        let has_swapped =
            has_swapped.is_some_and(|it| !it.moved.is_empty() || !it.touched.is_empty());
        let failed = state.services_of(name).filter(|(id, instance)| {
            let ended =
                state.definition(id).zip(instance.outcome()).filter(|_| instance.is_finished());
            has_swapped
                && instance.wanted
                && ended.is_some_and(|(it, outcome)| {
                    restart::is_restarted(&it.policy, instance, outcome)
                })
        });
        let nodes = Vec::from_iter(failed.map(|(id, _)| id.clone()));
        if !nodes.is_empty() {
            let fact = EventData::StartRequested { nodes, replace: Vec::new(), environment: None };
            self.ledger.record(now, None, fact);
        }
    }

    /// A trouble is over once the services have been healthy for as long as a new version must be.
    fn watch_trouble(
        &mut self,
        now: Now,
        name: &NodeName,
        of: &ReleaseState,
        memory: &mut StepState,
    ) {
        let Some(trouble) = &of.unresolved_failure else { return };
        self.raise_trouble(now, name);
        memory.healthy_since =
            self.are_all_well(name).then(|| memory.healthy_since.unwrap_or(now.moment));
        match memory.healthy_since.map(|since| since + trouble.settle) {
            Some(end) if end > now.moment => self.wake_at(end),
            Some(_) => {
                self.withdraw_trouble(now, of);
                self.ledger.record(
                    now,
                    None,
                    EventData::ReleaseRecovered { release: name.clone() },
                );
            }
            None => {}
        }
    }

    /// Raises the surface that an upgrade's end has announced, unless that has been done.
    fn raise_trouble(&mut self, now: Now, name: &NodeName) {
        let trouble = self.state().releases.get(name).and_then(|it| it.unresolved_failure.as_ref());
        let owed = trouble.filter(|it| it.surface > Some(self.state().inbox.last));
        if let Some((record, id)) = owed.map(|it| it.record.clone()).zip(self.alarm_node(name)) {
            let detail = record.detail.unwrap_or_default();
            let text = format!("The upgrade of {name} ended in {}: {detail}", record.status);
            self.raise(now, &id, SurfaceDraft { kind: "upgrade".into(), text, blocking: true });
        }
    }

    fn withdraw_trouble(&mut self, now: Now, release: &ReleaseState) {
        if let Some(surface) =
            release.unresolved_failure.as_ref().and_then(|trouble| trouble.surface)
        {
            // It refuses only a surface that has been answered already.
            let _ = self.reply(now, surface, None);
        }
    }

    /// The instance that a surface about a release is from: one that has failed, if there is one.
    fn alarm_node(&self, name: &NodeName) -> Option<InstanceId> {
        let state = self.state();
        let of_release =
            state.nodes.values().filter(|it| it.definition.release.as_ref() == Some(name));
        let all = of_release
            .flat_map(|node| node.declared_instances().map(|it| (node.definition.kind, it)));
        let best =
            all.min_by_key(|(kind, (_, it))| (*kind != Kind::Service, !it.wanted, it.is_ready()));
        best.map(|(_, (id, _))| id.clone())
    }

    fn wake_at(&mut self, moment: Moment) {
        self.upgrades.deadline = self.upgrades.deadline.into_iter().chain([moment]).min();
    }
}
