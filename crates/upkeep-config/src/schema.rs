//! A JSON Schema of the config, for editors.
//!
//! Its keys are those that are accepted, and its descriptions those of the reference, so neither
//! is written twice. Only the types are its own. What holds between keys is left to `check`.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use crate::document::keys::{self, SERVICE_ONLY, Section, TASK_ONLY};

/// The schema, with descriptions from the tables of keys in `reference`, which is Markdown.
pub fn schema(reference: &str) -> Value {
    let tables = reference.split("\n\n").filter(|block| block.starts_with("| Key |"));
    let mut tables = tables.map(rows);
    let (top, rest) = (tables.next().unwrap_or_default(), tables.flatten().collect::<Vec<_>>());
    let of = |section: &Section| table(section, |_| true, rest.iter());

    let is_for_services = |key: &str| TASK_ONLY.iter().all(|(only, _)| *only != key);
    let service = table(&keys::NODE, is_for_services, rest.iter());
    let task = table(&keys::NODE, |key| !SERVICE_ONLY.contains(&key), rest.iter());
    // What a server has of its own comes after what services have.
    let mcp = table(&keys::MCP, |_| true, rest.iter().rev());
    let requiring = |key: &str, mut table: Value| {
        table["required"] = json!([key]);
        table
    };
    let mut schema =
        json!({"$schema": "http://json-schema.org/draft-07/schema#", "title": "upkeep.toml"});
    merge(&mut schema, table(&keys::TOP, |_| true, top.iter()));
    schema["definitions"] = json!({
        "service": requiring("run", service),
        "task": requiring("run", task),
        "gate": of(&keys::GATE),
        "mcp": requiring("run", mcp),
        "alert": of(&keys::ALERT),
        "release": of(&keys::RELEASE),
        "prune": of(&keys::PRUNE),
        "ready": of(&keys::READY),
        "health": of(&keys::HEALTH),
        "backoff": of(&keys::BACKOFF),
        "stop": of(&keys::STOP),
        "log": of(&keys::LOG),
        "limit": requiring("soft", of(&keys::LIMIT)),
    });
    schema
}

/// A key with its prefix, and what the reference says of it.
type Row = (String, String);

fn rows(table: &str) -> Vec<Row> {
    static LINK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\[([^\[\]]+)\]\([^)]*\)").expect("a valid pattern"));
    let has_defaults = table.starts_with("| Key | Default |");
    let mut rows = Vec::new();
    for line in table.lines().skip(2) {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let [_, keys, second, meaning, _] = cells[..] else { continue };
        let meaning = meaning.trim_end_matches('.');
        let text = match second {
            "" | "none" | "required" => format!("{meaning}."),
            default if has_defaults => format!("{meaning}. Default: {default}."),
            value => format!("{value}. Passes when: {meaning}."),
        };
        let text = LINK.replace_all(&text, "$1");
        rows.extend(keys.split('`').skip(1).step_by(2).map(|key| (key.into(), text.to_string())));
    }
    rows
}

fn table<'a>(
    section: &Section,
    has: impl Fn(&str) -> bool,
    rows: impl Iterator<Item = &'a Row> + Clone,
) -> Value {
    let property = |key: &&str| {
        let path = format!("{}{key}", section.prefix);
        let mut property =
            if section.keys == keys::TOP.keys { top_type(key) } else { value_type(&path, key) };
        if let Some((_, text)) = rows.clone().find(|(it, _)| *it == path) {
            property["description"] = json!(text);
        }
        ((*key).to_owned(), property)
    };
    let properties: Map<_, _> = section.keys.iter().filter(|key| has(key)).map(property).collect();
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn top_type(key: &str) -> Value {
    match key {
        "service" | "task" | "gate" | "mcp" | "release" => map_of(defined(key)),
        "alert" => one_or_more(defined(key)),
        _ => value_type(key, key),
    }
}

fn value_type(path: &str, key: &str) -> Value {
    let text = || json!({"type": "string"});
    let whole =
        |least: u64, most: u64| json!({"type": "integer", "minimum": least, "maximum": most});
    let count = |least| whole(least, u32::MAX.into());
    match key {
        "keep" | "failed_keep" if path.starts_with("prune.") => whole(0, 1_000_000),
        _ if path.starts_with("prune.") => value_type("", "timeout"),
        _ if path == "alert.output" => json!({"type": "boolean"}),
        "heartbeat" => text(),
        "heartbeat_every" => value_type("", "every"),
        "repeat" => json!({"anyOf": [value_type("", "every"), {"const": false}]}),
        _ if path == "release.version" => value_type("", "run"),
        "run" | "exec" | "install" | "undo" => one_or_more(text()),
        "needs" | "env_file" | "on" | "before_swap" | "restart_on_change" => one_or_more(text()),
        "name" | "id" | "dir" | "control" | "pidfile" | "schedule" | "prompt" | "http"
        | "output" | "signal" | "webhook" | "release" | "public_key" => text(),
        "boot" | "autostart" | "critical" | "share" | "on_demand" | "tty" | "notify" => {
            json!({"type": "boolean"})
        }
        "start_timeout" | "timeout" | "idle_stop" | "after" | "every" | "min" | "max" | "grace"
        | "silent_grace" | "max_drain" | "settle" | "max_age" => {
            json!({"type": "string", "pattern": "[0-9].*[A-Za-z]", "examples": ["500ms", "10s", "5m"]})
        }
        "max_size" | "max_memory" | "user" | "group" | "umask" | "soft" | "hard" => {
            json!({"type": ["string", "integer"]})
        }
        "tcp" | "listen" => json!({"type": ["string", "integer", "boolean"]}),
        "timezone" => text(),
        "max_restarts" => count(0),
        "misses" => count(1),
        "retries" | "start_retries" => whole(0, 10_000),
        "replicas" | "keep" => whole(1, 1000),
        "status" => one_or_more(whole(100, 599)),
        "port" => json!({"anyOf": [whole(1, 65_535), {"const": "auto"}]}),
        "restart" => json!({"enum": ["on-failure", "always", "never"]}),
        "to" => json!({"enum": ["group", "main"]}),
        "leftovers" => json!({"enum": ["kill", "keep"]}),
        "on_silent" => json!({"enum": ["report", "restart"]}),
        "format" => json!({"enum": ["json", "slack"]}),
        "env" => map_of(json!({"type": ["string", "number", "boolean"]})),
        "headers" => map_of(text()),
        "inherit_env" => json!({"type": ["boolean", "array"], "items": text()}),
        "limits" => map_of(json!({"anyOf": [value_type("", "soft"), defined("limit")]})),
        "health" | "prune" => json!({"anyOf": [{"type": "boolean"}, defined(key)]}),
        // In this draft, a reference hides the description that stands beside it.
        "ready" | "backoff" | "stop" | "log" => json!({"allOf": [defined(key)]}),
        _ => json!({}),
    }
}

fn defined(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn map_of(value: Value) -> Value {
    json!({"type": "object", "additionalProperties": value})
}

fn one_or_more(item: Value) -> Value {
    json!({"anyOf": [item, {"type": "array", "items": item}]})
}

fn merge(into: &mut Value, from: Value) {
    if let (Value::Object(into), Value::Object(from)) = (into, from) {
        into.extend(from);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// The path of each property that can be reached from `schema`, as `keys` spells it.
    fn collect(root: &Value, schema: &Value, prefix: &str, found: &mut BTreeSet<String>) {
        if let Some(target) = schema["$ref"].as_str() {
            let prefix = match target.rsplit('/').next().unwrap() {
                "service" | "task" | "gate" | "mcp" => String::new(),
                "limit" => "limits.NAME.".into(),
                name => format!("{name}."),
            };
            return collect(root, root.pointer(&target[1..]).unwrap(), &prefix, found);
        }
        for (key, property) in schema["properties"].as_object().into_iter().flatten() {
            assert!(property["description"].is_string(), "{prefix}{key} has no description");
            assert!(property.as_object().unwrap().len() > 1, "`value_type` lacks {prefix}{key}");
            found.insert(format!("{prefix}{key}"));
            collect(root, property, prefix, found);
        }
        let choices =
            ["anyOf", "allOf"].into_iter().filter_map(|it| schema[it].as_array()).flatten();
        for inner in choices.chain(schema.get("additionalProperties")) {
            collect(root, inner, prefix, found);
        }
    }

    #[test]
    fn the_schema_has_exactly_the_keys_that_are_accepted_each_with_a_type_and_a_description() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/config.md");
        let (schema, mut found) =
            (schema(&std::fs::read_to_string(path).unwrap()), BTreeSet::new());
        collect(&schema, &schema, "", &mut found);

        let paths = |it: &'static Section| it.keys.iter().map(|key| format!("{}{key}", it.prefix));
        assert_eq!(found, keys::SECTIONS.into_iter().flat_map(paths).collect());
    }
}
