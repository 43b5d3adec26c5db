//! Helpers that the lanes share.

pub mod command;
pub mod cost;
pub mod debian;
pub mod guard;
pub mod measure;
pub mod procfs;
mod report;
mod upkeep;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
pub use report::Report;
pub use upkeep::{Binary, Profile, Upkeep};

/// The timeout for anything that should be quick, with room for a busy machine.
pub const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(10);

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// Cargo's target folder, found from the path of this program.
pub fn target_folder() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).context("no target folder")?.into())
}

/// Keeps other threads and lanes from taking the lock of this name, until the file is dropped.
pub fn lock(name: &str) -> Result<File> {
    let file = File::create(target_folder()?.join(format!("{name}.lock")))?;
    file.lock()?;
    Ok(file)
}

/// Removes the variables that `cargo run` set for this program, which would make build scripts run
/// again.
pub fn remove_cargo_variables(cargo: &mut Command) -> &mut Command {
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Retries `attempt` until it succeeds. On timeout, returns its last error.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < TIMEOUT => std::thread::sleep(POLL),
            outcome => return outcome.with_context(|| format!("still after {TIMEOUT:?}")),
        }
    }
}
