//! The store, tested on real files and pipes.

#![allow(clippy::unwrap_used)]
#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "test code may assume Unix"
)]

mod journal;
mod journal_damage;
mod log;
mod log_damage;
#[cfg(target_os = "linux")]
mod log_kill;
mod small_files;
mod support;
