//! The folder that `fleet init` writes. Each operator has a copy, and it holds the fleet's keys.

use std::path::{self, Path, PathBuf};
use std::{fs, io};

use upkeep_store::{IoContext, files, json};

use crate::settings::Settings;
use crate::signing::Signer;
use crate::{Error, ErrorExt, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Folder(PathBuf);

impl Folder {
    /// The version of `fleet.json`, and so of the folder's layout.
    pub const VERSION: u32 = 1;

    /// The folder need not exist.
    pub fn at(path: &Path) -> Result<Self> {
        let invalid = |cause: io::Error| Error::refused(format!("the fleet's folder: {cause}"));
        path::absolute(path).map(Self).map_err(invalid)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("fleet.json")
    }

    /// A private file in `keys`, such as `operator.key`.
    pub fn key_file(&self, name: &str) -> PathBuf {
        self.0.join("keys").join(name)
    }

    /// The copies of the records of one kind.
    pub fn records_dir(&self, kind: &str) -> PathBuf {
        self.0.join("records").join(kind)
    }

    /// The copies of the artifacts, each named by its hash.
    pub fn artifacts_dir(&self) -> PathBuf {
        self.0.join("artifacts")
    }

    /// What each of the latest cursors of `fleet watch` stands for.
    pub fn cursors_dir(&self) -> PathBuf {
        self.0.join("cursors")
    }

    pub fn settings(&self) -> Result<Settings> {
        let settings = json::optional(json::read(&self.settings_file(), Self::VERSION));
        settings.map_err(Error::refused)?.ok_or_else(|| {
            Error::refused(format!(
                "{} is not a fleet's folder: it has no fleet.json",
                self.0.display()
            ))
            .with_help("`upkeep fleet init` makes one; name it with --fleet or UPKEEP_FLEET")
        })
    }

    pub fn signer(&self, settings: &Settings) -> Result<Signer> {
        let path = self.key_file("operator.key");
        let key = fs::read_to_string(&path).context("read", &path).map_err(Error::refused)?;
        let signer = Signer::new(settings.id, &key);
        signer.filter(|signer| signer.public_key() == settings.operator_key).ok_or_else(|| {
            Error::refused(format!("{} is not the key of this fleet's operator", path.display()))
        })
    }

    /// The operator's NATS credentials. They are empty if the servers ask for none.
    pub fn credentials(&self) -> Result<String> {
        let path = self.key_file("operator.creds");
        let text = files::if_present(fs::read_to_string(&path)).context("read", &path);
        Ok(text.map_err(Error::refused)?.unwrap_or_default())
    }
}
