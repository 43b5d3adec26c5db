//! Decides how much of a config's line an error may quote.
//!
//! The values of variables, headers and webhooks are secret. So is the value of an unknown key, which may
//! be a misspelt `env` or a variable in the wrong place.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use crate::document::keys;

/// The tables whose keys are names that the user chose.
const NAMED: [&str; 5] = ["service", "task", "gate", "mcp", "release"];

pub(crate) enum Secrets<'a> {
    /// The file parsed, and these are its secret values.
    Known(Vec<Range<usize>>),
    /// This text did not parse, so whatever might be secret is taken to be.
    Guessed(&'a str),
}

impl Secrets<'_> {
    pub fn find_in(document: &DeTable<'_>) -> Self {
        let mut secrets = Vec::new();
        for (key, value) in document {
            let key = key.get_ref().as_ref();
            match value.get_ref() {
                DeValue::Table(nodes) if NAMED.contains(&key) => {
                    for node in nodes.values() {
                        collect(node, false, &mut secrets);
                    }
                }
                // `alert = "https://…"` is an easy slip.
                DeValue::String(_) if key == "alert" => secrets.push(value.span()),
                _ => collect(value, is_secret(key), &mut secrets),
            }
        }
        Self::Known(secrets)
    }

    /// Where the part of a line that is safe to quote ends.
    pub fn safe_end(&self, line: Range<usize>) -> usize {
        let first_secret = match self {
            Self::Known(secrets) => {
                secrets.iter().filter(|it| it.end > line.start).map(|it| it.start).min()
            }
            Self::Guessed(text) => guess(text, &line),
        };
        first_secret.map_or(line.end, |offset| offset.clamp(line.start, line.end))
    }
}

fn is_secret(key: &str) -> bool {
    matches!(key, "env" | "headers" | "webhook" | "heartbeat") || !keys::is_known(key)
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

/// Distrusts all that follows a word like `env` in the same node, and any line that does not
/// start as a header or a known key does.
fn guess(text: &str, line: &Range<usize>) -> Option<usize> {
    let upto = &text[..line.end];
    let header = NAMED.iter().filter_map(|kind| upto.rfind(&format!("\n[{kind}."))).max();
    let mut offset = header.unwrap_or(0);
    let mut after_word = None;
    for piece in upto[offset..].split_inclusive(|c: char| !is_word(c)) {
        offset += piece.len();
        let word = piece.trim_end_matches(|c: char| !is_word(c)).to_ascii_lowercase();
        let starts_secret =
            ["env", "header", "webhook", "heartbeat"].iter().any(|it| word.starts_with(it));
        if starts_secret && word != "env_file" {
            after_word = Some(offset);
            break;
        }
    }
    let own = text[line.clone()].trim_start();
    let first_word = own.split(|c: char| !is_word(c)).next().unwrap_or_default();
    if own.starts_with('[') || keys::is_known(first_word) { after_word } else { Some(line.start) }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
