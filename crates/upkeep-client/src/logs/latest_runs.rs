//! Which run of a project each task last ran in.
//!
//! A task runs in the project's standing run when it is started or a service needs it, and in a
//! task run of its own with each `upkeep run`. Whoever names it means the latest of those.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use upkeep_core::{Driver, Instance, InstanceId, NodeStatus, RunId, RunState, Timestamp};

use super::{LogStart, is_asked_for};
use crate::{Client, Error, Run};

/// With no node named, only this many of the home's newest runs are looked at. Each costs a read.
const MAX_RECENT_RUNS: usize = 100;

/// A project's standing run, and the task runs that have run its tasks more lately.
#[derive(Debug, Clone)]
pub struct LatestRuns {
    pub(super) client: Client,
    pub(super) key: String,
    pub(super) standing: Option<Run>,
    /// The tasks and gates whose latest run is a task run.
    pub(super) tasks: BTreeMap<InstanceId, Run>,
    /// The runs of the home that there were, unless only services were named.
    pub(super) listed: Option<BTreeSet<RunId>>,
}

impl Client {
    /// Finds the latest runs of the named nodes, or of all, of the project with this key.
    #[doc(hidden)]
    pub fn latest_runs(&self, key: &str, names: &[InstanceId]) -> Result<LatestRuns, Error> {
        let standing = self.run_of(key)?;
        let state = standing.as_ref().map(Run::state).transpose()?.unwrap_or_default();
        let is_service = |id: &InstanceId| {
            state.nodes.get(id.node()).is_some_and(|node| !node.definition.kind.settles())
        };
        let (client, tasks) = (self.clone(), BTreeMap::new());
        let mut latest = LatestRuns { client, key: key.into(), standing, tasks, listed: None };
        if !names.is_empty() && names.iter().all(is_service) {
            return Ok(latest);
        }

        let mut ids = self.home.runs()?;
        let mut listed: BTreeSet<_> = ids.iter().cloned().collect();
        if names.is_empty() && ids.len() > MAX_RECENT_RUNS {
            let changed = |id: &RunId| self.home.run(id).path().metadata().ok()?.modified().ok();
            ids.sort_by_cached_key(|id| Reverse(changed(id)));
            ids.truncate(MAX_RECENT_RUNS);
        }
        let mut times = standing_times(&state);
        for run in ids.iter().map(|id| Run::new(self, id)).filter(|run| !run.is_standing()) {
            // One that cannot be read hides no other.
            let Ok(state) = run.state() else { continue };
            let (Some(project), Some(task_run)) = (&state.project, &state.task_run) else {
                // It is being made, so a follower has yet to look at it.
                listed.remove(run.id());
                continue;
            };
            let instances = state.instances().filter(|_| project.key == key);
            for (id, instance) in instances.filter(|(id, _)| is_asked_for(names, id)) {
                let time = last_start(instance).unwrap_or(task_run.began);
                if !is_service(id) && times.get(id).is_none_or(|other| *other <= time) {
                    times.insert(id.clone(), time);
                    latest.tasks.insert(id.clone(), run.clone());
                }
            }
        }
        latest.listed = Some(listed);
        Ok(latest)
    }
}

/// When each instance of a standing run last started. One that is about to counts as starting now.
fn standing_times(state: &RunState) -> BTreeMap<InstanceId, Timestamp> {
    let blockers = state.blockers();
    let time = |(id, instance): (&InstanceId, &Instance)| {
        let is_due = instance.is_owed() && !state.halted && !blockers.contains_key(id.node());
        Some((id.clone(), if is_due { crate::now() } else { last_start(instance)? }))
    };
    state.instances().filter_map(time).collect()
}

fn last_start(instance: &Instance) -> Option<Timestamp> {
    instance.current.as_ref().map(|current| current.since).or_else(|| {
        let last = instance.last.as_ref()?;
        let ended = std::time::SystemTime::from(last.at);
        ended.checked_sub(Duration::from_millis(last.end.uptime_ms)).map(Timestamp::from)
    })
}

impl LatestRuns {
    /// The tasks and gates whose latest run is a task run, each with that run.
    pub fn tasks(&self) -> &BTreeMap<InstanceId, Run> {
        &self.tasks
    }

    /// How each of [those](Self::tasks) stands in its task run, which its `reason` names.
    pub fn task_statuses(&self, driver: Option<Driver>) -> Result<Vec<NodeStatus>, Error> {
        let runs: BTreeMap<_, _> = self.tasks.values().map(|run| (run.id(), run)).collect();
        let mut nodes = Vec::new();
        for (id, run) in runs {
            let is_latest = |name: &InstanceId| self.tasks.get(name).map(Run::id) == Some(id);
            for mut node in run.status_with(driver)?.nodes {
                if is_latest(&node.name) {
                    let own = node.reason.map_or(String::new(), |reason| format!(": {reason}"));
                    node.reason = Some(format!("in the run {id}{own}"));
                    nodes.push(node);
                }
            }
        }
        Ok(nodes)
    }

    /// The run to read a node's output in, with `start` as it applies to that run.
    ///
    /// A cursor of events is about one run. With a log cursor, a later run is read from its start.
    pub fn locate(
        &self,
        name: &InstanceId,
        start: &LogStart,
    ) -> Result<Option<(Run, LogStart)>, Error> {
        let latest = self.tasks.get(name).or(self.standing.as_ref()).cloned();
        let Some(run) = self.run_of_events(start).or(latest) else { return Ok(None) };
        let start = self.start_in(&run, start)?;
        Ok(Some((run, start)))
    }

    /// The run of the project that `start` is a cursor of events in.
    pub(super) fn run_of_events(&self, start: &LogStart) -> Option<Run> {
        let LogStart::ProcessAt(cursor) = start else { return None };
        self.member(cursor.run())
    }

    /// `start` for one of the project's runs. A log cursor that names none of them is refused.
    pub(super) fn start_in(&self, run: &Run, start: &LogStart) -> Result<LogStart, Error> {
        let LogStart::Cursor(cursor) = start else { return Ok(start.clone()) };
        if !cursor.runs.keys().any(|id| self.member(id).is_some()) {
            return Err(cursor.not_of(run.id()));
        }
        let mut cursor = cursor.clone();
        cursor.runs.entry(run.id().clone()).or_default();
        Ok(LogStart::Cursor(cursor))
    }

    /// The run with this name, if it is one of the project's.
    pub(super) fn member(&self, id: &RunId) -> Option<Run> {
        let run = Run::new(&self.client, id);
        let is_ours = self.standing.as_ref().is_some_and(|standing| standing.id() == id)
            || run.state().ok()?.project.is_some_and(|project| project.key == self.key);
        is_ours.then_some(run)
    }
}
