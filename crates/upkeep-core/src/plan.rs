//! The plan: a project as its config declares it, validated and with defaults filled in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{Assignment, NodeName, Policy, RunId, Schedule, Spec};

/// The most instances in one project, replicas included.
pub const MAX_INSTANCES: usize = 20_000;

pub const MAX_REPLICAS: u32 = 1_000;

/// Everything that a config file declares. All needs name nodes of the plan, and form no cycle.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub project: Project,
    /// The absolute folder that relative paths start from.
    pub dir: PathBuf,
    /// The project's variables, in the order in which they are assigned.
    pub env: Vec<Assignment>,
    /// The project's `inherit_env`, kept for nodes that an edit adds to a task run.
    #[serde(default)]
    pub inherit_env: crate::InheritEnv,
    pub nodes: Vec<Node>,
    #[serde(default)]
    pub releases: Vec<crate::upgrade::ReleaseSpec>,
    #[serde(default)]
    pub alerts: Vec<crate::alert::AlertSpec>,
    /// `None` leaves the project's stored setting unchanged.
    #[serde(default)]
    pub prune: Option<crate::PrunePolicy>,
    /// The finished tasks whose files have changed, each with the reason. This is not from the
    /// config: the client fills it in just before it asks for a start.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stale_tasks: BTreeMap<NodeName, String>,
}

impl Plan {
    /// The plan of a project that upkeep defines for a process of its own, such as a proxy.
    pub fn built_in(name: &str, key: &str, boot: bool, node: Node) -> Self {
        let project = Project { boot, ..Project::new(RunId::sanitized(name), key) };
        let (env, inherit_env, releases, alerts, prune, stale_tasks) = Default::default();
        let (dir, nodes) = ("/".into(), vec![node]);
        Self { project, dir, env, inherit_env, nodes, releases, alerts, prune, stale_tasks }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    /// The name of the project's run, unless another project took that name first.
    pub name: RunId,
    /// `id:ID` if the config sets `id`. Otherwise `file:PATH`, with the real path of the config
    /// file, or of where `upkeep.toml` would be in a folder without one.
    pub key: String,
    pub file: Option<PathBuf>,
    /// Whether wanted services start again after a reboot.
    pub boot: bool,
    /// The absolute paths of the files that a repeated `--file` merged over the config, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<PathBuf>,
}

impl Project {
    /// A project with no config.
    pub fn new(name: RunId, key: impl Into<String>) -> Self {
        Self { name, key: key.into(), file: None, boot: true, overrides: Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: NodeName,
    pub kind: Kind,
    /// One line that says what the node is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// Whether the config says `tty = false`, so that `upkeep run` gives the task no terminal.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub declines_terminal: bool,
    /// The nodes that must be ready or done before this node starts.
    pub needs: Vec<NodeName>,
    /// The port of the first instance. Further replicas take the ports after it.
    pub port: Option<Port>,
    pub replicas: u32,
    /// Whether `upkeep up` without names starts the node.
    pub autostart: bool,
    /// A gate's question.
    #[serde(default)]
    pub prompt: Option<String>,
    #[serde(default)]
    pub schedule: Option<Schedule>,
    /// The IANA time zone of `schedule`. `None` means the machine's.
    #[serde(default)]
    pub timezone: Option<String>,
    #[serde(default)]
    pub release: Option<NodeName>,
    pub policy: Policy,
    pub spec: Spec,
}

impl Node {
    pub fn new(name: NodeName, kind: Kind, policy: Policy, spec: Spec) -> Self {
        let (needs, port, prompt, schedule, timezone, release) = Default::default();
        let (replicas, autostart) = (1, true);
        Self {
            name,
            kind,
            description: None,
            declines_terminal: false,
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

crate::string_enum! {
    /// The kind of a node.
    Kind {
        /// A process that stays up.
        Service = "service",
        /// A process that runs to completion.
        Task = "task",
        /// A point that waits for a person's approval.
        Gate = "gate",
        /// A stdio MCP server, which has a process only while a client uses it.
        Mcp = "mcp",
    }
}

impl Kind {
    /// Nodes of these kinds reach a final outcome, where a service keeps running.
    pub fn is_task_or_gate(self) -> bool {
        matches!(self, Self::Task | Self::Gate)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Port {
    /// The daemon picks a free port.
    Auto,
    Fixed(u16),
}
