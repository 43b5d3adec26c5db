//! The model's input: what the daemon has observed of an instance. A keeper is an instance's parent
//! process. An incarnation is one process of an instance, from spawn to exit.

use std::time::Duration;

use upkeep_core::nodejs::ClusterReport;
use upkeep_core::{Exit, LogOffsets, ProcessName, SelfReport, SpawnInfo, StartFailure};

use crate::{Hook, ProbeId};

/// An observation of one instance. An input about an old incarnation or probe is dropped.
#[derive(Debug, Clone)]
pub enum Input {
    /// A keeper is connected, and reports its latest incarnation. This answers
    /// [`Action::ConnectKeeper`](crate::Action::ConnectKeeper), and comes again whenever the keeper
    /// is replaced. Actions sent before this input may have been lost.
    KeeperConnected(Option<ProcessReport>),
    /// The connection to the keeper broke. `KeeperConnected` follows once there is a new keeper.
    KeeperLost,
    /// No keeper could be started so far, for this reason.
    KeeperUnavailable(String),
    Report(ProcessReport),
    /// The launch failed before it reached the keeper.
    LaunchFailed {
        incarnation: u64,
        failure: StartFailure,
    },
    /// The launch begins by reading the instance's secrets, which may take this long.
    ReadingSecrets {
        incarnation: u64,
        timeout: Duration,
    },
    /// A secret could not be read, and the launch waits for the model's decision.
    SecretUnread {
        incarnation: u64,
        failure: StartFailure,
        /// Whether the daemon has a value for each secret from the instance's last launch.
        has_last_values: bool,
    },
    /// Whether the socket could be bound. This answers [`Action::Listen`](crate::Action::Listen).
    Listening(Result<(), StartFailure>),
    /// A client is waiting at the socket of a socket-activated service that has no process.
    ConnectionPending,
    Notified {
        incarnation: u64,
        notification: Notification,
    },
    /// What the primary of a Node.js cluster knows of its workers. It may be skipped or repeated.
    Cluster {
        incarnation: u64,
        report: ClusterReport,
    },
    ProbeFinished {
        probe: ProbeId,
        result: ProbeResult,
    },
    /// The proxy has no request in flight to this process any more.
    Drained {
        incarnation: u64,
    },
    /// Whether the task's last success still holds, so that the task need not run.
    CacheChecked {
        incarnation: u64,
        is_hit: bool,
    },
    /// The error says why the task's success was not stored.
    ResultStored {
        incarnation: u64,
        result: Result<(), String>,
    },
    /// A `rollout` command has ended. Its error reads like "exited with code 1".
    HookFinished {
        incarnation: u64,
        hook: Hook,
        result: Result<(), String>,
    },
    /// [`Action::RequestStop`](crate::Action::RequestStop) has finished.
    StopRequestFinished {
        incarnation: u64,
        result: StopRequestResult,
    },
}

/// What came of asking a service to stop by its stop command or its control socket.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum StopRequestResult {
    /// The service has neither.
    NotConfigured,
    Delivered,
    Failed(String),
}

/// All that a keeper knows of an incarnation. Reports are complete, so may be skipped or repeated.
#[derive(Debug, Clone, PartialEq)]
pub struct ProcessReport {
    pub incarnation: u64,
    /// `None` if the spawn failed.
    pub process: Option<SpawnInfo>,
    pub stage: ProcessStage,
    /// Whether the service has a `pidfile` that does not name one of its processes yet.
    pub awaits_pidfile: bool,
    /// How many processes outlived the main one.
    pub leftovers: u32,
    /// A sample of the processes that outlived the main one or, while a kill is taking long, of
    /// the processes that are still alive.
    pub others: Vec<ProcessName>,
    /// Where the incarnation's output ends so far.
    pub log_end: LogOffsets,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ProcessStage {
    /// The main process is alive, or has exited with 0 while the `pidfile` is awaited.
    Running,
    /// The main process has exited, and other processes remain.
    Lingering(Exit),
    /// No process is left, apart from any that `leftovers = "keep"` lets run on.
    Ended(Exit),
    SpawnFailed(StartFailure),
}

impl ProcessStage {
    pub(crate) fn exit(&self) -> Option<Exit> {
        if let Self::Lingering(exit) | Self::Ended(exit) = self { Some(*exit) } else { None }
    }

    pub(crate) fn is_alive(&self) -> bool {
        matches!(self, Self::Running | Self::Lingering(_))
    }
}

/// A message from a service, as in sd_notify, or a measurement of the service.
///
/// `Ready` and `OutputMatched` count only after the process has been reported. Those two,
/// `WatchdogInterval` and `WatchdogTriggered` are not journalled, so the daemon must repeat them
/// after each [`Input::KeeperConnected`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notification {
    /// `READY=1`
    Ready,
    /// A line of output has matched the pattern that shows the service to be ready.
    OutputMatched,
    /// `WATCHDOG=1`
    Watchdog,
    /// `WATCHDOG_USEC`
    WatchdogInterval(Duration),
    /// `WATCHDOG=trigger`
    WatchdogTriggered,
    /// `STOPPING=1`
    Stopping,
    /// `EXTEND_TIMEOUT_USEC`
    ExtendTimeout(Duration),
    /// This many bytes of the process's output could not be written to its log.
    OutputDropped(u64),
    /// Whether the listening socket has a connection, or has had one since the last check.
    SocketUsed(bool),
    /// The memory of the process tree, in bytes.
    MemoryUsage(u64),
    /// An `upkeep attach` client has connected (`true`) or disconnected (`false`).
    ClientAttached(bool),
}

/// The result of a probe. Each text is shown to users, as in "port 80 is closed".
#[derive(Debug, Clone, PartialEq)]
pub enum ProbeResult {
    /// The status is present if the probe went to a control socket.
    Passed(Option<ControlStatus>),
    Failed(String),
    /// Nothing is listening.
    Refused(String),
    TimedOut(String),
    /// upkeep could not run the probe, which says nothing about the service.
    NotRun(String),
    /// Another program would pass the ready probe in the service's place.
    PortTaken(String),
}

/// The answer to `GET /status` on a control socket.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ControlStatus {
    pub report: SelfReport,
    /// Whether the service is finishing its work before it exits.
    pub draining: bool,
    pub open_work: Option<u64>,
}
