//! Digests of the secrets that were read from files and commands for an instance's processes.
//!
//! Those values are never stored, but the instance's output may quote them. So salted digests, which
//! are enough to mask a value in a text, are kept beside that output and are deleted with it.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_core::{InstanceId, SecretValues};

use super::digests::{Digests, SecretDigest};
use super::mask::Secrets;
use crate::{FileError, IoContext, RunDir, json};

const VERSION: u32 = 1;

/// How many different sets of values stay masked. A command may give a new value at every spawn.
const MAX_READS: usize = 100;

#[derive(Serialize, Deserialize)]
struct Stored {
    v: u32,
    salt: String,
    /// The digests of each set of values, from the least recently read.
    reads: Vec<BTreeSet<SecretDigest>>,
}

/// Has `values` masked from now on. Nothing is written if they are the same as the last time.
pub fn mask_read_values(
    run: &RunDir,
    instance: &InstanceId,
    values: &SecretValues,
) -> Result<(), FileError> {
    let path = path(run, instance);
    let mut stored = match json::read::<Stored>(&path, VERSION) {
        Err(error) if error.is_missing() || error.is_corrupt() => {
            let salt = upkeep_os::random::secret().context("write", &path)?;
            Stored { v: VERSION, salt, reads: Vec::new() }
        }
        stored => stored?,
    };
    let mut secrets = Secrets::default();
    values.iter().for_each(|(name, value)| secrets.add_secret_variable(name, value));
    let texts = secrets.values.iter();
    let read: BTreeSet<_> =
        texts.map(|(text, matching)| SecretDigest::new(&stored.salt, text, *matching)).collect();
    if stored.reads.last() == Some(&read) {
        return Ok(());
    }
    stored.reads.retain(|earlier| *earlier != read);
    stored.reads.push(read);
    stored.reads.drain(..stored.reads.len().saturating_sub(MAX_READS));
    json::write(&path, &stored)
}

/// Only the secrets that were read for one instance. `None` if there are none.
pub fn read_for(run: &RunDir, instance: &InstanceId) -> Result<Option<Secrets>, FileError> {
    let digests = load(run, instance)?;
    Ok(digests.map(|digests| Secrets { read_digests: vec![digests], ..Secrets::default() }))
}

/// `None` if no secret has been read for the instance.
pub(super) fn load(run: &RunDir, instance: &InstanceId) -> Result<Option<Digests>, FileError> {
    let stored = json::optional(json::read::<Stored>(&path(run, instance), VERSION))?;
    Ok(stored.map(|Stored { salt, reads, .. }| {
        let distinct = BTreeSet::from_iter(reads.into_iter().flatten());
        Digests::new(salt, distinct.into_iter().collect())
    }))
}

fn path(run: &RunDir, instance: &InstanceId) -> PathBuf {
    run.instance(instance).join("masks.json")
}
