//! What the world tells the model about an instance.

use std::time::Duration;

use upkeep_core::{Exit, LogOffsets, ProcessName, SelfReport, SpawnInfo, StartFailure};

use crate::ProbeId;

/// News about one instance. Each piece names the incarnation or the probe that it is about, and
/// is dropped if that is no longer the current one.
#[derive(Debug, Clone)]
pub enum Input {
    /// A keeper is listening, and this is its last incarnation. It answers
    /// [`Action::Attach`](crate::Action::Attach), and comes again whenever the keeper is replaced.
    /// What was sent to the keeper before this may have been lost.
    KeeperConnected(Option<ProcessReport>),
    /// The link to its keeper has broken. `Attached` follows once there is a keeper again.
    KeeperLost,
    /// No keeper could be had so far, for this reason.
    KeeperUnavailable(String),
    /// The keeper saw a change.
    Report(ProcessReport),
    /// The launch was not even tried.
    LaunchFailed {
        /// Which launch.
        incarnation: u64,
        /// Why not.
        failure: StartFailure,
    },
    /// Its socket is held, or cannot be.
    Listening(Result<(), StartFailure>),
    /// A connection waits there.
    ConnectionPending,
    /// The service spoke up.
    Notified {
        /// Which process did.
        incarnation: u64,
        /// What it said.
        notification: Notification,
    },
    /// A probe has a result.
    ProbeFinished {
        /// Which probe.
        probe: ProbeId,
        /// Its result.
        result: ProbeResult,
    },
    /// [`Action::RequestStop`](crate::Action::RequestStop) is over.
    StopRequestFinished {
        /// Which process was to be asked.
        incarnation: u64,
        /// Whether the service has a way to be asked, and that worked.
        delivered: bool,
    },
}

/// All that a keeper knows of an incarnation. Each is whole, so some may be skipped or repeated.
#[derive(Debug, Clone, PartialEq)]
pub struct ProcessReport {
    /// Its number.
    pub incarnation: u64,
    /// Its process, unless it could not be launched.
    pub process: Option<SpawnInfo>,
    /// How far it has come.
    pub stage: ProcessStage,
    /// Whether it has a `pidfile` that has yet to name one of its processes.
    pub awaits_pidfile: bool,
    /// How many processes outlived the main one.
    pub leftovers: u32,
    /// Some of those or, while a kill drags on, some that survive it.
    pub others: Vec<ProcessName>,
    /// Where its output ends so far.
    pub log_end: LogOffsets,
}

/// How far an incarnation has come.
#[derive(Debug, Clone, PartialEq)]
pub enum ProcessStage {
    /// Its main process is alive, or has exited with 0 and the `pidfile` is awaited.
    Running,
    /// Its main process has ended, and others remain.
    Lingering(Exit),
    /// Nothing of it is left, or what is left was spared.
    Ended(Exit),
    /// The OS would not run it.
    SpawnFailed(StartFailure),
}

impl ProcessStage {
    pub(crate) fn is_alive(&self) -> bool {
        matches!(self, Self::Running | Self::Lingering(_))
    }
}

/// Something that a service says, or that is measured of it.
///
/// `Ready` and `Matched` count only after the sighting of their process. They are not journalled
/// as such, so they must be said again after each [`Input::Attached`]. Repeats do no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notification {
    /// It sent `READY=1`.
    Ready,
    /// It printed a match for its `output` probe.
    OutputMatched,
    /// It sent `WATCHDOG=1`.
    Watchdog,
    /// It sent `STOPPING=1`.
    Stopping,
    /// It sent `EXTEND_TIMEOUT_USEC`.
    ExtendTimeout(Duration),
    /// This many more bytes of its output could not be logged.
    OutputDropped(u64),
    /// Whether its socket has a connection, or has had one since the last such notice.
    SocketUsed(bool),
    /// Its tree takes this many bytes.
    MemoryUsage(u64),
    /// Someone has attached to it, or has left.
    ClientAttached(bool),
}

/// The result of a probe. The texts are sentences for people, such as "port 80 is closed".
#[derive(Debug, Clone, PartialEq)]
pub enum ProbeResult {
    /// It passed. A control socket also says this.
    Passed(Option<ControlStatus>),
    /// Something answered, and the answer was wrong.
    Failed(String),
    /// Nothing listens there.
    Refused(String),
    /// There was no answer in time.
    TimedOut(String),
    /// upkeep could not run the probe, which says nothing about the service.
    NotRun(String),
    /// Another program would pass the ready probe in the service's place.
    PortTaken(String),
}

/// The answer to `GET /status` on a control socket.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ControlStatus {
    /// Who the service says that it is.
    pub report: SelfReport,
    /// Whether it is finishing its work in order to stop.
    pub draining: bool,
    /// How much work it has.
    pub open_work: Option<u64>,
}
