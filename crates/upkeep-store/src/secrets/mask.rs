//! Replaces known secrets with `[redacted]`, in text and JSON that is about to leave the machine.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::digests::Digests;
use super::rules::{self, Matching};

const MASK: &str = "[redacted]";

/// Words that mark the rest of a line as secret, if `=` or `:` follows.
const LABELS: [&str; 7] =
    ["token", "secret", "password", "api_key", "api-key", "apikey", "authorization"];

#[derive(Clone, Default)]
pub struct Secrets {
    pub(super) values: BTreeMap<String, Matching>,
    /// Secrets whose values are no longer on disk.
    pub(super) digests: Option<Digests>,
    /// Secrets that were read from files and commands, with one entry for each instance.
    pub(super) read_digests: Vec<Digests>,
}

impl Secrets {
    /// Adds values that are known to be secret.
    pub fn add<'a>(&mut self, values: impl IntoIterator<Item = &'a String>) {
        for value in values {
            self.insert(value, rules::for_secret);
        }
    }

    /// Adds a variable's value, unless it is too short or too common to be a secret.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        self.insert(value, |line| rules::for_variable(name, line));
        // A program prints the fields of a JSON credential one by one.
        if let Ok(Value::Object(fields)) = serde_json::from_str(value) {
            for (field, value) in &fields {
                match value {
                    Value::String(text) => self.add_variable(field, text),
                    Value::Object(_) => self.add_variable(field, &value.to_string()),
                    _ => {}
                }
            }
        }
    }

    /// Adds the value of a variable that the config declares as a secret, whatever its name.
    pub(super) fn add_secret_variable(&mut self, name: &str, value: &str) {
        self.insert(value, rules::for_secret);
        self.add_variable(name, value);
    }

    pub fn extend(&mut self, other: Self) {
        other.values.into_iter().for_each(|(text, matching)| self.insert_exact(text, matching));
        self.read_digests.extend(other.read_digests);
    }

    /// Stops masking these texts. Masking a word that is shown elsewhere would reveal it as secret.
    pub fn allow(&mut self, public: &BTreeSet<&str>) {
        self.values.retain(|text, _| !public.contains(text.as_str()));
        let digests = self.digests.iter_mut().chain(&mut self.read_digests);
        digests.for_each(|digests| digests.allow(public));
    }

    /// Output is quoted line by line, so each line of a value is a separate secret.
    fn insert(&mut self, value: &str, rule: impl Fn(&str) -> Option<Matching>) {
        for line in value.lines().map(str::trim) {
            let password = rules::password_in_url(line)
                .and_then(|password| Some((password, rules::for_secret(password)?)));
            let whole_line = rule(line).map(|matching| (line, matching));
            for (text, matching) in whole_line.into_iter().chain(password) {
                for spelling in rules::spellings(text) {
                    self.insert_exact(spelling, matching);
                }
            }
        }
    }

    fn insert_exact(&mut self, text: String, matching: Matching) {
        let known = self.values.entry(text).or_insert(matching);
        *known = matching.max(*known);
    }

    /// Masks each secret. All are found before any is masked, because secrets may overlap.
    pub fn scrub(&self, text: &str) -> String {
        let mut is_secret = vec![false; text.len()];
        let digests = self.digests.iter().chain(&self.read_digests);
        for found in digests.flat_map(|digests| digests.find(text)) {
            is_secret[found].fill(true);
        }
        for (secret, matching) in &self.values {
            for (start, _) in text.match_indices(secret.as_str()) {
                let found = start..start + secret.len();
                if matching.accepts(text, &found) {
                    is_secret[found].fill(true);
                }
            }
        }
        let mut scrubbed = String::new();
        for (at, character) in text.char_indices() {
            if !is_secret[at] {
                scrubbed.push(character);
            } else if at == 0 || !is_secret[at - 1] {
                scrubbed.push_str(MASK);
            }
        }
        scrubbed
    }

    /// Masks a line of a process's output, including any value after a label such as `token=`.
    pub fn scrub_output(&self, line: &str) -> String {
        // A colour code inside a secret would hide it. Stripping drops tabs too, so split at those.
        let plain: Vec<_> = line.split('\t').map(strip_ansi_escapes::strip_str).collect();
        without_labelled_value(self.scrub(&plain.join("\t")))
    }

    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.scrub_json(field)),
            _ => {}
        }
    }
}

/// Masks everything after the first of the [`LABELS`], or after `Bearer`.
fn without_labelled_value(line: String) -> String {
    let lower = line.to_ascii_lowercase();
    let labels = LABELS.iter().flat_map(|label| lower.match_indices(label));
    let values = labels.filter_map(|(at, label)| {
        let rest = lower[at + label.len()..].trim_start_matches(['"', '\'', ' ']);
        Some(lower.len() - rest.strip_prefix(['=', ':'])?.trim_start().len())
    });
    let bearer = lower.find("bearer ").map(|at| at + "bearer ".len());
    match values.chain(bearer).min().filter(|at| *at < line.len()) {
        Some(at) => [&line[..at], MASK].concat(),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_unless_it_is_short_or_ordinary() {
        for (name, value, text, expected) in [
            ("REGION", "hunter22", "xhunter22x", "x#x"),
            ("TEAM", "ops", "ops", "ops"),
            ("TEAM", "blue", "blue blueprint", "# blueprint"),
            ("NODE_ENV", "Production", "Production", "Production"),
            ("DB_PORT", "5432", "port 5432", "port 5432"),
            ("ACCOUNT", "12345678", "id 12345678", "id #"),
            ("HOME", "/home/ann", "/home/ann/app.py", "/home/ann/app.py"),
            ("DB_PASSWORD", "test", "user:testing", "user:#ing"),
            ("PIN", "123", "123 1234", "# 1234"),
            ("USE_AUTH", "true", "true", "true"),
            ("DB", "pg://ann:p%40ss@db/x", "p%40ss or p@ss", "# or #"),
            ("SALT", r#"a"b\c d"#, r#"a\"b\\c d a%22b%5Cc%20d"#, "# #"),
            ("WORD", "pässwörd", r"p\u00e4ssw\u00f6rd", "#"),
            ("WORD", r#"it"s a\b"#, r#"'it"s a\\b'"#, "'#'"),
            ("LOGIN", r#"{"web": {"client_secret": "hunter2"}}"#, "got hunter2", "got #"),
            ("CERT", "line one\n  line two\n}", "line two }", "# }"),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_variable(name, value);
            assert_eq!(secrets.scrub(text), expected.replace('#', MASK), "{name}={value}");
        }
    }
}
