//! Watches the files of one node's `restart_on_change`, on a thread of its own.
//!
//! The OS reports only which folders may have changed. Each of those is listed and compared with
//! its last listing, so it does not matter how an editor saves a file.

mod filter;
mod snapshot;
mod symlinks;

use std::collections::BTreeSet;
use std::io::{self, PipeReader, PipeWriter};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use upkeep_model::FileChange;
use upkeep_os::handle::AsHandle;

pub(crate) use self::filter::Globs;
use self::filter::PathFilter;
use self::snapshot::TreeSnapshot;

/// A change is reported once no file has changed for this long.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// The longest that continuous changes can delay the report.
const MAX_DEBOUNCE: Duration = Duration::from_secs(10);

/// The minimum pause between scans. A log file beside the sources can trigger scans endlessly.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(25);

const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) enum WatchEvent {
    Changed(FileChange),
    Failed(String),
}

/// Dropping the watcher ends its thread.
pub(crate) struct FileWatcher {
    _stop_on_drop: PipeWriter,
}

impl FileWatcher {
    /// The first event names the newest file, which may have changed while nothing was watching.
    pub fn start(globs: Globs, on_event: impl Fn(WatchEvent) + Send + 'static) -> io::Result<Self> {
        let (stop, stop_on_drop) = io::pipe()?;
        thread::Builder::new().name("file-watcher".into()).spawn(move || {
            let reason = match PathFilter::new(&globs) {
                Ok(filter) => match watch(TreeSnapshot::new(filter), &stop, &on_event) {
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
    stop: &PipeReader,
    on_event: &impl Fn(WatchEvent),
) -> io::Result<()> {
    snapshot.newest().map(WatchEvent::Changed).into_iter().for_each(on_event);
    // The times of the first and the latest change that have not been reported yet.
    let mut unreported: Option<(Instant, Instant)> = None;
    loop {
        snapshot.take_failure().map(WatchEvent::Failed).into_iter().for_each(on_event);
        let due = unreported.map(|(first, last)| (first + MAX_DEBOUNCE).min(last + DEBOUNCE));
        let timeout = due.map(|due| due.saturating_duration_since(Instant::now()));
        let Some(changed) = wait(&mut snapshot, timeout, stop)? else { return Ok(()) };
        let has_changes = rescan(&mut snapshot, &changed);
        let now = Instant::now();
        unreported = match unreported {
            Some((first, _)) if has_changes && now < first + MAX_DEBOUNCE => Some((first, now)),
            None if has_changes => Some((now, now)),
            Some(_) if due <= Some(now) => {
                snapshot.take_change().map(WatchEvent::Changed).into_iter().for_each(on_event);
                None
            }
            unchanged => unchanged,
        };
    }
}

/// Waits for folders that must be listed again. `None` once the watcher has been dropped.
fn wait(
    snapshot: &mut TreeSnapshot,
    timeout: Option<Duration>,
    stop: &PipeReader,
) -> io::Result<Option<BTreeSet<PathBuf>>> {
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
    thread::sleep(MIN_SCAN_PAUSE.max(started.elapsed() * 4).min(DEBOUNCE * 5));
    has_changes
}
