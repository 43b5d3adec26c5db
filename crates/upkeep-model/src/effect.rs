//! The model's output: what the daemon must record and do. An incarnation is one process of an
//! instance, and a keeper is the parent process that launches and signals it.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use upkeep_core::upgrade::{Fetched, UpgradeRecord, Version};
use upkeep_core::{Event, InstanceId, LogOffsets, NodeName, Traffic};

/// The daemon carries out effects in order, so an intent is written before its action is taken.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Record(Box<Event>),
    Act { instance: InstanceId, action: Action },
    ReleaseOp(Box<ReleaseOp>),
}

/// Something to do to an instance. A bare `u64` is the number of the incarnation.
///
/// The daemon may drop an action for a keeper that is not connected. The model repeats what still
/// matters after [`KeeperConnected`](crate::Input::KeeperConnected), and keepers ignore duplicates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Make sure that the instance has a keeper until `RetireKeeper`, and reply `KeeperConnected`.
    /// If a keeper is connected already, reply before any other input, or the reply may be stale.
    ConnectKeeper,
    RetireKeeper,
    Launch {
        incarnation: u64,
        /// Sync the journal first, so that the launch is not repeated even after a power cut.
        durably: bool,
    },
    /// Go on with a launch whose secrets could not be read, with the values of the last launch.
    ReuseSecrets(u64),
    /// Run a probe, replacing any probe in flight, and reply `ProbeFinished`.
    Probe {
        probe: ProbeId,
        kind: ProbeKind,
        timeout: Duration,
    },
    /// Notify `OutputMatched` once the output matches the ready probe's pattern.
    WatchOutput(u64),
    /// Reply `Drained` once the proxy has routes without this process, and the process has no
    /// request in flight. With `streams`, its WebSockets and event streams must have ended too.
    Drain {
        incarnation: u64,
        streams: bool,
    },
    /// Run a command of `rollout`, and reply `HookFinished`. `CancelPending` does not cancel it.
    RunHook {
        incarnation: u64,
        hook: Hook,
        timeout: Duration,
    },
    /// Run `stop.run` or call the control socket, and reply `StopRequestFinished`.
    RequestStop(u64),
    /// Send the stop signal once, to the main process or to the whole tree.
    SignalStop {
        incarnation: u64,
        main_only: bool,
    },
    /// Send SIGKILL until the main process, or the whole tree, is gone.
    Kill {
        incarnation: u64,
        main_only: bool,
    },
    /// Leave the processes that outlived the main one running, and count the incarnation as ended.
    KeepLeftovers(u64),
    /// Have the keeper hold the listening socket, or the proxy the exposed address, and reply
    /// `Listening`. After `pause`, send `ConnectionPending` as soon as a client is waiting.
    Listen {
        pause: Duration,
    },
    /// For `idle_stop`: find out whether the service has had a client since the last check.
    CheckSocketUse(u64),
    /// Reply with a `MemoryUsage` notification. The reply is optional while under the limit.
    MeasureMemory(u64),
    /// Reply `CacheChecked`. Unless that is a hit, forget the task's stored success, and note the
    /// state of its inputs.
    CheckCache {
        incarnation: u64,
        may_reuse: bool,
    },
    /// Store the task's success unless its inputs have changed since, and reply `ResultStored`.
    StoreResult(u64),
    /// Cancel the probe, output watch, drain, stop request and use of the cache that are in flight.
    CancelPending,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    BeforeStop,
    AfterReady,
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::BeforeStop => "before_stop",
            Self::AfterReady => "after_ready",
        })
    }
}

/// Matches a result to its probe, so that a late result is dropped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ProbeId(pub(crate) u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProbeKind {
    Ready,
    Health,
    /// `GET /status` on the control socket.
    Control,
    /// Before a launch: whether a local program outside the project already passes the ready probe.
    PortConflict,
}

/// An operation for an upgrade, mostly on the files in a release's folder.
///
/// Operations run in order, each after the events before it are synced. The daemon answers all but
/// `WriteRecord` with [`Run::finish_release_op`](crate::Run::finish_release_op).
#[derive(Debug, Clone, PartialEq)]
pub struct ReleaseOp {
    pub release: NodeName,
    pub dir: PathBuf,
    /// Identifies the upgrade step that asked, so that a late answer is dropped.
    pub step_seq: u64,
    pub kind: ReleaseOpKind,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOpKind {
    /// Write `last-upgrade.json`.
    WriteRecord(UpgradeRecord),
    /// Point the `current` link at this version.
    Link(Version),
    /// Answer with the result or the error at the end of this range of the fetch task's log.
    ReadFetchResult(InstanceId, (LogOffsets, LogOffsets)),
    /// Answer with an error unless this range of the task's log contains the version.
    FindVersion(InstanceId, (LogOffsets, LogOffsets), Version),
    /// Answer with what the proxies at these addresses have counted for this run's services.
    ReadTraffic(Vec<SocketAddr>),
    /// Delete old versions, then write the final record. Packaged files have no `retention`.
    Finish { record: UpgradeRecord, retention: Option<Retention> },
}

/// The answer to a [`ReleaseOp`] that has not failed.
#[derive(Debug, Clone, PartialEq)]
pub enum ReleaseOpOutput {
    Nothing,
    Fetched(Fetched),
    /// A proxy that cannot be reached adds nothing.
    Traffic(BTreeMap<NodeName, Traffic>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Retention {
    /// The target of the `current` link. `None` removes the link.
    pub current: Option<Version>,
    /// Versions that are never deleted.
    pub needed: Vec<Version>,
    /// Further versions to keep, best first, until there are `keep` in all.
    pub preferred: Vec<Version>,
    pub keep: u32,
}
