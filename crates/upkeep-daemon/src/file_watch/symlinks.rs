//! The symbolic links that a path passes through.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

/// As many as Linux follows in one path.
const MAX_LINKS: usize = 40;

/// Each link that is followed to reach an absolute path, with its target as it is written. Links
/// in those targets count too.
pub(super) fn symlinks_in(path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (mut links, mut resolved, mut rest) = (Vec::new(), PathBuf::new(), path.to_owned());
    while links.len() < MAX_LINKS {
        let mut parts = rest.components();
        match parts.next() {
            None => break,
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(part) => resolved.push(part),
        }
        rest = parts.as_path().into();
        if let Ok(target) = fs::read_link(&resolved) {
            rest = target.join(rest);
            links.push((resolved.clone(), target));
            resolved.pop();
        }
    }
    links
}
