//! Telling a server from a launcher that has opened the port and is about to daemonize.
//!
//! nginx listens first, and then forks and exits. A probe can pass before that exit is known.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use upkeep_model::ProbeResult;
use upkeep_os::process::{Snapshot, descendants};

use crate::blocking;

/// How long a tree that stays busy is watched. A launcher needs far less.
const MAX_WAIT: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(2);

/// Holds back a pass until the main process and its descendants are asleep, and withdraws it if the
/// main process ends first.
pub(crate) async fn confirm(verdict: ProbeResult, main: u32) -> ProbeResult {
    let started = Instant::now();
    while matches!(verdict, ProbeResult::Passed(_)) && started.elapsed() < MAX_WAIT {
        match blocking::run(move || is_busy(main)).await {
            None => return ProbeResult::Failed("its main process has ended".into()),
            Some(true) => sleep(POLL).await,
            Some(false) => break,
        }
    }
    verdict
}

/// Whether any process of a tree is awake. `None` if its main process has ended.
fn is_busy(main: u32) -> Option<bool> {
    // Descendants first: the exit of one wakes the shell that waits for it.
    let is_busy = descendants(main).into_iter().filter_map(Snapshot::of).any(|it| it.is_busy);
    Snapshot::of(main).filter(|main| main.alive).map(|main| is_busy || main.is_busy)
}
