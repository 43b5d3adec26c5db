//! Reads a secret's table in `env`, such as `TOKEN = { file = "token.txt" }`. Loading a config reads
//! no such file and runs no such command: that happens for each spawn.

use std::time::Duration;

use toml::de::DeValue;
use upkeep_core::{CommandLine, SecretOrigin, SecretSource, Template};

use super::declaration::Declaration;
use crate::document::{Table, Value};
use crate::keys::{self, Section};
use crate::problem::Diagnostics;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The most secrets in one `env` table.
const MAX_SECRETS: usize = 100;

pub(super) fn read(value: &Value<'_>) -> Option<SecretSource> {
    let entries = value.entries(Section::Secret.example())?;
    if !entries.iter().any(|entry| keys::is_in(Section::Secret, entry.key)) {
        let help = "a name with a dot in it goes in quotes";
        return value.type_error("a string, or have `file` or `command`", help);
    }
    let table = Table::from_entries(value, entries, Section::Secret);
    let timeout = table.parse(keys::SECRET_TIMEOUT).unwrap_or(DEFAULT_TIMEOUT);
    let origin = match (table.get(keys::SECRET_FILE), table.get(keys::SECRET_COMMAND)) {
        (Some(file), None) => SecretOrigin::File(path(file)?),
        (None, Some(script)) => SecretOrigin::Command(command(script)?),
        (Some(_), Some(_)) => {
            let message = format!("`{}` takes `file` or `command`, not both", value.key);
            return value.reject(message, "remove one");
        }
        // The unknown key has been reported, and may be a misspelled `file` or `command`.
        (None, None) if table.had_unknown_key => return None,
        (None, None) => {
            let help = format!("write it like `{}`", Section::Secret.example());
            return value.reject(format!("`{}` has no `file` or `command`", value.key), help);
        }
    };
    Some(SecretSource { origin, folder: value.folder().into(), timeout })
}

pub(super) fn check_count(declared: &[Declaration], diagnostics: &Diagnostics) {
    let mut secrets = declared.iter().filter(|entry| entry.assignment.secret.is_some());
    if let Some(first_too_many) = secrets.nth(MAX_SECRETS) {
        let message = format!("an `env` table may have at most {MAX_SECRETS} secrets");
        let help = "have the program read some of them itself";
        diagnostics.add(first_too_many.name_span.clone(), message, help);
    }
}

fn path(value: &Value<'_>) -> Option<Template> {
    if value.non_empty_text()?.starts_with("~/") {
        return value.reject("`~` is not expanded", "write ${HOME} in its place");
    }
    value.template()
}

fn command(value: &Value<'_>) -> Option<CommandLine> {
    let help = "write `command = \"a script\"` or `command = [\"program\", \"argument\"]`";
    match value.raw {
        DeValue::String(_) => Some(CommandLine::Shell(value.non_empty_text()?.into())),
        DeValue::Array(_) => {
            let words = value.items();
            if words.first().is_none_or(|program| program.raw.as_str() == Some("")) {
                return value.reject("`command` is empty", help);
            }
            Some(CommandLine::Argv(words.iter().filter_map(Value::template).collect()))
        }
        _ => value.type_error("a string or a list of strings", help),
    }
}
