//! Keeps the daemon connected to one instance's keeper, the parent of its process: reconnects,
//! starts a new keeper if there is none, and passes messages both ways. A keeper's first message is
//! its "hello". A recovery hint names the process for a keeper that has lost its record.

use std::cell::Cell;
use std::io;
use std::path::PathBuf;
use std::rc::Weak;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use upkeep_core::{Backoff, InstanceId};
use upkeep_ipc::AsyncConnection;
use upkeep_keeper::{BackupHandle, Capability, KeeperState, RecoveryHint, Report, Request};
use upkeep_os::handle::{AsHandle, OwnedHandle};

use super::open_connection;
use super::spawner::Spawner;
use crate::descriptors;

/// How long a keeper may be busy, unresponsive or failing to start before the model is told.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

const RETRY: Backoff = Backoff::millis(1, 2000);

pub(crate) type RequestSender = mpsc::UnboundedSender<(Request, Option<Arc<OwnedHandle>>)>;

/// A socket that upkeep listens on for a service.
#[derive(Clone)]
pub(crate) struct ListenSocket {
    pub address: String,
    pub handle: Arc<OwnedHandle>,
}

pub(crate) enum KeeperEvent {
    /// Requests go through this sender. Queued requests are dropped if the connection breaks, so
    /// none reaches a later keeper after the model has decided otherwise.
    Connected(RequestSender),
    Hello {
        /// The capabilities that the keeper lacks, because it is from an earlier release.
        missing: Vec<Capability>,
        pid: u32,
        state: KeeperState,
        /// The socket that the keeper holds for the service.
        holds: Option<ListenSocket>,
        /// The secrets that the keeper's last process was launched with.
        secrets: upkeep_core::SecretValues,
    },
    State(KeeperState),
    /// The log has grown.
    Output,
    /// Whether the service's socket has been used since the last query.
    Activity(bool),
    Disconnected,
    Unavailable(String),
}

/// Runs until the owner of `hint`, or of the [`RequestSender`], drops it.
pub(crate) struct ConnectionTask<F> {
    pub instance: InstanceId,
    pub dir: PathBuf,
    pub hint: Weak<Cell<Option<RecoveryHint>>>,
    pub spawner: Spawner,
    pub on_event: F,
}

/// Handles, such as a service's pipes, that must stay open from one keeper's death to the next's.
type BackupHandles = Vec<(BackupHandle, Arc<OwnedHandle>)>;

enum Handshake {
    /// The report is the keeper's hello.
    Connected(AsyncConnection, Box<Report>),
    Retry(io::Error),
    Failed(String),
}

impl<F: AsyncFn(KeeperEvent)> ConnectionTask<F> {
    pub async fn run(self) {
        let mut backups = BackupHandles::new();
        let (mut delay, mut unconnected_since) = (RETRY.min, Instant::now());
        while let Some(hint) = self.hint.upgrade().map(|hint| hint.get()) {
            // Boxed, so that an established connection does not carry the size of this future.
            match Box::pin(self.handshake(&backups, hint)).await {
                Handshake::Connected(connection, hello) => {
                    let connected = Instant::now();
                    if self.exchange(connection, hello, &mut backups).await.is_ok() {
                        return;
                    }
                    (self.on_event)(KeeperEvent::Disconnected).await;
                    unconnected_since = Instant::now();
                    // A connection that keeps breaking is retried more and more slowly.
                    if connected.elapsed() > RETRY.max {
                        delay = RETRY.min;
                    }
                }
                Handshake::Retry(_) if unconnected_since.elapsed() < HELLO_TIMEOUT => {}
                Handshake::Retry(error) => self.report_unavailable(error).await,
                Handshake::Failed(reason) => self.report_unavailable(reason).await,
            }
            tokio::time::sleep(delay).await;
            delay = RETRY.after(delay);
        }
    }

    async fn handshake(&self, backups: &BackupHandles, hint: Option<RecoveryHint>) -> Handshake {
        if let Err(error) = descriptors::check_room(descriptors::FREE_AFTER_CONNECTION) {
            return Handshake::Retry(error);
        }
        let backups = backups.iter().filter(|(kind, _)| kind.must_be_passed_on());
        let handles = backups.map(|(_, handle)| Arc::clone(handle));
        let stream = match upkeep_keeper::connect(&self.dir) {
            Ok(stream) => Ok(stream),
            Err(_) => self.spawner.spawn_keeper(self.dir.clone(), handles.collect(), hint).await,
        };
        let mut connection = match stream.and_then(open_connection) {
            Ok(connection) => connection,
            Err(error) => return Handshake::Retry(error),
        };
        let report = match tokio::time::timeout(HELLO_TIMEOUT, connection.receive()).await {
            Ok(report) => report,
            Err(_) => {
                self.report_unavailable("its current keeper is not responding").await;
                connection.receive().await
            }
        };
        match report {
            Ok(hello @ Report::Hello { .. }) => Handshake::Connected(connection, Box::new(hello)),
            Ok(Report::Failed { reason }) => Handshake::Failed(reason),
            Ok(_) => Handshake::Retry(io::Error::other("another keeper has locked its folder")),
            Err(error) => Handshake::Retry(error.into()),
        }
    }

    /// Passes messages both ways, until the request sender is dropped or the connection breaks.
    async fn exchange(
        &self,
        mut connection: AsyncConnection,
        hello: Box<Report>,
        backups: &mut BackupHandles,
    ) -> io::Result<()> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        (self.on_event)(KeeperEvent::Connected(sender)).await;
        let (mut report, mut expects_ack) = (*hello, false);
        loop {
            match report {
                Report::Hello { version, pid, state, holds, capabilities, secrets } => {
                    let missing = Capability::missing(version, capabilities.as_deref());
                    expects_ack = !missing.contains(&Capability::Ack);
                    let holds = take_socket(&mut connection, holds);
                    (self.on_event)(KeeperEvent::Hello { missing, pid, state, holds, secrets })
                        .await;
                    acknowledge(&mut connection, expects_ack).await;
                }
                Report::State { state } => {
                    if !state.incarnation.as_ref().is_some_and(|last| last.phase.is_alive()) {
                        backups.clear();
                    }
                    (self.on_event)(KeeperEvent::State(state)).await;
                    acknowledge(&mut connection, expects_ack).await;
                }
                Report::BackupHandles { handles: kinds, .. } => {
                    let handles = connection.take_handles(kinds.len()).into_iter().map(Arc::new);
                    *backups = kinds.into_iter().zip(handles).collect();
                    if !descriptors::has_room_for_backups() {
                        backups.retain(|(kind, _)| kind.must_be_passed_on());
                    }
                }
                Report::Output { .. } => (self.on_event)(KeeperEvent::Output).await,
                Report::Activity { is_used } => {
                    (self.on_event)(KeeperEvent::Activity(is_used)).await
                }
                Report::Refused { reason } | Report::Failed { reason } => {
                    tracing::error!("the keeper of {} refused a request: {reason}", self.instance);
                }
                Report::Busy | Report::Retired | Report::Unknown => {}
            }
            report = loop {
                tokio::select! {
                    report = connection.receive() => break report?,
                    request = requests.recv() => match request {
                        Some((request, None)) => connection.send(&request).await?,
                        Some((request, Some(handle))) => {
                            connection.send_with_handles(&request, &[handle.as_handle()]).await?;
                        }
                        None => return Ok(()),
                    },
                }
            };
        }
    }

    async fn report_unavailable(&self, cause: impl std::fmt::Display) {
        (self.on_event)(KeeperEvent::Unavailable(format!("cannot start its keeper: {cause}")))
            .await;
    }
}

/// Shows the keeper that the daemon is not hung. An earlier release's keeper would refuse this.
async fn acknowledge(connection: &mut AsyncConnection, expects_ack: bool) {
    if expects_ack {
        // The error is ignored so that a dead keeper's last reports are still read.
        let _ = connection.send(&Request::Ack).await;
    }
}

fn take_socket(connection: &mut AsyncConnection, address: Option<String>) -> Option<ListenSocket> {
    Some(ListenSocket { address: address?, handle: Arc::new(connection.take_handles(1).pop()?) })
}
