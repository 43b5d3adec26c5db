//! The commands that the model carries out. Clients send them to the daemon inside the requests
//! of `upkeep-ipc`.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Edit, Environment, InstanceId, Node, NodeName, Plan, RunId, StoredSpecs, SurfaceDraft,
    SurfaceId,
};

/// The most tasks of one run that may work at once.
pub const MAX_JOBS: u32 = 4096;

/// Which instance of an MCP server a process is to be of.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstanceSlot {
    /// The one with no number, which serves any number of clients.
    Shared,
    /// A numbered one.
    #[serde(rename = "own")]
    Dedicated {
        /// That of the client's last process, which it must have let go of.
        replaces: Option<InstanceId>,
    },
}

/// What a run can be told, in at most one event.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnceCommand {
    /// Make this task run.
    Create(Box<RunRequest>),
    /// Move one of its releases to a version.
    Upgrade(Box<crate::upgrade::UpgradeRequest>),
    /// Only take charge of it.
    Adopt,
    /// End what runs, and stop it.
    Cancel,
    /// Apply a batch, or record why not. The error is for one that the client could not read.
    Edit(Result<Vec<Edit<Node>>, String>),
    /// Apply a batch to a run that is done, and so has deleted its environment.
    Reopen(Box<ReopenRequest>),
    /// Open a gate.
    Attest {
        /// The gate.
        gate: NodeName,
        /// What to put on record with it.
        note: Option<String>,
    },
    /// Raise a surface.
    Surface {
        /// Who does.
        node: InstanceId,
        /// What it says.
        draft: SurfaceDraft,
    },
    /// Give out the next unread surface, if there is one.
    Next,
    /// Answer a blocking surface or, with no text, withdraw it.
    Reply {
        /// The surface.
        surface: SurfaceId,
        /// The answer.
        text: Option<String>,
    },
    /// Write an event for a node.
    Emit {
        /// The node.
        node: InstanceId,
        /// The event's `kind`.
        kind: String,
        /// Its `data`.
        data: Value,
    },
}

/// `run`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRequest {
    /// The config.
    pub plan: Plan,
    /// The tasks and gates to run, with what they need.
    pub names: Vec<NodeName>,
    /// The most tasks that work at once.
    pub jobs: u32,
    /// The caller's environment.
    pub environment: Environment,
    /// The values of `-e`, for the run's own tasks.
    #[serde(default)]
    pub overrides: Environment,
}

/// `up`, `start` or `restart`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartRequest {
    /// Which of them.
    pub mode: StartMode,
    /// The run, if the user named one. Otherwise it is that of the plan's project.
    pub run: Option<RunId>,
    /// The config as it is now, if there is one. Otherwise nodes run as last defined.
    pub plan: Option<Plan>,
    /// Nodes, or single replicas. With none, `up` means the whole plan.
    pub names: Vec<InstanceId>,
    /// The caller's environment.
    pub environment: Environment,
    /// How far that replaces what the nodes have stored.
    #[serde(default)]
    pub update: EnvironmentUpdate,
}

/// How far a caller's environment replaces the one that a node has stored.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EnvironmentUpdate {
    /// Not at all. The caller is not the user's shell, but the API or an MCP client.
    Nothing,
    /// In the variables that a template names, and that the caller has set.
    #[default]
    Named,
    /// Wholly, as `--update-env` asks.
    All,
}

/// How much of what already runs a start may disturb.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StartMode {
    /// Whatever has changed is replaced.
    Up,
    /// Nothing is.
    Start,
    /// Exactly what is named is.
    Restart,
    /// Nothing is, and the plan is one service from a command line.
    AdHoc,
    /// Only MCP servers that have changed are, and nothing is started: what is named becomes known.
    Offer,
}

/// A batch of edits, with the environment for the tasks that it starts.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReopenRequest {
    /// The edits.
    pub batch: Vec<Edit<Node>>,
    /// The run's folder, and the project's variables as the config has them now.
    #[serde(rename = "recipes")]
    pub specs: StoredSpecs,
    /// The environment of the command that edits.
    pub environment: Environment,
}
