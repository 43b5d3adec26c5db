//! Facilities that only Unix has. Their API uses file descriptors, and only the keeper's Unix
//! loop may call it.

pub mod fifo;
pub mod fork;
pub mod notify_socket;
pub mod paused;
pub mod pty;
pub mod reaper;
pub mod socket_activity;

pub use crate::sys::SignalEvents;
