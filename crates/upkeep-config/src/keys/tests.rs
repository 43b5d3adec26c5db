//! Checks that the parser, `check --json` and the reference page agree with the table of keys.

use std::{collections::BTreeSet, path::Path};

use regex::Regex;
use serde_json::Value as Json;
use upkeep_core::Environment;

use super::{ALL, Key, Section};
use crate::{Error, describe, load_text};

/// The lines before a key in `section`. With a `run` or a probe as needed, they are a valid config.
fn config_up_to(section: Section, key: &Key) -> String {
    let run = if key.name == "run" { "" } else { "run = 'x'\n" };
    let service = "[service.a]\nrun = 'x'\nport = 8000\n";
    let is_probe = ["tcp", "http", "exec", "output", "after", "notify"].contains(&key.name);
    let probe = if is_probe { "" } else { "http = '/'\n" };
    match (section, key.name) {
        (Section::Top, _) => String::new(),
        (Section::Task, "timezone") => "[task.a]\nrun = 'x'\nschedule = '@daily'\n".into(),
        (Section::Service, "idle_stop") => "[service.a]\nrun = 'x'\nlisten = 8000\n".into(),
        (Section::Service | Section::Task | Section::Mcp, _) => {
            format!("[{}.a]\n{run}", section.name())
        }
        (Section::Gate, _) => "[gate.a]\n".into(),
        (Section::Ready | Section::Health, _) => {
            format!("{service}[service.a.{}]\n{probe}", section.name())
        }
        (Section::Backoff | Section::Stop | Section::Log, _) => {
            format!("{service}[service.a.{}]\n", section.name())
        }
        (Section::Limit, "soft") => format!("{service}[service.a.limits.nofile]\n"),
        (Section::Limit, _) => format!("{service}[service.a.limits.nofile]\nsoft = 1\n"),
        (Section::Alert, "run" | "webhook") => "[[alert]]\n".into(),
        (Section::Alert, "heartbeat") => "[[alert]]\nrun = 'x'\n".into(),
        (Section::Alert, _) => "[[alert]]\nwebhook = 'http://a'\nheartbeat = 'http://a'\n".into(),
        (Section::Release, "undo") => "[release.a]\ninstall = 'x'\n".into(),
        (Section::Release, _) => "[release.a]\n".into(),
        (Section::Prune, _) => "[prune]\n".into(),
    }
}

fn check(config: &str) -> Result<Json, Error> {
    load_text(Path::new("upkeep.toml"), config, &Environment::default()).map(|plan| describe(&plan))
}

fn keys_by_section() -> impl Iterator<Item = (Section, &'static Key)> {
    ALL.iter().flat_map(|key| key.sections.iter().map(|section| (*section, *key)))
}

/// No key accepts a date, so an error at the value shows that the parser has read it.
#[test]
fn the_parser_reads_every_key_wherever_it_is_allowed() {
    for (section, key) in keys_by_section() {
        let config = format!("{}{} = 2027-01-01", config_up_to(section, key), key.name);
        let position = (Some(config.lines().count()), Some(key.name.len() + 4));
        let error = check(&config).expect_err(&config);
        let is_read = error.problems().iter().any(|found| (found.line, found.column) == position);
        assert!(is_read, "{config}\n{error}");
    }
}

#[test]
fn writing_out_a_default_changes_nothing() {
    for (section, key) in keys_by_section() {
        let ["", value, ""] = Vec::from_iter(key.default.split('`'))[..] else { continue };
        let without = config_up_to(section, key);
        let with = format!("{without}{} = {value}", key.name);
        assert_eq!(check(&with).unwrap(), check(&without).unwrap(), "{with}");
    }
}

#[test]
fn check_shows_every_key_of_a_node() {
    for section in [Section::Service, Section::Task, Section::Gate, Section::Mcp] {
        let described = check(&config_up_to(section, super::NEEDS)).unwrap();
        // The entries of env files are listed under `env`.
        for name in super::names(section).filter(|name| *name != "env_file") {
            assert!(described["nodes"][0].get(name).is_some(), "{section:?} lacks {name}");
        }
    }
}

#[test]
fn the_reference_has_one_row_for_each_key() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/config.md");
    let page = std::fs::read_to_string(path).unwrap();
    let page = Regex::new(r"\[([^\[\]]+)\]\([^)]*\)").unwrap().replace_all(&page, "$1");
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Key |"));
    let documented: BTreeSet<_> =
        tables.flat_map(|table| table.lines().skip(2)).map(String::from).collect();

    let row = |key: &&Key| {
        let mut paths = Vec::from_iter(
            key.sections.iter().map(|section| format!("`{}{}`", section.prefix(), key.name)),
        );
        paths.dedup();
        format!("| {} | {} | {} |", paths.join(", "), key.default, key.description)
    };
    let expected: BTreeSet<_> = ALL.iter().map(row).collect();
    let differences = Vec::from_iter(expected.symmetric_difference(&documented));
    assert!(differences.is_empty(), "only in the table or only in the page: {differences:#?}");
}
