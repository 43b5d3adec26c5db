//! Checks whether a release's program would start on this machine, without running it.
//!
//! A false rejection would block every upgrade, while a false pass costs only a rollback. So a
//! library or interpreter counts as found if it is anywhere inside the release: the service's own
//! environment may point to it.

mod elf;
mod loader;
mod mach_o;
mod script;

use std::path::{Path, PathBuf};
use std::{env::consts::OS, ffi::OsStr, fs::File, io::Read};

use upkeep_os::fs::MetadataExt;

use crate::{Reason, Result, error::ReasonExt, error::quote_path, tree};

/// How many bytes Linux reads to recognise a program's format.
const HEAD_LEN: u64 = 256;

pub fn check(root: &Path, program: &Path) -> Result<()> {
    let name = quote_path(program);
    let Some((root, path)) = locate(root, program) else {
        let elsewhere = program.file_name().and_then(|name| find(root, name));
        let hint = elsewhere.and_then(|path| Some(quote_path(path.strip_prefix(root).ok()?)));
        let hint = hint.map(|path| format!(", only {path}")).unwrap_or_default();
        let detail = format!("the release has no program {name}{hint}");
        return Err(Reason::MissingProgram.because(detail));
    };
    check_loadable(&root, &path)
        .map_err(|why| Reason::CannotLoad.because(format!("{name} cannot start here: {why}")))
}

/// Whether a file that starts with `head` is a script, or a binary for Linux or macOS.
pub fn has_program_magic(head: &[u8]) -> bool {
    head.starts_with(b"#!") || head.starts_with(elf::MAGIC) || mach_o::has_magic(head)
}

/// The canonical paths of `root` and of `program` inside it. The loader expands `$ORIGIN` from the
/// canonical path.
fn locate(root: &Path, program: &Path) -> Option<(PathBuf, PathBuf)> {
    let root = root.canonicalize().ok()?;
    let path = root.join(program).canonicalize().ok()?;
    (path.starts_with(&root) && path.is_file()).then_some((root, path))
}

/// The error is a clause that follows "PROGRAM cannot start here:".
fn check_loadable(root: &Path, path: &Path) -> Result<(), String> {
    if !is_executable(path) {
        return Err("it is not executable; run `chmod +x` on it before it is packed".into());
    }
    let read_error = |error| format!("it cannot be read: {error}");
    let (file, mut head) = (File::open(path).map_err(read_error)?, Vec::new());
    (&file).take(HEAD_LEN).read_to_end(&mut head).map_err(read_error)?;
    match &head[..] {
        [b'#', b'!', line @ ..] => script::check(root, line),
        _ if head.starts_with(elf::MAGIC) && OS == "macos" => Err("it is built for Linux".into()),
        _ if head.starts_with(elf::MAGIC) => match elf::interpreter(&file, &head)? {
            Some(interpreter) => loader::check(root, &interpreter, path),
            None => Ok(()),
        },
        _ if mach_o::has_magic(&head) && OS == "macos" => mach_o::check(&head),
        _ if mach_o::has_magic(&head) => Err("it is built for macOS".into()),
        [b'M', b'Z', ..] => Err("it is built for Windows".into()),
        _ => Err("it is neither a binary nor a script that starts with `#!`".into()),
    }
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.is_executable())
}

/// Finds a file called `name` anywhere under `root`.
fn find(root: &Path, name: &OsStr) -> Option<PathBuf> {
    let mut found = None;
    let _ = tree::walk(root, |path, _| {
        if path.file_name() == Some(name) && path.is_file() {
            found.get_or_insert_with(|| path.to_owned());
        }
        Ok(found.is_none())
    });
    found
}
