//! A run's inbox: the gates and surfaces (messages from nodes) that wait for a person.
//!
//! The inbox is stored in the run's state. [`messages`] handles the commands that write to it, and
//! [`prompts`] adds and withdraws its items.

pub mod messages;
pub mod prompts;
