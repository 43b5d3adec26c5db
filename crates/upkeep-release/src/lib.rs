//! Turns the source of a release into a verified folder that can be run. The crate is internal and
//! has no stable API.
//!
//! [`stage`] blocks, and does all of its work in a scratch folder:
//!
//! 1. `source` opens a folder or a file, or has `download` fetch a URL.
//! 2. `checksum` and `signature` verify a file before anything parses it.
//! 3. `unpack` reads each format into a `tree`, which keeps every entry inside the scratch folder.
//! 4. `layout` finds the release's root in that tree, and `program` checks what will be run.
//! 5. `scratch` syncs the root to disk, and then renames it into place.
//!
//! So if the process is killed or the power fails, the version's folder is complete or absent.

mod checksum;
mod child;
mod download;
mod error;
mod layout;
mod limits;
mod program;
mod scratch;
mod signature;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;

use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use upkeep_core::upgrade::{Reason, UpgradeError};
use upkeep_http::EnvLookup;

pub use crate::child::main as child_main;
use crate::limits::Limits;
use crate::scratch::ScratchDir;
use crate::source::Source;
use crate::tree::Tree;

type Result<T, E = UpgradeError> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub struct StageRequest {
    /// The absolute path of a folder, an archive or a single program, or the URL of a file.
    pub source: String,
    /// The file's hash in hex. If `None`, the file `SOURCE.sha256` is used if it exists.
    pub sha256: Option<String>,
    /// A minisign key. If set, the source must be a file, and `SOURCE.minisig` must exist.
    pub public_key: Option<String>,
    /// The programs that must exist and be loadable, relative to the release's root.
    pub programs: Vec<PathBuf>,
    /// The destination folder. An existing folder is replaced.
    pub into: PathBuf,
    /// A work folder on the same file system as `into`. It is emptied first and removed at the end.
    pub scratch: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Progress {
    /// Bytes received, and the file's size if known. Sent at the start, the end, and in between.
    Fetching { done: u64, total: Option<u64> },
    /// A request failed with `cause`. `attempt` is the number of the next one, starting at 2.
    Retrying { attempt: u32, cause: String },
    /// A hash or a signature is being checked.
    Verifying,
    /// The files are being written.
    Unpacking,
}

/// Fetches, verifies, unpacks and checks a release, and only then moves it to its destination.
///
/// This process's environment supplies the proxy, the root certificates, and the `PATH` and
/// `LD_LIBRARY_PATH` used to check programs.
pub fn stage(request: &StageRequest, progress: &mut dyn FnMut(Progress)) -> Result<()> {
    let env_var = |name: &str| env::var(name).ok();
    stage_with(request, &mut Context { limits: Limits::DEFAULT, env_var: &env_var, progress })
}

/// Checks that each program is under `root` and can load on this machine, without running it.
pub fn check_programs(root: &Path, programs: &[PathBuf]) -> Result<()> {
    programs.iter().try_for_each(|program| program::check(root, program))
}

/// What staging needs besides the request. Tests replace the limits and the environment.
struct Context<'a> {
    limits: Limits,
    env_var: EnvLookup<'a>,
    progress: &'a mut dyn FnMut(Progress),
}

fn stage_with(request: &StageRequest, context: &mut Context<'_>) -> Result<()> {
    let scratch = ScratchDir::prepare(request)?;
    let source = Source::open(request, &scratch.join("download"), context)?;
    (context.progress)(Progress::Unpacking);
    let mut tree = Tree::create(scratch.join("tree"), context.limits)?;
    let kind = unpack::unpack(source, request, &mut tree)?;
    let root = layout::find_root(tree.finish()?, kind, &request.programs)?;
    check_programs(&root, &request.programs)?;
    scratch::commit(&root, &request.into, &scratch)
}
