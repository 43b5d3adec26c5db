//! Properties that hold for every format and every file.

use std::fs;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;
use upkeep_core::Plan;
use upkeep_import::Format;

use crate::{Folder, compose, folder, mcp, pm2, procfile, supervisord};

const SAMPLES: [(&str, &str); 6] = [
    ("Procfile", procfile::SAMPLE),
    ("supervisord.conf", supervisord::SAMPLE),
    ("ecosystem.json", pm2::SAMPLE),
    ("ecosystem.yml", pm2::YAML),
    ("process-compose.yaml", compose::SAMPLE),
    ("mcp.json", mcp::SAMPLE),
];

/// Fragments that are special in one of the formats, or in TOML.
#[rustfmt::skip]
const SYNTAX: &[&str] = &[
    "\n", "\n  ", "\t", " ", "\"", "'", "\\", "$", "${", "$$", "}", "{{", "}}", "[", "]", ":", "=",
    ",", "#", " ;", "%", "%(", ")s", "%(ENV_HOME)s", "${HOME}", "*", "&a ", "-", "é", "\u{7f}",
    "'''", "\"\"\"", "0", "99999999999999999999", "\\u0000", "null", "\u{feff}", "\u{2028}",
];

fn with_home(name: &str, content: impl AsRef<[u8]>) -> Folder {
    folder(name, content).env("HOME", "/home/a")
}

/// The plan of the file that `init` writes, if it writes one.
fn converted(folder: &Folder) -> Option<Plan> {
    let (target, environment) = (folder.file.with_file_name("upkeep.toml"), &folder.environment);
    let format = Format::detect(&folder.file)?;
    let conversion = upkeep_import::convert(&folder.file, format, &target, environment).ok()?;
    assert!(conversion.text().parse::<toml::Table>().is_ok(), "{}", conversion.text());
    conversion.check(environment).ok()?;
    fs::write(&target, conversion.text()).unwrap();
    upkeep_config::load(&target, environment).ok()
}

/// Asserts that the file and its conversion give the same plan, or both fail. Returns whether they load.
fn runs_like_its_conversion(folder: &Folder) -> bool {
    let Ok(direct) = folder.plan() else {
        // A script finds out that a variable is unset only when it runs.
        assert!(converted(folder).is_none() || folder.text().contains("?}"), "{}", folder.text());
        return false;
    };
    // The two projects differ, because each is identified by its path.
    let converted = converted(folder).unwrap();
    assert_eq!(converted.project.name, direct.project.name);
    assert_eq!(Plan { project: direct.project.clone(), ..converted }, direct);
    true
}

fn damaged_samples() -> impl Strategy<Value = (&'static str, String)> {
    let edits =
        prop::collection::vec((any::<prop::sample::Index>(), 0..4_usize, select(SYNTAX)), 0..4);
    (select(&SAMPLES[..]), edits).prop_map(|((name, text), edits)| {
        let mut text: Vec<char> = text.chars().collect();
        for (index, length, piece) in edits {
            let start = index.index(text.len());
            text.splice(start..(start + length).min(text.len()), piece.chars());
        }
        (name, text.into_iter().collect())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_file_and_its_conversion_give_the_same_plan((name, text) in damaged_samples()) {
        runs_like_its_conversion(&with_home(name, text));
    }

    #[test]
    fn any_text_reaches_the_process_as_it_was(word in "[^\0]{0,12}|[$'\"\\\\{}%# a\n]{0,12}") {
        let app = json!({"name": "a", "script": "a.js", "args": [word], "env": {"A": word}});
        let folder = folder("a.json", app.to_string());
        prop_assert!(runs_like_its_conversion(&folder));
        let node = folder.node("a");
        for template in [&node["run"][2], &node["env"]["A"]] {
            let template: upkeep_core::Template = template.as_str().unwrap().parse().unwrap();
            prop_assert_eq!(template.expand(|_| None).unwrap(), &*word);
        }
    }

    #[test]
    fn no_importer_panics_on_arbitrary_bytes(
        bytes in prop::collection::vec(any::<u8>(), 0..200),
        pieces in prop::collection::vec(select(SYNTAX), 0..40),
    ) {
        for (name, _) in SAMPLES {
            runs_like_its_conversion(&with_home(name, &bytes));
            runs_like_its_conversion(&with_home(name, pieces.concat()));
        }
    }
}

#[test]
fn a_file_gives_the_same_conversion_however_it_was_saved() {
    for (name, text) in SAMPLES {
        let clean = with_home(name, text);
        assert!(runs_like_its_conversion(&clean), "{name}");
        let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut saved: Vec<Vec<u8>> = vec![
            format!("\u{feff}{text}").into(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', " \n").into(),
            text.trim_end().into(),
            utf16,
        ];
        if Format::detect(name.as_ref()) != Some(Format::Yaml) {
            saved.push(text.replace("  ", "\t").replace(": ", ":\t").into());
        }
        if name == "supervisord.conf" {
            saved.push(text.replace("command=", "Command = ").replace("=true", "=TRUE").into());
        }
        for content in saved {
            assert_eq!(with_home(name, content).text(), clean.text());
        }
    }
}

#[test]
fn a_conversion_that_is_saved_elsewhere_runs_in_the_same_folders() {
    let folder = folder("deploy/a.yml", pm2::YAML);
    let target = folder.dir.path().join("upkeep.toml");
    let conversion =
        upkeep_import::convert(&folder.file, Format::Yaml, &target, &folder.environment);
    let plan = conversion.unwrap().plan(&folder.environment).unwrap();
    assert_eq!(upkeep_config::describe(&plan)["nodes"][0]["dir"], folder.node("work")["dir"]);
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let error = folder("Procfile", "#".repeat((4 << 20) + 1)).plan().unwrap_err();
    assert!(error.to_string().contains("limit of 4 MiB"), "{error}");
}
