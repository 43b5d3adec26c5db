//! The logs of a project: its standing run's, and those of the latest run of each task.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use upkeep_core::{InstanceId, RunId, UnknownNode};
use upkeep_os::watch::Watcher;
use upkeep_store::{RunDir, journal, log::Start};

use super::{
    LatestRuns, LogStart, Logs,
    run_logs::{RunLogs, instances_on_disk},
    select,
};
use crate::{Client, Error, Run};

impl LatestRuns {
    /// As [`Run::logs`], across the project's runs. `None` if it has none that could have output.
    ///
    /// `names` are those that these runs were found for.
    pub fn logs(&self, names: &[InstanceId], start: &LogStart) -> Result<Option<Logs>, Error> {
        let latest = self.standing.iter().chain(self.tasks.values());
        let Some(first) = latest.clone().next() else { return Ok(None) };
        if let LogStart::ProcessAt(_) = start {
            return self
                .run_of_events(start)
                .as_ref()
                .unwrap_or(first)
                .logs(names, start)
                .map(Some);
        }
        let mut runs: BTreeMap<_, _> = latest.map(|run| (run.id().clone(), run.clone())).collect();
        if let LogStart::Cursor(cursor) = start {
            // An earlier run may have printed more since the cursor was taken.
            runs.extend(cursor.runs.keys().filter_map(|id| Some((id.clone(), self.member(id)?))));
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
            let (client, key) = (self.client.clone(), self.key.clone());
            NewRuns { client, key, seen, incomplete: Vec::new() }
        });
        Ok(Some(logs))
    }

    fn open(&self, run: &Run, names: &[InstanceId], start: &LogStart) -> Result<RunLogs, Error> {
        let (on_disk, state) = (instances_on_disk(&run.dir), run.state()?);
        let resumed = match start {
            LogStart::Cursor(cursor) => cursor.positions(run.id())?.clone(),
            _ => BTreeMap::new(),
        };
        let is_standing = self.standing.as_ref().is_some_and(|standing| standing.id() == run.id());
        let is_latest =
            |id: &InstanceId| self.tasks.get(id).map_or(is_standing, |it| it.id() == run.id());
        let mut starts = start.locate(run, &select(&state, &on_disk, names))?;
        for (id, start) in &mut starts {
            // What it has printed here is out of date, and what it prints from now on is not.
            if !is_latest(id) && !resumed.contains_key(id) {
                *start = Start::Last(0);
            }
        }
        let is_replaced = !is_standing
            && !state.is_active()
            && resumed.keys().all(|id| starts.contains_key(id))
            && starts.keys().all(|id| self.tasks.get(id).is_some_and(|it| it.id() != run.id()));
        let mut logs = RunLogs::open(&run.dir, starts, &on_disk)?;
        (logs.carried, logs.is_replaced) = (resumed, is_replaced);
        Ok(logs)
    }
}

/// Notices the runs that a project gets while its logs are followed.
pub(super) struct NewRuns {
    client: Client,
    key: String,
    /// The runs of the home that have been looked at.
    seen: BTreeSet<RunId>,
    /// Those whose journal does not say yet whose they are.
    incomplete: Vec<RunDir>,
}

impl NewRuns {
    /// Opens each new run of the project that may have one of the nodes, from its beginning.
    pub fn open(
        &mut self,
        names: &[InstanceId],
        watcher: &mut Watcher,
        has_changed: &dyn Fn(&Path) -> bool,
    ) -> Result<Vec<RunLogs>, Error> {
        let home = &self.client.home;
        let has_grown = |dir: &RunDir| has_changed(dir.path()) || has_changed(&dir.journal());
        if !has_changed(&home.runs_dir()) && !self.incomplete.iter().any(has_grown) {
            return Ok(Vec::new());
        }
        let _ = watcher.add(&home.runs_dir());
        let listed: BTreeSet<RunId> = home.runs()?.into_iter().collect();
        // The name of a run that was pruned can be used again.
        self.seen.retain(|id| listed.contains(id));
        self.incomplete.clear();
        let mut opened = Vec::new();
        for id in &listed - &self.seen {
            let dir = home.run(&id);
            let state = || journal::load(&dir).ok().filter(|(state, _)| state.project.is_some());
            let watched = || {
                let _ = watcher.add(dir.path());
                let _ = watcher.add(&dir.journal());
                state()
            };
            let Some((state, _)) = state().or_else(watched) else {
                self.incomplete.push(dir);
                continue;
            };
            self.seen.insert(id);
            let ids = select(&state, &BTreeSet::new(), names);
            let is_ours = state.project.as_ref().is_some_and(|project| project.key == self.key);
            if is_ours && (state.task_run.is_none() || !ids.is_empty()) {
                let starts = ids.into_iter().map(|id| (id, Start::Beginning)).collect();
                opened.push(RunLogs::open(&dir, starts, &BTreeSet::new())?);
            }
        }
        Ok(opened)
    }
}

/// Whether it is a task run that has ended, or one that is gone.
pub(super) fn is_over(dir: &RunDir) -> bool {
    !upkeep_store::projects::is_standing(dir)
        && journal::load(dir).is_ok_and(|(state, _)| !state.is_active())
}
