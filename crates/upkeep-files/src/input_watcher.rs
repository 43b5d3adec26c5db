//! Waits until the `inputs` of some tasks differ from a baseline, for `upkeep run --watch`.
//!
//! The OS says only that a folder may have changed. The inputs are then listed again, by the same
//! rules as for the cache, so the two agree on what a change is.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use upkeep_core::DEFAULT_WATCH_DELAY;
use upkeep_model::Moment;
use upkeep_model::daemon_policy::Debounce;
use upkeep_os::handle::BorrowedHandle;
use upkeep_os::watch::Watcher;

use crate::error::{Error, Result};
use crate::fingerprint::KnownContents;
use crate::listing::{FollowLinks, Listing};
use crate::{Digest, PathFilter, TaskCache};

/// The limits of the pause between scans. A log file beside the inputs can trigger scans endlessly.
const MIN_SCAN_PAUSE: Duration = Duration::from_millis(25);
const MAX_SCAN_PAUSE: Duration = Duration::from_secs(1);

/// The digest of each file's contents, by its path.
type Contents = BTreeMap<OsString, Digest>;

#[derive(Default)]
pub struct InputWatcher {
    inputs: Vec<PathFilter>,
    /// Each task's outputs, which may be inputs too, and the cache that knows how the task left them.
    outputs: Vec<(PathFilter, TaskCache)>,
    watcher: Watcher,
    known: KnownContents,
    baseline: Contents,
}

impl InputWatcher {
    /// Watches these tasks from now on, and takes their present inputs as the baseline.
    pub fn reset(&mut self, tasks: &[TaskCache]) -> Result<()> {
        self.inputs.clear();
        self.outputs.clear();
        for task in tasks {
            self.inputs.push(PathFilter::new(&task.files.inputs)?);
            self.outputs.push((PathFilter::new(&task.files.outputs)?, task.clone()));
        }
        self.accept_changes()
    }

    /// Takes the present inputs as the baseline.
    pub fn accept_changes(&mut self) -> Result<()> {
        self.baseline = self.scan()?;
        Ok(())
    }

    /// A file that differs from the baseline now that a run has ended. What the tasks have written
    /// to their own outputs joins the baseline, or each run would cause another.
    pub fn changed_file(&mut self) -> Result<Option<PathBuf>> {
        let current = self.scan()?;
        for (outputs, cache) in &self.outputs {
            let is_output = |path: &OsString| outputs.matches(Path::new(path), false);
            let has_new_outputs = differences(&self.baseline, &current).any(is_output);
            if has_new_outputs && !cache.have_outputs_changed() {
                self.baseline.retain(|path, _| !is_output(path));
                let written = current.iter().filter(|(path, _)| is_output(path));
                self.baseline.extend(written.map(|(path, contents)| (path.clone(), *contents)));
            }
        }
        Ok(first_difference(&self.baseline, &current))
    }

    /// Returns a file that differs from the baseline, once the changes have paused. Returns `None`
    /// as soon as one of `interruptions` is readable.
    pub fn wait(&mut self, interruptions: &[BorrowedHandle<'_>]) -> Result<Option<PathBuf>> {
        let (mut debounce, started) = (Debounce::new(DEFAULT_WATCH_DELAY), Instant::now());
        let now = || Moment::default() + started.elapsed();
        let mut latest = self.baseline.clone();
        loop {
            let timeout = debounce.deadline().map(|deadline| deadline.since(now()));
            if !self.watcher.wait(timeout, interruptions).map_err(Error::Watch)?.ready.is_empty() {
                return Ok(None);
            }
            let scan_started = Instant::now();
            let previous = std::mem::replace(&mut latest, self.scan()?);
            if debounce.on_scan(now(), latest != previous)
                && let Some(file) = first_difference(&self.baseline, &latest)
            {
                return Ok(Some(file));
            }
            // This keeps the scans to a fifth of a core.
            std::thread::sleep((scan_started.elapsed() * 4).clamp(MIN_SCAN_PAUSE, MAX_SCAN_PAUSE));
        }
    }

    fn scan(&mut self) -> Result<Contents> {
        let mut all = Listing { files: Vec::new(), began_at: Duration::MAX };
        for filter in &self.inputs {
            // The listing reports a folder that cannot be read, and skips one that is gone.
            let mut watch = |folder: &Path| drop(self.watcher.add(folder));
            let listing = Listing::of(filter, FollowLinks::All, &mut watch)?;
            all.began_at = all.began_at.min(listing.began_at);
            all.files.extend(listing.files);
        }
        let contents = self.known.read(&all, &AtomicBool::new(false))?;
        Ok(all.files.into_iter().map(|file| file.path).zip(contents).collect())
    }
}

fn differences<'a>(
    before: &'a Contents,
    after: &'a Contents,
) -> impl Iterator<Item = &'a OsString> {
    after.keys().chain(before.keys()).filter(move |path| before.get(*path) != after.get(*path))
}

fn first_difference(before: &Contents, after: &Contents) -> Option<PathBuf> {
    differences(before, after).next().map(PathBuf::from)
}
