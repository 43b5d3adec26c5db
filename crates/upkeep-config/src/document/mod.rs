//! Parses TOML into values and tables that know their position, and report their own problems.

mod merge;
mod other_files;
mod parse;
mod project;
mod size;
mod table;
mod value;

pub use other_files::read_toml;
pub(crate) use parse::{decode_text, parse, parse_and_read, parse_top_level_key};
pub(crate) use project::{Document, read_project};
pub(crate) use size::check_toml_size;
pub use table::TODO_KEY;
pub(crate) use table::{Parse, Table};
pub(crate) use value::MAX_STRING_BYTES;
pub use value::Value;
