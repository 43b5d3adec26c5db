//! The commands that clients send to the daemon, inside the requests of `upkeep-ipc`. A task run is
//! one `upkeep run`, and its side files hold its commands and variables. A surface is a node's
//! message to a person; a blocking surface waits for a reply.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Edit, Environment, EnvironmentUpdate, InstanceId, Node, NodeName, Plan, RunId, StoredSpecs,
    SurfaceDraft, SurfaceId, TerminalSize,
};

/// The most tasks that one task run may execute at once.
pub const MAX_JOBS: u32 = 4096;

/// Which instance of an MCP server a client wants a process for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InstanceSlot {
    /// The instance without a replica number, which serves any number of clients.
    Shared,
    /// A numbered instance, for this client alone.
    #[serde(rename = "own")]
    Dedicated {
        /// The instance of the client's previous process, which the client must have released.
        replaces: Option<InstanceId>,
    },
}

/// A command that must not be carried out twice. It records at most one event, so a client that
/// lost the reply can tell from the journal whether it arrived.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnceCommand {
    /// Creates a task run.
    Create(Box<RunRequest>),
    /// Upgrades or rolls back a release.
    Upgrade(Box<crate::upgrade::UpgradeRequest>),
    /// Makes the daemon take over the run, and does nothing else.
    Adopt,
    /// Stops a task run and its running tasks.
    Cancel,
    /// Applies a batch of edits. `Err` records why the client could not parse the batch.
    Edit(Result<Vec<Edit<Node>>, String>),
    /// Applies a batch to a task run that is done, and so has deleted its side files.
    Reopen(Box<ReopenRequest>),
    /// Approves a gate, which is a node that waits for a person.
    Attest { gate: NodeName, note: Option<String> },
    /// Raises a surface from `node`.
    Surface { node: InstanceId, draft: SurfaceDraft },
    /// Marks the next unread surface as read, if there is one.
    Next,
    /// Answers a blocking surface, or withdraws it if `text` is `None`.
    Reply { surface: SurfaceId, text: Option<String> },
    /// Records a node's own event.
    Emit { node: InstanceId, kind: String, data: Value },
    /// Records what a fleet's monitor has found.
    RecordFleetEvent(Box<crate::EventData>),
}

/// The request of `upkeep run`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRequest {
    pub plan: Plan,
    /// The tasks and gates to run. Their needs run too.
    pub names: Vec<NodeName>,
    pub jobs: u32,
    pub environment: Environment,
    /// The values of `-e`, which apply to the run's own tasks.
    #[serde(default)]
    pub overrides: Environment,
    /// Whether the run starts its own copies of the services that it needs, and leases none.
    #[serde(default)]
    pub isolated: bool,
    /// Whether the run's own tasks run even if their cached results still hold.
    #[serde(default)]
    pub force: bool,
    /// The arguments for the target, which is the only task in `names`.
    #[serde(default)]
    pub arguments: Vec<String>,
    /// The size of the client's terminal, if the client would relay that to the target.
    #[serde(default)]
    pub terminal: Option<TerminalSize>,
    /// Whether the first task that fails ends the others.
    #[serde(default)]
    pub fail_fast: bool,
}

/// The request of `upkeep up`, `start` or `restart`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StartRequest {
    pub mode: StartMode,
    /// The run that the user named. `None` means the run of the plan's project.
    pub run: Option<RunId>,
    /// The current config. If `None`, nodes run as they were last defined.
    pub plan: Option<Plan>,
    /// Nodes or single replicas. For `up`, an empty list means the whole plan.
    pub names: Vec<InstanceId>,
    pub environment: Environment,
    #[serde(default)]
    pub update: EnvironmentUpdate,
}

/// Which running processes a start request may replace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StartMode {
    /// Those whose settings have changed.
    Up,
    /// None.
    Start,
    /// Exactly those that are named.
    Restart,
    /// None. The plan is one service from a command line.
    AdHoc,
    /// Only changed MCP servers. Nothing starts: the named servers become available to clients.
    Offer,
}

/// A batch of edits for a finished task run, with what it needs to start tasks again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReopenRequest {
    pub batch: Vec<Edit<Node>>,
    /// The run's folder, and the project's variables from the current config.
    #[serde(rename = "recipes")]
    pub specs: StoredSpecs,
    pub environment: Environment,
}
