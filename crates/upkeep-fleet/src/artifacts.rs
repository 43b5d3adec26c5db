//! Moves a release's file to the hosts through the NATS object store, where its name is its hash.
//!
//! The operator keeps a copy in the fleet's folder, from which a lost object is uploaded again.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::jetstream;
use async_nats::jetstream::object_store::{ObjectInfo, ObjectMetadata};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use upkeep_fleet_model::order::Artifact;
use upkeep_store::{IoContext, files};

use crate::nats::{Connection, NatsError, Stored, StreamKind};
use crate::operator::{Fleet, Folder, retry};
use crate::{Error, ErrorExt, Result};

pub const MAX_ARTIFACT_BYTES: u64 = 8 << 30;

/// Each chunk is one message, and one sync on each server.
const CHUNK_BYTES: usize = 512 << 10;

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    /// The operator's driver or monitor may yet upload it again.
    #[error("the artifact is not in the fleet's object store")]
    Missing,
    #[error("the artifact is corrupt: what NATS holds does not have the SHA-256 in the order")]
    Corrupt,
    #[error("cannot download the artifact: {0}")]
    Nats(#[from] NatsError),
    #[error("cannot store the artifact: {0}")]
    Disk(#[from] io::Error),
}

impl Folder {
    pub fn artifact_file(&self, artifact: &Artifact) -> PathBuf {
        self.artifacts_dir().join(&artifact.sha256)
    }

    /// Copies a file into the folder. What is hashed is the copy, which no later build can change.
    pub fn add_artifact(&self, source: &Path, file_name: String) -> Result<Artifact> {
        let mut file = File::open(source).context("read", source).map_err(Error::refused)?;
        if file.metadata().context("read", source)?.len() > MAX_ARTIFACT_BYTES {
            let limit = MAX_ARTIFACT_BYTES >> 30;
            return Err(Error::refused(format!("an artifact may be at most {limit} GiB")));
        }
        let dir = self.artifacts_dir();
        let copy = files::create_dir_synced(&dir).and_then(|()| NamedTempFile::new_in(&dir));
        let mut copy = copy.context("write", &dir)?;
        let size = io::copy(&mut file, &mut copy).context("copy", source)?;
        copy.as_file().sync_all().context("write", &dir)?;
        let sha256 = sha256_of(copy.path()).context("read", copy.path())?;
        let artifact = Artifact { sha256, size, file_name, minisig: None };
        copy.persist(self.artifact_file(&artifact))
            .map_err(|it| it.error)
            .context("write", &dir)?;
        Ok(artifact)
    }
}

impl Fleet {
    /// Uploads the folder's copy, unless the object store has the artifact. Returns whether the
    /// store has it afterwards: another operator's folder may be the only one with a copy.
    pub async fn ensure_artifact(&self, artifact: &Artifact) -> Result<bool, NatsError> {
        self.stream_info(StreamKind::Artifacts).await?;
        let stream = self.connection.stream(StreamKind::Artifacts);
        let stored =
            stream.last_from_leader(&info_subject(&self.connection, &artifact.sha256)).await?;
        if stored.is_some_and(|stored| parse_info(&stored.payload).is_some()) {
            return Ok(true);
        }
        self.upload_artifact(artifact).await
    }

    /// Uploads the folder's copy in place of what the store has. False if there is no copy.
    pub async fn upload_artifact(&self, artifact: &Artifact) -> Result<bool, NatsError> {
        let path = self.folder.artifact_file(artifact);
        let file = files::if_present(File::open(&path)).context("read", &path);
        let Some(file) = file.map_err(|it| NatsError::Refused(it.to_string()))? else {
            return Ok(false);
        };
        let failed = |cause: &dyn std::error::Error| {
            NatsError::Unavailable(format!("the upload of {} failed: {cause}", artifact.file_name))
        };
        self.connection.ready()?;
        let context = jetstream::new(self.connection.client.clone());
        let store = context.get_object_store(self.connection.subjects.bucket()).await;
        let (name, chunk_size) = (artifact.sha256.clone(), Some(CHUNK_BYTES));
        let metadata = ObjectMetadata { name, chunk_size, ..ObjectMetadata::default() };
        let mut file = tokio::fs::File::from_std(file);
        store
            .map_err(|it| failed(&it))?
            .put(metadata, &mut file)
            .await
            .map_err(|it| failed(&it))?;
        Ok(true)
    }

    /// The name of each object in the store, and how long ago it was uploaded.
    pub async fn stored_artifacts(&self) -> Result<Vec<(String, Duration)>, NatsError> {
        let now = self.stream_info(StreamKind::Artifacts).await?.now;
        let filter = format!("$O.{}.M.>", self.connection.subjects.bucket());
        let infos = self.connection.stream(StreamKind::Artifacts).read_after(&filter, 0).await?;
        let described = |it: &Stored| Some((parse_info(&it.payload)?.name, now.since(it.at)));
        Ok(infos.iter().filter_map(described).collect())
    }

    /// Deletes the chunks of uploads that were cut short, and have had no chunk for `idle_for`.
    pub async fn remove_unfinished_uploads(&self, idle_for: Duration) -> Result<(), NatsError> {
        let now = self.stream_info(StreamKind::Artifacts).await?.now;
        let stream = self.connection.stream(StreamKind::Artifacts);
        let bucket = self.connection.subjects.bucket();
        let mut unfinished = stream.subjects(&format!("$O.{bucket}.C.>")).await?;
        // An upload writes the object's info after its last chunk.
        let infos = stream.read_current(&format!("$O.{bucket}.M.>")).await?;
        for info in infos.iter().filter_map(|stored| parse_info(&stored.payload)) {
            let chunks = chunk_subject(&self.connection, &info);
            unfinished.retain(|subject| *subject != chunks);
        }
        for subject in unfinished {
            let last_chunk = stream.last_from_leader(&subject).await?;
            if last_chunk.is_some_and(|chunk| now.since(chunk.at) >= idle_for) {
                stream.purge(&subject).await?;
            }
        }
        Ok(())
    }

    /// Deletes an artifact from the object store and from the folder.
    pub async fn remove_artifact(&self, sha256: &str) -> Result<(), NatsError> {
        let stream = self.connection.stream(StreamKind::Artifacts);
        let subject = info_subject(&self.connection, sha256);
        let stored = stream.last_from_leader(&subject).await?;
        stream.purge(&subject).await?;
        if let Some(info) = stored.and_then(|stored| parse_info(&stored.payload)) {
            stream.purge(&chunk_subject(&self.connection, &info)).await?;
        }
        let path = self.folder.artifacts_dir().join(sha256);
        let removed = files::if_present(fs::remove_file(&path)).context("remove", &path);
        removed.map(drop).map_err(|error| NatsError::Refused(error.to_string()))
    }
}

/// Writes an artifact to `file`, and checks its hash. It carries on after a change of leader.
pub async fn download(
    connection: &Connection,
    artifact: &Artifact,
    file: &mut impl Write,
) -> Result<(), DownloadError> {
    let stream = connection.stream(StreamKind::Artifacts);
    let stored = stream.last(&info_subject(connection, &artifact.sha256)).await?;
    let info = stored.and_then(|it| parse_info(&it.payload)).ok_or(DownloadError::Missing)?;
    let chunks = chunk_subject(connection, &info);
    let (mut hash, mut size, mut after) = (Sha256::new(), 0, 0);
    while size < artifact.size.min(info.size as u64) {
        let page = retry(|| stream.page(&chunks, after)).await?;
        // The object was replaced or lost during the download, or this replica is behind.
        after = page.last().ok_or(DownloadError::Missing)?.sequence;
        for chunk in page {
            hash.update(&chunk.payload);
            size += chunk.payload.len() as u64;
            file.write_all(&chunk.payload)?;
        }
    }
    if hex::encode(hash.finalize()) != artifact.sha256 {
        return Err(DownloadError::Corrupt);
    }
    Ok(())
}

fn info_subject(connection: &Connection, sha256: &str) -> String {
    format!("$O.{}.M.{}", connection.subjects.bucket(), URL_SAFE.encode(sha256))
}

fn chunk_subject(connection: &Connection, info: &ObjectInfo) -> String {
    format!("$O.{}.C.{}", connection.subjects.bucket(), info.nuid)
}

/// `None` for an object that has been deleted.
fn parse_info(payload: &[u8]) -> Option<ObjectInfo> {
    let info: ObjectInfo = serde_json::from_slice(payload).ok()?;
    (!info.deleted && info.nuid.chars().all(char::is_alphanumeric)).then_some(info)
}

fn sha256_of(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut buffer) = (File::open(path)?, Sha256::new(), vec![0; CHUNK_BYTES]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finalize())),
            count => hash.update(&buffer[..count]),
        }
    }
}
