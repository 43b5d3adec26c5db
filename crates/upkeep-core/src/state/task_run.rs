//! The state of a task run, which executes a graph of tasks once. It leases the services that they
//! need: the project's own run keeps those up. Its side files hold its commands and variables.
//! An isolated run has its own copies of those services instead, and leases them from itself.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ForcedOutcome, Instance, NextAction, NodeState, RunState};
use crate::{
    ConfigOrigin, Definition, Exit, FileId, InstanceId, Lease, NodeName, Outcome, Progress,
    TaskRunConfig, Timestamp,
};

/// `urls` and the later fields come from the run's [`TaskRunConfig`], which describes them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRun {
    pub progress: Progress,
    pub began: Timestamp,
    /// When the run last finished. `None` while it is running.
    pub ended: Option<Timestamp>,
    /// Set once the run starts no more tasks.
    pub closing: Option<ClosingReason>,
    #[serde(rename = "loans")]
    pub leases: BTreeMap<NodeName, Lease>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub crashes: BTreeMap<InstanceId, Crashes>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub urls: BTreeMap<NodeName, String>,
    pub ports: BTreeMap<NodeName, u16>,
    pub jobs: u32,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub fail_fast: bool,
    pub environment: FileId,
    #[serde(rename = "recipes")]
    pub spec_file: FileId,
    #[serde(default)]
    pub origin: Option<ConfigOrigin>,
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub isolated: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub original_ports: Vec<(u16, NodeName)>,
}

/// The crashes of one service while a task run was using it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Crashes {
    pub count: u32,
    pub last_exit: Exit,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClosingReason {
    /// Running tasks are stopped.
    Cancelled,
    /// Running tasks may finish.
    Completed {
        reason: String,
        /// Whether `completion-requested` has been recorded.
        announced: bool,
    },
}

impl RunState {
    pub fn lease(&self, name: &NodeName) -> Option<&Lease> {
        self.task_run.as_ref()?.leases.get(name)
    }

    pub fn closing(&self) -> Option<&ClosingReason> {
        self.task_run.as_ref()?.closing.as_ref()
    }

    pub fn progress(&self) -> Option<Progress> {
        self.task_run.as_ref().map(|run| run.progress)
    }

    /// Whether the task has failed for good, in a run in which that ends the other tasks.
    pub fn has_failed_fast(&self, id: &InstanceId) -> bool {
        let has_failed = |task: &Instance| task.final_outcome() == Some(Outcome::Failed);
        self.task_run.as_ref().is_some_and(|run| run.fail_fast)
            && self.definition(id).is_some_and(|node| node.kind.is_task_or_gate())
            && self.instance(id).is_some_and(has_failed)
    }

    /// Whether this is a task run that is done or stopped, and so has deleted its side files. A run
    /// without `origin` is from upkeep's first release, and never deletes them.
    pub fn has_deleted_files(&self) -> bool {
        let is_over = |run: &TaskRun| matches!(run.progress, Progress::Done | Progress::Stopped);
        self.task_run.as_ref().is_some_and(|run| run.origin.is_some() && is_over(run))
    }

    /// Whether `file` was deleted when the task run was last done. File IDs only ever increase.
    pub fn is_file_deleted(&self, file: FileId) -> bool {
        let is_earlier = |run: &TaskRun| file < run.spec_file;
        self.has_deleted_files() || self.task_run.as_ref().is_some_and(is_earlier)
    }

    /// Whether each task and gate is done. An isolated run's own services do not count.
    pub fn are_all_tasks_done(&self) -> bool {
        let mut tasks = self.nodes.values().filter(|node| node.is_task_or_gate());
        tasks.all(NodeState::satisfies_dependents)
    }

    /// The single instance of a task or gate, unless it has been removed.
    pub fn task_instance(&self, name: &NodeName) -> Option<&Instance> {
        let node = self.nodes.get(name).filter(|_| !self.is_service_copy(name))?;
        node.declared_instances().next().map(|(_, instance)| instance)
    }

    /// The nodes that directly need `of`, except removed nodes.
    pub fn dependents<'a>(&'a self, of: &'a NodeName) -> impl Iterator<Item = &'a NodeName> {
        let needing = self.nodes.iter().filter(|(_, node)| node.definition.needs.contains(of));
        needing.filter(|(_, node)| node.is_declared()).map(|(name, _)| name)
    }

    pub(super) fn create_task_run(&mut self, config: TaskRunConfig, at: Timestamp) {
        let TaskRunConfig {
            project,
            nodes,
            jobs,
            environment,
            spec_file,
            ports,
            urls,
            origin,
            isolated,
            original_ports,
            fail_fast,
        } = config;
        self.project = Some(project);
        self.task_run = Some(TaskRun {
            progress: Progress::Running,
            began: at,
            ended: None,
            closing: None,
            leases: BTreeMap::new(),
            crashes: BTreeMap::new(),
            urls,
            ports,
            jobs,
            fail_fast,
            environment,
            spec_file,
            origin,
            isolated,
            original_ports,
        });
        nodes.into_iter().for_each(|definition| self.add_task(definition));
        // Leases are granted before the run is created, because only that command has the config.
        self.sync_leases(&Lease::Pending);
    }

    pub(super) fn cancel(&mut self) {
        let is_open = |task: &&mut Instance| task.is_start_pending() || task.current.is_some();
        self.task_instances_mut().filter(is_open).for_each(Instance::cancel);
        for copy in self.nodes.values_mut().filter(|node| !node.is_task_or_gate()) {
            copy.instances.values_mut().for_each(Instance::mark_unwanted);
        }
        self.close(ClosingReason::Cancelled);
        self.set_progress(Progress::Running, None);
    }

    /// For `--fail-fast`: cancels the tasks that have begun, and skips the rest. The run stays open
    /// to edits, and the next edit queues the skipped tasks again.
    pub(super) fn end_tasks_after(&mut self, failed: &InstanceId) {
        let message = format!("{failed} failed, and the run has --fail-fast");
        let tasks = self.nodes.values_mut().filter(|node| node.is_task_or_gate());
        for task in tasks.flat_map(|node| node.instances.values_mut()) {
            if task.current.is_some() || task.next == NextAction::Retry {
                task.cancel();
            } else if task.is_start_pending() {
                task.force_outcome(Outcome::Skipped, Some(message.clone()));
            }
        }
    }

    pub(super) fn set_progress(&mut self, progress: Progress, ended: Option<Timestamp>) {
        if let Some(run) = &mut self.task_run {
            (run.progress, run.ended) = (progress, ended);
            if ended.is_some() {
                run.reset_leases();
            }
        }
    }

    pub(super) fn close(&mut self, closing: ClosingReason) {
        if let Some(run) = &mut self.task_run {
            run.closing = Some(closing);
        }
    }

    pub(super) fn instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.nodes.values_mut().flat_map(|node| node.instances.values_mut())
    }

    pub(super) fn task_instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        let tasks = self.nodes.values_mut().filter(|node| node.is_task_or_gate());
        tasks.flat_map(|node| node.instances.values_mut())
    }

    pub(super) fn add_task(&mut self, definition: Definition) {
        let name = definition.name.clone();
        self.define(definition);
        if let Some(node) = self.nodes.get_mut(&name) {
            node.environment = self.task_run.as_ref().map(|run| run.environment);
            node.instances.values_mut().for_each(Instance::requeue);
        }
    }

    /// Makes the leases match the tasks' needs. A new or failed lease gets the state `fresh`.
    pub(super) fn sync_leases(&mut self, fresh: &Lease) {
        let present =
            self.nodes.values().filter(|node| node.is_declared() && node.is_task_or_gate());
        let needs = present.flat_map(|node| &node.definition.needs);
        let leased = needs.filter(|need| self.task_instance(need).is_none());
        let kept = |name| self.lease(name).filter(|lease| !matches!(lease, Lease::Failed(_)));
        let leases =
            leased.map(|name| (name.clone(), kept(name).unwrap_or(fresh).clone())).collect();
        if let Some(run) = &mut self.task_run {
            run.leases = leases;
        }
    }
}

impl TaskRun {
    pub(super) fn count_crash(&mut self, service: &InstanceId, exit: Exit) {
        let crashes = self.crashes.entry(service.primary()).or_default();
        *crashes = Crashes { count: crashes.count.saturating_add(1), last_exit: exit };
    }

    pub(super) fn reset_leases(&mut self) {
        self.leases.values_mut().for_each(|lease| *lease = Lease::NotRequested);
    }
}

impl Instance {
    /// Makes `outcome` the instance's result once it has no process, whatever the last process did.
    pub(super) fn force_outcome(&mut self, outcome: Outcome, message: Option<String>) {
        (self.next, self.forced_outcome) =
            (NextAction::Nothing, Some(ForcedOutcome { outcome, message }));
    }

    pub(super) fn requeue(&mut self) {
        self.queue_start();
        (self.wanted, self.restarts) = (true, 0);
    }

    pub(super) fn cancel(&mut self) {
        self.mark_unwanted();
        // If there is a process, its exit records the cancellation.
        if self.current.is_none() {
            self.force_outcome(Outcome::Cancelled, None);
        }
    }
}
