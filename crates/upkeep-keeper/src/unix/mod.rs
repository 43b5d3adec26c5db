//! The keeper, the fork server and the job runner as Unix runs them.

pub(crate) mod fork_server;
mod job_runner;
mod keeper;
mod tree;
pub(crate) mod watchdog;
