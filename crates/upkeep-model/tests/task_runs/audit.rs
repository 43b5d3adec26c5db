//! Checks each event and each launch against what was asked for and what really ran.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    CacheUse, Edit, Event, EventData, Exit, InstanceId, ManualOutcome, NextAction, NodeName,
    Outcome, Progress, RunState, StopReason,
};

use crate::commands::GATE;
use crate::world::{InstanceKey, Journal, RUNS, STANDING, World};

/// What really happened, tracked independently of the run's state.
#[derive(Default)]
pub struct Truth {
    /// The tasks that someone has asked to run once more.
    permits: BTreeSet<InstanceKey>,
    /// How many more attempts each task's `retries` allow.
    retries: BTreeMap<InstanceKey, u32>,
    /// How each instance's last process ended, since it was last launched.
    pub exits: BTreeMap<InstanceKey, Exit>,
    /// The incarnation of each task's latest look-up in the cache, and whether that was a hit.
    pub cache_checks: BTreeMap<InstanceKey, (u64, bool)>,
    /// The nodes that a person has marked as done.
    marked_done: BTreeSet<InstanceKey>,
    /// The nodes that were correctly reported as done, and have not been edited since.
    done: BTreeSet<InstanceKey>,
    /// The runs with `--fail-fast` in which a task has failed since the last edit.
    failed_fast: BTreeSet<usize>,
}

impl Truth {
    /// A power cut may lose the events since the last sync. It permits no second run of a task that
    /// was launched, because a launch follows a sync.
    pub fn lose_tail(&mut self, journals: &[Journal]) {
        self.failed_fast.clear();
        for (run, journal) in journals.iter().enumerate() {
            for (id, instance) in journal.state.instances() {
                let key = (run, id.clone());
                self.done.extend(instance.is_done().then(|| key.clone()));
                self.marked_done.extend(instance.forced_outcome.is_some().then(|| key.clone()));
                let retries = journal.state.definition(id).map_or(0, |node| node.policy.retries);
                self.retries.insert(key, retries);
            }
        }
    }

    fn permit(&mut self, key: InstanceKey, retries: u32) {
        self.done.remove(&key);
        self.marked_done.remove(&key);
        self.retries.insert(key.clone(), retries);
        self.permits.insert(key);
    }
}

impl World {
    pub fn audit_launch(&mut self, key: &InstanceKey, incarnation: u64) {
        assert!(
            self.cache_use(key) == CacheUse::Never
                || self.truth.cache_checks.get(key) == Some(&(incarnation, false)),
            "{key:?} runs, and its earlier result is still stored"
        );
        assert!(!self.alive().contains(key), "{key:?}: two processes at once");
        assert!(!self.is_job(key) || self.truth.permits.remove(key), "{key:?} runs twice");
        self.truth.exits.remove(key);
    }

    fn cache_use(&self, (run, id): &InstanceKey) -> CacheUse {
        let state = &self.journals[*run].state;
        state
            .definition(id)
            .filter(|_| !state.is_isolated())
            .map_or(CacheUse::Never, |node| node.policy.cache)
    }

    /// Checks an event that has not been applied yet.
    pub fn audit(&mut self, run: usize, event: &Event) {
        let before = &self.journals[run].state.clone();
        assert_eq!(event.seq, before.seq + 1);
        assert!(
            run == STANDING || !event.alarm || event.kind == "stop-failed",
            "an alarm in a task run"
        );
        let key = |name: &NodeName| (run, InstanceId::from(name.clone()));
        match (event.parse_data().expect("an event holds its fact"), &event.node) {
            _ if run == STANDING => {}
            (EventData::RunCreated(task_run), _) => {
                task_run
                    .nodes
                    .iter()
                    .for_each(|node| self.truth.permit(key(&node.name), node.policy.retries));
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
                self.truth.failed_fast.remove(&run);
                let mut after = before.clone();
                after.apply(event);
                for edit in commands {
                    self.covered.insert(edit.op().into());
                    let Some(name) = edit.id().or(edit.node().map(|node| &node.name)) else {
                        continue;
                    };
                    let retries =
                        after.nodes.get(name).map_or(0, |node| node.definition.policy.retries);
                    match edit {
                        Edit::Add { .. } | Edit::Retry { .. } | Edit::Requeue { .. } => {
                            self.truth.permit(key(name), retries);
                        }
                        Edit::Settle { outcome: ManualOutcome::Done, .. } => {
                            self.truth.marked_done.insert(key(name));
                        }
                        Edit::Settle { .. } | Edit::Drop { .. } => {
                            self.truth.done.remove(&key(name));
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
                self.truth.marked_done.insert(key(&gate));
            }
            (EventData::NodeSpawning { .. }, Some(id)) if before.is_service_copy(id.node()) => {
                self.audit_needs(run, before, id.node(), true);
                assert!(!before.is_isolation_over(), "{id} starts after the last task");
                self.covered.insert("copy-started".into());
            }
            (EventData::ServiceCrashed(_), _) => {
                self.covered.insert("copy-crashed".into());
            }
            (EventData::NodeSpawning { .. }, Some(id)) if before.current(id).is_none() => {
                self.audit_needs(run, before, id.node(), true);
                assert!(!self.truth.failed_fast.contains(&run), "{id} starts after a failure");
                assert!(!before.nodes[id.node()].definition.policy.has_only_needs);
                let task_run = before.task_run.as_ref().expect("it is a task run");
                let asks = |id: &InstanceId| {
                    before.inbox.questions.values().any(|question| question.surface.node == *id)
                };
                let tasks = before.instances().filter(|(id, _)| !before.is_service_copy(id.node()));
                let working = tasks.filter(|(id, task)| task.current.is_some() && !asks(id));
                assert!(working.count() < task_run.jobs as usize, "{id} takes one job too many");
                assert!(
                    task_run.closing.is_none() && !before.halted_for_shutdown,
                    "{id} starts in a run that ends"
                );
            }
            (EventData::NodeStopping { reason: StopReason::Timeout, .. }, _) => {
                self.covered.insert("timeout".into());
            }
            (EventData::NodeRetrying { end, .. }, Some(id)) => {
                let (key, has_timed_out) = (
                    key(id.node()),
                    before.current(id).is_some_and(|current| current.stopping.is_some()),
                );
                assert!(
                    has_timed_out || end.exit.code.is_some_and(|code| code != 0),
                    "{id} did not fail"
                );
                let left = self.truth.retries.entry(key.clone()).or_default();
                *left = left.checked_sub(1).expect("it has used up its retries");
                self.truth.permits.insert(key);
            }
            (EventData::NodeSettled { outcome, end, .. }, Some(id)) => {
                self.covered.insert(format!("{outcome:?}"));
                let key = key(id.node());
                assert!(!self.alive().contains(&key), "{id} is settled while it runs");
                let is_dropped = before.instance(id).is_some_and(|task| task.removed);
                // An edit can ask for a retry while the process is still being stopped.
                let is_retried = before.instance(id).is_some_and(|it| it.next == NextAction::Start);
                if outcome == Outcome::Failed && fails_fast(before) && !is_dropped && !is_retried {
                    self.covered.insert("failed-fast".into());
                    self.truth.failed_fast.insert(run);
                }
                let has_only_needs = before.nodes[id.node()].definition.policy.has_only_needs;
                let is_true = match end.incarnation {
                    0 if outcome == Outcome::Done
                        && has_only_needs
                        && !self.truth.marked_done.contains(&key) =>
                    {
                        self.covered.insert("only-needs".into());
                        self.audit_needs(run, before, id.node(), true);
                        true
                    }
                    0 => self.truth.marked_done.contains(&key),
                    incarnation if end.cached => {
                        self.covered.insert("cached".into());
                        self.cache_use(&key) == CacheUse::Reuse
                            && self.truth.cache_checks.get(&key) == Some(&(incarnation, true))
                    }
                    _ => self.truth.exits.get(&key).is_some_and(|exit| exit.is_success()),
                };
                assert!(outcome != Outcome::Done || is_true, "{id} is not done");
                if outcome == Outcome::Done {
                    self.truth.done.insert(key)
                } else {
                    self.truth.done.remove(&key)
                };
            }
            (EventData::RunFinished { .. } | EventData::RunStopped { .. }, _) => {
                assert!(
                    self.alive().iter().all(|process| process.0 != run),
                    "the run ends while a task runs"
                );
                assert!(before.instances().all(|(id, task)| {
                    before.is_service_copy(id.node()) || task.final_outcome().is_some()
                }));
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
                let service =
                    (if state.is_isolated() { run } else { STANDING }, need.clone().into());
                let is_unreported = self
                    .daemon
                    .as_ref()
                    .is_some_and(|daemon| daemon.unreported_exits.contains(&service));
                assert!(
                    self.alive().contains(&service) || is_unreported,
                    "{name} goes without {need}"
                );
            }
        }
    }

    pub fn audit_rest(&self) {
        let standing = &self.journals[STANDING].state;
        assert_eq!(standing.granted_leases, BTreeMap::new());
        for (id, instance) in standing.instances() {
            let is_alive = self.alive().contains(&(STANDING, id.clone()));
            assert!(!instance.is_leased && (instance.wanted || !is_alive), "{id} was not let go");
        }
        assert!(self.keepers.keys().all(|(run, _)| *run == STANDING), "a task's keeper is left");
        for state in (1..RUNS).map(|run| &self.journals[run].state) {
            let is_closed = state.progress() == Some(Progress::Stopped);
            for node in state.nodes.values().filter(|node| node.is_task_or_gate()) {
                let name = &node.definition.name;
                let outcome = state
                    .task_instance(name)
                    .and_then(|task| task.final_outcome())
                    .expect("it is settled");
                let is_held = |need| state.task_instance(need).is_some_and(|task| !task.is_done());
                let has_cause =
                    is_closed || fails_fast(state) || node.definition.needs.iter().any(is_held);
                assert!(outcome != Outcome::Skipped || has_cause, "{name} is skipped for nothing");
                assert!(outcome == Outcome::Done || state.progress() != Some(Progress::Done));
            }
        }
    }
}

fn fails_fast(state: &RunState) -> bool {
    state.task_run.as_ref().is_some_and(|run| run.fail_fast)
}
