//! The files that a repeated `--file` merges over a project's config.

use std::path::{Path, PathBuf};

use upkeep_client_core::project::absolute_keeping_links;
use upkeep_import::Format;

use crate::CliError;
use crate::import::display_path;

/// The paths under which a later command, in any folder, finds the overrides of `config` again.
/// Links are kept, so that an override behind a link such as `current` follows a deploy.
pub(super) fn resolve(config: &Path, named: &[PathBuf]) -> Result<Vec<PathBuf>, CliError> {
    let mut all = [config].into_iter().chain(named.iter().map(PathBuf::as_path));
    if let Some(foreign) = all.find(|file| Format::detect(file).is_some()) {
        return Err(CliError::refused(format!(
            "only upkeep's own configs can be merged, and {} is another tool's\n\
             help: name one file, or convert this one with `upkeep init`",
            display_path(foreign)
        )));
    }
    let absolute = |file: &PathBuf| {
        absolute_keeping_links(file).ok_or_else(|| {
            CliError::refused(format!(
                "a later command could not find {} again\n\
                 help: name a regular file whose path is UTF-8",
                display_path(file)
            ))
        })
    };
    named.iter().map(absolute).collect()
}
