//! Sums up the files of a listing, and reads as few of them as it can.
//!
//! A file's *stamp* is its path with what `stat` says of it. A file is *settled* if its last change
//! is old enough for any later edit to give it a new stamp. A settled file with a known stamp is not
//! read again. Any other file is, so a new stamp with the old contents is no change.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};
use upkeep_store::files::if_present;
use upkeep_store::{FileError, IoContext, atomic};

use crate::Digest;
use crate::error::{Error, Result};
use crate::listing::{ListedFile, Listing};

const READ_BUFFER_SIZE: usize = 128 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// Covers each file's path, its contents, and whether it is executable.
    pub contents: Digest,
    pub stamps: Digest,
    /// Whether every file was settled.
    is_settled: bool,
}

impl Fingerprint {
    /// `contents` has a digest for each file of the listing.
    pub fn new(listing: &Listing, contents: &[Digest]) -> Self {
        let paths = listing.files.iter().map(|file| &file.path);
        Self {
            contents: Digest::of(&Vec::from_iter(paths.zip(contents))),
            stamps: Digest::of(&listing.files),
            is_settled: listing.files.iter().all(|file| file.is_settled(listing.began_at)),
        }
    }

    /// Whether the stamps alone show that this is also the fingerprint of `listing`.
    pub fn still_describes(&self, listing: &Listing) -> bool {
        self.is_settled && self.stamps == Digest::of(&listing.files)
    }
}

/// The digests of the contents of settled files, by the digests of their stamps.
#[derive(Default)]
pub(crate) struct KnownContents(HashMap<Digest, Digest>);

impl KnownContents {
    /// The file is a series of pairs of digests. It only saves time, so it may be missing or short.
    pub fn load(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let (digests, _) = bytes.as_chunks::<{ Digest::SIZE }>();
        let (pairs, _) = digests.as_chunks::<2>();
        Self(pairs.iter().map(|&[stamp, contents]| (Digest(stamp), Digest(contents))).collect())
    }

    pub fn save(&self, path: &Path) -> std::result::Result<(), FileError> {
        let digests = self.0.iter().flat_map(|(stamp, contents)| [stamp.0, contents.0]);
        atomic::write_unsynced(path, Vec::from_iter(digests).as_flattened())
    }

    /// The digest of each file's contents. Afterwards only the files of this listing are known.
    pub fn read(&mut self, listing: &Listing, is_cancelled: &AtomicBool) -> Result<Vec<Digest>> {
        let (earlier, mut buffer) = (std::mem::take(&mut self.0), vec![0; READ_BUFFER_SIZE]);
        let mut all = Vec::with_capacity(listing.files.len());
        for file in &listing.files {
            let stamp = Digest::of(file);
            let contents = match earlier.get(&stamp) {
                Some(known) => *known,
                None => read_file(file, &mut buffer, is_cancelled)?,
            };
            if file.is_settled(listing.began_at) {
                self.0.insert(stamp, contents);
            }
            all.push(contents);
        }
        Ok(all)
    }
}

/// A file that was removed since the listing gets a digest that no existing file has.
fn read_file(file: &ListedFile, buffer: &mut [u8], is_cancelled: &AtomicBool) -> Result<Digest> {
    let path = file.path();
    let contents = if file.is_link {
        fs::read_link(path).map(|target| Some(Digest::of(&target.as_os_str())))
    } else {
        File::open(path).and_then(|opened| Digest::of_file(opened, buffer, is_cancelled))
    };
    let contents = if_present(contents).context("read", path)?;
    let contents = contents.map(|digest| digest.ok_or(Error::Cancelled)).transpose()?;
    Ok(Digest::of(&(contents, file.is_link, file.is_executable)))
}
