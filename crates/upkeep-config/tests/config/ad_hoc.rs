//! Plans for services that are given on the command line.

use serde_json::json;
use upkeep_config::{Error, ad_hoc, describe, folder_project};
use upkeep_core::{CommandLine, Plan};

use crate::{Folder, assert_says};

fn start(words: &[&str], port: Option<&str>, ready: Option<&str>) -> Result<Plan, Error> {
    let folder = Folder::new();
    let project = folder_project(&folder.path()).unwrap();
    let command = words.iter().map(|word| word.to_string()).collect();
    ad_hoc(project, &folder.path(), "web".parse().unwrap(), command, port, ready)
}

#[test]
fn words_are_literal_except_for_the_port() {
    let expand = |port| {
        let plan = start(&["${HOME} $x ${ :${PORT}"], port, None).unwrap();
        let CommandLine::Argv(words) = &plan.nodes[0].spec.run else { panic!("a shell is used") };
        words[0].expand(|_| Some("80".as_ref())).unwrap()
    };
    assert_eq!(expand(Some("auto")), "${HOME} $x ${ :80");
    assert_eq!(expand(None), "${HOME} $x ${ :${PORT}");
}

#[test]
fn each_way_to_write_a_probe_is_understood() {
    let http = |url| json!({ "http": url, "status": [], "headers": [] });
    for (probe, expected) in [
        ("tcp", json!({ "tcp": "${PORT}" })),
        ("tcp=5432", json!({ "tcp": "5432" })),
        ("tcp:localhost:5432", json!({ "tcp": "localhost:5432" })),
        ("http=/up?a=b", http("/up?a=b")),
        ("/up?a=b", http("/up?a=b")),
        ("http://localhost:${PORT}/", http("http://localhost:${PORT}/")),
        ("exec=test \"a\" = 'a'\n", json!({ "exec": "test \"a\" = 'a'\n" })),
        (r"output=on: \d+", json!({ "output": r"on: \d+" })),
        ("after:2s", json!({ "after": "2s" })),
        ("notify", json!({ "notify": true })),
        ("{ exec = ['true'] }", json!({ "exec": ["true"] })),
    ] {
        let plan = start(&["x"], Some("8000"), Some(probe)).unwrap();
        assert_eq!(describe(&plan)["nodes"][0]["ready"], expected, "{probe}");
    }
}

#[test]
fn a_wrong_option_is_named() {
    assert_says(&start(&[], None, None).unwrap_err(), "command is empty");
    assert_says(&start(&["x"], Some("0"), None).unwrap_err(), "--port: `0`");
    for probe in ["tcp", "/up", "ping", "after=2", "output=(", "{ tcp = ", "{ tcp = 1 }\nuser = 0"]
    {
        assert_says(&start(&["x"], None, Some(probe)).unwrap_err(), "--ready: ");
    }
}
