//! The commands that need no [plan](crate::plan). Each is a function that reads the run's state and
//! records events.

pub mod adopt;
pub mod file_changes;
pub mod mcp;
pub mod restore;
