//! Verifies a source file against a SHA-256 hash from `--sha256` or from a `.sha256` file.

use std::fs::File;

use sha2::{Digest, Sha256};

use crate::error::ReasonExt;
use crate::{Reason, Result, source};

pub struct Checksum {
    /// Accepted hashes, in lower-case hex. A list may name the same file in several folders.
    any_of: Vec<String>,
    /// Where the hashes came from, for error messages.
    origin: String,
}

impl Checksum {
    pub fn given(text: &str) -> Result<Self> {
        let hash = parse_hash(text.trim().trim_start_matches("sha256:"));
        let hash = hash.ok_or_else(|| Reason::Checksum.because("a SHA-256 is 64 hex digits"))?;
        Ok(Self { any_of: vec![hash], origin: "--sha256".into() })
    }

    /// Finds the hash of the file `name` in the text of a `.sha256` file. If the list has a single
    /// entry, its file name is ignored, because downloads often get renamed.
    pub fn listed(list: &str, name: &str) -> Result<Self> {
        let origin = format!("{name}.sha256");
        let mut lines: Vec<_> = list.lines().filter_map(parse_line).collect();
        let qualifier = if lines.is_empty() { "in plain text" } else { "for that file" };
        if lines.len() > 1 {
            lines.retain(|(_, path)| path.rsplit(['/', '\\']).next() == Some(name));
        }
        if lines.is_empty() {
            let detail = format!("{origin} holds no SHA-256 {qualifier}; fix it, or pass --sha256");
            return Err(Reason::Checksum.because(detail));
        }
        Ok(Self { any_of: lines.into_iter().map(|(hash, _)| hash).collect(), origin })
    }

    pub fn verify(&self, file: &File, name: &str) -> Result<()> {
        let mut hasher = Sha256::new();
        source::scan(file, name, |bytes| hasher.update(bytes))?;
        let found = hex::encode(hasher.finalize());
        if self.any_of.contains(&found) {
            return Ok(());
        }
        let (origin, expected) = (&self.origin, &self.any_of[0]);
        let detail = format!("the SHA-256 of {name} is {found}, but {origin} says {expected}");
        Err(Reason::Checksum.because(detail))
    }
}

/// Parses `HASH`, `HASH  path`, `HASH *path` or BSD's `SHA256 (path) = HASH` into hash and path.
fn parse_line(line: &str) -> Option<(String, &str)> {
    let line = line.trim().trim_start_matches('\\');
    if line.starts_with("SHA") {
        let (path, rest) = line.split_once('(')?.1.rsplit_once(')')?;
        return Some((parse_hash(rest.trim_start_matches([' ', '=']))?, path));
    }
    let (first, path) = line.split_once([' ', '\t']).unwrap_or((line, ""));
    Some((parse_hash(first.trim_start_matches("sha256:"))?, path.trim_start_matches([' ', '*'])))
}

fn parse_hash(text: &str) -> Option<String> {
    hex::decode(text).ok().filter(|bytes| bytes.len() == 32).map(hex::encode)
}
