//! Watches the files of one node's `restart_on_change`, on a thread of its own.
//!
//! The OS reports only which folders may have changed. Each of those is listed and compared with
//! its last listing, so it does not matter how an editor saves a file.

mod snapshot;
mod symlinks;

use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use upkeep_files::{Globs, PathFilter};
use upkeep_model::daemon_policy::Debounce;
use upkeep_model::{FileChange, Moment};
use upkeep_os::handle::AsHandle;

use self::snapshot::TreeSnapshot;

/// The limits of the pause between scans. A log file beside the sources can trigger scans endlessly.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(25);
const MAX_SCAN_PAUSE: Duration = Duration::from_secs(1);

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) enum WatchEvent {
    Changed(FileChange),
    Failed(String),
}

pub(crate) struct FileWatcher {
    _stop_on_drop: PipeWriter,
}

impl FileWatcher {
    /// The first event names the newest file, which may have changed while nothing was watching.
    /// A change is reported once the files have stayed unchanged for `delay`.
    pub fn start(
        globs: Globs,
        delay: Duration,
        on_event: impl Fn(WatchEvent) + Send + 'static,
    ) -> io::Result<Self> {
        let (stop, stop_on_drop) = io::pipe()?;
        thread::Builder::new().name("file-watcher".into()).spawn(move || {
            let reason = match PathFilter::new(&globs) {
                Ok(filter) => match watch(TreeSnapshot::new(filter), delay, &stop, &on_event) {
                    Ok(()) => return,
                    Err(error) => format!("cannot watch files any more: {error}"),
                },
                Err(error) => error.to_string(),
            };
            on_event(WatchEvent::Failed(reason));
        })?;
        Ok(Self { _stop_on_drop: stop_on_drop })
    }
}

fn watch(
    mut snapshot: TreeSnapshot,
    delay: Duration,
    stop: &PipeReader,
    on_event: &impl Fn(WatchEvent),
) -> io::Result<()> {
    snapshot.newest().map(WatchEvent::Changed).into_iter().for_each(on_event);
    let (mut debounce, started) = (Debounce::new(delay), Instant::now());
    let now = || Moment::default() + started.elapsed();
    loop {
        snapshot.take_failure().map(WatchEvent::Failed).into_iter().for_each(on_event);
        let timeout = debounce.deadline().map(|deadline| deadline.since(now()));
        let Some(changed) = wait(&mut snapshot, timeout, stop)? else { return Ok(()) };
        let has_changes = rescan(&mut snapshot, &changed);
        if debounce.on_scan(now(), has_changes) {
            snapshot.take_change().map(WatchEvent::Changed).into_iter().for_each(on_event);
        }
    }
}

/// Waits for folders that must be listed again. `None` once the watcher has been dropped.
fn wait(
    snapshot: &mut TreeSnapshot,
    timeout: Option<Duration>,
    stop: &PipeReader,
) -> io::Result<Option<BTreeSet<PathBuf>>> {
    // Retry the folders whose listing failed, or all if the base (the project's folder) is gone.
    let mut folders = snapshot.take_unlisted();
    if !snapshot.has_base() {
        folders.extend(snapshot.folders());
    }
    let retry = (!folders.is_empty()).then_some(RETRY_DELAY);
    let mut timeout = timeout.into_iter().chain(retry).min();
    loop {
        let woken = snapshot.watcher.wait(timeout, &[stop.as_handle()])?;
        if !woken.ready.is_empty() {
            return Ok(None);
        }
        folders.extend(woken.changed);
        if snapshot.has_base() {
            return Ok(Some(folders));
        }
        // Moving the whole project is not an edit, and a service that was stopped for it could not
        // start again. The files are compared once the folder is back.
        folders = snapshot.folders();
        thread::sleep(RETRY_DELAY);
        timeout = Some(Duration::ZERO);
    }
}

/// Returns whether a watched file has changed. Sleeps afterwards, to use at most a fifth of a core.
fn rescan(snapshot: &mut TreeSnapshot, folders: &BTreeSet<PathBuf>) -> bool {
    if folders.is_empty() {
        return false;
    }
    let started = Instant::now();
    let has_changes = snapshot.rescan(folders);
    thread::sleep((started.elapsed() * 4).clamp(MIN_SCAN_PAUSE, MAX_SCAN_PAUSE));
    has_changes
}
