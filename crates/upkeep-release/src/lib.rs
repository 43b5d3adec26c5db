//! Stages a version of a release, which is an application that upkeep deploys: turns its source
//! into a verified folder that can be run. The crate is internal and has no stable API.
//!
//! [`stage`] blocks, and does all of its work in a scratch folder:
//!
//! 1. `source` opens a folder or a file, or has `download` fetch a URL and undo its `encoding`.
//! 2. `checksum` and `signature` verify a file before it is unpacked.
//! 3. `unpack` reads each format into a `tree`, which keeps every entry inside the scratch folder.
//!    `content` hashes what was read.
//! 4. `layout` finds the release's root in that tree, `venv` adapts Python's files to their new
//!    place, and `program` checks what will be run.
//! 5. `shared` links the folders that outlive versions. Only this step changes other versions.
//! 6. `scratch` syncs the root to disk, and then renames it into place.
//!
//! So if the process is killed or the power fails, the version's folder is complete or absent.
//!
//! [`pack`] makes a source into one verified file, which other machines can then stage.

mod checksum;
mod child;
mod compare;
mod content;
mod download;
mod encoding;
mod error;
mod layout;
mod limits;
mod pack;
mod program;
mod scratch;
mod shared;
mod signature;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;
mod venv;

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use serde::{Deserialize, Serialize};
use upkeep_core::upgrade::{Fetched, Owner, Reason, UpgradeError};
use upkeep_http::EnvLookup;

pub use crate::child::main as child_main;
use crate::error::{IoContext, ReasonExt};
use crate::limits::Limits;
pub use crate::pack::{PackRequest, Packed, pack};
use crate::scratch::ScratchDir;
use crate::shared::Shared;
use crate::source::Source;
use crate::tree::Tree;

type Result<T, E = UpgradeError> = std::result::Result<T, E>;

#[derive(Clone, Debug, Default)]
pub struct StageRequest {
    /// The absolute path of a folder, an archive or a single program, or the URL of a file.
    pub source: String,
    /// The file's hash in hex. If `None`, the file `SOURCE.sha256` is used if it exists.
    pub sha256: Option<String>,
    /// A minisign key. If set, the source must be a file, and `SOURCE.minisig` must exist.
    pub public_key: Option<String>,
    /// The programs that must exist and be loadable, relative to the release's root.
    pub programs: Vec<PathBuf>,
    /// The destination. An existing folder that differs is repaired given `content`, else replaced.
    pub into: PathBuf,
    /// A work folder on the same file system as `into`. It is emptied first and removed at the end.
    pub scratch: PathBuf,
    /// The content hash that the source must have.
    pub content: Option<String>,
    /// Whether to leave `into` as it is if it has every fetched file, even with no `content`.
    pub keeps_intact: bool,
    /// The paths that become links to the release's shared folders. If there are any, `into` must
    /// be in a release's `versions` folder.
    pub shared: Vec<PathBuf>,
    /// Who gets the shared folders that are new. `None` means this process's user.
    pub shared_owner: Option<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Progress {
    /// Bytes received, and the file's size if known. Sent at the start, the end, and in between.
    Fetching {
        done: u64,
        total: Option<u64>,
    },
    /// A request failed with `cause`. `attempt` is the number of the next one, starting at 2.
    Retrying {
        attempt: u32,
        cause: String,
    },
    /// A hash or a signature is being checked.
    Verifying,
    Unpacking,
}

/// Fetches, verifies, unpacks and checks a release, and only then moves it to its destination.
///
/// This process's environment supplies the proxy, the root certificates, and the `PATH` and
/// `LD_LIBRARY_PATH` used to check programs.
pub fn stage(request: &StageRequest, progress: &mut dyn FnMut(Progress)) -> Result<Fetched> {
    let env_var = |name: &str| env::var(name).ok();
    stage_with(request, &mut Context { limits: Limits::DEFAULT, env_var: &env_var, progress })
}

/// Checks that each program is under `root` and can load on this machine, without running it.
pub fn check_programs(root: &Path, programs: &[PathBuf]) -> Result<()> {
    programs.iter().try_for_each(|program| program::check(root, root, program))
}

/// Checks the programs of a version that is on disk, and links its shared paths.
fn reuse(
    version: &Path,
    programs: &[PathBuf],
    shared: &[PathBuf],
    owner: Option<&Owner>,
) -> Result<Fetched> {
    let version = path::absolute(version).context("find", version)?;
    let shared = Shared::new(&version, shared, programs, owner)?;
    check_programs(&version, programs)?;
    shared.link_installed()?;
    Ok(Fetched { content: None, is_replaced: false })
}

/// What staging needs besides the request. Tests replace the limits and the environment.
struct Context<'a> {
    limits: Limits,
    env_var: EnvLookup<'a>,
    progress: &'a mut dyn FnMut(Progress),
}

fn stage_with(request: &StageRequest, context: &mut Context<'_>) -> Result<Fetched> {
    let into = path::absolute(&request.into).context("find", &request.into)?;
    let shared =
        Shared::new(&into, &request.shared, &request.programs, request.shared_owner.as_ref())?;
    let scratch = ScratchDir::prepare(request)?;
    let source = Source::open(request, &scratch.join("download"), context)?;
    (context.progress)(Progress::Unpacking);
    let mut tree = Tree::create(scratch.join("tree"), context.limits)?;
    let kind = unpack::unpack(source, request, &mut tree)?;
    let content = content::hash(&tree.written);
    if request.content.as_ref().is_some_and(|known| *known != content) {
        let version = into.file_name().unwrap_or_default().display();
        return Err(Reason::VersionExists.because(format!(
            "version {version} exists with other content; give this build its own version"
        )));
    }

    // The root is put as deep in the release's folder as a version is, so that a venv's relative
    // links lead where they will later.
    let root = scratch.join("root");
    let found = layout::find_root(tree.finish()?, kind, &request.programs)?;
    fs::rename(found, &root).context("create", &root)?;
    shared.check_fetched(&root)?;
    layout::check_links(&root)?;
    venv::relocate(&root, &into)?;
    request.programs.iter().try_for_each(|program| program::check(&root, &into, program))?;

    let is_comparable = into.is_dir() && (request.content.is_some() || request.keeps_intact);
    let differing =
        is_comparable.then(|| compare::differences(&into, &root, &shared.paths)).transpose()?;
    shared.link_installed()?;
    let is_replaced = differing.as_ref().is_none_or(|paths| !paths.is_empty());
    if is_replaced {
        shared.link_fetched(&root)?;
        // Known content is repaired path by path, which keeps what tasks have built in the folder.
        match differing.filter(|_| request.content.is_some()) {
            Some(paths) => paths.iter().try_for_each(|path| {
                scratch::commit(&root.join(path), &into.join(path), &scratch)
            })?,
            None => scratch::commit(&root, &into, &scratch)?,
        }
    }
    Ok(Fetched { content: Some(content), is_replaced })
}
