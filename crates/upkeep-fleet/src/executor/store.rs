//! The file in which a host keeps the state of one project's orders:
//! `fleet/projects/PROJECT/orders.json` in upkeep's state folder.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_core::RunId;
use upkeep_fleet_model::host::ProjectState;
use upkeep_fleet_model::report::OrderStatus;
use upkeep_store::{IoContext, atomic, files, json};

use super::project::Project;
use crate::host::HostContext;
use crate::{Error, ErrorExt, Result};

const VERSION: u32 = 1;
const FILE_NAME: &str = "orders.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredState {
    pub state: ProjectState,
    /// The run that the project had when it was last looked at.
    pub run: Option<RunId>,
}

impl StoredState {
    /// A project that has had no order has the default.
    pub fn load(project: &Project) -> Result<Self> {
        let stored = json::optional(json::read(&project.state_dir.join(FILE_NAME), VERSION));
        stored.map(Option::unwrap_or_default).map_err(|error| {
            Error::failed(format!("the host cannot tell which orders are old: {error}"))
                .with_help("delete that file, and send the order again")
        })
    }

    pub fn save(&self, project: &Project) -> Result<()> {
        let dir = &project.state_dir;
        files::create_dir_synced(dir).context("create", dir)?;
        atomic::remove_temp_files(dir);
        Ok(json::write_versioned(&dir.join(FILE_NAME), VERSION, self)?)
    }

    pub fn status(&self) -> Option<OrderStatus> {
        let status = self.state.status()?.clone();
        Some(OrderStatus { run: self.run.clone(), ..status })
    }
}

/// The folder that holds the agent's own files for each project.
pub(super) fn projects_dir(context: &HostContext) -> PathBuf {
    context.dir().join("projects")
}

/// The projects that have had an order.
pub(super) fn projects(context: &HostContext) -> impl Iterator<Item = RunId> + use<> {
    let entries = fs::read_dir(projects_dir(context)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}
