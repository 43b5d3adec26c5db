//! How each node of a task run went.

use serde::Serialize;
use upkeep_core::{
    Cursor, Exit, InstanceId, Kind, NodeStatus, Progress, RunId, State, Status, duration,
};
use upkeep_store::journal;

use crate::{Error, ErrorExt, Run, commands::outcome};

/// How many failures come with their output.
const MAX_QUOTED: usize = 50;

/// How a task run went, or has gone so far.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run.
    pub run: RunId,
    /// Whether it has nodes, and each is done.
    pub ok: bool,
    /// How far it has come.
    pub progress: Progress,
    /// The place in the journal that this describes.
    pub cursor: Cursor,
    /// How long it took, or has taken, in milliseconds.
    pub took_ms: u64,
    /// Each node, in the order of the config.
    pub nodes: Vec<TaskReport>,
}

/// How a task or gate went.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// Its name.
    pub name: InstanceId,
    /// Whether it is a task or a gate.
    pub kind: Kind,
    /// Its state.
    pub state: State,
    /// How its last process ended, if it had one.
    pub exit: Option<Exit>,
    /// How long that process took, in milliseconds.
    pub took_ms: Option<u64>,
    /// How many of its `retries` it used.
    pub retries: u32,
    /// Why it is in this state, where the exit does not say it all.
    pub reason: Option<String>,
    /// Its last lines, if it failed. Only the first 50 failures have them.
    pub output: Vec<String>,
}

impl Run {
    /// How a task run went. This starts no daemon.
    pub fn summary(&self) -> Result<Summary, Error> {
        let (state, offset) = journal::load(&self.dir)?;
        let not_one = || Error::refused(format!("{} is not a task run", self.id()));
        let (run, now) = (state.task_run.as_ref().ok_or_else(not_one)?, crate::now());
        let status = Status::new(&state, Cursor::new(self.id().clone(), offset), None, now);
        let mut quoted = 0..MAX_QUOTED;
        let report = |node: NodeStatus| {
            let last = state.instance(&node.name).and_then(|instance| instance.last.as_ref());
            let end = last.map(|last| &last.details).filter(|end| end.incarnation > 0);
            let failed = end.filter(|_| node.state == State::Failed && quoted.next().is_some());
            TaskReport {
                output: failed
                    .map(|end| outcome::last_lines(&self.dir, &node.name, end))
                    .unwrap_or_default(),
                took_ms: end.map(|end| end.uptime_ms),
                name: node.name,
                kind: node.kind,
                state: node.state,
                exit: node.last_exit,
                retries: node.restarts,
                reason: node.reason,
            }
        };
        let nodes: Vec<TaskReport> = status.nodes.into_iter().map(report).collect();
        Ok(Summary {
            run: status.run,
            ok: !nodes.is_empty() && nodes.iter().all(|node| node.state == State::Done),
            progress: run.progress,
            cursor: status.cursor,
            took_ms: duration::to_millis(run.ended.unwrap_or(now).since(run.began)),
            nodes,
        })
    }
}
