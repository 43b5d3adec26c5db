//! Noticing the runs that a project gets during `upkeep logs -f`, as each `upkeep run` creates one.

use std::collections::BTreeSet;
use std::path::Path;

use upkeep_core::{InstanceId, RunId};
use upkeep_os::watch::Watcher;
use upkeep_store::log::Start;
use upkeep_store::{RunDir, journal};

use super::run_logs::RunLogs;
use super::selection::{select, service_copies};
use crate::{Client, Result};

pub(super) struct NewRuns {
    client: Client,
    project_key: String,
    seen: BTreeSet<RunId>,
    /// The runs whose journal does not name a project yet.
    incomplete: Vec<RunDir>,
}

impl NewRuns {
    pub fn new(client: &Client, key: &str, seen: BTreeSet<RunId>) -> Self {
        Self { client: client.clone(), project_key: key.into(), seen, incomplete: Vec::new() }
    }

    /// Opens, from its beginning, each new run of the project that may have one of the nodes.
    pub fn open(
        &mut self,
        names: &[InstanceId],
        watcher: &mut Watcher,
        has_changed: &dyn Fn(&Path) -> bool,
    ) -> Result<Vec<RunLogs>> {
        let home = &self.client.home;
        let has_grown = |dir: &RunDir| has_changed(dir.path()) || has_changed(&dir.journal());
        if !has_changed(&home.runs_dir()) && !self.incomplete.iter().any(has_grown) {
            return Ok(Vec::new());
        }
        let _ = watcher.add(&home.runs_dir());
        let listed: BTreeSet<RunId> = home.runs()?.into_iter().collect();
        // The name of a pruned run can be reused.
        self.seen.retain(|id| listed.contains(id));
        self.incomplete.clear();
        let mut opened = Vec::new();
        for id in &listed - &self.seen {
            let dir = home.run(&id);
            let state = || journal::load(&dir).ok().filter(|(state, _)| state.project.is_some());
            let watch_and_reload = || {
                let _ = watcher.add(dir.path());
                let _ = watcher.add(&dir.journal());
                state()
            };
            let Some((state, _)) = state().or_else(watch_and_reload) else {
                self.incomplete.push(dir);
                continue;
            };
            self.seen.insert(id);
            let copies = service_copies(&state);
            let ids = &select(&state, &BTreeSet::new(), names) - &copies;
            let is_in_project =
                state.project.as_ref().is_some_and(|project| project.key == self.project_key);
            // The run of a project's services can get more nodes later, unlike most task runs.
            if is_in_project && (state.task_run.is_none() || !ids.is_empty()) {
                let starts = ids.into_iter().map(|id| (id, Start::Beginning)).collect();
                opened.push(RunLogs::open(&dir, starts, &copies)?);
            }
        }
        Ok(opened)
    }
}

/// Whether a run is a task run (one `upkeep run`) that has ended, or has been deleted.
pub(super) fn is_over(dir: &RunDir) -> bool {
    !upkeep_store::projects::is_standing(dir)
        && journal::load(dir).is_ok_and(|(state, _)| !state.is_active())
}
