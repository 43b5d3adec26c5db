//! From the source of a release to a folder that can be run. It is internal, with no stable API.
//!
//! [`stage`] does all of its work in a scratch folder, and blocks:
//!
//! 1. `source` opens a folder or a file, or has `download` fetch one.
//! 2. `checksum` and `signature` check a file before anything parses it.
//! 3. `unpack` reads each kind of source into a `tree`, which keeps every entry inside.
//! 4. `layout` finds the release's root in that tree, and `program` checks what will be run.
//! 5. `place` syncs the root to disk, and then renames it.
//!
//! So it may be killed, or lose power, at any point: the version's folder is whole or absent.

mod checksum;
mod child;
mod download;
mod failure;
mod layout;
mod limits;
mod place;
mod program;
mod signature;
mod source;
#[cfg(test)]
mod tests;
mod tree;
mod unpack;

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use upkeep_core::upgrade::{Fault, Reason};
use upkeep_http::Lookup;

pub use crate::child::main as child_main;
use crate::{limits::Limits, place::Scratch, source::Source, tree::Tree};

/// What to stage, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    /// The absolute path of a folder, an archive or a single program, or the URL of a file.
    pub source: String,
    /// The file's hash in hex. With none, `SOURCE.sha256` is used if it is there.
    pub sha256: Option<String>,
    /// A minisign key. With one, `SOURCE.minisig` must be there, and a folder is refused.
    pub public_key: Option<String>,
    /// What must be there and able to load, relative to the release's root.
    pub programs: Vec<PathBuf>,
    /// The version's folder. One that is there is replaced.
    pub into: PathBuf,
    /// A folder on the same file system. It is emptied first, and removed at the end.
    pub scratch: PathBuf,
}

/// How far [`stage`] has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "step", rename_all = "kebab-case")]
pub enum Progress {
    /// A download goes on. This comes at its start, at its end, and a few times a second.
    Fetching {
        /// The bytes so far.
        done: u64,
        /// The bytes in all, if the server says.
        total: Option<u64>,
    },
    /// A request failed, and will be made again.
    Retrying {
        /// The number of the attempt that comes next, from 2.
        attempt: u32,
        /// What ended the last one.
        cause: String,
    },
    /// A hash or a signature is being checked.
    Verifying,
    /// The files are being written.
    Unpacking,
}

/// Fetches, verifies, unpacks and checks a release, and only then puts it at `order.into`.
///
/// The proxy, the root certificates, and the `PATH` and `LD_LIBRARY_PATH` that programs are checked
/// with come from this process's environment.
pub fn stage(order: &Order, progress: &mut dyn FnMut(Progress)) -> Result<(), Fault> {
    let variable = |name: &str| env::var(name).ok();
    stage_in(order, &mut Context { limits: Limits::STATED, variable: &variable, progress })
}

/// Checks that each program is under `root`, is executable, and can load here. None is run.
pub fn check_programs(root: &Path, programs: &[PathBuf]) -> Result<(), Fault> {
    programs.iter().try_for_each(|program| program::check(root, program))
}

/// What staging takes from its surroundings.
struct Context<'a> {
    limits: Limits,
    variable: Lookup<'a>,
    progress: &'a mut dyn FnMut(Progress),
}

fn stage_in(order: &Order, context: &mut Context<'_>) -> Result<(), Fault> {
    let scratch = Scratch::prepare(order)?;
    let source = Source::open(order, &scratch.join("download"), context)?;
    (context.progress)(Progress::Unpacking);
    let mut tree = Tree::create(scratch.join("tree"), context.limits)?;
    let packing = unpack::unpack(source, order, &mut tree)?;
    let root = layout::settle(tree.finish()?, packing, &order.programs)?;
    check_programs(&root, &order.programs)?;
    place::commit(&root, &order.into, &scratch)
}
