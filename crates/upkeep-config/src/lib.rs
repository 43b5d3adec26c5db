//! Reads `upkeep.toml` into a [`Plan`](upkeep_core::Plan), or says all that is wrong with it.
//!
//! `document` turns a file into TOML values that remember their place. Reading a value either
//! gives what was asked for, or notes a problem in the report (`problem`) and gives `None`. The
//! reader then goes on with a default, so one pass finds every problem; a plan is handed out
//! only if the report is empty.
//!
//! [`load`] first outlines each node, since any node may use the port of any other. It then reads
//! each in full (`node`), trying its templates in the variables that it will have (`env`).
//! `graph` checks what holds between nodes.
//!
//! The crate is internal to upkeep and has no stable API.

mod ad_hoc;
mod alert;
mod describe;
mod document;
mod edits;
mod env;
mod graph;
mod load;
mod node;
mod problem;
mod project;
mod prune;
mod release;
mod schema;

pub use ad_hoc::{ad_hoc, ad_hoc_server, ad_hoc_task};
pub use describe::describe;
pub use document::{Value, read_toml};
pub use edits::edits;
pub use load::{load, load_text, read_text};
pub use problem::{Error, Problem};
pub use project::{FILE_NAME, find, folder_project, identify, resolve};
pub use schema::schema;
