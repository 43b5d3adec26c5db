//! What a project's key says about its folder and its name.
//!
//! The key is `id:ID` if the config has an `id`, and otherwise `file:PATH`.

use std::path::Path;

use upkeep_core::{Project, RunId};

/// The folder of a project's config or, with no config, the folder that it was started in.
pub fn folder(project: &Project) -> Option<&Path> {
    project.file.as_deref().or_else(|| key_path(&project.key))?.parent()
}

/// The real path that the config had when the project was first started, unless it has an `id`.
pub fn key_path(key: &str) -> Option<&Path> {
    key.strip_prefix("file:").map(Path::new)
}

/// A project that is named after its folder keeps the name of the folder that it started in.
pub(super) fn stable_name(key: &str, real: &Path, name: RunId) -> RunId {
    match key_path(key) {
        Some(first) if name == default_name(real) => default_name(first),
        _ => name,
    }
}

pub(super) fn default_name(file: &Path) -> RunId {
    let folder = file.parent().and_then(Path::file_name).unwrap_or_default();
    RunId::sanitized(&folder.to_string_lossy())
}
