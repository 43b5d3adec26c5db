//! Watching the files of one node's `restart_on_change`, in a thread of its own.
//!
//! The OS says only which folders may have changed. Each is then listed and held against its last
//! listing, so every way in which an editor saves a file looks the same.

mod interest;
mod links;
mod survey;

use std::{
    collections::BTreeSet,
    io::{self, PipeReader, PipeWriter},
    os::fd::AsFd,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use upkeep_model::Change;

pub(crate) use self::interest::Interest;
use self::survey::Survey;

/// An edit is over once no file has changed for this long.
const QUIET: Duration = Duration::from_millis(200);

/// The longest that an edit can put off its restart.
const LONGEST_EDIT: Duration = Duration::from_secs(10);

/// The least rest after a look, since a log file beside the sources can wake it without end.
const REST: Duration = Duration::from_millis(25);

pub(crate) enum Sight {
    Changed(Change),
    /// It cannot see all that it should, for this reason.
    Blind(String),
}

/// Dropping it ends its thread.
pub(crate) struct Lookout {
    _leash: PipeWriter,
}

impl Lookout {
    /// Its first sight is of the newest file, which may have changed while nobody looked.
    pub fn post(interest: Interest, tell: impl Fn(Sight) + Send + 'static) -> io::Result<Self> {
        let (dismissal, leash) = io::pipe()?;
        thread::Builder::new().name("lookout".into()).spawn(move || {
            if let Err(error) = watch(Survey::new(interest), &dismissal, &tell) {
                tell(Sight::Blind(format!("cannot watch files any more: {error}")));
            }
        })?;
        Ok(Self { _leash: leash })
    }
}

fn watch(mut survey: Survey, dismissal: &PipeReader, tell: &impl Fn(Sight)) -> io::Result<()> {
    survey.newest().map(Sight::Changed).into_iter().for_each(tell);
    // When the edit in hand began, and when it last went on.
    let mut edit: Option<(Instant, Instant)> = None;
    loop {
        survey.take_blind_spot().map(Sight::Blind).into_iter().for_each(tell);
        let due = edit.map(|(first, last)| (first + LONGEST_EDIT).min(last + QUIET));
        let patience = due.map(|due| due.saturating_duration_since(Instant::now()));
        let woken = survey.watcher().wait(patience, &[dismissal.as_fd()])?;
        if !woken.ready.is_empty() {
            return Ok(());
        }
        let has_news = look(&mut survey, &woken.changed);
        let now = Instant::now();
        edit = match edit {
            Some((first, _)) if has_news && now < first + LONGEST_EDIT => Some((first, now)),
            None if has_news => Some((now, now)),
            Some(_) if due <= Some(now) => {
                survey.take_change().map(Sight::Changed).into_iter().for_each(tell);
                None
            }
            unchanged => unchanged,
        };
    }
}

/// Takes at most a fifth of a core, however busy the folders are.
fn look(survey: &mut Survey, folders: &BTreeSet<PathBuf>) -> bool {
    if folders.is_empty() {
        return false;
    }
    let started = Instant::now();
    let has_news = survey.revisit(folders);
    thread::sleep(REST.max(started.elapsed() * 4).min(QUIET * 5));
    has_news
}
