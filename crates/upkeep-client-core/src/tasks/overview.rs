//! A run in one line.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Serialize;
use upkeep_core::{Progress, RunId, RunState, Timestamp};

use crate::{Client, Error, Run, RunExt, restore::is_unopened_copy};

/// How a run stands, going by its journal.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Overview {
    /// Its name.
    pub run: RunId,
    /// The name of its project.
    pub project: Option<RunId>,
    /// The folder of its project, which tells two checkouts with one name apart.
    pub folder: Option<PathBuf>,
    /// Whether it is that project's standing run, as opposed to a task run.
    pub standing: bool,
    /// How far it has come. A standing run is `running` while anything is wanted, or else `stopped`.
    pub progress: Progress,
    /// When a task run was made.
    pub started_at: Option<Timestamp>,
    /// When it came to rest, unless it is going.
    pub ended_at: Option<Timestamp>,
    /// How many instances it has.
    pub nodes: usize,
    /// How many of them are ready or done.
    pub met: usize,
    /// How many gates and blocking surfaces wait for a person.
    pub waiting: usize,
    /// How many surfaces are unread.
    pub unread: usize,
    /// Whether a watch, or the `run` that made it, is following it.
    pub watched: bool,
}

impl Overview {
    /// Whether it is a task run that is going, with nobody looking.
    pub fn is_unwatched(&self) -> bool {
        !self.standing && self.progress == Progress::Running && !self.watched
    }
}

/// Every run in one line, as `runs --json` prints it.
#[derive(Debug, Default, Serialize, JsonSchema)]
#[schemars(rename = "Runs")]
pub struct Overviews {
    /// Standing runs first, and then task runs by age.
    pub runs: Vec<Overview>,
    /// The runs whose journals cannot be read.
    pub unreadable: Vec<RunId>,
}

impl Run {
    /// How it stands. This starts no daemon.
    pub fn overview(&self) -> Result<Overview, Error> {
        Ok(self.overview_of(self.state()?, is_unopened_copy(&self.client)))
    }

    fn overview_of(&self, mut state: RunState, is_in_copy: bool) -> Overview {
        if is_in_copy {
            state.reset_for_copy();
        }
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
            nodes: state.instances().count(),
            met: state.instances().filter(|(_, it)| it.is_ready() || it.is_done()).count(),
            waiting: state.inbox.gates.len() + state.inbox.questions.len(),
            unread: state.inbox.unread().count(),
            watched: self.is_watched(),
        }
    }
}

impl Overviews {
    /// A run that cannot be read hides no other, and `complain` is told why.
    pub fn read(client: &Client, mut complain: impl FnMut(Error)) -> Result<Self, Error> {
        let mut all = Overviews::default();
        let is_copy = is_unopened_copy(client);
        for run in client.runs()? {
            match run.state().map(|state| run.overview_of(state, is_copy)) {
                Ok(overview) if overview.project.is_none() => {}
                Ok(overview) => all.runs.push(overview),
                Err(error) => {
                    complain(error);
                    all.unreadable.push(run.id().clone());
                }
            }
        }
        all.runs.sort_by_key(|overview| overview.started_at);
        Ok(all)
    }
}
