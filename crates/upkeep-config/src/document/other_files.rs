//! Lets other crates read their own TOML files, such as `hub.toml`, with the same diagnostics.

use std::path::Path;

use super::parse::{decode_text, parse_and_read};
use super::value::Value;
use crate::problem::Error;

/// Parses a file's bytes, and passes its top level to `read`. Fails if `read` reports any problem.
pub fn read_toml<T>(
    file: &Path,
    bytes: &[u8],
    read: impl FnOnce(Value<'_>) -> T,
) -> Result<T, Error> {
    parse_and_read(&decode_text(file, bytes)?, read)
}

impl Value<'_> {
    /// The values of a table's `keys`, in that order. Any other key is reported.
    pub fn fields<const N: usize>(&self, keys: [&str; N]) -> [Option<Self>; N] {
        let entries = self.entries(&format!("{} = {{ … }}", self.key)).unwrap_or_default();
        for unknown in entries.iter().filter(|entry| !keys.contains(&entry.key)) {
            let help = self.diagnostics.suggest(unknown.key, keys);
            let help = help.unwrap_or_else(|| format!("the keys here are {}", keys.join(", ")));
            unknown.error_at_key(format!("unknown key `{}`", unknown.key), help);
        }
        keys.map(|key| entries.iter().find(|entry| entry.key == key).cloned())
    }

    /// The items of a list of strings. Unlike [`Self::items`], this reports a single value.
    pub fn list(&self) -> Vec<Self> {
        if self.raw.is_array() {
            return self.items();
        }
        self.type_error("an array of strings", "put it in `[ ]`").unwrap_or_default()
    }
}
