//! The operator's signed records: members, rollouts and histories.
//!
//! Operators share a record through NATS, and change it by compare-and-swap. Each also keeps the
//! latest revision that it has seen in the fleet's folder. If NATS loses a record, or offers an old
//! or forged one, that copy is put back.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_fleet_model::order::Generation;
use upkeep_fleet_model::{Signable, Signed};
use upkeep_os::lock::Lock;
use upkeep_store::{FileError, IoContext, atomic, files};

use super::{Fleet, retry};
use crate::Result;
use crate::nats::{Expect, NatsError, Stored, StreamKind, codec, name_in};
use crate::signing::VerifyError;

/// A record as NATS has it now. Only its reader can write the next revision.
#[derive(Debug, Clone, PartialEq)]
pub struct Record<T> {
    /// `None` if the record has never been written.
    pub value: Option<T>,
    name: String,
    revision: Generation,
    sequence: u64,
}

/// What is signed. The name keeps a server from offering one record as another.
#[derive(Debug, Serialize, Deserialize)]
struct Revision<T> {
    name: String,
    revision: Generation,
    value: T,
}

impl<T: Signable> Signable for Revision<T> {
    const KIND: &'static str = "record";
}

/// A revision whose signature is valid, with its encoded form.
struct Verified<T> {
    content: Revision<T>,
    payload: Vec<u8>,
}

/// A record's kind and name together, such as `member/web1`.
fn full_name<T: Signable>(name: &str) -> String {
    format!("{}/{name}", T::KIND)
}

/// Checks a record without a [`Fleet`], as a host does with its own member record.
pub fn verify_record<T: Signable>(
    verifier: &crate::signing::Verifier,
    name: &str,
    stored: &Stored,
) -> Option<T> {
    let content: Revision<T> = verifier.verify(&stored.decode().ok()?).ok()?;
    (content.name == full_name::<T>(name)).then_some(content.value)
}

impl Fleet {
    /// Reads a record from the leader, and brings NATS or the folder's copy up to date.
    pub async fn read<T: Signable>(&self, name: &str) -> Result<Record<T>, NatsError> {
        let stream = self.connection.stream(StreamKind::Records);
        let subject = self.connection.subjects.record(T::KIND, name);
        // The copy is read first. It is written after NATS, so it is then never the newer by chance.
        let copy = self.read_copy::<T>(name)?;
        let stored = match stream.last_from_leader(&subject).await {
            Err(NatsError::NoStream) => self.ensure_streams().await.map(|()| None)?,
            stored => stored?,
        };
        let mut sequence = stored.as_ref().map_or(0, |stored| stored.sequence);
        let shared = stored.map(|it| self.verify::<T>(name, it.payload)).transpose()?.flatten();
        let latest = match (shared, copy) {
            (shared, Some(copy)) if revision_of(&shared) < copy.content.revision => {
                let payload = copy.payload.clone();
                sequence = stream.write_payload(&subject, payload, Expect::Last(sequence)).await?;
                Some(copy)
            }
            (Some(shared), copy) => {
                if revision_of(&copy) < shared.content.revision {
                    self.write_copy(name, &shared, atomic::write)?;
                }
                Some(shared)
            }
            (None, _) => None,
        };
        let revision = revision_of(&latest);
        Ok(Record {
            value: latest.map(|it| it.content.value),
            name: name.into(),
            revision,
            sequence,
        })
    }

    /// Replaces `record` with `value`, or fails with [`NatsError::Conflict`] if it has changed.
    pub async fn write<T: Signable>(
        &self,
        record: &mut Record<T>,
        value: T,
    ) -> Result<(), NatsError> {
        let name = record.name.as_str();
        let revision = record.revision.next_at(upkeep_client_core::now());
        let content = Revision { name: full_name::<T>(name), revision, value };
        let payload = codec::encode(&self.signer.sign(&content))?;
        let stream = self.connection.stream(StreamKind::Records);
        let subject = self.connection.subjects.record(T::KIND, name);
        let expect = Expect::Last(record.sequence);
        let sequence = stream.write_payload(&subject, payload.clone(), expect).await?;
        let written = Verified { content, payload };
        self.write_copy(name, &written, atomic::write)?;
        (record.value, record.revision, record.sequence) =
            (Some(written.content.value), revision, sequence);
        Ok(())
    }

    /// Writes what `change` makes of a record, unless that is what it holds already. After a
    /// conflict or a lost reply, `change` is called again, and may be given its own result.
    pub async fn update<T: Signable + Clone + PartialEq>(
        &self,
        name: &str,
        change: impl Fn(Option<&T>) -> Result<T>,
    ) -> Result<T> {
        retry(|| async {
            let mut record = self.read::<T>(name).await?;
            let changed = change(record.value.as_ref());
            if let Ok(value) = &changed
                && record.value.as_ref() != Some(value)
            {
                self.write(&mut record, value.clone()).await?;
            }
            Ok(changed)
        })
        .await?
    }

    /// Every record of one kind by name, from NATS or the folder, whichever is newer.
    pub async fn list<T: Signable>(&self) -> Result<BTreeMap<String, T>, NatsError> {
        let (records, _) = self.list_with_lost::<T>().await?;
        Ok(records)
    }

    /// Puts back each record of one kind that NATS has lost. Returns how many there were.
    pub async fn restore<T: Signable>(&self) -> Result<usize, NatsError> {
        let (_, lost) = self.list_with_lost::<T>().await?;
        for name in &lost {
            self.read::<T>(name).await?;
        }
        Ok(lost.len())
    }

    /// Also names the records whose copy in the folder is newer than that of NATS.
    async fn list_with_lost<T: Signable>(
        &self,
    ) -> Result<(BTreeMap<String, T>, Vec<String>), NatsError> {
        self.stream_info(StreamKind::Records).await?;
        let filter = self.connection.subjects.record(T::KIND, "*");
        let stored = self.connection.stream(StreamKind::Records).read_current(&filter).await?;
        let mut payloads: BTreeMap<String, Vec<u8>> = stored
            .into_iter()
            .filter_map(|it| Some((name_in(&it.subject, 1)?, it.payload)))
            .collect();
        let copies = fs::read_dir(self.folder.records_dir(T::KIND)).into_iter().flatten().flatten();
        for file_name in copies.filter_map(|entry| entry.file_name().into_string().ok()) {
            if let Some(name) = file_name.strip_suffix(".json") {
                payloads.entry(name.into()).or_default();
            }
        }
        let (mut records, mut lost) = (BTreeMap::new(), Vec::new());
        for (name, payload) in payloads {
            // Most copies are the same as in NATS, and need no second check of their signature.
            let is_same = self.copy_payload::<T>(&name)?.is_some_and(|copy| copy == payload);
            let shared = self.verify::<T>(&name, payload)?;
            let copy = if is_same { None } else { self.read_copy::<T>(&name)? };
            let latest = if revision_of(&shared) < revision_of(&copy) {
                lost.push(name.clone());
                copy
            } else {
                if let Some(shared) = shared.as_ref().filter(|_| !is_same) {
                    // The operator who wrote the record has a synced copy.
                    self.write_copy(&name, shared, atomic::write_unsynced)?;
                }
                shared
            };
            records.extend(latest.map(|latest| (name, latest.content.value)));
        }
        Ok((records, lost))
    }

    /// `None` if the operator did not sign `payload` as this record.
    fn verify<T: Signable>(
        &self,
        name: &str,
        payload: Vec<u8>,
    ) -> Result<Option<Verified<T>>, NatsError> {
        let Ok(signed) = codec::decode::<Signed>(&payload) else { return Ok(None) };
        match self.verifier.verify::<Revision<T>>(&signed) {
            Ok(content) if content.name == full_name::<T>(name) => {
                Ok(Some(Verified { content, payload }))
            }
            Ok(_) | Err(VerifyError::BadSignature) => Ok(None),
            Err(error) => {
                Err(NatsError::Refused(format!("cannot read the {} of {name}: {error}", T::KIND)))
            }
        }
    }

    fn copy_path<T: Signable>(&self, name: &str) -> PathBuf {
        self.folder.records_dir(T::KIND).join(format!("{name}.json"))
    }

    fn copy_payload<T: Signable>(&self, name: &str) -> Result<Option<Vec<u8>>, NatsError> {
        let path = self.copy_path::<T>(name);
        files::if_present(fs::read(&path)).context("read", &path).map_err(folder_error)
    }

    fn read_copy<T: Signable>(&self, name: &str) -> Result<Option<Verified<T>>, NatsError> {
        self.copy_payload::<T>(name)?.map_or(Ok(None), |payload| self.verify(name, payload))
    }

    /// Keeps a copy that another process has meanwhile made newer.
    fn write_copy<T: Signable>(
        &self,
        name: &str,
        record: &Verified<T>,
        write: fn(&std::path::Path, &[u8]) -> Result<(), FileError>,
    ) -> Result<(), NatsError> {
        let dir = self.folder.records_dir(T::KIND);
        let lock = files::create_dir_synced(&dir).and_then(|()| Lock::acquire(dir.join(".lock")));
        let _lock = lock.context("lock", &dir).map_err(folder_error)?;
        if revision_of(&self.read_copy::<T>(name)?) <= record.content.revision {
            write(&self.copy_path::<T>(name), &record.payload).map_err(folder_error)?;
        }
        Ok(())
    }
}

fn revision_of<T>(record: &Option<Verified<T>>) -> Generation {
    record.as_ref().map(|record| record.content.revision).unwrap_or_default()
}

fn folder_error(error: FileError) -> NatsError {
    NatsError::Refused(error.to_string())
}
