//! Applying `log.max_age` to stopped instances, which have no keeper to do it.
//!
//! One pass follows the daemon's start. After it, only logs that have a `max_age` set a timer.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::sync::Notify;
use upkeep_store::{Home, projects};

use crate::blocking;

/// The least time between two passes, so that one serves a burst of launches.
const MIN_DELAY: Duration = Duration::from_secs(1);

/// The most. Timers stand still while the machine sleeps, and ages do not.
const MAX_DELAY: Duration = Duration::from_secs(10 * 60);

/// The instance folders with a `max_age` that have been launched or stopped since the last pass.
static CHANGED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
static WAKE: Notify = Notify::const_new();

pub(crate) fn track(instance_dir: PathBuf) {
    CHANGED.lock().unwrap_or_else(PoisonError::into_inner).insert(instance_dir);
    WAKE.notify_one();
}

pub(crate) async fn run(home: Home) {
    // `None` stands for every instance of the home.
    let mut tracked: Option<BTreeSet<PathBuf>> = None;
    loop {
        let (home, dirs) = (home.clone(), tracked.take());
        let (mut left, delay) =
            blocking::run(move || expire(dirs.unwrap_or_else(|| all_instances(&home)))).await;
        if left.is_empty() {
            WAKE.notified().await;
        } else {
            let _ = tokio::time::timeout(delay, WAKE.notified()).await;
        }
        left.append(&mut CHANGED.lock().unwrap_or_else(PoisonError::into_inner));
        tracked = Some(left);
        tokio::time::sleep(MIN_DELAY).await;
    }
}

fn all_instances(home: &Home) -> BTreeSet<PathBuf> {
    let runs = projects::runs(home).into_iter().flatten();
    let entries = runs.flat_map(|run| fs::read_dir(home.run(&run).instances_dir()));
    entries.flatten().flatten().map(|entry| entry.path()).collect()
}

/// Gives the folders in which more may expire, and how soon the first will.
fn expire(mut dirs: BTreeSet<PathBuf>) -> (BTreeSet<PathBuf>, Duration) {
    let mut soonest = MAX_DELAY;
    dirs.retain(|dir| match upkeep_keeper::expire_log(dir) {
        Ok(due) => due.inspect(|due| soonest = soonest.min(*due)).is_some(),
        // A corrupt record names no `max_age`, and a stray file is no instance.
        Err(error) => !matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotADirectory),
    });
    (dirs, soonest)
}
