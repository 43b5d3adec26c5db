//! Finding the run in which each task of a project last ran, and reading logs across those runs.
//!
//! A task runs in the project's "standing" run, beside its services, when it is started or needed
//! by a service, and in a new task run with each `upkeep run`. Its name means the latest of those.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use upkeep_core::{
    Driver, Instance, InstanceId, NodeStatus, RunId, RunState, Timestamp, UnknownNode,
};
use upkeep_store::log::Start;

use super::merged::Logs;
use super::new_runs::NewRuns;
use super::run_logs::RunLogs;
use super::selection::{instances_on_disk, is_selected, select, service_copies};
use super::start::LogStart;
use crate::{Client, Result, Run, RunExt, standing_run, status_with};

/// With no node named, only this many of the newest runs are examined, since each costs a read.
const MAX_RECENT_RUNS: usize = 100;

/// A project's standing run, and the task runs in which its tasks have run more recently.
#[derive(Debug, Clone)]
pub struct LatestRuns {
    client: Client,
    key: String,
    standing: Option<Run>,
    /// The tasks and gates (approval steps) whose latest run is a task run, with that run.
    pub tasks: BTreeMap<InstanceId, Run>,
    /// All runs on disk at [`Self::find`], to tell new runs by. `None` if only services were named.
    listed: Option<BTreeSet<RunId>>,
}

impl LatestRuns {
    /// Finds the latest runs of the named nodes, or of all nodes, in the project with this key.
    pub fn find(client: &Client, key: &str, names: &[InstanceId]) -> Result<Self> {
        let standing = standing_run(client, key)?;
        let state = standing.as_ref().map(Run::state).transpose()?.unwrap_or_default();
        let is_service = |id: &InstanceId| {
            state.nodes.get(id.node()).is_some_and(|node| !node.definition.kind.is_task_or_gate())
        };
        let mut latest = Self {
            client: client.clone(),
            key: key.into(),
            standing,
            tasks: BTreeMap::new(),
            listed: None,
        };
        if !names.is_empty() && names.iter().all(is_service) {
            return Ok(latest);
        }

        let mut ids = client.home.runs()?;
        let mut listed: BTreeSet<_> = ids.iter().cloned().collect();
        if names.is_empty() && ids.len() > MAX_RECENT_RUNS {
            let changed = |id: &RunId| client.home.run(id).path().metadata().ok()?.modified().ok();
            ids.sort_by_cached_key(|id| Reverse(changed(id)));
            ids.truncate(MAX_RECENT_RUNS);
        }
        let mut times = standing_times(&state);
        for run in ids.iter().map(|id| Run::new(client, id)).filter(|run| !run.is_standing()) {
            // An unreadable run must not hide the others.
            let Ok(state) = run.state() else { continue };
            let (Some(project), Some(task_run)) = (&state.project, &state.task_run) else {
                // The run is still being created, so a follower must look at it again later.
                listed.remove(run.id());
                continue;
            };
            let instances = state.instances().filter(|_| project.key == key);
            for (id, instance) in instances.filter(|(id, _)| is_selected(names, id)) {
                let time = last_start(instance).unwrap_or(task_run.began);
                let is_task = !is_service(id) && !state.is_service_copy(id.node());
                if is_task && times.get(id).is_none_or(|other| *other <= time) {
                    times.insert(id.clone(), time);
                    latest.tasks.insert(id.clone(), run.clone());
                }
            }
        }
        latest.listed = Some(listed);
        Ok(latest)
    }

    /// The status of each of [`Self::tasks`] in its task run, with that run named in `reason`.
    pub fn task_statuses(&self, driver: Option<Driver>) -> Result<Vec<NodeStatus>> {
        let runs: BTreeMap<_, _> = self.tasks.values().map(|run| (run.id(), run)).collect();
        let mut nodes = Vec::new();
        for (id, run) in runs {
            let is_latest = |name: &InstanceId| self.tasks.get(name).map(Run::id) == Some(id);
            for mut node in status_with(run, driver)?.nodes {
                if is_latest(&node.name) {
                    let own = node.reason.map_or(String::new(), |reason| format!(": {reason}"));
                    node.reason = Some(format!("in the run {id}{own}"));
                    nodes.push(node);
                }
            }
        }
        Ok(nodes)
    }

    /// The run to read a node's output from, and `start` as it applies to that run.
    ///
    /// An event cursor (`ProcessAt`, a position in one run's journal) selects that run. With a log
    /// cursor (`Cursor`, positions in logs), a run that the cursor lacks is read from its start.
    pub fn locate(&self, name: &InstanceId, start: &LogStart) -> Result<Option<(Run, LogStart)>> {
        let latest = self.tasks.get(name).or(self.standing.as_ref()).cloned();
        let Some(run) = self.run_of_event_cursor(start).or(latest) else { return Ok(None) };
        let start = self.start_in(&run, start)?;
        Ok(Some((run, start)))
    }

    /// As [`Run::logs`], across the project's runs. `None` if the project has no run.
    ///
    /// `names` must be the names that were passed to [`Self::find`].
    pub fn logs(&self, names: &[InstanceId], start: &LogStart) -> Result<Option<Logs>> {
        let latest = self.standing.iter().chain(self.tasks.values());
        let Some(first) = latest.clone().next() else { return Ok(None) };
        if let LogStart::ProcessAt(_) = start {
            let run = self.run_of_event_cursor(start);
            return run.as_ref().unwrap_or(first).logs(names, start).map(Some);
        }
        let mut runs: BTreeMap<_, _> = latest.map(|run| (run.id().clone(), run.clone())).collect();
        if let LogStart::Cursor(cursor) = start {
            // An earlier run may have printed more since the cursor was taken.
            let earlier = cursor.runs.keys().filter_map(|id| self.project_run(id));
            runs.extend(earlier.map(|run| (run.id().clone(), run)));
        }
        let opened = runs.values().map(|run| self.open(run, names, &self.start_in(run, start)?));
        let mut logs = Logs::new(names, start, opened.collect::<Result<_, _>>()?);
        if let Some(name) = names.iter().find(|name| !logs.nodes().any(|id| name.selects(id))) {
            let state = first.state()?;
            let known = state.instances().map(|(id, _)| id.clone());
            return Err(UnknownNode::new(name, known).into());
        }
        logs.new_runs = self.listed.clone().map(|mut seen| {
            seen.extend(runs.into_keys());
            NewRuns::new(&self.client, &self.key, seen)
        });
        Ok(Some(logs))
    }

    fn open(&self, run: &Run, names: &[InstanceId], start: &LogStart) -> Result<RunLogs> {
        let (on_disk, state) = (instances_on_disk(&run.dir), run.state()?);
        let resumed = match start {
            LogStart::Cursor(cursor) => cursor.positions(run.id())?.clone(),
            _ => BTreeMap::new(),
        };
        let is_standing = self.standing.as_ref().is_some_and(|standing| standing.id() == run.id());
        let last_ran_here = |id: &InstanceId| Some(self.tasks.get(id)?.id() == run.id());
        let copies = service_copies(&state);
        let mut starts = start.locate(run, &(&select(&state, &on_disk, names) - &copies))?;
        for (id, start) in &mut starts {
            // The task has run elsewhere since, so only what it prints here from now on is shown.
            if !last_ran_here(id).unwrap_or(is_standing) && !resumed.contains_key(id) {
                *start = Start::Last(0);
            }
        }
        let has_ended = !is_standing && !state.is_active();
        let reads_all_resumed = resumed.keys().all(|id| starts.contains_key(id));
        let all_ran_elsewhere = starts.keys().all(|id| last_ran_here(id) == Some(false));
        // Cursors omit a superseded run once it is read, or they would grow with each task run.
        let is_superseded = has_ended && reads_all_resumed && all_ran_elsewhere;
        let mut logs = RunLogs::open(&run.dir, starts, &(&on_disk | &copies))?;
        (logs.unread_positions, logs.is_superseded) = (resumed, is_superseded);
        Ok(logs)
    }

    fn run_of_event_cursor(&self, start: &LogStart) -> Option<Run> {
        let LogStart::ProcessAt(cursor) = start else { return None };
        self.project_run(cursor.run())
    }

    /// `start` as it applies to `run`. Fails for a log cursor that is from another project.
    fn start_in(&self, run: &Run, start: &LogStart) -> Result<LogStart> {
        let LogStart::Cursor(cursor) = start else { return Ok(start.clone()) };
        if !cursor.runs.keys().any(|id| self.project_run(id).is_some()) {
            return Err(cursor.wrong_run_error(run.id()));
        }
        let mut cursor = cursor.clone();
        cursor.runs.entry(run.id().clone()).or_default();
        Ok(LogStart::Cursor(cursor))
    }

    fn project_run(&self, id: &RunId) -> Option<Run> {
        let run = Run::new(&self.client, id);
        let is_in_project = self.standing.as_ref().is_some_and(|standing| standing.id() == id)
            || run.state().ok()?.project.is_some_and(|project| project.key == self.key);
        is_in_project.then_some(run)
    }
}

/// When each instance of a standing run last started. A start that is due counts as now.
fn standing_times(state: &RunState) -> BTreeMap<InstanceId, Timestamp> {
    let blockers = state.blockers();
    let time = |(id, instance): (&InstanceId, &Instance)| {
        let is_due = instance.is_start_pending()
            && !state.halted_for_shutdown
            && !blockers.contains_key(id.node());
        Some((id.clone(), if is_due { crate::now() } else { last_start(instance)? }))
    };
    state.instances().filter_map(time).collect()
}

fn last_start(instance: &Instance) -> Option<Timestamp> {
    instance.current.as_ref().map(|current| current.since).or_else(|| {
        let last = instance.last.as_ref()?;
        let ended = std::time::SystemTime::from(last.at);
        ended.checked_sub(Duration::from_millis(last.details.uptime_ms)).map(Timestamp::from)
    })
}
