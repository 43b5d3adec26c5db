//! The user's files as upkeep sees them: which of them a glob matches, and whether they have changed.
//!
//! A [`PathFilter`] says what a list of globs covers. [`TaskFiles`] lists a task's `inputs` and
//! `outputs`, and a `fingerprint` sums a listing up. [`TaskCache`] stores the fingerprints of a task's
//! last success, so that the task need not run again. [`InputWatcher`] waits for an input to change.
//!
//! All of this blocks on the disk, so the daemon calls it on other threads. Whatever cannot be known
//! counts as a change: running a task again costs time, but a wrong hit is a wrong result.
//!
//! This crate is internal to upkeep and has no stable API.

mod cache;
mod digest;
mod error;
mod filter;
mod fingerprint;
mod input_watcher;
mod listing;
mod task_files;

pub use cache::{Attempt, RecordDir, TaskCache, remove_unused_results};
pub use digest::Digest;
pub use error::Error;
pub use filter::{Globs, PathFilter};
pub use input_watcher::InputWatcher;
pub use task_files::TaskFiles;
