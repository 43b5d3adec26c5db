//! Tests of staging, and their fixture. They are inside the crate so that they can lower the limits
//! and shorten the retry delay.

#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod archives;
mod content;
mod downloads;
mod encodings;
mod escapes;
mod folders;
mod gnu_tar;
mod packing;
mod programs;
mod shared;
mod venvs;
mod verifying;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use upkeep_core::Backoff;
use upkeep_testkit::Archive;

use crate::error::ReasonExt;
use crate::limits::Limits;
use crate::{Context, Fetched, Progress, Reason, Result, StageRequest, UpgradeError, stage_with};

const SCRIPT: &str = "#!/bin/sh\necho ready\n";

/// A temporary folder, and a request to stage a release whose program is `api`.
struct TestEnv {
    _folder: TempDir,
    root: PathBuf,
    request: StageRequest,
    limits: Limits,
    variables: Vec<(&'static str, String)>,
    progress: Vec<Progress>,
    /// The result of the last staging that succeeded.
    fetched: Fetched,
}

impl TestEnv {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let request = StageRequest {
            programs: vec!["./api".into()],
            into: root.join("releases/app/versions/2"),
            scratch: root.join("releases/app/staging"),
            ..StageRequest::default()
        };
        let limits = Limits { backoff: Backoff::millis(1, 8), ..Limits::DEFAULT };
        let (variables, progress, fetched) = Default::default();
        Self { _folder: folder, root, request, limits, variables, progress, fetched }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        fs::write(self.root.join(name), content).unwrap();
        self.root.join(name).display().to_string()
    }

    /// Stages `source`. Asserts that the scratch folder is gone and that a failure creates no
    /// version.
    fn stage(&mut self, source: impl AsRef<Path>) -> Result<()> {
        self.request.source = source.as_ref().display().to_string();
        self.progress.clear();
        let was_there = self.request.into.exists();
        let env_var =
            |name: &str| Some(self.variables.iter().find(|pair| pair.0 == name)?.1.clone());
        let progress = &mut |step| self.progress.push(step);
        let mut context = Context { limits: self.limits, env_var: &env_var, progress };
        let result = stage_with(&self.request, &mut context);
        assert!(!self.request.scratch.exists());
        assert_eq!(self.request.into.exists(), was_there || result.is_ok());
        result.map(|fetched| self.fetched = fetched)
    }

    fn stage_bytes(&mut self, name: &str, content: impl AsRef<[u8]>) -> Result<()> {
        self.stage(self.write(name, content))
    }

    fn staged(&self, name: &str) -> PathBuf {
        self.request.into.join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.staged(name)).unwrap()
    }

    fn mode(&self, name: &str) -> u32 {
        self.staged(name).metadata().unwrap().permissions().mode() & 0o7777
    }
}

fn app() -> Archive {
    Archive::new().program("api", SCRIPT)
}

/// The archive in each supported format, as file name and bytes.
fn each_format(archive: &Archive) -> [(&'static str, Vec<u8>); 4] {
    [
        ("app.tar", archive.tar()),
        ("app.tar.gz", archive.tar_gz()),
        ("app.tar.zst", archive.tar_zst()),
        ("app.zip", archive.zip()),
    ]
}

/// Runs a script that must succeed, and returns its output.
#[track_caller]
fn shell(dir: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_fails(result: Result<impl std::fmt::Debug>, reason: Reason, words: &str) {
    let error = result.expect_err(words);
    assert!(error.reason == reason && error.detail.contains(words), "{error:?}");
}

#[test]
fn progress_and_failures_have_their_names_in_json() {
    let progress = serde_json::to_string(&Progress::Fetching { done: 1, total: None }).unwrap();
    assert_eq!(progress, r#"{"step":"fetching","done":1,"total":null}"#);
    let error = serde_json::to_string(&Reason::CannotLoad.because("a\x1b")).unwrap();
    assert_eq!(error, r#"{"reason":"cannot-load","detail":"a\\u{1b}"}"#);
}

#[test]
fn a_full_disk_or_quota_is_always_disk_space() {
    let quota = if cfg!(target_os = "macos") { 69 } else { 122 };
    for errno in [28, quota] {
        let error = std::io::Error::from_raw_os_error(errno);
        let error = Reason::Download.io_error("write", "a".as_ref(), &error);
        assert_eq!(error.reason, Reason::DiskSpace);
    }
}
