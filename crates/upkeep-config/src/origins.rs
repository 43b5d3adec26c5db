//! Says which file and line each value of a project's merged config comes from, for `upkeep check`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::document::{self, Value};
use crate::files::Selection;
use crate::problem::Error;

#[derive(Debug, Default)]
pub struct Origins {
    /// The project's own config, its overrides, and then each included config with its override.
    pub files: Vec<String>,
    pub values: Vec<Origin>,
}

/// Where a value is set. The value itself is left out, because it may be secret.
#[derive(Debug, Serialize)]
pub struct Origin {
    /// A dotted key, such as `service.api.port`. A list counts as one value.
    pub key: String,
    pub file: String,
    pub line: usize,
}

/// The values that count once `overrides` and the local overrides have been merged.
pub fn origins(file: &Path, overrides: &[PathBuf]) -> Result<Origins, Error> {
    document::read_project(Selection::on_disk(file, overrides), |document| {
        let mut finder = Finder::default();
        for top in [&document.root].into_iter().chain(&document.included) {
            finder.add_entries(top, "");
        }
        let files = document.files.all.iter().map(|file| file.source.name.clone()).collect();
        Origins { files, values: finder.found }
    })
}

#[derive(Default)]
struct Finder {
    found: Vec<Origin>,
    /// The offsets of each file's newlines, by the position of the file's start. Counting lines
    /// anew for each value would take quadratic time.
    newlines: HashMap<usize, Vec<usize>>,
}

impl Finder {
    fn add_entries(&mut self, table: &Value<'_>, prefix: &str) {
        for entry in table.entries("").unwrap_or_default() {
            let key = format!("{prefix}{}", quoted(entry.key));
            if entry.raw.as_table().is_some_and(|table| !table.is_empty()) {
                self.add_entries(&entry, &format!("{key}."));
                continue;
            }
            let span = entry.key_span();
            let find = || span.source.text.match_indices('\n').map(|(offset, _)| offset).collect();
            let newlines = self.newlines.entry(span.source.start).or_insert_with(find);
            let line = newlines.partition_point(|newline| *newline < span.range.start) + 1;
            self.found.push(Origin { key, file: span.source.name.clone(), line });
        }
    }
}

fn quoted(key: &str) -> String {
    let is_bare = key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if is_bare { key.into() } else { format!("{key:?}") }
}
