//! What an order would do on this host, for `--dry-run`. It calls the daemon's planner in this
//! process, and writes nothing.

use std::collections::BTreeSet;
use std::env;

use upkeep_client_core::ClientExt;
use upkeep_client_core::commands::preview;
use upkeep_core::error_text::truncate_middle;
use upkeep_core::upgrade::{UpgradeRequest, UpgradeTarget};
use upkeep_core::{
    ChangeSet, EnvironmentUpdate, InstanceId, NodeName, Plan, StartMode, StartRequest,
};
use upkeep_fleet_model::host::Step;
use upkeep_fleet_model::order::{HostPlan, Order};
use upkeep_fleet_model::report::MAX_DETAIL_BYTES;
use upkeep_model::plan::Request;
use upkeep_store::projects;

use super::facts;
use super::project::{Loaded, Project};
use super::store::StoredState;
use super::up::{Up, leave_out};
use crate::host::HostContext;
use crate::{Error, ErrorExt, Result};

/// Blocks. The order's generation does not matter.
pub fn plan(context: &HostContext, order: &Order) -> HostPlan {
    match changes(&Project::new(context, &order.project), order) {
        Ok(changes) => HostPlan { changes: Some(changes), error: None },
        Err(error) => {
            let error = truncate_middle(&error.to_string(), MAX_DETAIL_BYTES).into_owned();
            HostPlan { changes: None, error: Some(error) }
        }
    }
}

fn changes(project: &Project, order: &Order) -> Result<ChangeSet> {
    if project.is_daemon() {
        // An upgrade of upkeep restarts no service.
        return Ok(ChangeSet::default());
    }
    let (state, (facts, _)) = (StoredState::load(project)?.state, facts::read(project)?);
    let steps = state.preview(order.action.clone(), &facts).map_err(Error::refused)?;
    let loaded = match steps.iter().find(|step| matches!(step, Step::WriteConfig(_))) {
        Some(Step::WriteConfig(config)) => project.load(config)?,
        _ => project.load_stored()?,
    };
    let planner = Planner { project, loaded: &loaded };
    let planned = steps.iter().map(|step| planner.step(step)).collect::<Result<Vec<_>>>()?;
    Ok(planned.into_iter().flatten().reduce(append).unwrap_or_default())
}

/// Each step is planned against the present state, so two steps may list the same start.
fn append(mut all: ChangeSet, later: ChangeSet) -> ChangeSet {
    let listed = BTreeSet::from_iter(all.changes.iter().map(|change| change.node.clone()));
    all.changes.extend(later.changes.into_iter().filter(|change| !listed.contains(&change.node)));
    all
}

struct Planner<'a> {
    project: &'a Project,
    loaded: &'a Loaded,
}

impl Planner<'_> {
    /// `None` for a step that starts and stops nothing.
    fn step(&self, step: &Step) -> Result<Option<ChangeSet>> {
        let planned = match step {
            Step::Upgrade(release) => {
                let source = release.artifact.as_ref().map(|artifact| artifact.file_name.clone());
                let version = release.version.clone();
                self.upgrade(
                    &release.name,
                    UpgradeTarget::Upgrade { version, source, sha256: None },
                )
            }
            Step::Rollback { release, version } => {
                self.upgrade(release, UpgradeTarget::Rollback(Some(version.clone())))
            }
            Step::Up { scope, without } => match Up::new(self.loaded, scope, without)? {
                Some(Up { names, left_out }) => {
                    let mut plan = self.loaded.plan.clone();
                    leave_out(&mut plan, &left_out);
                    self.start(StartMode::Up, plan, names.into_iter().map(Into::into).collect())
                }
                None => return Ok(None),
            },
            Step::Restart(names) => {
                self.start(StartMode::Restart, self.loaded.plan.clone(), names.clone())
            }
            _ => return Ok(None),
        };
        planned.map(Some)
    }

    fn upgrade(&self, release: &NodeName, goal: UpgradeTarget) -> Result<ChangeSet> {
        self.preview(Request::Upgrade(&UpgradeRequest {
            plan: self.loaded.plan.clone(),
            release: release.clone(),
            goal,
            environment: env::vars_os().collect(),
            update: EnvironmentUpdate::Named,
            env_files: Default::default(),
        }))
    }

    fn start(&self, mode: StartMode, plan: Plan, names: Vec<InstanceId>) -> Result<ChangeSet> {
        self.preview(Request::Start(&StartRequest {
            mode,
            run: self.loaded.run.as_ref().map(|run| run.id().clone()),
            plan: Some(plan),
            names,
            environment: env::vars_os().collect(),
            update: EnvironmentUpdate::Named,
        }))
    }

    fn preview(&self, request: Request<'_>) -> Result<ChangeSet> {
        let client = &self.project.client;
        let name = match &self.loaded.run {
            Some(run) => run.id().clone(),
            None => projects::free_name(client.home_dir(), &self.loaded.plan.project.name)?,
        };
        preview(client, &name, request)
    }
}
