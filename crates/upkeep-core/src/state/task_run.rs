//! What a task run has that a standing run has not, and what its events change.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use super::{DependencyGraph, ForcedOutcome, Instance, NextAction, NodeState, RunState};
use crate::{
    Definition, Dependents, Edit, FileId, InheritEnv, NodeName, Outcome, Progress, Project,
    Timestamp,
};

/// How a task run was set up.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRunConfig {
    /// Whose tasks it runs.
    pub project: Project,
    /// Its tasks and gates. A need that is none of them is borrowed from the standing run.
    pub nodes: Vec<Definition>,
    /// The most tasks that work at once.
    pub jobs: u32,
    /// The environment that its tasks inherit.
    pub environment: FileId,
    /// The [`Recipes`](crate::Recipes) whose folder and variables an added node gets.
    #[serde(rename = "recipes")]
    pub spec_file: FileId,
    /// The ports of the project's services.
    pub ports: BTreeMap<NodeName, u16>,
    /// `None` in a run of the first release, which keeps its side files for good.
    #[serde(default)]
    pub origin: Option<ConfigOrigin>,
}

/// What an edit must know of the config that a run was made from. Unlike the side files, it is kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ConfigOrigin {
    /// The folder at which relative paths start.
    pub dir: PathBuf,
    /// Whether its tasks got variables from the top of the project's config.
    pub has_project_variables: bool,
    /// The `inherit_env` at the top of that config.
    pub inherit_env: InheritEnv,
    /// Whether the run is pruned some time after its end. One that an earlier release made is not.
    #[serde(default)]
    pub prunable: bool,
}

/// The state of a task run, beside that of its nodes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskRun {
    /// How far it has come.
    pub progress: Progress,
    /// When it was made.
    pub began: Timestamp,
    /// When it last came to rest, unless it is going.
    pub ended: Option<Timestamp>,
    /// Why it starts nothing more, once that is so.
    pub closing: Option<ClosingReason>,
    /// What it needs of the standing run.
    #[serde(rename = "loans")]
    pub leases: BTreeMap<NodeName, Lease>,
    /// The ports of the project's services.
    pub ports: BTreeMap<NodeName, u16>,
    /// As in its [`Charter`].
    pub jobs: u32,
    /// As in its [`Charter`].
    pub environment: FileId,
    /// As in its [`Charter`].
    #[serde(rename = "recipes")]
    pub spec_file: FileId,
    /// As in its [`Charter`].
    #[serde(default)]
    pub origin: Option<ConfigOrigin>,
}

/// Why a task run is being stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClosingReason {
    /// What runs is ended.
    Cancelled,
    /// What runs may finish.
    Completed {
        /// What the command said.
        reason: String,
        /// Whether `completion-requested` has been recorded.
        announced: bool,
    },
}

/// How things stand with a node that a task run borrows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Lease {
    /// The standing run is not holding it for this run.
    #[serde(rename = "unasked")]
    NotRequested,
    /// It is on its way.
    #[serde(rename = "awaited")]
    Pending,
    /// It can be used.
    Ready,
    /// It is not coming, for this reason.
    #[serde(rename = "troubled")]
    Failed(String),
}

impl RunState {
    /// How things stand with a need, if it is a borrowed one.
    pub fn lease(&self, name: &NodeName) -> Option<&Lease> {
        self.task_run.as_ref()?.leases.get(name)
    }

    /// How far it has come, if it is a task run.
    pub fn progress(&self) -> Option<Progress> {
        self.task_run.as_ref().map(|run| run.progress)
    }

    /// Whether it is a task run that is done or stopped, and so keeps no side file.
    pub fn has_deleted_files(&self) -> bool {
        let is_over = |run: &TaskRun| matches!(run.progress, Progress::Done | Progress::Stopped);
        self.task_run.as_ref().is_some_and(|run| run.origin.is_some() && is_over(run))
    }

    /// Whether this side file was deleted when the task run was last done.
    pub fn is_file_deleted(&self, file: FileId) -> bool {
        let is_earlier = |run: &TaskRun| file < run.spec_file;
        self.has_deleted_files() || self.task_run.as_ref().is_some_and(is_earlier)
    }

    /// The one instance of a task or gate, unless it has been removed.
    pub fn task_instance(&self, name: &NodeName) -> Option<&Instance> {
        self.nodes.get(name)?.declared_instances().next().map(|(_, instance)| instance)
    }

    /// The nodes that have not been removed, and need this one directly.
    pub fn dependents<'a>(&'a self, of: &'a NodeName) -> impl Iterator<Item = &'a NodeName> {
        let needing = self.nodes.iter().filter(|(_, node)| node.definition.needs.contains(of));
        needing.filter(|(_, node)| node.declared_instances().next().is_some()).map(|(name, _)| name)
    }

    /// Applies one command of a batch. The model tries each on a copy before it records any.
    pub fn apply_edit(&mut self, edit: Edit<Definition>) {
        match edit {
            Edit::Add { node } | Edit::Retry { node: Some(node), .. } => self.add_task(node),
            Edit::Retry { id, node: None } | Edit::Requeue { id } => {
                self.update_instance(&id.into(), Instance::requeue);
            }
            Edit::Reparent { id, needs } => {
                self.nodes.entry(id).and_modify(|node| node.definition.needs = needs);
            }
            Edit::Drop { id, dependents } => self.drop_node(id, dependents),
            Edit::Cancel { id } => self.update_instance(&id.into(), Instance::cancel),
            Edit::Settle { id, outcome, evidence } => {
                let message = Some(format!("settled by hand: {evidence}"));
                self.update_instance(&id.into(), |it| it.force_outcome(outcome.into(), message));
            }
            Edit::Complete { reason } => {
                let message = format!("the run was completed first: {reason}");
                for instance in self.instances_mut().filter(|it| it.is_start_pending()) {
                    match (&instance.current, instance.next) {
                        (Some(_), _) => instance.cancel(),
                        (None, NextAction::Retry) => {
                            instance.force_outcome(Outcome::Failed, Some(message.clone()))
                        }
                        (None, _) => {
                            instance.force_outcome(Outcome::Skipped, Some(message.clone()))
                        }
                    }
                }
                self.close(ClosingReason::Completed { reason, announced: false });
            }
        }
    }

    pub(super) fn create_task_run(&mut self, charter: TaskRunConfig, at: Timestamp) {
        let TaskRunConfig { project, nodes, jobs, environment, spec_file: recipes, ports, origin } =
            charter;
        self.project = Some(project);
        self.task_run = Some(TaskRun {
            progress: Progress::Running,
            began: at,
            ended: None,
            closing: None,
            leases: BTreeMap::new(),
            ports,
            jobs,
            environment,
            spec_file: recipes,
            origin,
        });
        nodes.into_iter().for_each(|definition| self.add_task(definition));
        // They are lent before the run is made, since only that command has the config.
        self.sync_leases(&Lease::Pending);
    }

    pub(super) fn reopen(&mut self, recipes: FileId, environment: FileId) {
        if let Some(run) = &mut self.task_run {
            (run.spec_file, run.environment) = (recipes, environment);
        }
    }

    pub(super) fn apply_batch(&mut self, edits: Vec<Edit<Definition>>) {
        edits.into_iter().for_each(|edit| self.apply_edit(edit));
        self.unskip();
        self.sync_leases(&Lease::NotRequested);
        self.set_progress(Progress::Running, None);
    }

    pub(super) fn cancel(&mut self) {
        let is_open =
            |instance: &&mut Instance| instance.is_start_pending() || instance.current.is_some();
        self.instances_mut().filter(is_open).for_each(Instance::cancel);
        self.close(ClosingReason::Cancelled);
        self.set_progress(Progress::Running, None);
    }

    pub(super) fn set_progress(&mut self, progress: Progress, ended: Option<Timestamp>) {
        if let Some(run) = &mut self.task_run {
            (run.progress, run.ended) = (progress, ended);
            if ended.is_some() {
                run.reset_leases();
            }
        }
    }

    fn close(&mut self, closing: ClosingReason) {
        if let Some(run) = &mut self.task_run {
            run.closing = Some(closing);
        }
    }

    fn instances_mut(&mut self) -> impl Iterator<Item = &mut Instance> {
        self.nodes.values_mut().flat_map(|node| node.instances.values_mut())
    }

    fn add_task(&mut self, definition: Definition) {
        let name = definition.name.clone();
        self.define(definition);
        if let Some(node) = self.nodes.get_mut(&name) {
            node.environment = self.task_run.as_ref().map(|run| run.environment);
            node.instances.values_mut().for_each(Instance::requeue);
        }
    }

    fn drop_node(&mut self, name: NodeName, dependents: Option<Dependents>) {
        let mut dropped = vec![name.clone()];
        if dependents == Some(Dependents::Drop) {
            let graph = DependencyGraph::new(self);
            dropped.extend(
                graph.walk_dependents(self, &name, |_| true).map(|it| it.definition.name.clone()),
            );
        }
        for node in self.nodes.values_mut() {
            node.definition.needs.retain(|need| *need != name);
        }
        self.remove(&dropped);
    }

    /// Puts back each skipped node that no failed or cancelled one holds down any more.
    fn unskip(&mut self) {
        if self.task_run.as_ref().is_some_and(|run| run.closing.is_some()) {
            return;
        }
        let outcome = |node: &NodeState| node.declared_instances().next()?.1.final_outcome();
        let with = |wanted: &[Outcome]| -> BTreeSet<NodeName> {
            let has = |node: &NodeState| outcome(node).is_some_and(|it| wanted.contains(&it));
            self.nodes.iter().filter(|(_, node)| has(node)).map(|(name, _)| name.clone()).collect()
        };
        let (graph, mut skipped) = (DependencyGraph::new(self), with(&[Outcome::Skipped]));
        let mut holding = Vec::from_iter(with(&[Outcome::Failed, Outcome::Cancelled]));
        while let Some(name) = holding.pop() {
            holding.extend(graph.dependents(&name).iter().filter_map(|it| skipped.take(it)));
        }
        for name in skipped {
            self.update_instance(&name.into(), Instance::requeue);
        }
    }

    /// Makes the loans those that the nodes need. One that is new, or was not coming, is `fresh`.
    fn sync_leases(&mut self, fresh: &Lease) {
        let present = self.nodes.values().filter(|node| node.declared_instances().next().is_some());
        let needs = present.flat_map(|node| &node.definition.needs);
        let borrowed = needs.filter(|need| self.task_instance(need).is_none());
        let standing = |name| self.lease(name).filter(|it| !matches!(it, Lease::Failed(_)));
        let loans =
            borrowed.map(|it| (it.clone(), standing(it).unwrap_or(fresh).clone())).collect();
        if let Some(run) = &mut self.task_run {
            run.leases = loans;
        }
    }
}

impl TaskRun {
    pub(super) fn reset_leases(&mut self) {
        self.leases.values_mut().for_each(|loan| *loan = Lease::NotRequested);
    }
}

impl Instance {
    /// Has it settled as `outcome` once it has no process, whatever became of its last.
    pub(super) fn force_outcome(&mut self, outcome: Outcome, message: Option<String>) {
        (self.next, self.forced_outcome) =
            (NextAction::Nothing, Some(ForcedOutcome { outcome, message }));
    }

    fn requeue(&mut self) {
        self.queue_start();
        (self.wanted, self.restarts) = (true, 0);
    }

    fn cancel(&mut self) {
        self.mark_unwanted();
        // The end of a process says so by itself.
        if self.current.is_none() {
            self.force_outcome(Outcome::Cancelled, None);
        }
    }
}
