//! What tasks tell the main loop.

use std::future::Future;

use tokio::{
    sync::{mpsc, oneshot},
    task::JoinHandle,
};
use upkeep_core::{
    InstanceId, NodeName, Requester, RunId, StartFailure, alert::AlertId, upgrade::UpgradeError,
};
use upkeep_ipc::daemon::{Reply, Request};
use upkeep_model::Input;
use upkeep_store::{FileError, journal::Synced};

use upkeep_os::account::{Account, AccountError};

use crate::{keeper::connection::KeeperEvent, launch_context::AccountName};

/// Past this much unread mail, tasks wait. A keeper that waits merges its reports.
pub(crate) const CHANNEL_CAPACITY: usize = 1024;

pub(crate) enum Message {
    Request(Request, Option<Requester>, oneshot::Sender<Reply>),
    Run(RunId, RunMessage),
    /// The daemon has had HUP.
    Hangup,
    /// A client that kept the daemon awake has gone.
    ClientLeft,
    /// These are to be pruned. The answer is whether all of them went.
    Expired(Vec<crate::prune::Expired>, oneshot::Sender<bool>),
}

/// Mail for one run.
pub(crate) enum RunMessage {
    Input(InstanceId, Input),
    /// From the link with that number. An earlier link of the instance may still have some to say.
    Keeper(InstanceId, u64, Box<KeeperEvent>),
    Synced(Result<Synced, FileError>),
    /// Whether another program has the port that a launch needs, and which.
    PortChecked(PendingLaunch, Result<(), StartFailure>),
    /// The result of looking up a user and group. `None` says that the look-up is slow.
    Account(AccountName, Option<Result<Account, AccountError>>),
    /// The answer to the deed of that release and ticket.
    ReleaseOpDone(NodeName, u64, Result<(), UpgradeError>),
    Alert(AlertId, crate::alert::AlertResult),
    Files(NodeName, crate::file_watch::WatchEvent),
}

/// The model's decision to launch an incarnation.
pub(crate) struct PendingLaunch {
    pub id: InstanceId,
    pub incarnation: u64,
    /// The connection to the keeper on which it was decided. The model decides again on the next.
    pub connection: u64,
}

/// Where the tasks of one run post their news.
#[derive(Debug, Clone)]
pub(crate) struct RunSender {
    run: RunId,
    sender: mpsc::Sender<Message>,
}

impl RunSender {
    pub fn new(run: RunId, mail: mpsc::Sender<Message>) -> Self {
        Self { run, sender: mail }
    }

    pub async fn send(&self, news: RunMessage) {
        // The loop is gone only when the daemon is ending.
        let _ = self.sender.send(Message::Run(self.run.clone(), news)).await;
    }

    /// The same, from another thread.
    pub fn blocking_send(&self, news: RunMessage) {
        let _ = self.sender.blocking_send(Message::Run(self.run.clone(), news));
    }
}

/// A task that ends when this is dropped.
#[derive(Debug)]
pub(crate) struct AbortOnDrop(JoinHandle<()>);

impl AbortOnDrop {
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        Self(tokio::task::spawn_local(work))
    }
}

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}
