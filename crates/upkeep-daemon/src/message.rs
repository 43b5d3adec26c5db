//! The messages that tasks and threads send to the event loop, and the commands that it queues.
//! An incarnation is one process of an instance, by number, and a keeper is that process's parent.
//! A dormant service is one that waits, with no process, for its first connection.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use upkeep_core::alert::{AlertId, SendError};
use upkeep_core::upgrade::UpgradeError;
use upkeep_core::{
    InstanceId, NodeName, Requester, RunId, SecretValues, StartFailure, StartMode, Timestamp,
};
use upkeep_ipc::daemon::{Reply, Request};
use upkeep_model::Input;
use upkeep_model::alerts::{AttemptId, DeliveryReport};
use upkeep_os::account::{Account, AccountError};
use upkeep_store::FileError;
use upkeep_store::journal::Synced;

use crate::file_watch::WatchEvent;
use crate::keeper::connection::KeeperEvent;
use crate::launch_context::AccountName;

/// With this many unread messages, senders wait. A keeper that has to wait merges its reports.
pub(crate) const CHANNEL_CAPACITY: usize = 1024;

pub(crate) type ReplySender = oneshot::Sender<Reply>;

/// Resolves once the journal is synced: to `None`, or to the reason why it could not be.
pub(crate) type SyncReceiver = oneshot::Receiver<Option<JournalFailure>>;

/// Why a journal cannot be written or synced. It is text, because every waiter gets a copy.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub(crate) struct JournalFailure(String);

impl JournalFailure {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

pub(crate) enum Message {
    Request(Request, Option<Requester>, ReplySender),
    Run(RunId, RunMessage),
    /// SIGHUP, which asks the daemon to restore its deleted files.
    Hangup,
    /// A client that prevented the idle exit has disconnected.
    ClientLeft,
    /// The control socket of this incarnation of a proxy has been deleted.
    ProxySocketDeleted(SocketAddr, u64),
    /// Asks to prune these. The reply says whether all of them were removed.
    Expired(Vec<Expired>, oneshot::Sender<bool>),
}

/// Work that changes a run, and so waits its turn in the event loop's queue.
pub(crate) enum Command {
    Request(Box<Request>, Option<Requester>, ReplySender),
    Prune(Vec<Expired>, oneshot::Sender<bool>),
    /// Starts the project's services that this task run needs.
    Lease(RunId),
    StartProxy(SocketAddr, StartMode),
}

/// Something to prune, unless it has changed since it was selected.
#[derive(Debug, Clone)]
pub(crate) enum Expired {
    Run { run: RunId, journal_end: u64 },
    Service { run: RunId, name: NodeName, stopped_at: Timestamp },
}

pub(crate) enum RunMessage {
    Input(InstanceId, Input),
    /// The number identifies the connection task, since an earlier task may still be sending.
    Keeper(InstanceId, u64, Box<KeeperEvent>),
    Synced(Result<Synced, FileError>),
    /// The secrets that the launch needs.
    SecretsRead(PendingLaunch, Result<SecretValues, StartFailure>),
    /// The secrets for the probes of a running process, whose own values have been lost.
    SecretsReread(InstanceId, Result<SecretValues, StartFailure>),
    SecretsReadForCache(CacheCheck, Result<SecretValues, StartFailure>),
    /// No proxy is about to release the port that the launch needs.
    PortReleased(PendingLaunch),
    /// No proxy is about to release the port on which a dormant service must listen. The duration
    /// is the pause of its `Action::Listen`.
    ListenPortReleased(InstanceId, Duration),
    /// Fails if another program has the port that the launch needs, or its proxy cannot serve it.
    PortChecked(PendingLaunch, Result<(), StartFailure>),
    /// The result of looking up a user and group. `None` means that the lookup is slow.
    Account(AccountName, Option<Result<Account, AccountError>>),
    /// The result of an operation on a release's folder, with the number of its upgrade step.
    ReleaseOpDone(NodeName, u64, Result<upkeep_model::ReleaseOpOutput, UpgradeError>),
    Alert(AlertId, AlertResult),
    Files(NodeName, WatchEvent),
}

pub(crate) enum AlertResult {
    Attempted(AttemptId, DeliveryReport),
    /// Whether the alert's delivery progress was written to disk.
    Saved(bool),
    Heartbeat(AttemptId, Result<(), SendError>),
}

/// A launch that the model has decided on, and that may have to wait for a sync or a port check.
pub(crate) struct PendingLaunch {
    pub id: InstanceId,
    pub incarnation: u64,
    /// The keeper connection that the launch is for. After a reconnect the model decides again.
    pub connection: u64,
}

/// A look-up of a task's cached result, which may have to wait for the task's secrets.
pub(crate) struct CacheCheck {
    pub id: InstanceId,
    pub incarnation: u64,
    pub may_reuse: bool,
}

/// Sends messages to the driver of one run. Sending fails only while the daemon exits.
#[derive(Debug, Clone)]
pub(crate) struct RunSender {
    pub run: RunId,
    pub sender: mpsc::Sender<Message>,
}

impl RunSender {
    pub async fn send(&self, message: RunMessage) {
        let _ = self.sender.send(Message::Run(self.run.clone(), message)).await;
    }

    pub fn blocking_send(&self, message: RunMessage) {
        let _ = self.sender.blocking_send(Message::Run(self.run.clone(), message));
    }
}

pub(crate) fn done() -> Reply {
    Reply::Done { pid: std::process::id() }
}
