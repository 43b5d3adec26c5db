//! The files that a task's `inputs` and `outputs` cover.

use std::path::Path;

use upkeep_core::Spec;
use upkeep_store::Home;

use crate::error::{Error, Result};
use crate::filter::{Globs, PathFilter};
use crate::listing::{FollowLinks, ListedFile, Listing};

#[derive(Clone)]
pub struct TaskFiles {
    pub(crate) inputs: Globs,
    pub(crate) outputs: Globs,
}

impl TaskFiles {
    /// `spec` has the task's globs, and `project_dir` is the folder of the project's config.
    pub fn new(home: &Home, project_dir: &Path, spec: &Spec) -> Self {
        let globs = |patterns: &[String]| Globs {
            base: spec.base_dir(project_dir),
            patterns: patterns.into(),
            // One task's generated files, which Git ignores, are often another task's inputs.
            includes_gitignored: true,
            home: home.path().into(),
        };
        Self { inputs: globs(&spec.inputs), outputs: globs(&spec.outputs) }
    }

    /// A file that is also an output is left out, since the task itself changes that file.
    pub(crate) fn list_inputs(&self) -> Result<Listing> {
        let mut listing = list(&self.inputs, FollowLinks::All)?;
        if !self.outputs.patterns.is_empty() {
            let outputs = PathFilter::new(&self.outputs)?;
            listing.files.retain(|file| !outputs.matches(file.path(), false));
        }
        Ok(listing)
    }

    /// A link among the outputs is what the task made, and the file behind that link is not.
    pub(crate) fn list_outputs(&self) -> Result<Listing> {
        list(&self.outputs, FollowLinks::Named)
    }

    /// A path as the config would name it.
    pub(crate) fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.inputs.base).unwrap_or(path)
    }
}

/// Fails unless each glob matches a file.
fn list(globs: &Globs, follow: FollowLinks) -> Result<Listing> {
    let filter = PathFilter::new(globs)?;
    let listing = Listing::of(&filter, follow, &mut |_| {})?;
    match filter.first_unmatched(listing.files.iter().map(ListedFile::path)) {
        Some(glob) => Err(Error::Unmatched(glob.into())),
        None => Ok(listing),
    }
}
