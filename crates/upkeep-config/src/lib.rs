//! Reads `upkeep.toml` into a [`Plan`](upkeep_core::Plan), or reports everything that is wrong with it.
//!
//! `files` finds a project's files, `source` decodes each, and `document` parses and merges them
//! into TOML values that know their file and position.
//! `keys` is the one table of config keys, through which every value is looked up. Reading a value
//! either returns it, or records a `problem` and returns `None`. The reader then continues with a
//! default, so one pass finds every problem. A plan is returned only if there were none.
//!
//! [`load`] makes two passes over the nodes, because any node may use the port of any other. The
//! first reads an `outline` of each, which `graph` checks against the others. The second reads each
//! `node` in full, and checks its templates against the variables that it will have (`env`).
//!
//! The crate is internal to upkeep and has no stable API.

mod ad_hoc;
mod alert;
mod describe;
mod document;
mod edits;
mod endpoints;
mod env;
mod files;
mod graph;
mod included;
mod keys;
mod load;
mod node;
mod origins;
mod outline;
mod pasted;
mod problem;
mod project;
mod prune;
mod release;
mod schema;
mod size_limit;
mod source;

pub use ad_hoc::{ad_hoc, ad_hoc_server, ad_hoc_task};
pub use describe::describe;
pub use document::{TODO_KEY, Value, read_toml};
pub use edits::edits;
pub use env::{EnvFileContents, foreman_assignment, read_env_files};
pub use files::{LOCAL_FILE_NAME, including_config};
pub use load::{
    Portable, load, load_portable, load_text, load_texts, load_with_overrides, read_text,
};
pub use origins::{Origin, Origins, origins};
pub use pasted::{Pasted, help_for_line, pasted_in_commands, pasted_in_env_files};
pub use problem::{Error, Problem};
pub use project::{FILE_NAME, find, folder_project, identify, identify_portable, resolve};
pub use schema::schema;
pub use source::{ReadError, read as read_file};
