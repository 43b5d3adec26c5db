//! Watching the files of one node's `restart_on_change`, in a thread of its own.
//!
//! The OS says only which folders may have changed. Each is then listed and held against its last
//! listing, so every way in which an editor saves a file looks the same.

mod filter;
mod snapshot;
mod symlinks;

use std::{
    collections::BTreeSet,
    io::{self, PipeReader, PipeWriter},
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use upkeep_model::FileChange;
use upkeep_os::handle::AsHandle;

pub(crate) use self::filter::Globs;
use self::{filter::PathFilter, snapshot::TreeSnapshot};

/// An edit is over once no file has changed for this long.
const DEBOUNCE: Duration = Duration::from_millis(200);

/// The longest that an edit can put off its restart.
const MAX_DEBOUNCE: Duration = Duration::from_secs(10);

/// The least rest after a look, since a log file beside the sources can wake it without end.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(25);

/// How soon a folder that is missing, or could not be listed, is tried again.
const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) enum WatchEvent {
    Changed(FileChange),
    /// It cannot see all that it should, for this reason.
    Failed(String),
}

/// Dropping it ends its thread.
pub(crate) struct FileWatcher {
    _stop_on_drop: PipeWriter,
}

impl FileWatcher {
    /// Its first sight is of the newest file, which may have changed while nobody looked.
    pub fn start(globs: Globs, tell: impl Fn(WatchEvent) + Send + 'static) -> io::Result<Self> {
        let (dismissal, leash) = io::pipe()?;
        thread::Builder::new().name("lookout".into()).spawn(move || {
            let reason = match globs.compile() {
                Ok(interest) => match watch(TreeSnapshot::new(interest), &dismissal, &tell) {
                    Ok(()) => return,
                    Err(error) => format!("cannot watch files any more: {error}"),
                },
                Err(error) => error.to_string(),
            };
            tell(WatchEvent::Failed(reason));
        })?;
        Ok(Self { _stop_on_drop: leash })
    }
}

fn watch(
    mut survey: TreeSnapshot,
    dismissal: &PipeReader,
    tell: &impl Fn(WatchEvent),
) -> io::Result<()> {
    survey.newest().map(WatchEvent::Changed).into_iter().for_each(tell);
    // When the edit in hand began, and when it last went on.
    let mut edit: Option<(Instant, Instant)> = None;
    loop {
        survey.take_failure().map(WatchEvent::Failed).into_iter().for_each(tell);
        let due = edit.map(|(first, last)| (first + MAX_DEBOUNCE).min(last + DEBOUNCE));
        let patience = due.map(|due| due.saturating_duration_since(Instant::now()));
        let Some(changed) = wait(&mut survey, patience, dismissal)? else { return Ok(()) };
        let has_news = rescan(&mut survey, &changed);
        let now = Instant::now();
        edit = match edit {
            Some((first, _)) if has_news && now < first + MAX_DEBOUNCE => Some((first, now)),
            None if has_news => Some((now, now)),
            Some(_) if due <= Some(now) => {
                survey.take_change().map(WatchEvent::Changed).into_iter().for_each(tell);
                None
            }
            unchanged => unchanged,
        };
    }
}

/// Waits for folders that are to be listed again. `None` once the lookout has been dropped.
fn wait(
    survey: &mut TreeSnapshot,
    timeout: Option<Duration>,
    dismissal: &PipeReader,
) -> io::Result<Option<BTreeSet<PathBuf>>> {
    let mut folders = survey.take_unlisted();
    if !survey.has_base() {
        folders.extend(survey.folders());
    }
    let retry = (!folders.is_empty()).then_some(RETRY_DELAY);
    let mut timeout = timeout.into_iter().chain(retry).min();
    loop {
        let woken = survey.watcher().wait(timeout, &[dismissal.as_handle()])?;
        if !woken.ready.is_empty() {
            return Ok(None);
        }
        folders.extend(woken.changed);
        if survey.has_base() {
            return Ok(Some(folders));
        }
        // A move of the whole project is no edit, and a service that was stopped for it could not
        // start again. The files are compared once the folder is back.
        folders = survey.folders();
        thread::sleep(RETRY_DELAY);
        timeout = Some(Duration::ZERO);
    }
}

/// Takes at most a fifth of a core, however busy the folders are.
fn rescan(survey: &mut TreeSnapshot, folders: &BTreeSet<PathBuf>) -> bool {
    if folders.is_empty() {
        return false;
    }
    let started = Instant::now();
    let has_news = survey.rescan(folders);
    thread::sleep(MIN_SCAN_PAUSE.max(started.elapsed() * 4).min(DEBOUNCE * 5));
    has_news
}
