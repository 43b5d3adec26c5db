//! Makes the source of a new version into an artifact: one file, kept in the fleet's folder.

use std::path::PathBuf;

use upkeep_fleet_model::order::Artifact;
use upkeep_release::{PackRequest, Progress};
use upkeep_store::{IoContext, files};

use crate::operator::Folder;
use crate::{Error, ErrorExt, Result};

/// What `upkeep upgrade` takes, with the checks to make of it.
#[derive(Debug, Default)]
pub struct Source {
    /// A URL, or the absolute path of a folder or a file.
    pub location: String,
    pub sha256: Option<String>,
    /// A minisign key.
    pub public_key: Option<String>,
    /// What must not reach the hosts if the source is a folder, besides the fleet's own folder.
    pub excluded: Vec<PathBuf>,
    /// Whether the source is only checked, and the artifact is not kept.
    pub is_dry_run: bool,
}

impl Source {
    /// Fetches and verifies the source. Also returns the paths that were left out of a folder.
    pub fn store_in(
        self,
        folder: &Folder,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<(Artifact, Vec<PathBuf>)> {
        let Self { location, sha256, public_key, mut excluded, is_dry_run } = self;
        excluded.push(folder.path().into());
        let dir = folder.artifacts_dir();
        let work = files::create_dir_synced(&dir).and_then(|()| tempfile::tempdir_in(&dir));
        let work = work.context("write", &dir)?;
        let scratch = work.path().join("pack");
        let request = PackRequest { source: location, sha256, public_key, excluded, scratch };
        let packed = upkeep_release::pack(&request, progress);
        let packed = packed.map_err(|error| Error::refused(error.detail))?;
        let store = if is_dry_run { Folder::at(work.path())? } else { folder.clone() };
        let artifact = store.add_artifact(&packed.path, packed.file_name)?;
        Ok((Artifact { minisig: packed.minisig, ..artifact }, packed.left_out))
    }
}
