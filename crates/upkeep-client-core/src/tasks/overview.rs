//! A summary of each run, for `upkeep runs` and the HTTP API. A standing run holds a project's
//! services. A gate waits for a person's approval, and a surface is a node's message to a person.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{Progress, RunId, RunState, Timestamp};

use crate::restore::is_unopened_copy;
use crate::{Client, Error, Result, Run, RunExt};

/// A short summary of a run, read from its journal.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Overview {
    /// The run's name.
    pub run: RunId,
    /// The name of the run's project.
    pub project: Option<RunId>,
    /// The project's folder, which tells apart two checkouts with the same name.
    pub folder: Option<PathBuf>,
    /// Whether this is the project's standing run, as opposed to a task run.
    pub standing: bool,
    /// The run's progress. A standing run is `running` while any node is wanted, or else `stopped`.
    pub progress: Progress,
    /// When a task run was created.
    pub started_at: Option<Timestamp>,
    /// When a task run ended. Absent while it is running.
    pub ended_at: Option<Timestamp>,
    /// The number of instances.
    pub nodes: usize,
    /// How many instances are ready or done.
    pub met: usize,
    /// How many gates and blocking surfaces wait for a person.
    pub waiting: usize,
    /// How many surfaces are unread.
    pub unread: usize,
    /// Whether a watch, or the `upkeep run` that created the run, is following it.
    pub watched: bool,
}

impl Overview {
    /// Whether this is a running task run that nobody is following.
    pub fn is_unwatched(&self) -> bool {
        !self.standing && self.progress == Progress::Running && !self.watched
    }
}

/// The overview of every run, as `runs --json` prints it.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Runs")]
pub struct Overviews {
    /// Standing runs first, and then task runs by age.
    pub runs: Vec<Overview>,
    /// The runs whose journals cannot be read.
    pub unreadable: Vec<RunId>,
}

impl Run {
    /// A short summary of the run. This starts no daemon.
    pub fn overview(&self) -> Result<Overview> {
        Ok(self.overview_of(self.state()?, is_unopened_copy(&self.client)))
    }

    fn overview_of(&self, mut state: RunState, is_in_copy: bool) -> Overview {
        // In a copied home, the journal still names the processes of the original.
        if is_in_copy {
            state.reset_for_copy();
        }
        // An isolated run stops its own services at its end, which must not read as unmet.
        let counted = || state.instances().filter(|(id, _)| !state.is_service_copy(id.node()));
        let instances = || counted().map(|(_, instance)| instance);
        let is_up = || state.nodes.values().any(|node| node.is_in_use());
        let standing = || if is_up() { Progress::Running } else { Progress::Stopped };
        Overview {
            run: self.id().clone(),
            project: state.project.as_ref().map(|project| project.name.clone()),
            folder: state.project.as_ref().and_then(crate::project::folder).map(Into::into),
            standing: state.task_run.is_none(),
            progress: state.progress().unwrap_or_else(standing),
            started_at: state.task_run.as_ref().map(|run| run.began),
            ended_at: state.task_run.as_ref().and_then(|run| run.ended),
            nodes: instances().count(),
            met: instances().filter(|node| node.is_ready() || node.is_done()).count(),
            waiting: state.inbox.gates.len() + state.inbox.questions.len(),
            unread: state.inbox.unread().count(),
            watched: self.is_watched(),
        }
    }
}

impl Overviews {
    /// Reads every run. An unreadable run is listed as such, and its error goes to `on_error`.
    pub fn read(client: &Client, mut on_error: impl FnMut(Error)) -> Result<Self> {
        let mut all = Self::default();
        let is_copy = is_unopened_copy(client);
        for run in client.runs()? {
            match run.state().map(|state| run.overview_of(state, is_copy)) {
                Ok(overview) if overview.project.is_none() => {}
                Ok(overview) => all.runs.push(overview),
                Err(error) => {
                    on_error(error);
                    all.unreadable.push(run.id().clone());
                }
            }
        }
        all.runs.sort_by_key(|overview| overview.started_at);
        Ok(all)
    }
}
