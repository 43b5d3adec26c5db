//! Turns another tool's config into the text of an `upkeep.toml`.
//!
//! There is one way through: an importer (`procfile`, `supervisord`, `pm2`, `compose`, `mcp`)
//! fills a `draft`, which is written out as TOML. `init` saves that text, and running the file
//! directly loads it, so the two cannot differ. Each line of the text remembers the line that it
//! came from, and upkeep-config's problems are moved there.
//!
//! An importer takes each setting that it knows out of a `tree`, and what is left over becomes a
//! warning, so none is dropped in silence. Like upkeep-config, it notes a refusal in the
//! `context` and goes on, so one pass finds them all. Values are `text`, in which a variable of
//! the caller stays a reference.
//!
//! The crate is internal to upkeep and has no stable API.

mod compose;
mod context;
mod conversion;
mod draft;
mod format;
mod mcp;
mod pm2;
mod procfile;
mod supervisord;
mod text;
mod tree;

pub use conversion::{Conversion, convert};
pub use format::{CLIENT_NAMES, Format, USUAL_NAMES};
pub use mcp::has_no_stdio_servers;
