//! A run's inbox: the gates and surfaces (messages from nodes) that wait for a person.
//!
//! The inbox itself is part of the run's state, so this module holds nothing.

pub mod messages;
pub mod prompts;
