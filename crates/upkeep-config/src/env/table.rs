//! Reads an `env` table of a config, and orders its entries so that they can use each other.

use std::collections::BTreeSet;

use toml::de::DeValue;
use upkeep_core::{Assignment, Template, cycles};

use super::declaration::{Declaration, NAME_HELP, is_name};
use super::secret;
use crate::document::Value;

/// Returns the entries sorted so that each comes after the entries that it uses, and otherwise by
/// name. The order of keys in the file therefore does not affect the plan.
pub(super) fn read(value: &Value<'_>) -> Option<Vec<Declaration>> {
    let entries = value.entries("env = { NAME = \"value\" }")?;
    let mut declared: Vec<_> = entries.iter().filter_map(entry).collect();
    secret::check_count(&declared, value.diagnostics);
    declared.sort_by(|a, b| a.assignment.name.cmp(&b.assignment.name));

    let uses: Vec<_> = (0..declared.len()).map(|index| uses(index, &declared)).collect();
    let cycles = cycles::find(&uses);
    for cycle in &cycles {
        let names = cycles::format(cycle, |index| &declared[index].assignment.name);
        let message = format!("these variables use each other in a cycle: {names}");
        let help = "give one of them a value that does not use the others";
        value.diagnostics.add(declared[cycle[0]].name_span.clone(), message, help);
    }
    cycles.is_empty().then(|| order(&uses).into_iter().map(|i| declared[i].clone()).collect())
}

/// Reads `env_commands`. Each variable takes the value that the caller got from the script.
pub(super) fn read_commands(value: &Value<'_>) -> Option<Vec<Declaration>> {
    let declare = |entry: &Value<'_>| {
        let is_plain = entry.key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let Some(reference) = format!("${{{}:-}}", entry.key).parse().ok().filter(|_| is_plain)
        else {
            let help = "here a name is made of letters, digits and `_`";
            return entry.reject("this value's key cannot be the name of a variable", help);
        };
        let script = Some(entry.non_empty_text()?.into());
        let assignment = Assignment { script, ..Assignment::new(entry.key, reference) };
        Some(Declaration { assignment, name_span: entry.key_span(), value_span: entry.span() })
    };
    Some(
        value
            .entries("env_commands = { REV = \"git describe\" }")?
            .iter()
            .filter_map(declare)
            .collect(),
    )
}

fn entry(value: &Value<'_>) -> Option<Declaration> {
    if !is_name(value.key) {
        // A key such as "A=b" contains a value that may be secret, so it is not quoted.
        return value.reject("this value's key cannot be the name of a variable", NAME_HELP);
    }
    let template = match value.raw {
        DeValue::String(_) => value.template(),
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) => {
            Some(Template::literal(value.span().text()))
        }
        // A secret's value is known only at launch.
        DeValue::Table(_) => None,
        _ => value.type_error("a string, a number or a boolean", "put the value in quotes"),
    };
    let secret = value.raw.as_table().and_then(|_| secret::read(value)).map(Box::new);
    // An invalid value still declares its name. Otherwise each use would be reported too.
    let assignment =
        Assignment { secret, ..Assignment::new(value.key, template.unwrap_or_default()) };
    Some(Declaration { assignment, name_span: value.key_span(), value_span: value.span() })
}

/// The other entries that entry `index` uses. Its own name means the value that it overrides.
fn uses(index: usize, sorted: &[Declaration]) -> Vec<usize> {
    let position =
        |name: &str| sorted.binary_search_by(|entry| entry.assignment.name.as_str().cmp(name));
    let used = sorted[index].assignment.variables().filter_map(|name| position(name).ok());
    used.filter(|used| *used != index).collect()
}

/// Sorts topologically, taking the lowest index first.
fn order(uses: &[Vec<usize>]) -> Vec<usize> {
    let mut users = vec![Vec::new(); uses.len()];
    for (user, used) in uses.iter().enumerate() {
        used.iter().for_each(|used| users[*used].push(user));
    }
    let mut unplaced_uses: Vec<_> = uses.iter().map(Vec::len).collect();
    let mut placeable: BTreeSet<_> =
        (0..uses.len()).filter(|index| unplaced_uses[*index] == 0).collect();
    let mut order = Vec::with_capacity(uses.len());
    while let Some(next) = placeable.pop_first() {
        order.push(next);
        for &user in &users[next] {
            unplaced_uses[user] -= 1;
            if unplaced_uses[user] == 0 {
                placeable.insert(user);
            }
        }
    }
    order
}
