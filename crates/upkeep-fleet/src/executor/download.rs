//! A host's copies of artifacts, which are the files that releases are deployed from. Each is
//! `artifacts/SHA256/NAME` in the agent's folder for its project.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;
use tokio::time::sleep;
use upkeep_client_core::RunExt;
use upkeep_fleet_model::host::StepError;
use upkeep_fleet_model::order::Artifact;
use upkeep_store::{atomic, files};

use super::project::Project;
use crate::artifacts::{self, DownloadError};
use crate::nats::Connection;
use crate::runtime::blocking;
use crate::{Error, ErrorExt, Result};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// How long a rollout's driver has to upload again an artifact that NATS has lost.
const MISSING_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) enum Outcome {
    Ended(Result<(), StepError>),
    /// With the cause. A later attempt may succeed.
    Delayed(String),
}

/// The attempts to download one artifact. They go on for as long as NATS is unavailable.
pub(super) struct Attempts {
    /// Whether to wait without a limit for an artifact that is missing.
    is_patient: bool,
    missing_since: Option<Instant>,
    delay: Duration,
}

impl Attempts {
    pub fn new(is_patient: bool) -> Self {
        Self { is_patient, missing_since: None, delay: Duration::ZERO }
    }

    pub async fn next(
        &mut self,
        project: &Project,
        connection: &Connection,
        artifact: &Artifact,
    ) -> Outcome {
        let fail = |cause: String| Outcome::Ended(Err(StepError::Refused(cause)));
        let path = match path_of(project, artifact) {
            Ok(path) => path,
            Err(error) => return fail(error.to_string()),
        };
        sleep(self.delay).await;
        self.delay = (self.delay * 3 / 2).clamp(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        let Err(error) = fetch(connection, artifact, path).await else {
            return Outcome::Ended(Ok(()));
        };
        let may_pass = match &error {
            DownloadError::Missing => {
                let since = self.missing_since.get_or_insert_with(Instant::now);
                self.is_patient || since.elapsed() < MISSING_TIMEOUT
            }
            DownloadError::Nats(error) => {
                self.missing_since = None;
                error.is_temporary()
            }
            DownloadError::Corrupt | DownloadError::Disk(_) => false,
        };
        if may_pass { Outcome::Delayed(error.to_string()) } else { fail(error.to_string()) }
    }
}

/// The file appears at `path` only once it is whole, and has the right hash.
async fn fetch(
    connection: &Connection,
    artifact: &Artifact,
    path: PathBuf,
) -> Result<(), DownloadError> {
    let dir = path.with_file_name("");
    files::create_dir_synced(&dir)?;
    let mut file = NamedTempFile::new_in(&dir)?;
    artifacts::download(connection, artifact, &mut file).await?;
    let minisig = artifact.minisig.clone();
    Ok(blocking(move || keep(file, &path, minisig)).await?)
}

fn keep(mut file: NamedTempFile, path: &Path, minisig: Option<String>) -> io::Result<()> {
    file.flush().and_then(|()| file.as_file().sync_all())?;
    file.persist(path)?;
    if let Some(text) = minisig {
        atomic::write(&path.with_added_extension("minisig"), text.as_bytes())
            .map_err(io::Error::other)?;
    }
    upkeep_os::disk::sync(&fs::File::open(path.with_file_name(""))?)
}

/// Refuses an artifact whose names would lead out of its folder.
pub(super) fn path_of(project: &Project, artifact: &Artifact) -> Result<PathBuf> {
    let Artifact { sha256, file_name, .. } = artifact;
    let is_one_name = |name: &str| Path::new(name).file_name().is_some_and(|last| last == name);
    if !is_one_name(sha256) || !is_one_name(file_name) {
        return Err(Error::refused(format!("an artifact cannot be named `{sha256}/{file_name}`")));
    }
    Ok(artifacts_dir(project).join(sha256).join(file_name))
}

/// Keeps only the sources of the versions that the project keeps. After a failed rollback, the
/// command that repairs a version fetches its source again.
pub(super) fn remove_unused(project: &Project) {
    let state = project.run().and_then(|run| run.map(|run| run.state()).transpose());
    let Ok(state) = state.map(Option::unwrap_or_default) else { return };
    let origins = state.releases.values().flat_map(|release| &release.proved);
    let sources = Vec::from_iter(origins.filter_map(|(_, origin)| origin.as_ref()));
    for entry in fs::read_dir(artifacts_dir(project)).into_iter().flatten().flatten() {
        if !sources.iter().any(|origin| Path::new(&origin.source).starts_with(entry.path())) {
            // What stays only wastes space, and is tried again after the next order.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn artifacts_dir(project: &Project) -> PathBuf {
    project.state_dir.join("artifacts")
}
