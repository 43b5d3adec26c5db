//! Automatically prunes finished task runs, and stopped ad-hoc services, which are in no config.
//! Ad-hoc services belong to a project's *standing run*, the run that holds its services.
//!
//! Journals are read and files are deleted on another thread. The event loop only renames each
//! folder, so that no command can come between the last check and the removal. A pass
//! follows the daemon's start, the end of a run, and the next expiry. Nothing polls. Each pass also
//! deletes the scratch data of each `upkeep run --isolated` that has ended.

mod catalog;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use upkeep_core::{Backoff, NodeName, RunId, RunState, StoppedService};
use upkeep_model::daemon_policy::QUIET_PERIOD;
use upkeep_store::{Home, data_folders};

use self::catalog::Catalog;
pub(crate) use self::catalog::has_client;
use crate::blocking;
use crate::message::Message;
use crate::server::keepalive::ClientCount;
use crate::task::AbortOnDrop;

/// How many folders the event loop renames without a pause.
const BATCH_SIZE: usize = 16;

/// The delays before checking again on something that has expired but is in use. No event reports
/// that a client has gone.
const RETRY: Backoff = Backoff::millis(1000, 60 * 60 * 1000);

pub(crate) struct Pruner {
    changes: Rc<Changes>,
    /// Each standing run's stopped services and number of unread messages, as last seen.
    standing: BTreeMap<RunId, (BTreeMap<NodeName, StoppedService>, usize)>,
    _task: AbortOnDrop,
}

#[derive(Default)]
struct Changes {
    runs: RefCell<BTreeSet<RunId>>,
    has_new_policy: Cell<bool>,
    wake: Notify,
}

impl Pruner {
    pub fn start(home: Home, sender: mpsc::Sender<Message>, clients: ClientCount) -> Self {
        let changes = Rc::<Changes>::default();
        let task = AbortOnDrop::spawn(run(home, Rc::clone(&changes), sender, clients));
        Self { changes, standing: BTreeMap::new(), _task: task }
    }

    /// Requests a pass, and invalidates the selection of any pass in progress.
    pub fn policy_changed(&self) {
        self.changes.has_new_policy.set(true);
        self.changes.wake.notify_one();
    }

    pub fn has_policy_changed(&self) -> bool {
        self.changes.has_new_policy.get()
    }

    /// Makes the next pass read this run again.
    pub fn mark_stale(&self, run: &RunId) {
        self.changes.runs.borrow_mut().insert(run.clone());
    }

    /// Requests a pass that reads this run again.
    pub fn run_changed(&self, run: &RunId) {
        self.mark_stale(run);
        self.changes.wake.notify_one();
    }

    /// Calls [`Self::run_changed`] if a standing run has changed in a way that affects pruning.
    pub fn observe_standing_run(&mut self, run: &RunId, state: &RunState) {
        let (stopped, seen) = (&state.stopped_services, self.standing.get(run));
        if stopped.is_empty() {
            if self.standing.remove(run).is_some() {
                self.run_changed(run);
            }
            return;
        }
        let unread = state.inbox.unread().count();
        if seen
            .is_none_or(|(old_stopped, old_unread)| old_stopped != stopped || *old_unread != unread)
        {
            self.standing.insert(run.clone(), (stopped.clone(), unread));
            self.run_changed(run);
        }
    }
}

async fn run(
    home: Home,
    changes: Rc<Changes>,
    sender: mpsc::Sender<Message>,
    clients: ClientCount,
) {
    let (mut catalog, mut retry) = (Catalog::default(), RETRY.min);
    loop {
        // Prevents the daemon's idle exit during a pass, but not between passes.
        let busy = clients.add();
        // One pass can then serve a burst of runs, whose last events have reached their journals.
        tokio::time::sleep(QUIET_PERIOD).await;
        changes.has_new_policy.set(false);
        let outcome = pass(&home, &mut catalog, changes.runs.take(), &sender).await;
        delete_unused_scratch(home.clone()).await;
        let (next, must_retry) = outcome.unwrap_or((None, true));
        drop(busy);

        let wait = next.into_iter().chain(must_retry.then_some(retry)).min();
        let woken = changes.wake.notified();
        let is_woken = tokio::time::timeout(wait.unwrap_or(Duration::MAX), woken).await.is_ok();
        retry = if is_woken || !must_retry { RETRY.min } else { RETRY.after(retry) };
    }
}

async fn delete_unused_scratch(home: Home) {
    for error in blocking::run(move || data_folders::delete_unused_scratch(&home)).await {
        tracing::error!("{error}");
    }
}

/// Returns the time until the next expiry, and whether anything that has expired remains.
async fn pass(
    home: &Home,
    catalog: &mut Catalog,
    changed: BTreeSet<RunId>,
    sender: &mpsc::Sender<Message>,
) -> Option<(Option<Duration>, bool)> {
    // The catalog moves to the other thread, and comes back with the selection.
    let (mut owned_catalog, owned_home) = (std::mem::take(catalog), home.clone());
    let select = move || (owned_catalog.select(&owned_home, &changed), owned_catalog);
    let (selection, updated) = blocking::run(select).await;
    *catalog = updated;

    let mut must_retry = selection.must_retry;
    for batch in selection.expired.chunks(BATCH_SIZE) {
        let (reply, replied) = oneshot::channel();
        sender.send(Message::Expired(batch.to_vec(), reply)).await.ok()?;
        must_retry |= !replied.await.ok()?;
    }
    if !selection.expired.is_empty() {
        let home = home.clone();
        blocking::run(move || catalog::empty_trash(&home, &selection.expired)).await;
    }
    Some((selection.next, must_retry))
}
