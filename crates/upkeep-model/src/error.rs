//! The error of a command that the model rejects.

use upkeep_core::{NodeName, UnknownNode};

pub(crate) type Result<T, E = CommandError> = std::result::Result<T, E>;

/// Why a command was rejected. A rejected command has changed nothing.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Unknown(#[from] UnknownNode),
    #[error(
        "`{0}` is already defined in the config\n\
         help: choose another name, or start it with no command"
    )]
    Declared(NodeName),
    #[error(
        "`{0}` is already running with other settings\n\
         help: `upkeep stop {0}` first, or choose another name"
    )]
    NameTaken(NodeName),
    #[error("`{0}` is a service, and only tasks and gates can be run\nhelp: `upkeep start {0}`")]
    NotATask(NodeName),
    #[error("this is a project's standing run, and not a task run\nhelp: `upkeep down` stops it")]
    NotATaskRun,
    #[error("this is a task run\nhelp: `upkeep edit` retries, cancels and requeues its nodes")]
    NotAStandingRun,
    /// A reason that callers only show to the user.
    #[error("{0}")]
    Other(String),
}
