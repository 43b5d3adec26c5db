//! What clients and the daemon say to each other: one JSON line each way on a Unix socket.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ChangeSet, Cursor, Edit, Environment, ExitRecord, InstanceId, Node, NodeName, Plan, RunId,
    RunState, StoredSpecs, SurfaceDraft, SurfaceId,
};

/// The version of these messages. A side that gets another says so and does nothing.
pub const PROTOCOL_VERSION: u32 = 1;

/// Rises whenever a [`Plan`] gains something that earlier daemons would refuse or ignore.
pub const PLAN_REVISION: u32 = 2;

/// The longest message, in bytes.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;

/// The most tasks of one run that may work at once.
pub const MAX_JOBS: u32 = 4096;

/// A request or a reply, with what the other side needs in order to explain a mismatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Envelope<T> {
    /// The sender's [`PROTOCOL_VERSION`].
    pub v: u32,
    /// The sender's release.
    pub version: String,
    /// The sender's [`PLAN_REVISION`].
    #[serde(default)]
    pub revision: u32,
    /// Who asks, if it is a command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<crate::Requester>,
    /// What it says.
    pub body: T,
}

impl<T> Envelope<T> {
    /// A message from this release.
    pub fn new(body: T) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        Self { v: PROTOCOL_VERSION, version, revision: PLAN_REVISION, by: None, body }
    }
}

/// What a client can ask.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Answer from the main loop, to show that it turns.
    Ping,
    /// As `Ping`, unless a run's journal is behind because it cannot be written.
    Unrecorded {
        /// The run.
        run: RunId,
    },
    /// Get nodes running.
    Start(Box<StartRequest>),
    /// Stop some instances.
    Stop {
        /// Their run.
        run: RunId,
        /// Nodes, or single replicas.
        names: Vec<InstanceId>,
    },
    /// Stop the present run of scheduled tasks, and keep their schedules.
    StopThisRun {
        /// Their standing run.
        run: RunId,
        /// The tasks.
        names: Vec<InstanceId>,
    },
    /// Stop a whole project.
    Down {
        /// Its run.
        run: RunId,
    },
    /// Send a signal to main processes.
    Signal {
        /// Their run.
        run: RunId,
        /// A node, or a single replica.
        name: InstanceId,
        /// The signal's name.
        signal: String,
    },
    /// Stop everything in a run, and leave it wanted.
    Halt {
        /// The run.
        run: RunId,
    },
    /// Kill whatever is stopping in a run, without waiting out its grace.
    #[serde(rename = "hurry")]
    ForceStop {
        /// The run.
        run: RunId,
    },
    /// Do not exit for idleness while this connection lasts.
    Hold,
    /// Raise the alarms that wait in the home.
    RaiseAlarms {
        /// One more, which could not be stored there.
        unstored: Option<Box<crate::alert::HomeAlarm>>,
    },
    /// Start again what a halt stopped, in every run.
    Resume,
    /// Let go of files that a run no longer uses. Any that it does use are passed over.
    Prune {
        /// The run.
        run: RunId,
        /// The instances whose folders are to go.
        instances: Vec<InstanceId>,
        /// The byte before which its events may go.
        journal_before: Option<u64>,
    },
    /// Let go of a whole run, unless anything of it is wanted or alive.
    #[serde(rename = "discard")]
    DeleteRun {
        /// The run.
        run: RunId,
    },
    /// Get a process of an MCP server, and answer with `Hosted`, or `Parted` if it is over by then.
    ///
    /// After `Hosted` the connection is the child's tether. The byte [`HostRequest::STOP`], or its
    /// end, stops the child, and [`HostRequest::KILL`] kills it. `Parted` is its last line.
    #[serde(rename = "host")]
    SpawnChild(Box<SpawnChildRequest>),
    /// Stop a process of an MCP server, unless it has been replaced.
    #[serde(rename = "dismiss")]
    StopChild {
        /// Its run.
        run: RunId,
        /// Its instance.
        instance: InstanceId,
        /// Its number.
        incarnation: u64,
        /// Whether it gets no grace.
        kill: bool,
    },
    /// Answer with `Parted` once such a process has ended, and that is in the journal.
    #[serde(rename = "await-parting")]
    AwaitExit {
        /// Its run.
        run: RunId,
        /// Its instance.
        instance: InstanceId,
        /// Its number.
        incarnation: u64,
    },
    /// Someone is attached to a process, until this connection ends.
    #[serde(rename = "attend")]
    Attach {
        /// Its run.
        run: RunId,
        /// Its instance.
        instance: InstanceId,
        /// Its number.
        incarnation: u64,
        /// False in the request that the daemon makes itself when the connection has ended.
        #[serde(rename = "is_there")]
        is_attached: bool,
    },
    /// Answer once there is more in a journal, or after a while in any case.
    #[serde(rename = "listen")]
    WaitForEvents(EventWait),
    /// Do something that must not be done twice. The event that it leads to carries `token`, so
    /// after a lost answer the journal tells whether to ask again.
    #[serde(rename = "order")]
    Once {
        /// The run.
        run: RunId,
        /// Text that no other request has.
        token: String,
        /// What to do.
        #[serde(rename = "order")]
        command: OnceCommand,
    },
}

impl Request {
    /// Whether it carries settings from a config, or a flag that an earlier daemon does not know.
    pub fn has_settings(&self) -> bool {
        match self {
            Self::Once { command: order, .. } => matches!(
                order,
                OnceCommand::Create(_)
                    | OnceCommand::Upgrade(_)
                    | OnceCommand::Edit(_)
                    | OnceCommand::Reopen(_)
            ),
            other => matches!(other, Self::Start(_) | Self::StopThisRun { .. }),
        }
    }
}

/// A client's call for a process of an MCP server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpawnChildRequest {
    /// The run.
    pub run: RunId,
    /// The server.
    pub node: NodeName,
    /// Which of its instances.
    #[serde(rename = "seat")]
    pub slot: InstanceSlot,
    /// Names the pipes, in the run's folder, that are to be its stdin and stdout.
    pub pipes: u64,
    /// What it inherits, if not what the server was offered with.
    pub environment: Option<Environment>,
}

impl SpawnChildRequest {
    /// Stops the child.
    pub const STOP: u8 = b's';
    /// Kills it.
    pub const KILL: u8 = b'k';
}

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

/// What a watch sleeps on.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventWait {
    /// How far it has read.
    pub after: Cursor,
    /// When to answer even if there is nothing.
    #[serde(rename = "longest")]
    pub timeout: Duration,
    /// Whether the settling of any node ends its wait.
    pub any_node: bool,
    /// The nodes whose settling does.
    pub nodes: Vec<NodeName>,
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

/// What the daemon answers.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    /// The answer to a ping, or to a request that leaves nothing to wait for.
    Done {
        /// The daemon's process.
        pid: u32,
    },
    /// The request is on disk. Its results will appear in the journal.
    Accepted(Accepted),
    /// The process of an MCP server exists.
    #[serde(rename = "hosted")]
    ChildSpawned {
        /// Its instance.
        instance: InstanceId,
        /// Its number.
        incarnation: u64,
        /// Its PID.
        pid: u32,
    },
    /// It has ended.
    #[serde(rename = "parted")]
    Exited {
        /// Its instance.
        instance: InstanceId,
        /// How, unless a successor has ended since.
        #[serde(rename = "ending")]
        exit: Option<Box<ExitRecord>>,
    },
    /// The journal is behind.
    Unrecorded(Box<Unrecorded>),
    /// Nothing changed, because the request is wrong or cannot be recorded.
    Refused {
        /// Why.
        message: String,
    },
    /// The request was tried, and did not work.
    Failed {
        /// Why.
        message: String,
    },
}

/// Where to look for the results of a request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// The place in the journal just after the request.
    pub cursor: Cursor,
    /// The instances that should come up.
    pub starting: Vec<InstanceId>,
    /// The instances that should go, or that were signalled.
    pub stopping: Vec<InstanceId>,
    /// Why a stop, which is carried out regardless, is not in the journal.
    pub unrecorded: Option<String>,
    /// What the command does.
    #[serde(default)]
    pub planned: ChangeSet,
}

/// A run whose events wait in the daemon's memory until the disk takes them.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unrecorded {
    /// Why it does not.
    pub cause: String,
    /// The fold of the journal and of those events.
    pub state: RunState,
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
