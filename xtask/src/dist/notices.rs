//! Collects the licence texts of the crates linked into the binary, which must be distributed with
//! it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use serde::Deserialize;

use crate::support::{self, command};

const FILE_NAMES: [&str; 4] = ["LICENSE", "LICENCE", "COPYING", "NOTICE"];

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    /// `None` for a crate of this workspace.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// Lists each crate with its licence, and then each distinct licence text with the crates that use
/// it.
pub fn collect() -> Result<String> {
    let tree = cargo("tree --locked --package upkeep --edges normal --prefix none")?;
    let linked: BTreeSet<Vec<&str>> =
        tree.lines().map(|line| line.split(' ').take(2).collect()).collect();
    let Metadata { packages } =
        serde_json::from_str(&cargo("metadata --locked --format-version 1")?)?;

    let mut notices = String::from("upkeep is built with these crates.\n\n");
    let mut texts = BTreeMap::<String, Vec<&str>>::new();
    for Package { name, version, license, source, manifest_path } in &packages {
        if source.is_some() && linked.contains(&vec![name.as_str(), &format!("v{version}")]) {
            notices +=
                &format!("{name} {version}: {}\n", license.as_deref().unwrap_or("see below"));
            for text in texts_in(&manifest_path.with_file_name(""))? {
                texts.entry(text).or_default().push(name);
            }
        }
    }
    for (text, names) in texts {
        notices += &format!("\n==== {}\n\n{}\n", names.join(", "), text.trim_end());
    }
    Ok(notices)
}

fn texts_in(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if FILE_NAMES.iter().any(|prefix| name.starts_with(prefix)) && entry.path().is_file() {
            texts.push(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
        }
    }
    Ok(texts)
}

fn cargo(words: &str) -> Result<String> {
    let mut cargo = Command::new(env!("CARGO"));
    command::output(cargo.args(words.split(' ')).current_dir(support::workspace()))
}
