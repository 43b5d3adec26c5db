//! The entry point of `upkeep exec`, which launches a command exactly as the daemon would.

use std::ffi::OsString;
use std::io::ErrorKind;

use upkeep_core::{EnvLayers, ExpandError};
use upkeep_os::launch::LaunchStep;

use crate::launch_context::{ContextError, LaunchContext};

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error(transparent)]
    Unset(ExpandError),
    /// The node's user, release or stored settings cannot be used.
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotRunnable(String),
}

/// Replaces this process with `argv`, run with a node's environment, folder, user and limits.
pub fn exec(layers: EnvLayers, argv: Vec<OsString>) -> ExecError {
    let context = match LaunchContext::new(layers) {
        Ok(context) => context,
        Err(ContextError::Unset(unset)) => return ExecError::Unset(unset),
        Err(error) => return ExecError::Setup(error.to_string()),
    };
    let is_in_config = true;
    if let Err(error) = context.create_data_folder(is_in_config) {
        return ExecError::Setup(error.to_string());
    }
    let program = argv.first().cloned().unwrap_or_default();
    let mut launch = context.launch_argv(argv);
    // The command uses this terminal, and not the terminal that the node was started from.
    launch.env.extend(std::env::var_os("TERM").map(|term| ("TERM".into(), term)));
    let error = launch.replace_current_process();
    let message = context.explain_program(&error, &program, &program.to_string_lossy());
    match (&error.step, error.kind()) {
        (LaunchStep::Exec, ErrorKind::NotFound) => ExecError::NotFound(message),
        _ => ExecError::NotRunnable(message),
    }
}
