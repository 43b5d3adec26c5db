//! The result of each node of a task run, as `upkeep run` prints it at the end.

use serde::Serialize;
use upkeep_core::{
    Crashes, Cursor, Exit, InstanceId, Kind, NodeStatus, Outcome, Progress, RunId, RunState, State,
    duration,
};
use upkeep_store::journal;

use crate::commands::outcome;
use crate::{Error, ErrorExt, Result, Run};

/// How many failed tasks get their last lines of output in the summary.
const MAX_QUOTED: usize = 50;

/// The result of a task run, or its result so far.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The run's name.
    pub run: RunId,
    /// Whether the run has tasks or gates, and all of them are done.
    pub ok: bool,
    /// Whether the run is still running or, if not, how it ended.
    pub progress: Progress,
    /// The position in the journal that this summary describes.
    pub cursor: Cursor,
    /// How long the run took, or has taken so far, in milliseconds.
    pub took_ms: u64,
    /// Whether the run had its own copies of the services that it needs.
    pub isolated: bool,
    /// Each task and gate, and each copy of a service that failed, in the order of the config.
    pub nodes: Vec<TaskReport>,
    /// The services that crashed while the run was using them.
    pub crashed_services: Vec<CrashedService>,
}

/// A service that crashed while a task run was using it.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CrashedService {
    /// The service, or its replica.
    pub name: InstanceId,
    /// How often it crashed.
    pub crashes: u32,
    /// How it exited the last time.
    pub exit: Exit,
}

/// The result of a task or gate.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TaskReport {
    /// The node's name.
    pub name: InstanceId,
    /// Whether the node is a task, a gate, or an isolated run's copy of a service.
    pub kind: Kind,
    /// The node's state.
    pub state: State,
    /// Whether the task is done without having run, because its last success still held.
    pub cached: bool,
    /// How the node's last process exited, if it had a process.
    pub exit: Option<Exit>,
    /// How long that process took, in milliseconds.
    pub took_ms: Option<u64>,
    /// How many of its `retries` the task used.
    pub retries: u32,
    /// Why the node is in this state, if the exit does not explain that.
    pub reason: Option<String>,
    /// The last lines of output, if the task failed. Only the first 50 failures have them.
    pub output: Vec<String>,
}

impl Run {
    /// The result of a task run. This starts no daemon.
    pub fn summary(&self) -> Result<Summary> {
        let (state, offset) = journal::load(&self.dir)?;
        let not_a_task_run = || Error::refused(format!("{} is not a task run", self.id()));
        let (run, now) = (state.task_run.as_ref().ok_or_else(not_a_task_run)?, crate::now());
        let status = state.status(Cursor::new(self.id().clone(), offset), None, now);
        let mut quoted = 0..MAX_QUOTED;
        let report = |node: NodeStatus| {
            let last = state.instance(&node.name).and_then(|instance| instance.last.as_ref());
            let end = last.map(|last| &last.details).filter(|end| end.had_process());
            let failed = end.filter(|_| node.state == State::Failed && quoted.next().is_some());
            let output = failed.map(|end| outcome::last_lines(&self.dir, &node.name, end));
            TaskReport {
                output: output.unwrap_or_default(),
                took_ms: end.map(|end| end.uptime_ms),
                name: node.name,
                kind: node.kind,
                state: node.state,
                cached: node.cached,
                exit: node.last_exit,
                retries: node.restarts,
                reason: node.reason,
            }
        };
        let shown = status.nodes.into_iter().filter_map(|node| task_or_failed_copy(&state, node));
        let nodes: Vec<TaskReport> = shown.map(report).collect();
        let mut tasks = nodes.iter().filter(|node| node.kind.is_task_or_gate());
        let crashed = |(name, crashes): (&InstanceId, &Crashes)| CrashedService {
            name: name.clone(),
            crashes: crashes.count,
            exit: crashes.last_exit,
        };
        Ok(Summary {
            run: status.run,
            ok: !nodes.is_empty() && tasks.all(|node| node.state == State::Done),
            progress: run.progress,
            cursor: status.cursor,
            took_ms: duration::to_millis(run.ended.unwrap_or(now).since(run.began)),
            isolated: run.isolated,
            nodes,
            crashed_services: run.crashes.iter().map(crashed).collect(),
        })
    }
}

/// Leaves out an isolated run's copy of a service, unless the copy failed. Its status alone does not
/// show that, because every copy is `stopped` in the end.
fn task_or_failed_copy(state: &RunState, mut node: NodeStatus) -> Option<NodeStatus> {
    if node.kind.is_task_or_gate() {
        return Some(node);
    }
    let last = state.last_exit(&node.name).filter(|_| node.pid.is_none());
    node.state = State::Failed;
    last.is_some_and(|last| last.outcome == Outcome::Failed).then_some(node)
}
