//! The keeper, the fork server and the job runner as Unix runs them.

mod errand;
mod keeper;
pub(crate) mod template;
mod tree;
pub(crate) mod watchdog;
