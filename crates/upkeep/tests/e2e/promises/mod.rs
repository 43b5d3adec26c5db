//! Compatibility snapshots: the help text, the fields of the JSON, and a stored home.
//! `UPKEEP_BLESS=1` rewrites the first two. A line that disappears from them is a breaking change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use upkeep_testkit::{Sandbox, Value};

use crate::{project, sandbox};

fn stored(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/promises").join(name)
}

#[track_caller]
fn compare(name: &str, now: &str) {
    if env::var_os("UPKEEP_BLESS").is_some() {
        fs::write(stored(name), now).unwrap();
    }
    let before = fs::read_to_string(stored(name)).unwrap();
    let (old, new) = (BTreeSet::from_iter(before.lines()), BTreeSet::from_iter(now.lines()));
    let (gone, added) = (Vec::from_iter(&old - &new), Vec::from_iter(&new - &old));
    assert!(
        before == now,
        "{name} differs; see CONTRIBUTING.md\ngone: {gone:#?}\nadded: {added:#?}"
    );
}

fn help(sandbox: &Sandbox, command: &str) -> String {
    let text = sandbox.ok(&format!("{command} --help")).stdout;
    let sections = text.split("\n\n").filter_map(|section| section.split_once('\n'));
    let lists = sections.filter(|(heading, _)| heading.to_lowercase().ends_with("commands:"));
    let names =
        lists.flat_map(|(_, list)| list.lines()).filter_map(|line| line[2..].split(' ').next());
    let below = names.filter(|name| !["", "help"].contains(name));
    let below: String = below.map(|name| help(sandbox, &format!("{command} {name}"))).collect();
    let text: String = text.lines().map(|line| format!("{}\n", line.trim_end())).collect();
    format!("$ upkeep{command} --help\n{text}\n{below}")
}

#[test]
fn the_help_is_that_of_its_snapshot() {
    compare("help.txt", &help(&sandbox(), ""));
}

/// Collects the path of every field in `value`. Types are left to each command's tests, because
/// whether a field is null depends on timing.
fn shape(path: String, value: &Value, paths: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => {
            fields.iter().for_each(|(name, field)| shape(format!("{path}.{name}"), field, paths));
        }
        Value::Array(items) => {
            items.iter().for_each(|item| shape(format!("{path}[]"), item, paths))
        }
        _ => {}
    }
    paths.insert(path + "\n");
}

#[test]
fn the_json_has_the_fields_of_its_snapshot() {
    let sandbox = project(
        "[service.web]\nrun = 'fixture print=up http'\nport = 'auto'\nready.http = '/'\nneeds = 'setup'\n\
         [service.bad]\nrun = 'echo why; exit 3'\nready.output = 'up'\nautostart = false\n\
         [service.api]\nrelease = 'app'\nrun = './api'\nready.output = 'up'\nautostart = false\n\
         [task.setup]\nrun = 'true'\n[task.ship]\nrun = 'true'\nneeds = 'go'\n[gate.go]\n\
         [release.app]\nsettle = '0s'\n[mcp.tools]\nrun = 'cat'\n[[alert]]\nrun = 'true'\non = 'run-stopped'",
    );
    sandbox
        .shell("mkdir v1; printf '#!/bin/sh\\nexec fixture print=up' >v1/api; chmod +x v1/api")
        .ok();
    let mut paths = BTreeSet::new();
    for words in [
        "check",
        "up",
        "start bad",
        "wait web",
        "signal CONT web",
        "restart web",
        "upgrade app v1 --version 1",
        "status",
        "logs",
        "run ship --detach --id ci",
        "watch ci",
        "attest ci go",
        "watch ci --until settled",
        "runs",
        "stop web",
        "daemon status",
        "down",
        "prune --dry-run",
        "daemon stop",
    ] {
        let name = words.split(' ').take(if words.starts_with("daemon") { 2 } else { 1 });
        let name = name.collect::<Vec<_>>().join(" ");
        let output = sandbox.run(&format!("{words} --json"));
        let last = output.stdout.rfind("\n{").map_or(0, |at| at + 1);
        let value = serde_json::from_str(&output.stdout[last..]);
        shape(
            format!("{name}: "),
            &value.unwrap_or_else(|_| panic!("{words}: {output:?}")),
            &mut paths,
        );
    }
    for event in sandbox
        .ok("monitor --json")
        .json_lines()
        .iter()
        .filter(|event| event["kind"] == "service-started")
    {
        shape("monitor: ".into(), event, &mut paths);
    }
    compare(
        "json.txt",
        &paths.into_iter().filter(|path| !path.ends_with(" \n")).collect::<String>(),
    );
}

/// Whether `now` has everything that `then` has. A later release may add fields.
fn says_all(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| says_all(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| says_all(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn a_home_of_the_first_release_opens_whole_and_runs_again() {
    let sandbox = sandbox();
    let mut copy =
        sandbox.shell("cp -R \"$STORED/home\" \"$UPKEEP_HOME\" && chmod -R go= \"$UPKEEP_HOME\"");
    copy = copy.env("STORED", stored("0.1.0"));
    copy.ok();
    let answers = fs::read_to_string(stored("0.1.0/answers.txt")).unwrap();
    let values = |text: &str| -> Value {
        serde_json::Deserializer::from_str(text).into_iter::<Value>().map(Result::unwrap).collect()
    };
    let answers: Vec<_> =
        answers.split("$ upkeep ").filter_map(|section| section.split_once('\n')).collect();
    assert_eq!(answers.len(), 6);
    for (words, then) in answers {
        let now = sandbox.ok(words).stdout;
        assert!(says_all(&values(&now), &values(then)), "{words}\nthen: {then}\nnow: {now}");
    }

    // There is no config, so the service's command must come from the stored home.
    sandbox.ok("start web --run shop");
    assert_eq!(sandbox.ok("logs web --run shop --grep hello").lines(), ["hello, stored"; 3]);
}
