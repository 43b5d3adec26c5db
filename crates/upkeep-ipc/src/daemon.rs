//! The messages between clients and the daemon. Each [`Request`] gets one [`Reply`], both in an
//! [`Envelope`]. Different releases meet, so serialized names never change.
//!
//! The home is upkeep's state folder. It holds runs: each is a project's services or one `upkeep
//! run`, with a journal of its events. A node is a service, a task, an MCP server or a gate, which
//! waits for a person's approval. An `incarnation` numbers one launch of a process. An instance (a
//! replica of a node) is "wanted" from a command's start until its stop.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use upkeep_core::alert::HomeAlarm;
use upkeep_core::{
    ChangeSet, Cursor, Environment, ExitRecord, InstanceId, InstanceSlot, NodeName, OnceCommand,
    Requester, RunId, RunState, StartRequest,
};

/// The version of these messages. A side that receives another version refuses the message.
pub const PROTOCOL_VERSION: u32 = 1;

/// Rises whenever a plan (a loaded config) gains a setting that earlier daemons refuse or ignore.
pub const PLAN_REVISION: u32 = 4;

pub const MAX_REQUEST_BYTES: usize = 64 << 20;

/// A request or a reply, with the versions that let the receiver explain a mismatch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Envelope<T> {
    /// The sender's [`PROTOCOL_VERSION`].
    pub v: u32,
    /// The sender's release of upkeep.
    pub version: String,
    /// The sender's [`PLAN_REVISION`].
    #[serde(default)]
    pub revision: u32,
    /// Who gave the command, to be recorded in its events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Requester>,
    pub body: T,
}

impl<T> Envelope<T> {
    pub fn new(body: T) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        Self { v: PROTOCOL_VERSION, version, revision: PLAN_REVISION, by: None, body }
    }
}

/// What a client can ask of the daemon. `names` are nodes or single replicas.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies from the main loop, to show that the daemon is not hung.
    Ping,
    /// Like `Ping`, but replies with the run's state if its journal cannot be written.
    Unrecorded {
        run: RunId,
    },
    Start(Box<StartRequest>),
    Stop {
        run: RunId,
        names: Vec<InstanceId>,
    },
    /// Stops the current execution of scheduled tasks, and keeps their schedules.
    StopThisRun {
        run: RunId,
        names: Vec<InstanceId>,
    },
    Down {
        run: RunId,
    },
    /// Sends the signal with this name to main processes.
    Signal {
        run: RunId,
        name: InstanceId,
        signal: String,
    },
    /// Stops everything in a run, but leaves it wanted, so that `Resume` starts it again.
    Halt {
        run: RunId,
    },
    /// Kills whatever is stopping in a run, without waiting for its grace period.
    #[serde(rename = "hurry")]
    ForceStop {
        run: RunId,
    },
    /// Keeps an idle daemon from exiting while this connection is open.
    Hold,
    /// Raises the alarms that are stored in the home, and one that could not be stored there.
    RaiseAlarms {
        unstored: Option<Box<HomeAlarm>>,
    },
    /// Starts the process that carries out the stored plan of `upkeep daemon upgrade`. A service
    /// cannot start that process itself, because the new daemon would then stop with the service.
    StartUpgradeWorker,
    /// Starts whatever `Halt` stopped, in every run.
    Resume,
    /// Moves the folders of `instances` to the trash, which the client then empties, and deletes
    /// the journal before the byte offset `journal_before`. Files that are still in use are
    /// skipped.
    Prune {
        run: RunId,
        instances: Vec<InstanceId>,
        journal_before: Option<u64>,
    },
    /// Moves a whole run to the trash, unless anything in it is wanted or alive.
    #[serde(rename = "discard")]
    DeleteRun {
        run: RunId,
    },
    /// Starts a process of an MCP server. Replies `ChildSpawned` or, if it has ended, `Exited`.
    ///
    /// After `ChildSpawned` the connection controls the child. Closing it, or sending the byte
    /// [`SpawnChildRequest::STOP`], stops the child. The last message on it is `Exited`.
    #[serde(rename = "host")]
    SpawnChild(Box<SpawnChildRequest>),
    /// Stops or kills a process of an MCP server, unless it has been replaced.
    #[serde(rename = "dismiss")]
    StopChild {
        run: RunId,
        instance: InstanceId,
        incarnation: u64,
        kill: bool,
    },
    /// Replies with `ChildStopping` once the stop of an MCP server's process is in the journal.
    AwaitStop {
        run: RunId,
        instance: InstanceId,
        incarnation: u64,
    },
    /// Replies with `Exited` once the exit of an MCP server's process is in the journal.
    #[serde(rename = "await-parting")]
    AwaitExit {
        run: RunId,
        instance: InstanceId,
        incarnation: u64,
    },
    /// Marks a process as attached to by `upkeep attach`, until this connection closes.
    #[serde(rename = "attend")]
    Attach {
        run: RunId,
        instance: InstanceId,
        incarnation: u64,
        /// False in the request that the daemon sends itself when the connection has closed.
        #[serde(rename = "is_there")]
        is_attached: bool,
    },
    /// Replies once a journal has new events, or after a timeout.
    #[serde(rename = "listen")]
    WaitForEvents(EventWait),
    /// Carries out a command that must not be repeated. The resulting event carries the unique
    /// `token`, so after a lost reply the journal tells the client whether to send it again.
    #[serde(rename = "order")]
    Once {
        run: RunId,
        token: String,
        #[serde(rename = "order")]
        command: OnceCommand,
    },
}

impl Request {
    /// Whether the request carries config settings or flags that an earlier daemon may not know.
    pub fn needs_current_daemon(&self) -> bool {
        use OnceCommand::{Create, Edit, RecordFleetEvent, Reopen, Upgrade};
        match self {
            Self::Once { command, .. } => {
                matches!(
                    command,
                    Create(_) | Upgrade(_) | Edit(_) | Reopen(_) | RecordFleetEvent(_)
                )
            }
            other => matches!(other, Self::Start(_) | Self::StopThisRun { .. }),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SpawnChildRequest {
    pub run: RunId,
    /// The MCP server.
    pub node: NodeName,
    #[serde(rename = "seat")]
    pub slot: InstanceSlot,
    /// Identifies the named pipes, in the run's folder, that become the child's stdin and stdout.
    pub pipes: u64,
    /// Replaces the environment that is stored for the server.
    pub environment: Option<Environment>,
    /// Whether to send `ChildStopping` when a stop of the child begins. A gateway that does not ask
    /// for that takes any message for the child's exit.
    #[serde(default)]
    pub wants_stop_notice: bool,
}

impl SpawnChildRequest {
    /// The byte that stops the child gracefully.
    pub const STOP: u8 = b's';
    /// The byte that kills the child.
    pub const KILL: u8 = b'k';
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EventWait {
    /// How far the client has read.
    pub after: Cursor,
    #[serde(rename = "longest")]
    pub timeout: Duration,
    /// Whether the wait ends when any task or gate reaches its final outcome.
    pub any_node: bool,
    /// Otherwise, the nodes whose final outcome ends the wait.
    pub nodes: Vec<NodeName>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    /// The reply to a ping, or to a request that leaves nothing to wait for. `pid` is the daemon's.
    Done { pid: u32 },
    /// The request is on disk, and its results will appear in the journal.
    Accepted(Accepted),
    /// The process of an MCP server is running.
    #[serde(rename = "hosted")]
    ChildSpawned { instance: InstanceId, incarnation: u64, pid: u32 },
    /// The process of an MCP server is being stopped, so its stdin is to be closed.
    ChildStopping,
    /// The process of an MCP server has exited.
    #[serde(rename = "parted")]
    Exited {
        instance: InstanceId,
        /// `None` if a later process of the same instance has exited since.
        #[serde(rename = "ending")]
        exit: Option<Box<ExitRecord>>,
    },
    /// The run's journal is behind the daemon's state.
    Unrecorded(Box<Unrecorded>),
    /// Nothing changed, because the request is invalid or cannot be recorded.
    Refused { message: String },
    /// The daemon tried to carry out the request, and failed.
    Failed { message: String },
}

/// Tells a client where to look for the results of its request.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Accepted {
    /// The position in the journal just after the request.
    pub cursor: Cursor,
    pub starting: Vec<InstanceId>,
    /// The instances that should stop, or that were signalled.
    pub stopping: Vec<InstanceId>,
    /// Why a stop is not in the journal. A stop is carried out even if it cannot be recorded.
    pub unrecorded: Option<String>,
    /// What the command is to start, restart, stop or update.
    #[serde(default)]
    pub planned: ChangeSet,
}

/// A run whose newest events are held in the daemon's memory, because writing them fails.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Unrecorded {
    /// The error of the failing write.
    pub cause: String,
    /// The run's state, including those events.
    pub state: RunState,
}
