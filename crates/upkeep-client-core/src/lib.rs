//! The implementation of `upkeep-client`, and what upkeep's own commands need beyond that API.
//!
//! A [`Client`] is a handle to a home, and a [`Run`] is a handle to a run in that home.
//!
//! - Readers (`status`, `events`, `logs`, `wait`, `watch`) replay the run's journal themselves, and
//!   start no daemon. [`liveness`] checks the journal against the process table.
//! - [`commands`] go to the [`daemon`], which is started if necessary. A [`Pending`] then follows
//!   the journal until the result is there.
//! - [`project`] finds the run that a config belongs to.
//!
//! # What is stable
//!
//! `upkeep-client` re-exports some of these types, so **a `pub` method or field of such a type is a
//! promise to users**. What only upkeep needs is a free function, a type of its own, or a method of
//! an `*Ext` trait, none of which `upkeep-client` exports.

#![warn(missing_docs)]

mod client;
pub mod commands;
#[allow(missing_docs, reason = "not part of upkeep-client")]
pub mod console;
pub mod daemon;
mod error;
mod events;
mod follower;
pub mod forwarder;
#[allow(missing_docs, reason = "not part of upkeep-client")]
pub mod hosting;
pub mod liveness;
mod logs;
#[allow(missing_docs, reason = "not part of upkeep-client")]
pub mod project;
#[allow(missing_docs, reason = "not part of upkeep-client")]
pub mod release_upgrade;
pub mod restore;
mod run;
#[allow(missing_docs, reason = "not part of upkeep-client")]
mod run_guard;
mod status;
mod surfaces;
pub mod tasks;
pub mod traffic;
mod wait;
mod watch;

pub use client::{Client, ClientExt, Principal};
pub use commands::{Goal, NodeReport, Pending, Report};
pub use daemon::DaemonStatus;
pub use error::{Error, ErrorExt, ErrorKind, Result};
pub use events::{Events, Since};
pub use logs::{
    LatestRuns, LogCursor, LogCursorExt, LogEntry, LogLine, LogStart, Logs, LogsExt, ProcessEnd,
    Stream,
};
pub use run::{Run, RunExt, current_runs, standing_run};
pub use run_guard::RunGuard;
pub use status::status_with;
pub use surfaces::{NO_GATES_VARIABLE, Question, await_answer, record_fleet_event};
pub use tasks::{CrashedService, MAX_BATCH, Overview, RunOptions, Summary, TaskReport};
pub use wait::{Until, Waited};
pub use watch::{
    Condition, Ending, Failed, Frame, Heartbeat, Return, Standstill, Unread, UnreadKind,
    WATCHED_KINDS, Watch, WatchOptions,
};

/// The wall-clock time.
pub fn now() -> upkeep_core::Timestamp {
    std::time::SystemTime::now().into()
}
