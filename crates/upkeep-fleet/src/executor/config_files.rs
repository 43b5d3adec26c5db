//! Reads and replaces the files of a project's config on this host: `upkeep.toml`, and the files
//! that it includes.
//!
//! The agent lists the included files that it has written. It replaces and removes only those, so
//! that a config leaves nothing behind for a later glob to match, and no file of the host's is lost.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_config::{FILE_NAME, LOCAL_FILE_NAME, ReadError};
use upkeep_fleet_model::order::{MAX_CONFIG_BYTES, ProjectConfig};
use upkeep_store::{IoContext, atomic, files, json};

use super::project::Project;
use crate::{Error, ErrorExt, Result};

const LIST_VERSION: u32 = 1;
const LIST_FILE_NAME: &str = "included.json";

/// The included files that the agent may have written, by their paths in the project's folder.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct Written {
    paths: BTreeSet<String>,
}

impl Project {
    /// `None` if the project has not been deployed to this host.
    pub fn read_config(&self) -> Result<Option<ProjectConfig>> {
        let mut config = ProjectConfig::default();
        for name in self.written()?.paths.into_iter().chain([FILE_NAME.into()]) {
            if let Some(text) = read_text(&self.path_of(&name)?)? {
                config.files.insert(name, text);
            }
        }
        Ok(config.files.contains_key(FILE_NAME).then_some(config))
    }

    /// This can be repeated after a crash at any point, with the same config or with another.
    pub fn write_config(&self, config: &ProjectConfig) -> Result<()> {
        self.check_paths(config)?;
        let old = self.written()?.paths;
        let new = BTreeSet::from_iter(config.files.keys().filter(|it| *it != FILE_NAME).cloned());
        self.save_written(&old | &new)?;
        for (name, text) in &config.files {
            // Unlike a config, a folder is not private: services of other users run from it.
            let file = self.path_of(name)?;
            let dir = file.with_file_name("");
            fs::create_dir_all(&dir).context("create", &dir)?;
            atomic::write(&file, text.as_bytes())?;
        }
        for name in old.difference(&new) {
            let file = self.path_of(name)?;
            if file.exists() {
                files::remove_synced(&file)?;
            }
        }
        self.save_written(new)
    }

    /// Refuses a config that would place anything but configs, or replace a file of the host's own.
    pub fn check_paths(&self, config: &ProjectConfig) -> Result<()> {
        if !config.files.contains_key(FILE_NAME) || config.size() > MAX_CONFIG_BYTES {
            return Err(Error::refused(format!(
                "a config must be one {FILE_NAME} of at most {} KiB, with all that it includes",
                MAX_CONFIG_BYTES >> 10
            )));
        }
        let written = self.written()?.paths;
        for (name, text) in config.files.iter().filter(|(name, _)| *name != FILE_NAME) {
            let file = self.path_of(name)?;
            if !written.contains(name) && read_text(&file)?.is_some_and(|own| own != *text) {
                let message = format!("{} is on this host, and no deploy wrote it", file.display());
                return Err(
                    Error::refused(message).with_help("move that file away, or rename yours")
                );
            }
        }
        Ok(())
    }

    fn path_of(&self, name: &str) -> Result<PathBuf> {
        let relative = Path::new(name);
        let is_inside = relative.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || !name.ends_with(".toml") || relative.ends_with(LOCAL_FILE_NAME) {
            return Err(Error::refused(format!(
                "a config must be one {FILE_NAME} with the files that it includes, and {name:?} cannot be one"
            )));
        }
        let file = self.config_file()?.with_file_name(relative);
        self.confine(&file).map(|()| file)
    }

    fn written(&self) -> Result<Written> {
        let read = json::read(&self.state_dir.join(LIST_FILE_NAME), LIST_VERSION);
        Ok(json::optional(read)?.unwrap_or_default())
    }

    fn save_written(&self, paths: BTreeSet<String>) -> Result<()> {
        let (dir, written) = (&self.state_dir, Written { paths });
        if self.written()? != written {
            files::create_dir_synced(dir).context("create", dir)?;
            json::write_versioned(&dir.join(LIST_FILE_NAME), LIST_VERSION, &written)?;
        }
        Ok(())
    }
}

/// `None` if the file does not exist.
fn read_text(file: &Path) -> Result<Option<String>> {
    let unreadable =
        |cause: &str| Error::refused(format!("cannot read {}: {cause}", file.display()));
    let bytes = match upkeep_config::read_file(file, MAX_CONFIG_BYTES as u64) {
        Ok(bytes) => bytes,
        Err(ReadError::Missing) => return Ok(None),
        Err(ReadError::TooLarge(limit)) => {
            return Err(unreadable(&format!("a fleet's config may have {} KiB", limit >> 10)));
        }
        Err(error) => return Err(unreadable(&error.to_string())),
    };
    String::from_utf8(bytes).map(Some).map_err(|_| unreadable("it is not UTF-8"))
}
