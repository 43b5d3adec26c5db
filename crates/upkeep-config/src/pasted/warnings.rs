//! Warnings about characters that come with pasted text, such as curly quotes and no-break spaces.
//! They are not errors, because the file is valid and the character may be meant.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use upkeep_core::{Environment, Plan};

use super::Pasted;
use crate::files::{self, Selection};
use crate::load::read_text;
use crate::problem::{Diagnostics, Problem};
use crate::source::{MAX_CONFIG_BYTES, SourceFile};

const COMMAND_KEYS: [&str; 4] = ["run", "exec", "before_stop", "after_ready"];

/// The most warnings for one file.
const MAX_WARNINGS: usize = 100;

/// Checks the commands in all the files of a project that has been loaded.
pub fn pasted_in_commands(file: &Path, overrides: &[PathBuf]) -> Vec<Problem> {
    let files = files::collect(Selection::on_disk(file, overrides), &Diagnostics::default());
    let files = files.unwrap_or_default().all;
    let suspects = files.iter().filter(|file| !file.source.text.is_ascii());
    suspects.flat_map(|file| in_commands(&file.source)).collect()
}

fn in_commands(SourceFile { name, text, .. }: &SourceFile) -> Vec<Problem> {
    let mut found = BTreeMap::new();
    if let Ok(root) = DeTable::parse(text) {
        for (key, value) in root.get_ref() {
            visit(key.get_ref(), value, &mut found);
        }
    }
    let warn = |(offset, message): (usize, String)| {
        let line = text[..offset].matches('\n').count() + 1;
        Problem::on_line(name, line, message, None)
    };
    let mut warnings: Vec<_> = found.into_iter().take(MAX_WARNINGS).map(warn).collect();
    warnings.dedup();
    warnings
}

/// Adds a message to `found`, by its offset, for each suspect command in `value`.
fn visit(key: &str, value: &Spanned<DeValue<'_>>, found: &mut BTreeMap<usize, String>) {
    match value.get_ref() {
        DeValue::Table(table) => {
            table.iter().for_each(|(key, value)| visit(key.get_ref(), value, found));
        }
        DeValue::Array(items) => items.iter().for_each(|item| visit(key, item, found)),
        DeValue::String(command) if COMMAND_KEYS.contains(&key) => {
            if let Some(pasted) = Pasted::in_command(command) {
                found.insert(value.span().start, format!("`{key}` {}", pasted.warning()));
            }
        }
        _ => {}
    }
}

/// Checks the values that `plan` has from env files.
pub fn pasted_in_env_files(plan: &Plan, environment: &Environment) -> Vec<Problem> {
    let mut suspects = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in plan.env.iter().chain(plan.nodes.iter().flat_map(|node| &node.spec.env)) {
        if let Some(file) = &entry.file
            && let Some(pasted) = Pasted::around(entry.value.as_str())
            && let Ok(path) = file.expand(|name| environment.get(name))
        {
            // The path is shown unexpanded, because it may contain a secret variable.
            let shown = plan.dir.join(file.as_str()).display().to_string();
            let of_file = suspects.entry((shown, plan.dir.join(path))).or_default();
            of_file.insert((entry.name.as_str(), pasted.warning()));
        }
    }
    let mut warnings = Vec::new();
    for ((shown, path), entries) in suspects {
        let text = read_text(&path, MAX_CONFIG_BYTES).unwrap_or_default();
        for (name, warning) in entries.into_iter().take(MAX_WARNINGS) {
            let sets_name = |line: &str| {
                let before_value = line.split(['=', ':']).next().unwrap_or_default();
                !line.is_ascii() && before_value.split_whitespace().next_back() == Some(name)
            };
            let line = text.lines().position(sets_name).unwrap_or_default() + 1;
            warnings.push(Problem::on_line(&shown, line, format!("`{name}` {warning}"), None));
        }
    }
    warnings
}
