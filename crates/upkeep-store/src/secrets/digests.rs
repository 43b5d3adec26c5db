//! Digests of secrets that a run has deleted while its events may still leave the machine, for an
//! alert or for a fleet. Those events may quote such a secret. A digest is enough to find the
//! secret in a text and mask it, so the value itself need not stay on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::rules::Matching;
use crate::{FileError, IoContext, RunDir, files, json};

const VERSION: u32 = 1;

/// How many digests are kept besides those of the values on disk. Each one slows down masking.
const MAX_EARLIER: usize = 2000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Digests {
    v: u32,
    salt: String,
    /// In the order in which the values were last on disk.
    secrets: Vec<SecretDigest>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct SecretDigest {
    length: usize,
    /// The sum of the secret's bytes, which rules out most positions in a text without hashing.
    checksum: u8,
    sha256: [u8; 32],
    matching: Matching,
}

impl SecretDigest {
    pub fn new(salt: &str, text: &str, matching: Matching) -> Self {
        let checksum = text.bytes().fold(0, u8::wrapping_add);
        Self { length: text.len(), checksum, sha256: hash(salt, text), matching }
    }
}

impl Digests {
    pub fn new(salt: String, secrets: Vec<SecretDigest>) -> Self {
        Self { v: VERSION, salt, secrets }
    }

    pub fn load(run: &RunDir) -> Result<Option<Self>, FileError> {
        json::optional(json::read(&path(run), VERSION))
    }

    /// Stops masking these texts, which are shown elsewhere anyway.
    pub fn allow(&mut self, public: &BTreeSet<&str>) {
        let hashes: BTreeSet<_> = public.iter().map(|text| hash(&self.salt, text)).collect();
        self.secrets.retain(|secret| !hashes.contains(&secret.sha256));
    }

    pub fn find(&self, text: &str) -> Vec<Range<usize>> {
        // `sums[n]` is the checksum of the first `n` bytes.
        let mut sums = vec![0u8];
        text.bytes().for_each(|byte| sums.push(byte.wrapping_add(sums[sums.len() - 1])));
        let mut found = Vec::new();
        for secret in &self.secrets {
            let ranges = (secret.length..=text.len()).map(|end| end - secret.length..end);
            found.extend(ranges.filter(|range| {
                sums[range.end].wrapping_sub(sums[range.start]) == secret.checksum
                    && text
                        .get(range.clone())
                        .is_some_and(|part| hash(&self.salt, part) == secret.sha256)
                    && secret.matching.accepts(text, range)
            }));
        }
        found
    }
}

fn hash(salt: &str, text: &str) -> [u8; 32] {
    Sha256::new().chain_update(salt).chain_update(text).finalize().into()
}

pub(super) fn add(
    run: &RunDir,
    stored: Option<Digests>,
    values: BTreeMap<String, Matching>,
) -> Result<(), FileError> {
    let salt = upkeep_os::random::secret().context("write", &path(run))?;
    let mut digests = stored.unwrap_or(Digests::new(salt, Vec::new()));
    let digest = |(text, how): (String, Matching)| SecretDigest::new(&digests.salt, &text, how);
    let present: BTreeSet<_> = values.into_iter().map(digest).collect();
    let before = digests.secrets.clone();
    digests.secrets.retain(|secret| !present.contains(secret));
    digests.secrets.drain(..digests.secrets.len().saturating_sub(MAX_EARLIER));
    digests.secrets.extend(present);
    if digests.secrets == before { Ok(()) } else { json::write(&path(run), &digests) }
}

/// Deletes the digests. Call it once none of the run's events can leave the machine any more.
pub fn remove_digests(run: &RunDir) -> Result<(), FileError> {
    files::delete(&path(run))
}

fn path(run: &RunDir) -> PathBuf {
    run.private().join("masks.json")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Home;

    #[test]
    fn past_the_limit_the_value_that_was_deleted_first_is_forgotten() {
        let home = tempfile::tempdir().unwrap();
        let run = Home::at(home.path()).run(&"shop".parse().unwrap());
        files::create_dir(&run.private()).unwrap();
        let store = |texts: Vec<String>| {
            let values = texts.into_iter().map(|text| (text, Matching::Anywhere)).collect();
            add(&run, Digests::load(&run).unwrap(), values).unwrap();
        };
        let is_masked = |text| !Digests::load(&run).unwrap().unwrap().find(text).is_empty();
        store(vec!["first".into()]);
        store((0..MAX_EARLIER).map(|number| format!("<{number}>")).collect());
        assert!(is_masked("first"));
        store(vec!["last".into()]);
        assert_eq!(["first", "<0>", "last"].map(is_masked), [false, true, true]);
    }
}
