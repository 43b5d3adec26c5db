//! The cache of one task: a record of its latest attempt, which all runs of its project share.
//!
//! [`TaskCache::begin`] comes before each launch. Unless it finds a success to reuse, it replaces the
//! record with one of the new attempt. [`TaskCache::finish`] marks that record as a success, if the
//! inputs are still as the attempt found them. So an attempt that fails or is lost leaves no result.
//!
//! Only the latest attempt is kept. A task may have effects beyond its `outputs`, such as on a
//! database, and going back to earlier inputs does not undo those.

mod record;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use upkeep_core::NodeName;
use upkeep_model::task_cache::{NeedVersion, NeedVersions};
use upkeep_store::Home;

use self::record::Record;
pub use self::record::{RecordDir, remove_unused_results};
use crate::error::{Error, Result};
use crate::fingerprint::{Fingerprint, KnownContents};
use crate::listing::Listing;
use crate::{Digest, TaskFiles};

/// One launch of a task that is about to be made.
#[derive(Clone)]
pub struct Attempt {
    /// Differs from that of every other attempt.
    pub id: Digest,
    /// Covers all of the task's settings that could affect its result.
    pub settings: Digest,
    pub needs: NeedVersions,
    /// Whether an earlier success may take the attempt's place.
    pub may_reuse: bool,
    /// Whether the attempt is in the run that holds the project's services.
    pub is_for_services: bool,
}

#[derive(Clone)]
pub struct TaskCache {
    home: Home,
    project_key: String,
    dir: RecordDir,
    pub(crate) files: TaskFiles,
    is_cancelled: Arc<AtomicBool>,
}

#[derive(Clone, Copy)]
enum Side {
    Inputs,
    Outputs,
}

impl TaskCache {
    pub fn new(home: &Home, project_key: &str, task: &NodeName, files: TaskFiles) -> Self {
        let dir = RecordDir::of(home, project_key, task);
        let (home, project_key) = (home.clone(), project_key.into());
        Self { home, project_key, dir, files, is_cancelled: Arc::default() }
    }

    /// A flag with which another thread can end a call that is reading files.
    pub fn cancellation(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.is_cancelled)
    }

    /// Returns whether the last success still holds. If not, or on an error, the task must run.
    pub fn begin(&self, attempt: &Attempt) -> Result<bool> {
        let _lock = self.dir.lock()?;
        let (earlier, key) = (self.dir.read(), self.key(attempt));
        let inputs = self.files.list_inputs().and_then(|listing| {
            let known = earlier.map(|record| record.inputs);
            Ok((listing.began_at, self.fingerprint(Side::Inputs, &listing, known)?))
        });
        if let (Some(earlier), Ok((_, inputs))) = (earlier, &inputs)
            && attempt.may_reuse
            && (earlier.key, earlier.inputs.contents) == (key, inputs.contents)
            && let Some(outputs) = self.unchanged_outputs(&earlier)
        {
            let is_for_services = earlier.is_for_services || attempt.is_for_services;
            let now =
                Record { inputs: *inputs, outputs: Some(outputs), is_for_services, ..earlier };
            if now != earlier {
                // The old record is still true. It only lacks the stamps that save reading.
                let _ = self.dir.write(&now);
            }
            return Ok(true);
        }
        // A cancelled attempt launches nothing, so the earlier success stands.
        if self.is_cancelled.load(Ordering::Relaxed) {
            return Err(Error::Cancelled);
        }
        self.dir.remove()?;
        let (began_at, inputs) = inputs?;
        let Attempt { id, is_for_services, .. } = *attempt;
        let record = Record {
            attempt: id,
            key,
            began_at,
            inputs,
            outputs: None,
            is_interrupted: false,
            is_for_services,
        };
        self.dir.write(&record)?;
        Ok(false)
    }

    /// Stores the success of the attempt with this `id`.
    pub fn finish(&self, id: Digest) -> Result<()> {
        let _lock = self.dir.lock()?;
        let record = self.dir.read().filter(|record| record.attempt == id);
        if record.is_none() {
            // Two attempts overlapped, so the outputs may be of either, or a mixture.
            self.dir.remove()?;
        }
        // Listed first, because an error here is the likely reason why there is no record.
        let listing = self.files.list_inputs()?;
        let known = record.map(|record| record.inputs);
        let inputs = self.fingerprint(Side::Inputs, &listing, known)?;
        let record = record.ok_or(Error::UnknownStart)?;
        if record.is_interrupted {
            return Err(Error::Interrupted);
        }
        // The stamps count too: the task may have read an edit that has been undone since.
        if (inputs.contents, inputs.stamps) != (record.inputs.contents, record.inputs.stamps) {
            return Err(Error::ChangedDuringRun(self.newest_since(&listing, record.began_at)));
        }
        let outputs = self.fingerprint(Side::Outputs, &self.files.list_outputs()?, None)?;
        Ok(self.dir.write(&Record { inputs, outputs: Some(outputs), ..record })?)
    }

    /// Why the services that need the task cannot rely on its last run, going by its files alone.
    /// This writes nothing, so any process may call it.
    pub fn why_stale(&self) -> Option<&'static str> {
        let Some(Record { inputs, outputs: Some(outputs), is_for_services, .. }) = self.dir.read()
        else {
            return Some("it has no cached result");
        };
        if self.has_changed(Side::Inputs, inputs) {
            Some("its inputs changed")
        } else if self.has_changed(Side::Outputs, outputs) {
            Some("its outputs changed")
        } else {
            // That run may have had other arguments or variables, such as another database's URL.
            (!is_for_services).then_some("`upkeep run` has run it since")
        }
    }

    /// Whether the task's last run was a success, and something else has changed its outputs since.
    pub(crate) fn have_outputs_changed(&self) -> bool {
        let left = self.dir.read().and_then(|record| record.outputs);
        left.is_some_and(|left| self.has_changed(Side::Outputs, left))
    }

    fn has_changed(&self, side: Side, earlier: Fingerprint) -> bool {
        let listing = match side {
            Side::Inputs => self.files.list_inputs(),
            Side::Outputs => self.files.list_outputs(),
        };
        let has_same_contents = |listing: &Listing| {
            let now = self.read(side, listing);
            now.is_ok_and(|(now, _)| now.contents == earlier.contents)
        };
        !listing.is_ok_and(|now| earlier.still_describes(&now) || has_same_contents(&now))
    }

    /// A need whose version is unknown gets the attempt's own id, which no other attempt matches.
    fn key(&self, attempt: &Attempt) -> Digest {
        let dir_of = |task: &NodeName| RecordDir::of(&self.home, &self.project_key, task);
        let last_success = |task: &NodeName| {
            let record = dir_of(task).read()?;
            record.outputs.map(|_| record.attempt)
        };
        let needs = attempt.needs.iter().map(|(name, version)| match version {
            NeedVersion::Processes(processes) => (name, Digest::of(processes)),
            NeedVersion::StandingTask(processes) => {
                let mark = dir_of(name).mark(attempt.id).unwrap_or(attempt.id);
                (name, Digest::of(&(processes, mark)))
            }
            NeedVersion::CachedResult => (name, last_success(name).unwrap_or(attempt.id)),
            NeedVersion::Unknown => (name, attempt.id),
        });
        let globs = (&self.files.inputs.patterns, &self.files.outputs.patterns);
        Digest::of(&(attempt.settings, globs, Vec::from_iter(needs)))
    }

    /// The present fingerprint of the outputs, if they are as a successful attempt left them.
    fn unchanged_outputs(&self, record: &Record) -> Option<Fingerprint> {
        let left = record.outputs?;
        let now = self.fingerprint(Side::Outputs, &self.files.list_outputs().ok()?, Some(left));
        now.ok().filter(|now| now.contents == left.contents)
    }

    /// The caller must hold the lock.
    fn fingerprint(
        &self,
        side: Side,
        listing: &Listing,
        earlier: Option<Fingerprint>,
    ) -> Result<Fingerprint> {
        if let Some(same) = earlier.filter(|earlier| earlier.still_describes(listing)) {
            return Ok(same);
        }
        let (fingerprint, known) = self.read(side, listing)?;
        // Without this file, the next call reads more.
        let _ = known.save(&self.known_contents_path(side));
        Ok(fingerprint)
    }

    fn read(&self, side: Side, listing: &Listing) -> Result<(Fingerprint, KnownContents)> {
        let mut known = KnownContents::load(&self.known_contents_path(side));
        let contents = known.read(listing, &self.is_cancelled)?;
        Ok((Fingerprint::new(listing, &contents), known))
    }

    fn known_contents_path(&self, side: Side) -> PathBuf {
        self.dir.path().join(match side {
            Side::Inputs => "inputs",
            Side::Outputs => "outputs",
        })
    }

    /// The file that changed last, if that was at or after `time`.
    fn newest_since(&self, listing: &Listing, time: Duration) -> Option<PathBuf> {
        let newest = listing.files.iter().max_by_key(|file| file.changed_at)?;
        (newest.changed_at >= time).then(|| self.files.relative(newest.path()).into())
    }
}
