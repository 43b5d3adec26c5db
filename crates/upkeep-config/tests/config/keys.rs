//! The parser, `check --json` and the reference page agree with the table of keys, which these
//! tests read through the schema.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;
use serde_json::Value;
use upkeep_config::{Error, describe, load_text, schema};
use upkeep_core::Environment;

const NODE_SECTIONS: [&str; 4] = ["service", "task", "gate", "mcp"];

struct Key {
    section: String,
    name: String,
    default: String,
    description: String,
}

/// Every key, once for each section that allows it.
fn keys() -> Vec<Key> {
    let (schema, mut keys) = (schema(), Vec::new());
    let nested = schema["definitions"].as_object().unwrap().iter();
    for (section, table) in nested.chain([(&"top".into(), &schema)]) {
        let required = table["required"].as_array();
        for (name, property) in table["properties"].as_object().unwrap() {
            let text = property["description"].as_str().unwrap();
            let (description, default) = match text.split_once(" Default: ") {
                Some((description, default)) => (description, default.trim_end_matches('.')),
                None if required.is_some_and(|all| all.iter().any(|key| key == name)) => {
                    (text, "required")
                }
                None => (text, ""),
            };
            let (section, name) = (section.clone(), name.clone());
            keys.push(Key {
                section,
                name,
                default: default.into(),
                description: description.into(),
            });
        }
    }
    keys
}

/// A config that ends in the table of `section`, and lacks only the key `name`.
fn config_without(section: &str, name: &str) -> String {
    const NODE: &str = "[service.a]\nrun = 'node a.js'\n";
    let run = if name == "run" { "" } else { "run = 'x'\n" };
    let service = "[service.a]\nrun = 'x'\nport = 8000\n";
    let is_probe = ["tcp", "http", "exec", "output", "after", "notify"].contains(&name);
    let probe = if is_probe { "" } else { "http = '/'\n" };
    match (section, name) {
        ("top", _) => String::new(),
        ("task", "timezone") => "[task.a]\nrun = 'x'\nschedule = '@daily'\n".into(),
        ("service", "timezone") => format!("{service}restart_schedule = '@daily'\n"),
        ("service", "max_memory_of") => format!("{service}max_memory = '1GiB'\n"),
        ("service", "watch_gitignored" | "watch_delay") => {
            format!("{service}restart_on_change = '**'\n")
        }
        ("nodejs", "counters") => format!("{NODE}[service.a.nodejs]\nworkers = 2\n"),
        ("nodejs", _) => format!("{NODE}[service.a.nodejs]\n"),
        ("restart_limit", "min_uptime" | "within") => {
            format!("{service}[service.a.restart_limit]\ntotal = 1\n")
        }
        ("service" | "task" | "mcp", _) => format!("[{section}.a]\n{run}"),
        ("release", "undo") => "[release.a]\ninstall = 'x'\n".into(),
        ("gate" | "release", _) => format!("[{section}.a]\n"),
        ("ready" | "health", _) => format!("{service}[service.a.{section}]\n{probe}"),
        ("limit", "soft") => format!("{service}[service.a.limits.nofile]\n"),
        ("limit", _) => format!("{service}[service.a.limits.nofile]\nsoft = 1\n"),
        ("env_file", "path") => "[env_file]\n".into(),
        ("env_file", _) => "[env_file]\npath = 'tests/config/empty.env'\n".into(),
        ("forward", _) => "[log.forward]\n".into(),
        ("secret", "timeout") => "[env.A]\nfile = 'a'\n".into(),
        ("secret", _) => "[env.A]\n".into(),
        ("alert", "run" | "webhook") => "[[alert]]\n".into(),
        ("alert", "heartbeat") => "[[alert]]\nrun = 'x'\n".into(),
        ("alert", _) => "[[alert]]\nwebhook = 'http://a'\nheartbeat = 'http://a'\n".into(),
        ("tls", _) => format!("{service}[service.a.expose.tls]\n"),
        ("prune", _) => "[prune]\n".into(),
        _ => format!("{service}[service.a.{section}]\n"),
    }
}

fn check(config: &str) -> Result<Value, Error> {
    load_text(Path::new("upkeep.toml"), config, &Environment::default()).map(|plan| describe(&plan))
}

/// No key accepts a date, so an error at the value shows that the parser has read it.
#[test]
fn the_parser_reads_every_key_wherever_it_is_allowed() {
    for Key { section, name, .. } in keys() {
        let config = format!("{}{name} = 2027-01-01", config_without(&section, &name));
        let error = check(&config).expect_err(&config);
        let value = (config.lines().count(), name.len() + 4);
        assert!(crate::positions(&error).contains(&value), "{config}\n{error}");
    }
}

#[test]
fn writing_out_a_default_changes_nothing() {
    for Key { section, name, default, .. } in keys() {
        let ["", value, ""] = Vec::from_iter(default.split('`'))[..] else { continue };
        let without = config_without(&section, &name);
        let with = format!("{without}{name} = {value}");
        assert_eq!(check(&with).unwrap(), check(&without).unwrap(), "{with}");
    }
}

#[test]
fn check_shows_every_key_of_a_node() {
    for Key { section, name, .. } in keys() {
        // The entries of env files are listed under `env`.
        if NODE_SECTIONS.contains(&&*section) && name != "env_file" {
            let described = check(&config_without(&section, "")).unwrap();
            assert!(described["nodes"][0].get(&name).is_some(), "a {section} lacks {name}");
        }
    }
}

#[test]
fn the_reference_gives_each_key_with_its_default_and_description() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/config.md");
    let page = std::fs::read_to_string(path).unwrap();
    let page = Regex::new(r"\[([^\[\]]+)\]\([^)]*\)").unwrap().replace_all(&page, "$1");
    let tables = page.split("\n\n").filter(|block| block.starts_with("| Key |"));
    let mut documented = BTreeSet::new();
    for row in tables.flat_map(|table| table.lines().skip(2)) {
        let (names, rest) = row[2..].split_once(" | ").unwrap();
        documented.extend(names.split(", ").map(|name| format!("| {name} | {rest}")));
    }

    let row = |Key { section, name, default, description }| {
        let prefix = match &*section {
            "limit" => "limits.NAME.".into(),
            "forward" => "log.forward.".into(),
            "secret" => "env.NAME.".into(),
            "tls" => "expose.tls.".into(),
            section if section == "top" || NODE_SECTIONS.contains(&section) => String::new(),
            section => format!("{section}."),
        };
        format!("| `{prefix}{name}` | {default} | {description} |")
    };
    let expected: BTreeSet<_> = keys().into_iter().map(row).collect();
    let differences = Vec::from_iter(expected.symmetric_difference(&documented));
    assert!(differences.is_empty(), "only in the table or only in the page: {differences:#?}");
}
