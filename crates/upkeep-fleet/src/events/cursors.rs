//! Saves where an [`EventFeed`] has got to, and starts one from there.
//!
//! A feed's bookmark has an offset for each journal in the fleet, which is too much for a command
//! line. So it is saved in the fleet's folder, and the cursor has the file's name.

use std::fs;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use upkeep_fleet_model::events::{Bookmark, Cursor, CursorError, StreamPlace, Trimmed};
use upkeep_store::{IoContext, files, json};

use super::{EventFeed, FeedError};
use crate::nats::{NatsError, StreamKind};
use crate::operator::{Fleet, Folder, retry};
use crate::{Error, ErrorExt, Result};

const FILE_VERSION: u32 = 1;
const KEEP_FILES: usize = 200;

/// Where to start reading events.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Since {
    /// With the oldest event that NATS has.
    #[default]
    Start,
    /// With the next event that is published.
    Now,
    Cursor(Cursor),
}

impl FromStr for Since {
    type Err = CursorError;

    fn from_str(text: &str) -> Result<Self, CursorError> {
        if text == "now" { Ok(Self::Now) } else { text.parse().map(Self::Cursor) }
    }
}

impl EventFeed {
    pub async fn open(fleet: &Fleet, since: &Since) -> Result<Self> {
        // A folder that cannot be written is refused now, and not once the events have been read.
        let dir = fleet.folder.cursors_dir();
        files::create_dir_synced(&dir).context("create", &dir).map_err(Error::refused)?;
        match since {
            Since::Start => Ok(Self::from_oldest(Bookmark::default())),
            Since::Now => {
                // What an earlier watch has read is in the past too, and need not be read again.
                let latest = saved_files(&fleet.folder).pop();
                let earlier = latest.and_then(|path| json::read(&path, FILE_VERSION).ok());
                Self::skipping(fleet, earlier.unwrap_or_default(), u64::MAX).await
            }
            Since::Cursor(cursor) => {
                let saved = json::read(&file_path(&fleet.folder, cursor.bookmark), FILE_VERSION);
                match (saved, &cursor.place) {
                    (Ok(bookmark), _) => Ok(Self::after(bookmark)),
                    (Err(_), Some(place)) if is_in_stream(fleet, place).await? => {
                        Self::skipping(fleet, Bookmark::default(), place.sequence).await
                    }
                    (Err(error), _) => Err(Error::refused(format!(
                        "the cursor cannot be used: it is from another fleet, or NATS has lost \
                         its storage, and then only the cursor's file says what was read: {error}"
                    ))
                    .with_help("use it where it was printed, or start again with `--cursor now`")),
                }
            }
        }
    }

    /// A feed that has read what `bookmark` has, and the stream's messages up to `last_sequence`.
    async fn skipping(fleet: &Fleet, bookmark: Bookmark, last_sequence: u64) -> Result<Self> {
        let attempt = || async {
            let mut feed = Self::from_oldest(bookmark.clone());
            match feed.skip(fleet, last_sequence).await {
                Err(FeedError::Nats(error)) => Err(error),
                // The oldest messages were dropped faster than they were read.
                Err(FeedError::Trimmed(_)) => Err(NatsError::Conflict),
                Ok(()) => Ok(Self::after(feed.bookmark)),
            }
        };
        Ok(retry(attempt).await?)
    }

    /// Saves the bookmark, durably, and returns the cursor that names it.
    pub fn save(&mut self, folder: &Folder) -> Result<Cursor> {
        self.bookmark.forget_old_journals(self.now);
        let name = name_of(&self.bookmark);
        json::write_versioned(&file_path(folder, name), FILE_VERSION, &self.bookmark)?;
        for old in saved_files(folder).iter().rev().skip(KEEP_FILES) {
            // A file that stays only wastes space, and the next watch tries again.
            let _ = files::remove(old);
        }
        let place = self.bookmark.follows_from_stream().then(|| self.bookmark.place().clone());
        Ok(Cursor { bookmark: name, place: place.filter(|place| !place.stream.is_empty()) })
    }
}

/// Whether `place` is in the stream that NATS has now. It is an error if it has been trimmed away.
async fn is_in_stream(fleet: &Fleet, place: &StreamPlace) -> Result<bool> {
    let info = retry(|| fleet.stream_info(StreamKind::Events)).await?;
    let is_in_stream = info.id == place.stream && place.sequence <= info.last_sequence;
    if is_in_stream && place.sequence < info.first_sequence.saturating_sub(1) {
        return Err(FeedError::Trimmed(Trimmed).into());
    }
    Ok(is_in_stream)
}

/// A hash of the content, so that watches which have read the same share one file.
fn name_of(bookmark: &Bookmark) -> u64 {
    let json = serde_json::to_vec(bookmark).expect("a bookmark has only string keys");
    let digest = Sha256::digest(json);
    digest.iter().take(size_of::<u64>()).fold(0, |name, byte| (name << 8) | u64::from(*byte))
}

fn file_path(folder: &Folder, name: u64) -> PathBuf {
    folder.cursors_dir().join(format!("{name:016x}.json"))
}

/// The bookmarks' files, oldest first.
fn saved_files(folder: &Folder) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder.cursors_dir()).into_iter().flatten().flatten();
    let mut saved: Vec<(SystemTime, PathBuf)> = entries
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        .filter(|(_, path)| path.extension().is_some_and(|extension| extension == "json"))
        .collect();
    saved.sort();
    saved.into_iter().map(|(_, path)| path).collect()
}
