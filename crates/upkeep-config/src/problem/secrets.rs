//! Decides how much of a config line an error may quote without revealing a secret.
//!
//! The values of variables, headers, webhooks and `tls.key` count as secret. So does the value of
//! an unknown key, which may be a misspelt `env` or a misplaced variable.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use crate::source::SourceFile;
use crate::{document, keys};

/// The tables whose keys are names that the user chose.
const NAMED: [&str; 5] = ["service", "task", "gate", "mcp", "release"];

pub(crate) enum Secrets<'a> {
    /// The file is valid TOML, and these ranges hold its secret values.
    Known(Vec<Range<usize>>),
    /// The file has syntax errors, so anything that might be secret is treated as secret.
    Guessed(&'a str),
}

impl<'a> Secrets<'a> {
    pub fn of(source: &'a SourceFile) -> Self {
        let fits = document::check_toml_size(&source.text).ok();
        let parsed = fits.and_then(|()| document::parse(source).ok());
        parsed.map_or(Self::Guessed(&source.text), |table| Self::find_in(&table))
    }

    fn find_in(document: &DeTable<'_>) -> Self {
        let mut secrets = Vec::new();
        for (key, value) in document {
            let key = key.get_ref().as_ref();
            match value.get_ref() {
                DeValue::Table(nodes) if NAMED.contains(&key) => {
                    nodes.values().for_each(|node| collect(node, false, &mut secrets));
                }
                // `alert = "https://…"` is a likely mistake, and the URL is secret.
                DeValue::String(_) if key == "alert" => secrets.push(value.span()),
                _ => collect(value, is_secret(key), &mut secrets),
            }
        }
        Self::Known(secrets)
    }

    /// The offset up to which `line` may be quoted.
    pub fn safe_end(&self, line: Range<usize>) -> usize {
        let first_secret = match self {
            Self::Known(secrets) => {
                let later = secrets.iter().filter(|secret| secret.end > line.start);
                later.map(|secret| secret.start).min()
            }
            Self::Guessed(text) => guess_start(text, &line),
        };
        first_secret.map_or(line.end, |offset| offset.clamp(line.start, line.end))
    }
}

fn is_secret(key: &str) -> bool {
    matches!(key, "env" | "headers" | "webhook" | "heartbeat" | "key") || !keys::is_known(key)
}

fn collect(value: &toml::Spanned<DeValue<'_>>, secret: bool, secrets: &mut Vec<Range<usize>>) {
    match value.get_ref() {
        DeValue::Table(table) => {
            for (key, value) in table {
                collect(value, secret || is_secret(key.get_ref()), secrets);
            }
        }
        DeValue::Array(items) => items.iter().for_each(|item| collect(item, secret, secrets)),
        _ if secret => secrets.push(value.span()),
        _ => {}
    }
}

/// Guesses where the secret part of `line` starts. All that follows a word like `env` in the same
/// node counts as secret, as does a line that starts with neither a table header nor a known key.
fn guess_start(text: &str, line: &Range<usize>) -> Option<usize> {
    let through_line = &text[..line.end];
    let header = NAMED.iter().filter_map(|kind| through_line.rfind(&format!("\n[{kind}."))).max();
    let mut offset = header.unwrap_or(0);
    let mut after_word = None;
    for piece in through_line[offset..].split_inclusive(|c: char| !is_word(c)) {
        offset += piece.len();
        let word = piece.trim_end_matches(|c: char| !is_word(c)).to_ascii_lowercase();
        let starts_secret =
            ["env", "header", "webhook", "heartbeat"].iter().any(|start| word.starts_with(start));
        if (starts_secret && word != "env_file") || word == "key" {
            after_word = Some(offset);
            break;
        }
    }
    let content = text[line.clone()].trim_start();
    let first_word = content.split(|c: char| !is_word(c)).next().unwrap_or_default();
    if content.starts_with('[') || keys::is_known(first_word) {
        after_word
    } else {
        Some(line.start)
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
