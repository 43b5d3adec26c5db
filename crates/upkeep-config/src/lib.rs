//! Reads `upkeep.toml` into a [`Plan`](upkeep_core::Plan), or reports everything that is wrong with it.
//!
//! `source` decodes a file, and `document` parses it into TOML values that know their position.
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
mod graph;
mod keys;
mod load;
mod node;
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
pub use load::{Portable, load, load_portable, load_text, read_text};
pub use pasted::{Pasted, help_for_line, pasted_in_commands, pasted_in_env_files};
pub use problem::{Error, Problem};
pub use project::{FILE_NAME, find, folder_project, identify, resolve};
pub use schema::schema;
pub use source::{ReadError, read as read_file};
