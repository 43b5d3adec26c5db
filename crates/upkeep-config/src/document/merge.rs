//! Merges a project's files into one tree of TOML values, each of which still knows its file.
//!
//! A *part* is the project's own config, or a config that it includes. An *override* is merged over
//! a part. The ranges in the tree are positions, which run on from one file to the next (see
//! [`SourceFile::start`](crate::source::SourceFile::start)).

use std::cmp::Reverse;
use std::mem;
use std::ops::Range;

use toml::Spanned;
use toml::de::{DeArray, DeString, DeTable, DeValue};

use crate::files::{ConfigFile, Files, Role};
use crate::keys;
use crate::problem::Diagnostics;
use crate::source::Span;

type Name<'a> = Spanned<DeString<'a>>;
type Item<'a> = Spanned<DeValue<'a>>;

/// The top-level tables whose entries are nodes. All parts share them.
const NODE_TABLES: [&str; 4] =
    [keys::SERVICE.name, keys::TASK.name, keys::GATE.name, keys::MCP.name];

/// What a command must know of a project before it can find the project's named overrides.
const IDENTITY_KEYS: [&str; 3] = [keys::NAME.name, keys::ID.name, keys::BOOT.name];

const PROBE_KEYS: [&str; 6] = [
    keys::PROBE_TCP.name,
    keys::PROBE_HTTP.name,
    keys::PROBE_EXEC.name,
    keys::PROBE_OUTPUT.name,
    keys::PROBE_AFTER.name,
    keys::PROBE_NOTIFY.name,
];

/// Takes each file with its parsed text, and returns the top level of each part. That of the
/// project's own config has the nodes of all parts.
pub(super) fn merge<'a>(
    files: &Files,
    mut parsed: Vec<(&ConfigFile, DeTable<'a>)>,
    diagnostics: &Diagnostics,
) -> Vec<DeValue<'a>> {
    // The parts come first, and then the overrides from the innermost part outwards.
    parsed.sort_by_key(|(file, _)| (file.role != Role::Part).then_some(Reverse(file.part)));
    let mut parts = vec![DeTable::new(); files.including_parts.len()];
    for (file, table) in parsed {
        let merger = Merger { files, file, diagnostics };
        for (key, value) in shift_table(table, file.source.start) {
            let name: &str = key.get_ref();
            if file.role == Role::NamedOverride && IDENTITY_KEYS.contains(&name) {
                let message = format!("only the first `--file` can set `{name}`");
                diagnostics.add(merger.span(key.span()), message, "move it to that file");
            } else if NODE_TABLES.contains(&name) {
                merger.add_nodes(&mut parts[0], key, value);
            } else {
                merge_entry(&mut parts[file.part], "", key, value);
            }
        }
    }
    parts.into_iter().map(DeValue::Table).collect()
}

/// Adds the nodes of one file.
struct Merger<'a> {
    files: &'a Files,
    file: &'a ConfigFile,
    diagnostics: &'a Diagnostics,
}

impl Merger<'_> {
    fn add_nodes<'a>(&self, top: &mut DeTable<'a>, kind: Name<'a>, nodes: Item<'a>) {
        let Some(known) = top.get_mut(&kind).filter(|_| nodes.get_ref().is_table()) else {
            top.insert(kind, nodes);
            return;
        };
        // A value that is not a table stays in the tree, so that its reader reports it.
        let (DeValue::Table(known), DeValue::Table(nodes)) = (known.get_mut(), nodes.into_inner())
        else {
            return;
        };
        for (name, node) in nodes {
            match known.get_key_value(&name).map(|(first, _)| first.span()) {
                Some(first) if !self.may_override(first.start) => {
                    let (name_span, place) = (self.span(name.span()), self.span(first).place());
                    let (kind, name) = (kind.get_ref(), name.get_ref());
                    let message =
                        format!("the {kind} `{name}` is declared twice, first at {place}");
                    let help = "rename one: names are unique among all of a project's files";
                    self.diagnostics.add(name_span, message, help);
                }
                _ => merge_entry(known, kind.get_ref(), name, node),
            }
        }
    }

    /// An override can change the nodes of its part, and of the parts which that includes.
    fn may_override(&self, declared_at: usize) -> bool {
        let mut enclosing = self.files.outwards_from(self.files.at(declared_at).part);
        self.file.role != Role::Part && enclosing.any(|part| part == self.file.part)
    }

    fn span(&self, positions: Range<usize>) -> Span {
        self.files.at(positions.start).source.span_at(positions)
    }
}

/// Merges a table into the table that it overrides. Any other value replaces the earlier one.
/// `parent` is the key of `table`.
fn merge_entry<'a>(table: &mut DeTable<'a>, parent: &str, key: Name<'a>, value: Item<'a>) {
    let name: &str = key.get_ref();
    if let Some(DeValue::Table(old)) = table.get_mut(&key).map(Spanned::get_mut)
        && value.get_ref().as_table().is_some_and(|new| !is_other_choice(parent, name, old, new))
    {
        if let DeValue::Table(new) = value.into_inner() {
            new.into_iter().for_each(|(key, value)| merge_entry(old, name, key, value));
        }
        return;
    }
    // The earlier key is removed too, so that problems are reported in the overriding file.
    table.remove(&key);
    table.insert(key, value);
}

/// Whether the tables are alternatives, whose keys would be invalid together: two kinds of probe,
/// two sources of a variable, or two destinations of a log.
fn is_other_choice(parent: &str, key: &str, old: &DeTable<'_>, new: &DeTable<'_>) -> bool {
    let probe = |table: &DeTable<'_>| PROBE_KEYS.into_iter().find(|key| table.contains_key(*key));
    let is_probe = key == keys::READY.name || key == keys::HEALTH.name;
    let is_other_probe = probe(old).zip(probe(new)).is_some_and(|(old, new)| old != new);
    // Below a node that is named `env`, the key is a setting and not a variable.
    let is_variable = parent == keys::ENV.name && !keys::is_known(key);
    let is_destination = parent == keys::LOG.name && key == keys::LOG_FORWARD.name;
    is_probe && is_other_probe || is_variable || is_destination
}

/// Turns the offsets in one file's table into positions. The parser limits the depth of recursion.
pub(super) fn shift_table(table: DeTable<'_>, start: usize) -> DeTable<'_> {
    if start == 0 {
        return table;
    }
    let entries = table.into_iter();
    entries.map(|(key, value)| (shift(key, start), shift_item(value, start))).collect()
}

fn shift_item(mut item: Item<'_>, start: usize) -> Item<'_> {
    match item.get_mut() {
        DeValue::Table(table) => *table = shift_table(mem::take(table), start),
        DeValue::Array(items) => {
            let unshifted = mem::replace(items, DeArray::new()).into_iter();
            *items = unshifted.map(|item| shift_item(item, start)).collect();
        }
        _ => {}
    }
    shift(item, start)
}

fn shift<T>(spanned: Spanned<T>, start: usize) -> Spanned<T> {
    let offsets = spanned.span();
    Spanned::new(start + offsets.start..start + offsets.end, spanned.into_inner())
}
