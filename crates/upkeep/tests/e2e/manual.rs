//! Checks that the docs list exactly the commands, flags, event kinds, exit codes and JSON fields
//! that the binary has.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use upkeep_client::{Ending, WATCHED_KINDS};
use upkeep_core::alert::event_kinds;
use upkeep_testkit::{Sandbox, Value, kill};

use crate::{project, sandbox, started};

type Words = BTreeSet<String>;

fn page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs").join(name)).unwrap()
}

/// The cells of each row, in the Markdown tables whose first column is titled `heading`.
fn rows<'a>(text: &'a str, heading: &str) -> Vec<Vec<&'a str>> {
    let tables = text.split("\n\n").filter(|block| block.starts_with(&format!("| {heading} |")));
    let rows = tables.flat_map(|table| table.lines().skip(2));
    rows.map(|row| row.split('|').skip(1).map(str::trim).collect()).collect()
}

/// The words in backticks in the first column of the tables that [`rows`] finds.
fn listed(text: &str, heading: &str) -> Words {
    let rows = rows(text, heading);
    rows.iter().flat_map(|row| row[0].split('`').skip(1).step_by(2)).map(String::from).collect()
}

fn flags<'a>(texts: impl IntoIterator<Item = &'a str>) -> Words {
    let words = texts.into_iter().flat_map(|text| text.split([' ', ',']));
    words.filter(|word| word.starts_with('-') && *word != "--").map(String::from).collect()
}

fn keys<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Words {
    objects.into_iter().flat_map(|it| it.as_object().unwrap().keys().cloned()).collect()
}

/// The first column of each section of a command's help whose heading ends with `heading`.
fn help(sandbox: &Sandbox, command: &str, heading: &str) -> Vec<String> {
    let text = sandbox.ok(format!("{command} -h").trim()).stdout;
    let sections = text.split("\n\n").filter_map(|section| section.split_once('\n'));
    let bodies = sections.filter(|(title, _)| title.ends_with(heading));
    let entries =
        bodies.flat_map(|(_, body)| body.lines()).filter(|line| !line.starts_with("        "));
    entries
        .map(|line| line.trim().split("  ").next().unwrap().into())
        .filter(|it| it != "help")
        .collect()
}

#[test]
fn the_commands_and_their_flags_are_those_of_the_help() {
    let (sandbox, page) = (sandbox(), page("reference/commands.md"));
    let mut commands = Words::new();
    let mut unexplored = help(&sandbox, "", " commands:");
    while let Some(command) = unexplored.pop() {
        let own = help(&sandbox, &command, "Commands:");
        unexplored.extend(own.iter().map(|own| format!("{command} {own}")));
        commands.extend(own.is_empty().then_some(command));
    }
    let sections: Vec<_> =
        page.split("\n### ").skip(1).filter_map(|it| it.split_once('\n')).collect();
    assert_eq!(sections.iter().map(|(name, _)| name.to_string()).collect::<Words>(), commands);

    let in_help = |command, section| {
        let entries = help(&sandbox, command, section);
        flags(
            entries
                .iter()
                .map(String::as_str)
                .filter(|it| it.starts_with('-'))
                .filter(|it| !["-h, --help", "-V, --version"].contains(it)),
        )
    };
    let in_docs = |text, heading| flags(listed(text, heading).iter().map(String::as_str));
    let global = in_help("", "Global options:");
    for (command, text) in sections {
        // A command may group its flags under headings of its own.
        let mut own = &in_help(command, ":") - &global;
        // The introduction to the fleet's commands describes `--fleet` once for all of them.
        own.retain(|flag| !(command.starts_with("fleet ") && flag == "--fleet"));
        assert_eq!(in_docs(text, "Flag"), own, "{command}");
    }
    assert_eq!(in_docs(&page, "Global flag"), global);
}

#[test]
fn the_kinds_of_event_are_those_that_are_written_and_watched() {
    let page = page("reference/events.md");
    let words = |kinds: &[&str]| kinds.iter().map(ToString::to_string).collect::<Words>();
    assert_eq!(listed(&page, "Kind"), words(event_kinds()));
    let rows = rows(&page, "Kind");
    let watched = rows.iter().filter(|row| row[1] == "yes").map(|row| row[0].trim_matches('`'));
    assert_eq!(words(&watched.collect::<Vec<_>>()), words(WATCHED_KINDS));
}

#[test]
fn the_endings_of_a_watch_have_the_ranks_and_codes_of_the_docs_and_the_help() {
    let endings: Vec<String> = Ending::ALL.iter().map(|it| format!("{} {it}", it.exit())).collect();
    let watch = page("reference/watch.md");
    let row = |row: &Vec<&str>| format!("{} {}", row[1], row[0].trim_matches('`'));
    assert_eq!(rows(&watch, "`condition`").iter().map(row).collect::<Vec<_>>(), endings);

    let help = sandbox().ok("watch --help").stdout;
    let lines =
        help.split("Exit codes:\n").nth(1).unwrap().lines().filter(|it| !it.starts_with("  2"));
    let line = |line: &str| line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    let mut by_code = endings;
    by_code.sort();
    assert_eq!(lines.map(line).collect::<Vec<_>>(), by_code);

    let codes =
        |page: &str| rows(page, "Exit").iter().map(|row| row[0].to_owned()).collect::<Words>();
    let mut expected: Words = Ending::ALL.iter().map(|it| it.exit().to_string()).collect();
    expected.insert("2".into());
    assert_eq!(codes(&page("guides/agents.md")), expected);
    expected.insert("1".into());
    assert_eq!(codes(&page("reference/commands.md")), expected);
}

#[test]
fn the_ops_are_those_that_an_edit_takes() {
    let sandbox = sandbox();
    sandbox.ok("run --id ci -- true");
    let refusal = sandbox.upkeep("edit ci").stdin(r#"{"commands": [{"op": "?"}]}"#).run().exits(2);
    let ops = refusal.stderr.split("expected one of").nth(1).unwrap().split('`').skip(1).step_by(2);
    assert_eq!(listed(&page("guides/runs.md"), "`op`"), ops.map(String::from).collect());
}

#[test]
fn the_fields_of_frames_and_events_are_those_that_are_printed() {
    let sandbox = started(
        "[service.web]\nrun = 'exec fixture print=up'\nready.output = 'up'\n\
         [task.bad]\nrun = 'false'\n[gate.approve]",
    );
    sandbox.ok("run --all --detach --id ci");
    kill(sandbox.pid("web"));
    let mut frames = Vec::new();
    let mut watch = |words: &str, code| frames.extend(sandbox.run(words).exits(code).json_lines());
    watch("watch --until alarm", 7);
    watch("watch ci --until node=bad", 6);
    watch("watch ci", 4);
    sandbox.ok("attest ci approve");
    watch("watch ci", 3);
    let mut quiet = sandbox.spawn("watch --filter kind=none --tick-interval 0.01");
    frames.push(serde_json::from_str(&quiet.next_line()).unwrap());

    assert_eq!(listed(&page("reference/watch.md"), "Field"), keys(&frames));
    let events = frames.iter().filter_map(|frame| frame.get("event"));
    assert_eq!(listed(&page("reference/events.md"), "Field"), keys(events));
}

#[test]
fn the_fields_of_status_runs_and_summaries_are_those_that_are_printed() {
    let (sandbox, page) = (project("[task.a]\nrun = 'true'"), page("reference/commands.md"));
    let summary = sandbox.json("run a --id ci");
    let status = sandbox.json("status --run ci");
    for (heading, record) in [
        ("Field of the status", &status),
        ("Field of a node", &status["nodes"][0]),
        ("Field of the summary", &summary),
        ("Field of a task", &summary["nodes"][0]),
        ("Field of a run", &sandbox.json("runs")["runs"][0]),
    ] {
        assert_eq!(listed(&page, heading), keys([record]), "{heading}");
    }
}
