//! The entry point of `upkeep exec`, which launches a command exactly as the daemon would.

use std::ffi::OsString;
use std::io::ErrorKind;

use upkeep_core::{EnvLayers, ExpandError, SecretValues};
use upkeep_os::launch::LaunchStep;

use crate::launch_context::{ContextError, LaunchContext};
use crate::secrets::read_secrets;

#[derive(Debug, thiserror::Error)]
pub enum ExecError {
    #[error(transparent)]
    Unset(ExpandError),
    /// The node's user, release, secrets or stored settings cannot be used.
    #[error("{0}")]
    Setup(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotRunnable(String),
}

/// Replaces this process with `argv`, run with a node's environment, folder, user and limits.
pub fn exec(mut layers: EnvLayers, argv: Vec<OsString>) -> ExecError {
    layers.secrets = match read_own_secrets(&layers) {
        Ok(secrets) => secrets,
        Err(error) => return error,
    };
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

/// The user could print the secrets with `exec`, so an error may quote what a command printed.
fn read_own_secrets(layers: &EnvLayers) -> Result<SecretValues, ExecError> {
    read_secrets(&layers.secret_reads().map_err(ExecError::Unset)?).map_err(|error| {
        let quoted = error.stderr().lines().map(|line| format!("\n  │ {line}"));
        ExecError::Setup(format!("{error}{}", String::from_iter(quoted)))
    })
}
