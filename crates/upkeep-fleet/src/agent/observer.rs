//! The agent's second thread. It follows the journals of the home (upkeep's state folder), and
//! pings the daemon. Both can block, which must not hold up the connection to NATS.

use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use upkeep_client_core::{Client, ClientExt};
use upkeep_core::{Driver, Status};
use upkeep_view::HomeView;

use crate::events::Signal;
use crate::host::{HostContext, mask_status, service};
use crate::{Error, ErrorExt, Result};

/// The least time between two observations, so that a busy home does not keep the thread busy.
const MIN_PAUSE: Duration = Duration::from_millis(5);

/// In a home with many runs, the thread rests this many times as long as an observation took.
const PAUSE_FACTOR: u32 = 4;

/// The state of the home at one moment.
#[derive(Debug, Clone)]
pub(super) struct Observation {
    pub made_at: Instant,
    /// The daemon's state.
    pub driver: Option<Driver>,
    /// Every project's run but the agent's own, and the unfinished task runs, with secrets masked.
    pub runs: Vec<Status>,
    pub unreadable: Vec<String>,
}

/// Starts the thread. The channel has an observation from each heartbeat or later, and wakes its
/// receiver only at a change. It closes if the thread fails.
pub(super) fn start(
    host: &HostContext,
    signals: mpsc::UnboundedSender<Signal>,
) -> Result<watch::Receiver<Option<Observation>>> {
    let (observations, receiver) = watch::channel(None);
    let (client, heartbeat) = (host.client.clone(), host.settings.heartbeat());
    let work = move || {
        if let Err(error) = observe(&client, heartbeat, &observations, &signals) {
            eprintln!("{error}");
        }
    };
    let spawned = thread::Builder::new().name("observer".into()).spawn(work);
    spawned.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
    Ok(receiver)
}

fn observe(
    client: &Client,
    heartbeat: Duration,
    observations: &watch::Sender<Option<Observation>>,
    signals: &mpsc::UnboundedSender<Signal>,
) -> Result<()> {
    let own_run = service::run(client).map(|run| run.id().clone());
    let mut view = HomeView::open(client);
    let mut is_change = true;
    while !observations.is_closed() {
        let made_at = Instant::now();
        let snapshot = view.snapshot();
        let runs = snapshot.runs.into_iter().filter(|run| !run.has_ended()).map(|run| run.status);
        let mut runs = Vec::from_iter(runs.filter(|status| Some(&status.run) != own_run.as_ref()));
        for status in &mut runs {
            let dir = client.home_dir().run(&status.run);
            mask_status(status, &dir);
        }
        let (driver, unreadable) = (snapshot.driver, snapshot.unreadable);
        observations.send_if_modified(|latest| {
            *latest = Some(Observation { made_at, driver, runs, unreadable });
            is_change
        });
        thread::sleep(
            (made_at.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, heartbeat.max(MIN_PAUSE)),
        );

        let changes = view.wait(Some(heartbeat / 2), &[])?;
        is_change = changes.is_change();
        for run in changes.runs {
            // The receiver is gone only when the agent is ending.
            let _ = signals.send(Signal::Changed(run));
        }
    }
    Ok(())
}
