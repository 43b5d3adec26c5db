//! A project as its config declares it, checked and with defaults filled in.

use std::{fmt, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Assignment, NodeName, Policy, RunId, Schedule, Spec};

/// The most instances in one project, replicas included.
pub const MAX_INSTANCES: usize = 20_000;

/// The most replicas of one node.
pub const MAX_REPLICAS: u32 = 1_000;

/// All that a config file asks for. Its needs name its own nodes and form no cycle.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Whose plan it is.
    pub project: Project,
    /// The absolute folder at which relative paths start.
    pub dir: PathBuf,
    /// The variables of every node, in the order in which they are assigned.
    pub env: Vec<Assignment>,
    /// The `inherit_env` of a node that has none, for those that are added to a task run.
    #[serde(default)]
    pub inherit_env: crate::InheritEnv,
    /// The nodes, in the order of the file.
    pub nodes: Vec<Node>,
    /// The releases, in the order of the file.
    #[serde(default)]
    pub releases: Vec<crate::upgrade::ReleaseSpec>,
    /// The alerts, in the order of the file.
    #[serde(default)]
    pub alerts: Vec<crate::alert::AlertSpec>,
    /// How long finished runs are kept. With `None`, the project's stored setting stays.
    #[serde(default)]
    pub prune: Option<crate::PrunePolicy>,
}

/// What tells one project from another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// What its run is called, unless another project took that name first.
    pub name: RunId,
    /// `id:ID` if the file sets `id`. Otherwise `file:PATH`, with the real path of the file, or
    /// of where `upkeep.toml` would be in a folder that has none.
    pub key: String,
    /// The config file, if there is one.
    pub file: Option<PathBuf>,
    /// Whether what was wanted comes back after the machine restarts.
    pub boot: bool,
}

/// One service, task or gate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Its name.
    pub name: NodeName,
    /// Whether it stays up or runs to its end.
    pub kind: Kind,
    /// The nodes that must be ready or done before it starts.
    pub needs: Vec<NodeName>,
    /// The port of its first instance. Those of further replicas count up.
    pub port: Option<Port>,
    /// How many instances it has.
    pub replicas: u32,
    /// Whether a bare `up` starts it.
    pub autostart: bool,
    /// What a gate asks.
    #[serde(default)]
    pub prompt: Option<String>,
    /// When a task runs by itself.
    #[serde(default)]
    pub schedule: Option<Schedule>,
    /// The IANA name of the time zone of that schedule, unless it is the machine's.
    #[serde(default)]
    pub timezone: Option<String>,
    /// The release that it runs in.
    #[serde(default)]
    pub release: Option<NodeName>,
    /// What the model needs to decide about it.
    pub policy: Policy,
    /// What the daemon needs to run and probe it.
    pub spec: Spec,
}

impl Node {
    /// A single one that needs nothing, and has no port, schedule or release.
    pub fn new(name: NodeName, kind: Kind, policy: Policy, spec: Spec) -> Self {
        let (needs, port, prompt, schedule, timezone, release) = Default::default();
        let (replicas, autostart) = (1, true);
        Self {
            name,
            kind,
            needs,
            port,
            replicas,
            autostart,
            prompt,
            schedule,
            timezone,
            release,
            policy,
            spec,
        }
    }
}

/// What sort of thing a node is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// It stays up.
    Service,
    /// It runs to its end.
    Task,
    /// It waits for a person.
    Gate,
    /// It is a stdio MCP server, and has a process for as long as a client holds one.
    Mcp,
}

impl Kind {
    /// Whether it comes to an end and is then done with, as tasks and gates do.
    pub fn settles(self) -> bool {
        matches!(self, Self::Task | Self::Gate)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Service => "service",
            Self::Task => "task",
            Self::Gate => "gate",
            Self::Mcp => "mcp",
        })
    }
}

/// The `port` of a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Port {
    /// The daemon picks a free one.
    Auto,
    /// This one.
    Fixed(u16),
}
