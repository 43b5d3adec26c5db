//! Reads the next batch of events to publish from a run's journal, masks its secrets, and syncs
//! it to disk, so that no power cut can undo an event that the fleet has seen. All of this blocks.

use std::cell::LazyCell;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use upkeep_core::Timestamp;
use upkeep_fleet_model::events::{Batch, BatchBuilder, Head, JournalId, Span};
use upkeep_os::disk;
use upkeep_store::journal::{self, ReadError, Reader};
use upkeep_store::{FileError, IoContext, RunDir, json};

use crate::host::secrets_of;
use crate::nats::EVENT_RETENTION;

const IDENTITY_VERSION: u32 = 1;

#[derive(Debug)]
pub(super) struct NextBatch {
    pub(super) batch: Batch,
    /// Whether the journal may go on past the batch.
    pub(super) has_more: bool,
}

/// The content of the run's `fleet.json`, which outlives the trimming of the journal's first event.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Identity {
    journal: JournalId,
    /// The events up to this time were published under another id.
    published_until: Option<Timestamp>,
}

/// The events that follow `head`, the last batch that NATS has of this run. `None` if there are none.
pub(super) fn next_batch(run: &RunDir, head: Head) -> Result<Option<NextBatch>, ReadError> {
    loop {
        let Some(identity) = identify(run)? else { return Ok(None) };
        let published = head.span_of(identity.journal);
        let next = read_and_sync(run, identity, published);
        // The run may have been pruned meanwhile, and its name given to another.
        if identify(run)? != Some(identity) {
            continue;
        }
        match (next, published) {
            // The journal was restored from a backup, so it will reuse offsets that were published.
            (Err(ReadError::PastEnd { .. } | ReadError::InsideRecord { .. }), Some(span)) => {
                let journal = JournalId(upkeep_client_core::now());
                save(run, Identity { journal, published_until: Some(span.last_event_at) })?;
            }
            // The daemon trimmed the part that was being read.
            (Err(ReadError::Trimmed { .. }), _) => {}
            (next, _) => return next,
        }
    }
}

/// `None` if the run is gone, or has no event yet.
fn identify(run: &RunDir) -> Result<Option<Identity>, ReadError> {
    if journal::segments(run)?.is_empty() {
        return Ok(None);
    }
    if let Ok(identity) = json::read(&identity_file(run), IDENTITY_VERSION) {
        return Ok(Some(identity));
    }
    let Some(first) = Reader::from_start(run)?.next()? else { return Ok(None) };
    let identity = Identity { journal: JournalId(first.ts), published_until: None };
    // A full disk must not hide its own alarms. The id can be found again until the next trim.
    let _ = save(run, identity);
    Ok(Some(identity))
}

fn identity_file(run: &RunDir) -> PathBuf {
    run.path().join("fleet.json")
}

fn save(run: &RunDir, identity: Identity) -> Result<(), FileError> {
    json::write_versioned(&identity_file(run), IDENTITY_VERSION, &identity)
}

fn read_and_sync(
    run: &RunDir,
    identity: Identity,
    published: Option<Span>,
) -> Result<Option<NextBatch>, ReadError> {
    let (mut reader, mut builder) = match published {
        Some(span) => {
            let (reader, from) = resume(run, span.to)?;
            (reader, BatchBuilder::new(identity.journal, from, None))
        }
        None => {
            let reader = Reader::from_start(run)?;
            let expired = SystemTime::now().checked_sub(EVENT_RETENTION).map(Timestamp::from);
            let skip_until = expired.max(identity.published_until);
            let builder = BatchBuilder::new(identity.journal, reader.offset(), skip_until);
            (reader, builder)
        }
    };
    let secrets = LazyCell::new(|| secrets_of(run));
    while !builder.is_full()
        && let Some(mut event) = reader.next()?
    {
        secrets.scrub_json(&mut event.data);
        builder.push(event, reader.offset());
    }
    let has_more = builder.is_full();
    let Some(batch) = builder.finish() else { return Ok(None) };
    sync(run, batch.span)?;
    Ok(Some(NextBatch { batch, has_more }))
}

/// A reader of the events past `offset`, and the offset from which it misses none.
fn resume(run: &RunDir, offset: u64) -> Result<(Reader, u64), ReadError> {
    match Reader::at(run, offset) {
        Ok(reader) => Ok((reader, offset)),
        // The disk lost events after it had synced them. They have been published already.
        Err(ReadError::Lost { next, .. }) => Ok((Reader::at(run, next)?, offset)),
        Err(ReadError::Trimmed { oldest, .. }) => Ok((Reader::at(run, oldest)?, oldest)),
        Err(error) => Err(error),
    }
}

/// Syncs the journal's files that hold `span`. The daemon does not do so after every event.
fn sync(run: &RunDir, span: Span) -> Result<(), FileError> {
    let segments = journal::segments(run)?;
    let first = segments.partition_point(|(start, _)| *start <= span.from).saturating_sub(1);
    for (start, path) in segments[first..].iter().take_while(|(start, _)| *start < span.to) {
        sync_path(path)?;
        let is_new_file = *start >= span.from;
        if is_new_file {
            sync_path(&run.journal())?;
        }
    }
    Ok(())
}

fn sync_path(path: &Path) -> Result<(), FileError> {
    File::open(path).and_then(|file| disk::sync(&file)).context("sync", path)
}

#[cfg(test)]
mod tests;
