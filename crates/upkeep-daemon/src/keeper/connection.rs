//! Keeping an instance in touch with a keeper: the one that it has, or else a new one.

use std::{cell::Cell, io, path::PathBuf, rc::Weak, sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::Instant};
use upkeep_core::{Backoff, InstanceId};
use upkeep_ipc::AsyncConnection;
use upkeep_keeper::{
    BackupHandle, KeeperState, RecoveryHint, Report, Request, protocol::ACK_VERSION,
};
use upkeep_os::handle::{AsHandle, OwnedHandle};

use super::{open_connection, spawner::Spawner};
use crate::descriptors;

/// How long a keeper may be busy, silent or dying at birth before the model is told.
const HELLO_TIMEOUT: Duration = Duration::from_secs(10);

/// The first and the longest wait between tries.
const RETRY: Backoff = Backoff::millis(1, 2000);

/// Each request may pass a handle.
pub(crate) type RequestSender = mpsc::UnboundedSender<(Request, Option<Arc<OwnedHandle>>)>;

/// A socket that upkeep listens on for a service.
#[derive(Clone)]
pub(crate) struct ListenSocket {
    pub address: String,
    pub handle: Arc<OwnedHandle>,
}

pub(crate) enum KeeperEvent {
    /// Requests go through this sender. Those that it holds when the link breaks are dropped, so
    /// that none reaches a later keeper after the model has changed its mind.
    Connected(RequestSender),
    Hello {
        version: u32,
        pid: u32,
        state: KeeperState,
        holds: Option<ListenSocket>,
    },
    State(KeeperState),
    /// There is more in the log.
    Output,
    Activity(bool),
    Disconnected,
    Unavailable(String),
}

/// One instance's link. Its task runs until the owner of `hint`, or of the sender, lets go.
pub(crate) struct ConnectionTask<F> {
    pub instance: InstanceId,

    pub dir: PathBuf,
    pub hint: Weak<Cell<Option<RecoveryHint>>>,
    pub spawner: Spawner,
    pub on_event: F,
}

/// What must stay open between the death of one keeper and the start of the next.
type BackupHandles = Vec<(BackupHandle, Arc<OwnedHandle>)>;

enum Handshake {
    /// With the keeper's protocol version.
    Hello(AsyncConnection, u32, Box<KeeperEvent>),
    /// Another try may work.
    Retry(io::Error),
    Failed(String),
}

impl<F: AsyncFn(KeeperEvent)> ConnectionTask<F> {
    pub async fn run(self) {
        let mut spares = BackupHandles::new();
        let (mut pause, mut since) = (RETRY.min, Instant::now());
        while let Some(hint) = self.hint.upgrade().map(|hint| hint.get()) {
            // Boxed, so that a link that is up does not carry the size of this future.
            match Box::pin(self.handshake(&spares, hint)).await {
                Handshake::Hello(wire, version, hello) => {
                    let connected = Instant::now();
                    if self.exchange(wire, version, *hello, &mut spares).await.is_ok() {
                        return;
                    }
                    self.report(KeeperEvent::Disconnected).await;
                    since = Instant::now();
                    // A link that breaks again and again is retried ever more slowly.
                    if connected.elapsed() > RETRY.max {
                        pause = RETRY.min;
                    }
                }
                Handshake::Retry(_) if since.elapsed() < HELLO_TIMEOUT => {}
                Handshake::Retry(error) => self.report_unavailable(error).await,
                Handshake::Failed(reason) => self.report_unavailable(reason).await,
            }
            tokio::time::sleep(pause).await;
            pause = RETRY.after(pause);
        }
    }

    async fn handshake(&self, spares: &BackupHandles, hint: Option<RecoveryHint>) -> Handshake {
        if let Err(error) = descriptors::check_room_for_connection() {
            return Handshake::Retry(error);
        }
        let spares = spares.iter().filter(|(what, _)| what.must_be_passed_on());
        let stream = match upkeep_keeper::connect(&self.dir) {
            Ok(stream) => Ok(stream),
            Err(_) => {
                self.spawner
                    .spawn_keeper(self.dir.clone(), spares.map(|it| it.1.clone()).collect(), hint)
                    .await
            }
        };
        let mut wire = match stream.and_then(open_connection) {
            Ok(wire) => wire,
            Err(error) => return Handshake::Retry(error),
        };
        let report = match tokio::time::timeout(HELLO_TIMEOUT, wire.receive()).await {
            Ok(report) => report,
            Err(_) => {
                self.report_unavailable("the one that it has does not answer").await;
                wire.receive().await
            }
        };
        match report {
            Ok(Report::Hello { version, pid, state, holds, .. }) => {
                let holds = socket(&mut wire, holds);
                Handshake::Hello(
                    wire,
                    version,
                    Box::new(KeeperEvent::Hello { version, pid, state, holds }),
                )
            }
            Ok(Report::Failed { reason }) => Handshake::Failed(reason),
            Ok(_) => Handshake::Retry(io::Error::other("another holds its folder")),
            Err(error) => Handshake::Retry(error.into()),
        }
    }

    /// Passes messages both ways, until the driver lets go or the link breaks.
    async fn exchange(
        &self,
        mut wire: AsyncConnection,
        version: u32,
        hello: KeeperEvent,
        spares: &mut BackupHandles,
    ) -> io::Result<()> {
        let (sender, mut requests) = mpsc::unbounded_channel();
        self.report(KeeperEvent::Connected(sender)).await;
        self.report(hello).await;
        acknowledge(&mut wire, version).await;
        loop {
            let report = tokio::select! {
                report = wire.receive() => report?,
                request = requests.recv() => match request {
                    Some((request, handle)) => {
                        match handle {
                            Some(handle) => wire.send_with_handles(&request, &[handle.as_handle()]).await?,
                            None => wire.send(&request).await?,
                        }
                        continue;
                    }
                    None => return Ok(()),
                },
            };
            match report {
                Report::Hello { pid, state, holds, .. } => {
                    let holds = socket(&mut wire, holds);
                    self.report(KeeperEvent::Hello { version, pid, state, holds }).await;
                    acknowledge(&mut wire, version).await;
                }
                Report::State { state } => {
                    if !state.incarnation.as_ref().is_some_and(|it| it.phase.is_alive()) {
                        spares.clear();
                    }
                    self.report(KeeperEvent::State(state)).await;
                    acknowledge(&mut wire, version).await;
                }
                Report::BackupHandles { handles: what, .. } => {
                    let handles = wire.take_handles(what.len()).into_iter().map(Arc::new);
                    *spares = what.into_iter().zip(handles).collect();
                    if !descriptors::has_room_for_backups() {
                        spares.retain(|(what, _)| what.must_be_passed_on());
                    }
                }
                Report::Output { .. } => self.report(KeeperEvent::Output).await,
                Report::Activity { is_used } => self.report(KeeperEvent::Activity(is_used)).await,
                Report::Refused { reason } | Report::Failed { reason } => {
                    tracing::error!("the keeper of {} refused a request: {reason}", self.instance);
                }
                Report::Busy | Report::Retired | Report::Unknown => {}
            }
        }
    }

    async fn report_unavailable(&self, cause: impl std::fmt::Display) {
        self.report(KeeperEvent::Unavailable(format!("cannot start its keeper: {cause}"))).await;
    }

    async fn report(&self, event: KeeperEvent) {
        (self.on_event)(event).await;
    }
}

/// Shows a keeper that the daemon is not hung. An older keeper would refuse the request.
async fn acknowledge(wire: &mut AsyncConnection, version: u32) {
    if version >= ACK_VERSION {
        // A dead keeper's last reports are still to be read. The read after those fails.
        let _ = wire.send(&Request::Ack).await;
    }
}

fn socket(wire: &mut AsyncConnection, address: Option<String>) -> Option<ListenSocket> {
    Some(ListenSocket { address: address?, handle: Arc::new(wire.take_handles(1).pop()?) })
}
