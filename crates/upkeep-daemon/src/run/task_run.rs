//! Turning a task run's requests into the model's terms, with what may be secret in side files.

use std::{convert::Infallible, sync::Arc};

use upkeep_core::{
    ConfigOrigin, Definition, Edit, Environment, FileId, Node, Plan, RunRequest, RunState,
    SideFileCache, StoredSpecs, TaskRunConfig,
};
use upkeep_model::plan::{self, PlanContext};
use upkeep_os::port;
use upkeep_store::FileError;

use super::RunDriver;
use crate::command::RequestError;

impl RunDriver {
    /// `nodes` are those of the config that the run takes, and `standing` is its project's run.
    pub fn charter(
        &mut self,
        request: RunRequest,
        nodes: &[Node],
        (standing, files): &(RunState, SideFileCache),
    ) -> Result<TaskRunConfig, RequestError> {
        let RunRequest { plan, jobs, environment, overrides, .. } = request;
        let context = PlanContext {
            is_port_free: port::is_free,
            seed: fastrand::u64(..),
            ..PlanContext::default()
        };
        let mut ports = plan::assign_ports(&plan.nodes, standing, &context)?;
        ports.extend(standing.ports().map(|(name, port)| (name.clone(), port)));
        let (environment, _) =
            plan::task_run_environment(standing, files, &plan, nodes, &environment);
        let specs = nodes.iter().map(|node| (node.name.clone(), node.spec.clone())).collect();
        let Plan { project, dir, env, inherit_env, .. } = plan;
        let origin = Some(ConfigOrigin {
            dir: dir.clone(),
            has_project_variables: !env.is_empty(),
            inherit_env,
            prunable: true,
        });
        let recipes = StoredSpecs { dir, env, nodes: specs, overrides, ..StoredSpecs::default() };
        let recipes = self.files.put_recipes(recipes)?;
        let environment = self.files.put_environment(environment)?;
        let nodes = nodes.iter().map(|node| Definition::from_node(node, recipes)).collect();
        Ok(TaskRunConfig { project, nodes, jobs, environment, spec_file: recipes, ports, origin })
    }

    /// Stores what a run that was done needs in order to go on. Files with lower numbers count as
    /// deleted from then on, so both are new, and the recipes come first.
    pub fn store_reopening(
        &mut self,
        recipes: StoredSpecs,
        environment: Environment,
    ) -> Result<(FileId, FileId), FileError> {
        Ok((self.files.put_recipes(recipes)?, self.files.put_new_environment(environment)?))
    }

    /// Where a batch has two nodes of one name the later replaces the earlier, so one file serves.
    /// The nodes get the folder and the variables of `recipes`, or else those of the run.
    pub fn store_edits(
        &mut self,
        batch: Vec<Edit<Node>>,
        recipes: Option<FileId>,
    ) -> Result<Vec<Edit<Definition>>, FileError> {
        let nodes = batch.iter().filter_map(Edit::node);
        let specs = nodes.map(|node| (node.name.clone(), node.spec.clone())).collect();
        let first = recipes.or(self.state().task_run.as_ref().map(|run| run.spec_file));
        let file = match first.filter(|_| batch.iter().any(|edit| edit.node().is_some())) {
            Some(first) => {
                let first = Arc::unwrap_or_clone(self.files.recipes(first)?);
                self.files.put_recipes(StoredSpecs { nodes: specs, ..first })?
            }
            None => FileId::default(),
        };
        let define = |edit: Edit<Node>| {
            edit.try_map(|node, _| Ok::<_, Infallible>(Definition::from_node(&node, file)))
        };
        Ok(batch.into_iter().flat_map(define).collect())
    }

    /// `top` and the dashboard do not watch a finished run that they do not show.
    pub(crate) fn announce_edit(&self) {
        if let Err(error) = upkeep_store::projects::announce_edit(&self.home, &self.dir) {
            tracing::warn!("{error}");
        }
    }

    /// The environment of the command that made this task run.
    pub fn inherited(&mut self) -> Result<Environment, FileError> {
        let file = self.state().task_run.as_ref().map(|run| run.environment);
        let environment = file.map(|file| self.files.environment(file)).transpose()?;
        Ok(environment.map(Arc::unwrap_or_clone).unwrap_or_default())
    }
}

/// Whether an event may set a finished task run going again.
pub(crate) fn may_reopen(event: &upkeep_core::Event) -> bool {
    ["edit-committed", "command-accepted", "cancellation-requested"].contains(&event.kind.as_str())
}
