//! Reads a fleet's status for the API, the metrics and the dashboard.
//!
//! A thread keeps a connection to the fleet's NATS while requests keep coming, so that each reads
//! only what has changed since the last.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use upkeep_client::{Client, Run};
use upkeep_client_core::RunExt;
use upkeep_fleet::operator::Folder;
use upkeep_fleet::runtime;
use upkeep_fleet::view::FleetView;
use upkeep_fleet_model::status::FleetStatus;

/// Less than the 10 seconds that Prometheus waits for the metrics.
const READ_TIMEOUT: Duration = Duration::from_secs(8);

/// Longer than the usual time between two scrapes.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);

/// The status, or why it cannot be read.
pub type Reading = Result<Arc<FleetStatus>, String>;

/// A request for a reading is the channel on which to send it.
type ReadRequest = mpsc::Sender<Reading>;

/// Clones share one thread.
#[derive(Clone, Default)]
pub struct FleetReader {
    /// The folder that `upkeep serve` was given.
    named: Option<PathBuf>,
    worker: Arc<Mutex<Option<Worker>>>,
}

struct Worker {
    folder: Folder,
    requests: UnboundedSender<ReadRequest>,
}

impl FleetReader {
    pub fn of(&self, named: Option<PathBuf>) -> Self {
        Self { named, worker: self.worker.clone() }
    }

    /// Reads the named fleet, or else one whose project is up. `None` if there is no fleet.
    pub fn read(&self, client: &Client) -> Option<Reading> {
        let folder = match &self.named {
            Some(path) => Folder::at(path).ok()?,
            None => client.runs().ok()?.iter().find_map(folder_of)?,
        };
        // A thread that is ending for idleness drops a request. The second attempt starts another.
        let reading = self.ask(&folder).or_else(|| self.ask(&folder));
        Some(reading.unwrap_or_else(|| Err("cannot start a thread to read the fleet".into())))
    }

    /// `None` if no thread took the request.
    fn ask(&self, folder: &Folder) -> Option<Reading> {
        let (request, reply) = mpsc::channel();
        let mut worker = self.worker.lock().unwrap_or_else(PoisonError::into_inner);
        let usable = worker.take().filter(|it| it.folder == *folder && !it.requests.is_closed());
        *worker = usable.or_else(|| Worker::start(folder.clone()));
        worker.as_ref()?.requests.send(request).ok()?;
        drop(worker);
        match reply.recv_timeout(READ_TIMEOUT) {
            Ok(reading) => Some(reading),
            Err(RecvTimeoutError::Timeout) => Some(Err("NATS did not answer in time".into())),
            Err(RecvTimeoutError::Disconnected) => None,
        }
    }
}

impl Worker {
    fn start(folder: Folder) -> Option<Self> {
        let (requests, receiver) = unbounded_channel();
        let to_read = folder.clone();
        thread::Builder::new().spawn(move || runtime::run(answer(to_read, receiver))).ok()?;
        Some(Self { folder, requests })
    }
}

/// Answers all the requests that are waiting with one read, until none has come for a while.
async fn answer(
    folder: Folder,
    mut requests: UnboundedReceiver<ReadRequest>,
) -> upkeep_fleet::Result<()> {
    let (mut view, mut waiting) = (FleetView::new(folder), Vec::new());
    while let Ok(1..) = timeout(IDLE_TIMEOUT, requests.recv_many(&mut waiting, usize::MAX)).await {
        let reading = match view.refresh().await {
            Ok(fleet) => Ok(Arc::new(view.status(&fleet))),
            Err(error) => Err(error.to_string()),
        };
        // A request that has timed out is no longer listening.
        waiting.drain(..).for_each(|request| drop(request.send(reading.clone())));
    }
    Ok(())
}

/// The fleet's folder that holds this run's config, if the run is up.
fn folder_of(run: &Run) -> Option<Folder> {
    let state = run.is_standing().then(|| run.state().ok())??;
    let config = state.project.as_ref()?.file.as_deref().filter(|_| !state.is_down());
    Folder::at(config.and_then(Path::parent)?).ok().filter(|folder| folder.settings().is_ok())
}
