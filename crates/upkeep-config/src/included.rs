//! Reads the top level of included configs, whose settings apply to the nodes that they declare.

use std::rc::Rc;

use crate::document::{Document, Table, Value};
use crate::keys::{self, Key, Section};
use crate::outline::NodeOutline;

/// The top-level keys that an included config may have, besides its nodes. `name` and `id` are
/// ignored, so that a config can be a project of its own in another checkout.
const ALLOWED: [&Key; 8] = [
    keys::INCLUDE,
    keys::ENV,
    keys::ENV_FILE,
    keys::INHERIT_ENV,
    keys::DEFAULT_TIMEZONE,
    keys::DEFAULT_TTY,
    keys::NAME,
    keys::ID,
];

/// Gives each node the top levels of the included configs that it is in.
pub(crate) fn assign<'a>(document: &Document<'a>, outlines: &mut [NodeOutline<'a>]) {
    let tops = Vec::from_iter(document.included.iter().map(|top| Rc::new(read(top))));
    for outline in outlines {
        let part = document.files.at(outline.table.value.position()).part;
        // Part 0 is the project's own config, which is not in `tops`.
        let enclosing = document.files.outwards_from(part).filter_map(|part| part.checked_sub(1));
        outline.included_tops = enclosing.map(|index| Rc::clone(&tops[index])).collect();
    }
}

fn read<'a>(top: &Value<'a>) -> Table<'a> {
    let entries = top.entries("").unwrap_or_default();
    let mut entries = Vec::from_iter(entries.iter().map(Value::in_folder_of_its_file));
    entries.retain(|entry| {
        let is_allowed = ALLOWED.iter().any(|key| key.name == entry.key);
        let is_for_project = !is_allowed && keys::is_in(Section::Top, entry.key);
        if is_for_project {
            let message = format!("an included config cannot have `{}`", entry.key);
            entry.error_at_key(message, "move it to the project's own upkeep.toml");
        }
        !is_for_project
    });
    Table::from_entries(top, entries, Section::Top)
}
