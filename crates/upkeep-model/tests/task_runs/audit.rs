//! Each event and each launch, held against what was asked for and what really ran.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Edit, Event, EventData, Exit, InstanceId, ManualOutcome, NodeName, Outcome, Progress, RunState,
    StopReason,
};

use crate::{
    orders::GATE,
    world::{Journal, Place, RUNS, STANDING, World},
};

/// Kept beside the fold, and by other rules.
#[derive(Default)]
pub struct Truth {
    /// The tasks that someone has asked to run once more.
    permits: BTreeSet<Place>,
    /// How many more attempts each task's `retries` allow.
    retries: BTreeMap<Place, u32>,
    /// How each instance's last process ended, since it was last launched.
    pub exits: BTreeMap<Place, Exit>,
    /// The nodes that a person has called done.
    vouched: BTreeSet<Place>,
    /// The nodes that have been reported as done, rightly, and not put in doubt since.
    done: BTreeSet<Place>,
}

impl Truth {
    /// A power cut may take back what had been said since the last sync. It grants no second run
    /// to a task that was launched, since its launch came after a sync.
    pub fn lose_tail(&mut self, journals: &[Journal]) {
        for (run, journal) in journals.iter().enumerate() {
            for (id, instance) in journal.state.instances() {
                let place = (run, id.clone());
                self.done.extend(instance.is_done().then(|| place.clone()));
                self.vouched.extend(instance.forced_outcome.is_some().then(|| place.clone()));
                let retries = journal.state.definition(id).map_or(0, |it| it.policy.retries);
                self.retries.insert(place, retries);
            }
        }
    }

    fn permit(&mut self, place: Place, retries: u32) {
        self.done.remove(&place);
        self.vouched.remove(&place);
        self.retries.insert(place.clone(), retries);
        self.permits.insert(place);
    }
}

impl World {
    pub fn audit_launch(&mut self, place: &Place) {
        assert!(!self.alive().contains(place), "{place:?}: two processes at once");
        assert!(place.0 == STANDING || self.truth.permits.remove(place), "{place:?} runs twice");
        self.truth.exits.remove(place);
    }

    /// The journal does not have the event yet.
    pub fn audit(&mut self, run: usize, event: &Event) {
        let before = &self.journals[run].state.clone();
        assert_eq!(event.seq, before.seq + 1);
        assert!(
            run == STANDING || !event.alarm || event.kind == "stop-failed",
            "an alarm in a task run"
        );
        let place = |name: &NodeName| (run, InstanceId::from(name.clone()));
        match (event.parse_data().expect("an event holds its fact"), &event.node) {
            _ if run == STANDING => {}
            (EventData::RunCreated(charter), _) => {
                charter
                    .nodes
                    .iter()
                    .for_each(|it| self.truth.permit(place(&it.name), it.policy.retries));
            }
            (
                EventData::EditCommitted { commands } | EventData::CommandAccepted { commands },
                _,
            ) => {
                assert_ne!(
                    before.progress(),
                    Some(Progress::Stopped),
                    "a stopped run took an edit"
                );
                let mut after = before.clone();
                after.apply(event);
                for edit in commands {
                    self.covered.insert(edit.op().into());
                    let Some(name) = edit.id().or(edit.node().map(|node| &node.name)) else {
                        continue;
                    };
                    let retries =
                        after.nodes.get(name).map_or(0, |it| it.definition.policy.retries);
                    match edit {
                        Edit::Add { .. } | Edit::Retry { .. } | Edit::Requeue { .. } => {
                            self.truth.permit(place(name), retries);
                        }
                        Edit::Settle { outcome: ManualOutcome::Done, .. } => {
                            self.truth.vouched.insert(place(name));
                        }
                        Edit::Settle { .. } | Edit::Drop { .. } => {
                            self.truth.done.remove(&place(name));
                        }
                        _ => {}
                    }
                }
            }
            (EventData::DecisionCleared { gate: Some(gate), .. }, _) if gate.as_str() == GATE => {
                self.covered.insert("relayed".into());
            }
            (EventData::DecisionCleared { gate: Some(gate), withdrawn: false, .. }, _) => {
                self.audit_needs(run, before, &gate, false);
                self.truth.vouched.insert(place(&gate));
            }
            (EventData::NodeSpawning { .. }, Some(id)) if before.current(id).is_none() => {
                self.audit_needs(run, before, id.node(), true);
                let task_run = before.task_run.as_ref().expect("it is a task run");
                let asks = |id: &InstanceId| {
                    before.inbox.questions.values().any(|it| it.surface.node == *id)
                };
                let working =
                    before.instances().filter(|(id, it)| it.current.is_some() && !asks(id));
                assert!(working.count() < task_run.jobs as usize, "{id} takes one job too many");
                assert!(
                    task_run.closing.is_none() && !before.halted,
                    "{id} starts in a run that ends"
                );
            }
            (EventData::NodeStopping { reason: StopReason::Timeout, .. }, _) => {
                self.covered.insert("timeout".into());
            }
            (EventData::NodeRetrying { end, .. }, Some(id)) => {
                let (place, has_timed_out) =
                    (place(id.node()), before.current(id).is_some_and(|it| it.stopping.is_some()));
                assert!(
                    has_timed_out || end.exit.code.is_some_and(|code| code != 0),
                    "{id} did not fail"
                );
                let left = self.truth.retries.entry(place.clone()).or_default();
                *left = left.checked_sub(1).expect("it has used up its retries");
                self.truth.permits.insert(place);
            }
            (EventData::NodeSettled { outcome, end, .. }, Some(id)) => {
                self.covered.insert(format!("{outcome:?}"));
                let place = place(id.node());
                assert!(!self.alive().contains(&place), "{id} is settled while it runs");
                let is_true = match end.incarnation {
                    0 => self.truth.vouched.contains(&place),
                    _ => self.truth.exits.get(&place).is_some_and(|exit| exit.is_success()),
                };
                assert!(outcome != Outcome::Done || is_true, "{id} is not done");
                if outcome == Outcome::Done {
                    self.truth.done.insert(place)
                } else {
                    self.truth.done.remove(&place)
                };
            }
            (EventData::RunFinished { .. } | EventData::RunStopped { .. }, _) => {
                assert!(
                    self.alive().iter().all(|it| it.0 != run),
                    "the run ends while a task runs"
                );
                assert!(before.instances().all(|(_, it)| it.final_outcome().is_some()));
                assert!(!before.inbox.awaits_decision(), "the run ends with a question open");
            }
            _ => {}
        }
    }

    fn audit_needs(&self, run: usize, state: &RunState, name: &NodeName, with_services: bool) {
        for need in &state.nodes[name].definition.needs {
            if state.task_instance(need).is_some() {
                let is_done = self.truth.done.contains(&(run, need.clone().into()));
                assert!(is_done, "{name} goes before {need} is done");
            } else if with_services {
                let service = (STANDING, need.clone().into());
                let is_news = self.daemon.as_ref().is_some_and(|it| it.bereaved.contains(&service));
                assert!(self.alive().contains(&service) || is_news, "{name} goes without {need}");
            }
        }
    }

    pub fn audit_rest(&self) {
        let standing = &self.journals[STANDING].state;
        assert_eq!(standing.borrowers, BTreeMap::new());
        for (id, instance) in standing.instances() {
            let is_alive = self.alive().contains(&(STANDING, id.clone()));
            assert!(!instance.is_leased && (instance.wanted || !is_alive), "{id} was not let go");
        }
        assert!(self.keepers.keys().all(|(run, _)| *run == STANDING), "a task's keeper is left");
        for state in (1..RUNS).map(|run| &self.journals[run].state) {
            let is_closed = state.progress() == Some(Progress::Stopped);
            for node in state.nodes.values() {
                let name = &node.definition.name;
                let outcome = state
                    .task_instance(name)
                    .and_then(|it| it.final_outcome())
                    .expect("it is settled");
                let is_held = |need| state.task_instance(need).is_some_and(|it| !it.is_done());
                let has_cause = is_closed || node.definition.needs.iter().any(is_held);
                assert!(outcome != Outcome::Skipped || has_cause, "{name} is skipped for nothing");
                assert!(outcome == Outcome::Done || state.progress() != Some(Progress::Done));
            }
        }
    }
}
