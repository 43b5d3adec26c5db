//! Installs Node.js and packages from npm and PyPI for a lane, and caches them in the target
//! folder.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::support::{self, command};

/// The oldest Node.js that the conformance suite runs on.
const NODE: u32 = 22;

/// A folder with some packages installed, and a copy of the scripts in `peers` that use them.
pub struct Kit {
    folder: PathBuf,
    path: OsString,
}

impl Kit {
    pub fn new(name: &str, npm: &[&str], pypi: &[&str]) -> Result<Self> {
        // Lanes that run side by side share Node.js, and some share a kit.
        let _alone = support::lock("mcp")?;
        let root = support::target_folder()?.join("mcp");
        let (folder, inherited) = (root.join(name), env::var_os("PATH").unwrap_or_default());
        let path = node_folder(&root)?.into_iter().chain(env::split_paths(&inherited));
        let programs = ["node_modules/.bin", "venv/bin"].map(|bin| folder.join(bin));
        let kit = Self { path: env::join_paths(programs.into_iter().chain(path))?, folder };

        once(&kit.folder, &format!("{npm:?} {pypi:?}"), || {
            fs::create_dir_all(&kit.folder)?;
            fs::write(kit.folder.join("package.json"), "{}")?;
            let flags = ["install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"];
            command::run(kit.command("npm").args(flags).args(npm))?;
            if !pypi.is_empty() {
                command::output(kit.command("/usr/bin/python3").args(["-m", "venv", "venv"]))
                    .context("Python's `venv` is missing; install `python3-venv`")?;
                command::run(kit.command("pip").args(["install", "--quiet"]).args(pypi))?;
            }
            Ok(())
        })?;
        for script in fs::read_dir(support::workspace().join("xtask/src/mcp/peers"))? {
            let script = script?;
            let copy = kit.folder.join(script.file_name());
            // Another lane may be reading the copy.
            if fs::read(&copy).ok() != Some(fs::read(script.path())?) {
                fs::copy(script.path(), copy)?;
            }
        }
        Ok(kit)
    }

    /// A command that runs in the kit's folder, with the installed programs on `PATH`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("PATH", &self.path);
        command
    }

    /// The `env` table of a config whose nodes use the kit's programs and modules.
    pub fn env(&self) -> String {
        let modules = self.folder.join("node_modules");
        let [path, modules] = [self.path.to_str(), modules.to_str()].map(serde_json::Value::from);
        format!("[env]\nPATH = {path}\nNODE_PATH = {modules}\nPYTHONDONTWRITEBYTECODE = 1\n")
    }

    /// The `[mcp.NAME]` config table for a command that runs in the kit.
    pub fn server(&self, name: &str, run: &[&str]) -> String {
        let [run, dir, path] = [run.into(), self.folder.to_str().into(), self.path.to_str().into()]
            .map(|value: serde_json::Value| value.to_string());
        format!("[mcp.{name}]\nrun = {run}\ndir = {dir}\nenv.PATH = {path}\n")
    }
}

/// The folder of a Node.js that is new enough, for a lane that installs its own packages.
pub fn node() -> Result<Option<PathBuf>> {
    let _alone = support::lock("mcp")?;
    node_folder(&support::target_folder()?.join("mcp"))
}

/// Installs Node.js from conda-forge and returns its folder, unless the system's is new enough.
fn node_folder(root: &Path) -> Result<Option<PathBuf>> {
    let version = command::output(Command::new("node").arg("--version")).unwrap_or_default();
    let major =
        version.trim_start_matches('v').split('.').next().and_then(|major| major.parse().ok());
    if major >= Some(NODE) {
        return Ok(None);
    }
    let (prefix, package) = (root.join("node"), format!("nodejs={NODE}"));
    once(&prefix, &package, || {
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"]);
        command::run(micromamba.arg(&prefix).arg(&package))
            .with_context(|| format!("this lane needs Node.js {NODE}, or else micromamba"))
    })?;
    Ok(Some(prefix.join("bin")))
}

/// Calls `fill` to populate a folder, unless the folder was already populated with the same
/// `contents`.
fn once(folder: &Path, contents: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let receipt = folder.join("installed");
    if fs::read_to_string(&receipt).is_ok_and(|installed| installed == contents) {
        return Ok(());
    }
    let _ = fs::remove_dir_all(folder);
    fill()?;
    Ok(fs::write(receipt, contents)?)
}
