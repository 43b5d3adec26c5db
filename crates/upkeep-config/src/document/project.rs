//! Parses all of a project's files, and presents them to the readers as one config.

use std::rc::Rc;

use toml::de::DeValue;

use super::merge::merge;
use super::parse::{check_size, parse_or_report};
use super::value::Value;
use crate::files::{self, Files, Selection};
use crate::keys;
use crate::problem::{Diagnostics, Error};

/// A project's merged files. A *part* is the project's own config, or a config that it includes.
pub(crate) struct Document<'a> {
    pub files: &'a Files,
    /// The top level of the project's own config, with the nodes of all parts.
    pub root: Value<'a>,
    /// The top level of each included part, from part 1 on, without its nodes.
    pub included: Vec<Value<'a>>,
}

/// Passes a project's merged files to `read`. Fails if the files or `read` have any problem.
pub(crate) fn read_project<T>(
    selection: Selection<'_>,
    read: impl FnOnce(&Document<'_>) -> T,
) -> Result<T, Error> {
    let diagnostics = Diagnostics::default();
    let files = files::collect(selection, &diagnostics)?;
    let sources = Vec::from_iter(files.all.iter().map(|file| Rc::clone(&file.source)));
    check_size(&sources)?;
    let texts = files.all.iter().filter(|file| diagnostics.check_encoding(&file.source));
    let parsed = texts.map(|file| (file, parse_or_report(&file.source, &diagnostics))).collect();
    // What is missing from a broken or unread file would cause false problems in the others.
    diagnostics.finish()?;

    let parts: Vec<DeValue<'_>> = merge(&files, parsed, &diagnostics);
    let mut tops = parts.iter().map(|top| Value::root(&sources, &diagnostics, top));
    let root = tops.next().ok_or_else(|| Error::new("the project has no config", ""))?;
    reject_include_tables(tops.clone().chain([root.clone()]));
    let result = read(&Document { files: &files, root, included: tops.collect() });
    diagnostics.finish()?;
    Ok(result)
}

/// `[include]` and `[[include]]` are table headers, and includes are looked for only above those.
fn reject_include_tables<'a>(tops: impl Iterator<Item = Value<'a>>) {
    let entries = tops.flat_map(|top| top.entries("").unwrap_or_default());
    for include in entries.filter(|entry| entry.key == keys::INCLUDE.name) {
        if include.items().iter().any(|item| item.raw.is_table()) {
            let help = "write `include = [\"apps/*/upkeep.toml\"]` above the first [table]";
            include.error_at_key("`include` must be a list of paths, not a table", help);
        }
    }
}
