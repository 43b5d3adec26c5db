//! Finds the release's root folder in an unpacked tree, and checks that no symbolic link leads
//! outside that root.

use std::{
    ffi::OsString,
    fs,
    path::{Component, Path, PathBuf},
};

use crate::{
    Fault, Reason,
    failure::{Because, Trying, shown},
    tree::{self, confine, permit, refuse},
    unpack::Packing,
};

/// The number of symbolic links that Linux follows in one path.
const MOST_HOPS: u32 = 40;

/// Returns the release's root, with its permissions set and its links checked. A single top-level
/// folder is stripped, unless fewer of `programs` are found without it.
pub fn settle(tree: PathBuf, packing: Packing, programs: &[PathBuf]) -> Result<PathBuf, Fault> {
    let found =
        |root: &Path| programs.iter().filter(|program| root.join(program).is_file()).count();
    let root = match (only_folder(&tree)?, packing) {
        // A folder that the user named is most likely the root, so it wins a tie.
        (Some(inner), Packing::Folder) if found(&inner) <= found(&tree) => tree,
        (Some(inner), _) if found(&inner) >= found(&tree) => inner,
        _ => tree,
    };
    // An archive made from a `mktemp -d` folder has mode 700, which would lock out a service that
    // runs as another user.
    permit(&root, 0o755)?;
    tree::walk(&root, |path, kind| {
        if kind.is_symlink() {
            check_link(&root, path.strip_prefix(&root).unwrap_or(path))?;
        }
        Ok(true)
    })?;
    if packing == Packing::WithoutModes {
        let inside = programs.iter().filter_map(|program| Some(root.join(confine(program).ok()?)));
        inside.filter(|path| path.is_file()).try_for_each(|program| permit(&program, 0o755))?;
    }
    Ok(root)
}

/// The single top-level folder of `tree`, if there is nothing beside it but macOS metadata.
fn only_folder(tree: &Path) -> Result<Option<PathBuf>, Fault> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(tree).trying("read", tree)? {
        let entry = entry.trying("read", tree)?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !(name == "__MACOSX" || name == ".DS_Store" || name.starts_with("._")) {
            entries.push(entry);
        }
    }
    match &entries[..] {
        [] => Err(Reason::Archive.because("the source holds no files")),
        [only] if only.file_type().is_ok_and(|kind| kind.is_dir()) => Ok(Some(only.path())),
        _ => Ok(None),
    }
}

/// Resolves `link` step by step as the kernel would, and fails if any step goes above `root`.
fn check_link(root: &Path, link: &Path) -> Result<(), Fault> {
    let leads = |place: &str| {
        let target = shown(&fs::read_link(root.join(link)).unwrap_or_default());
        refuse(link, &format!("is a link to {target}, which leads {place}"))
    };
    let (mut at, mut hops) = (PathBuf::new(), 0);
    let mut ahead: Vec<OsString> = link.iter().rev().map(Into::into).collect();
    while let Some(part) = ahead.pop() {
        match Path::new(&part).components().next() {
            None | Some(Component::CurDir) => {}
            Some(Component::ParentDir) if at.pop() => {}
            Some(Component::Normal(name)) => match fs::read_link(root.join(&at).join(name)) {
                Ok(_) if hops == MOST_HOPS => return Err(leads("round in a loop")),
                Ok(target) => {
                    hops += 1;
                    ahead.extend(target.iter().rev().map(Into::into));
                }
                // The path cannot be inspected, and might be a link.
                Err(error) if error.kind() == std::io::ErrorKind::InvalidFilename => {
                    return Err(leads("to a path that is too long"));
                }
                // A missing component may be created later, so treat it as a folder.
                Err(_) => at.push(name),
            },
            Some(_) => return Err(leads("outside the release")),
        }
    }
    Ok(())
}
