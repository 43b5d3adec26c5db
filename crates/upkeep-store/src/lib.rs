//! Everything that upkeep keeps on disk: journals, logs, private files and small records.
//!
//! [`Home`] gives the paths. Each file has one writer and any number of readers, and readers take
//! no lock. A small file is replaced whole ([`atomic`]). A large file only grows, and is addressed
//! by offsets that stay valid when its older parts are deleted ([`journal`], [`log`]). A writer may
//! be killed between any two system calls, and the next writer recovers.
//!
//! *Durable* means synced, so that a power cut cannot undo it.
//!
//! This crate is internal to upkeep and has no stable API.

pub mod alerts;
pub mod atomic;
pub mod config_paths;
pub mod daemon_lock;
pub mod daemon_log;
pub mod daemon_state;
pub mod daemon_upgrade;
pub mod data_folders;
pub mod discard;
mod error;
pub mod files;
pub mod forwarding;
pub mod gateway;
pub mod home;
pub mod installation;
pub mod journal;
pub mod json;
pub mod log;
pub mod origin;
pub mod pending_alarms;
pub mod projects;
pub mod prune_policy;
pub mod release_dir;
pub mod secrets;
pub mod side_files;
pub mod spare_inodes;
pub mod task_runs;

pub use error::{FileError, IoContext};
pub use home::{Home, RunDir};
