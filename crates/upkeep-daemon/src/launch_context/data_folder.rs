//! Prepares the folder that a process gets as `UPKEEP_DATA`, just before the process is launched.

use std::ffi::OsStr;
use std::path::Path;

use upkeep_core::data_folder::VARIABLE;
use upkeep_core::mentioned_variables;
use upkeep_store::{FileError, data_folders};

use super::{ContextError, LaunchContext};

impl LaunchContext {
    /// Creates the node's data folder, and gives it to the node's user.
    ///
    /// A node that does not mention the folder is never kept from starting by it. Such a node still
    /// gets a folder for its scripts if it `is_in_config`, and runs as the daemon's user.
    pub fn create_data_folder(&self, is_in_config: bool) -> Result<(), ContextError> {
        let path = |name| self.env.env.get(name).map(Path::new);
        let Some((home, folder)) = path("UPKEEP_HOME").zip(path(VARIABLE)) else { return Ok(()) };
        let other_user = self.account.as_ref().filter(|account| !account.is_current());
        if !self.mentions_data_folder(folder) {
            if is_in_config && other_user.is_none() {
                let _ = data_folders::create(folder);
            }
            return Ok(());
        }
        let explain =
            |error: FileError| ContextError::Spec(format!("it has no {VARIABLE}: {error}"));
        let Some(account) = other_user else {
            return data_folders::create(folder).map_err(explain);
        };
        if let Some(parent) = data_folders::closed_parent(account, home) {
            let (user, parent) = (&account.name, parent.display());
            return Err(ContextError::Spec(format!(
                "the user {user} cannot enter {parent}, which holds its {VARIABLE}; run \
                 `chmod o+x {parent}`, or move UPKEEP_HOME out of that folder"
            )));
        }
        data_folders::create_for(account, home, folder).map_err(explain)
    }

    /// Whether the node's own keys name the variable, or another of its variables has the path.
    fn mentions_data_folder(&self, folder: &Path) -> bool {
        let folder = folder.to_string_lossy();
        let has_path = |(name, value): (&OsStr, &OsStr)| {
            name != VARIABLE && value.to_string_lossy().contains(&*folder)
        };
        self.spec.texts().into_iter().flat_map(mentioned_variables).any(|name| name == VARIABLE)
            || self.env.env.iter().any(has_path)
    }
}
