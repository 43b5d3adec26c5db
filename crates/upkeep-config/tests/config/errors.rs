//! How problems are positioned and shown, without revealing secrets.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::{Folder, assert_says, error, positions, web};

#[test]
fn a_problem_is_shown_in_its_line_with_the_fix() {
    let folder = Folder::new();
    let error = folder.load(web("prot = 8000")).unwrap_err();
    let file = folder.path().join("upkeep.toml").display().to_string();
    let expected = format!(
        "error: unknown key `prot`\n --> {file}:3:1\n  |\n3 | prot = …\n  | ^^^^\n  |\n\
         help: did you mean `port`?"
    );
    assert_eq!(error.to_string(), expected);
    assert!(error.render(true).contains('\x1b'));
    let problem = json!({
        "file": file, "line": 3, "column": 1,
        "message": "unknown key `prot`", "help": "did you mean `port`?",
    });
    assert_eq!(json!(error.problems()), json!([problem]));
}

#[test]
fn the_line_is_quoted_in_every_kind_of_named_table() {
    for (kind, line) in [("task", "run = 17"), ("mcp", "run = 17"), ("release", "keep = 'x'")] {
        let error = error(format!("[{kind}.shop]\n{line}"));
        assert!(error.to_string().contains(line), "{error}");
    }
}

#[test]
fn all_problems_come_at_once_in_the_order_of_the_file() {
    let error = error("boot = 1\n[task.z]\nrun = ''\n[service.a]\numask = 1\nneeds = 'q'\nrun = 1");
    assert_eq!(positions(&error), [(1, 8), (3, 7), (5, 9), (6, 9), (7, 7)]);
}

#[test]
fn only_an_unknown_key_excuses_a_missing_one() {
    assert_eq!(positions(&error("[task.a]\nrnu = 'true'")), [(2, 1)]);
    assert_eq!(positions(&error("[task.a]\nport = 8000")), [(1, 7), (2, 1)]);
}

#[test]
fn several_syntax_errors_come_at_once() {
    let error = error("name = shop\n[service.web]\nrun = \"x\nport = 80 80\n");
    assert_eq!(positions(&error).iter().map(|position| position.0).collect::<Vec<_>>(), [1, 3, 4]);
}

#[test]
fn a_common_slip_of_syntax_comes_with_its_fix() {
    for (line, help) in [
        ("dir = ./web", "text goes in quotes"),
        ("dir: 'web'", "followed by `=`"),
        (r#"dir = "C:\Users""#, "in single quotes"),
        (r#"stop.run = "echo "bye"""#, "contains double quotes in single quotes"),
        ("run = 'y'", "keep one"),
    ] {
        assert_says(&error(web(line)), help);
    }
}

#[test]
fn past_a_hundred_problems_the_rest_are_counted() {
    let error = error((0..130).map(|n| format!("key{n} = 1\n")).collect::<String>());
    assert_eq!((error.problems().len(), error.omitted()), (100, 30));
    assert!(error.to_string().ends_with("and 30 more problems"));
}

#[test]
fn columns_count_characters_whatever_the_encoding() {
    let error = error("\u{feff}task.'é' = { run = 1 }\r\ntask.'日本' = { run = 1 }\r\n");
    assert_eq!(positions(&error), [(1, 20), (2, 21)]);
    assert!(error.to_string().contains("upkeep.toml:2:21"), "{error}");
}

#[test]
fn bytes_that_are_not_utf8_are_placed() {
    let error = error(b"boot = true\r\nname = 'caf\xe9'");
    assert_says(&error, "not UTF-8");
    assert_eq!(positions(&error), [(2, 12)]);
}

#[test]
fn no_error_shows_the_value_of_a_variable_or_a_header() {
    for lines in [
        "env = { A = 'hunter2', B = [] }",
        "env = { B = [], A = 'hunter2' }",
        "env = { A = 'hunter2${NONE}' }",
        "env.UPKEEP_RUN = 1 # hunter2",
        "env = { 'A=hunter2' = 1 }",
        "env = ['A=hunter2']",
        "env = { A = hunter2 }",
        "env = { A = 'hunter2', A = 'hunter2' }",
        "env = {\n  user = 'hunter2' x\n}",
        "env.A = '''\nhunter2${NONE}\n'''",
        "env.A = \"\"\"\nrun hunter2 \\q\n\"\"\"",
        "[service.web.env]\nname = \"hunter2",
        "[service.web.evn]\nA = \"hunter2",
        "environment = { A = 'hunter2' }",
        "API_KEY = 'hunter2'",
        "ready = { http = 1, headers = { A = 'hunter2' } }",
        "ready = { headers = { A = 'hunter2' }, http = 1 }",
        "ready = { http = x, headers = { A = 'hunter2' } }",
        "ready = { http = 'http://a', headers.A = \"hunter2\\n\" }",
        "[task]\nt = { env.A = 'hunter2', run = 1 }",
        "[task]\nt = { env.A = 'hunter2', run = }",
        "ready.output = '(${TOKEN}'",
        "ready.http = '${TOKEN}'",
        "ready.tcp = '${TOKEN}'",
        "env_file = '${TOKEN}'",
    ] {
        let error = error(web(lines));
        assert!(!format!("{error}{error:?}").contains("hunter2"), "{lines}\n{error}");
    }
}

/// Arbitrary bytes, mixed with enough syntax to get past the first line.
fn junk() -> impl Strategy<Value = Vec<u8>> {
    let words = "[service.a]\n|run|env|A|ready.tcp|needs|export |=| = |'|\"|\\|${|}|{|[|]|\n|\r|#| |\
                 ,|.|é|\t|1|0x|\u{feff}|$|:-|\"\"\"";
    let word =
        select(words.split('|').collect::<Vec<_>>()).prop_map(|word| word.as_bytes().to_vec());
    let piece = prop_oneof![60 => word, 1 => any::<[u8; 2]>().prop_map(Vec::from)];
    prop_oneof![
        8 => prop::collection::vec(piece, 0..24).prop_map(|pieces| pieces.concat()),
        1 => any::<Vec<u8>>(),
        1 => any::<Vec<u8>>().prop_map(|bytes| [vec![0xff, 0xfe], bytes].concat()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_bytes_make_either_parser_panic(bytes in junk()) {
        let folder = Folder::new();
        folder.write(".env", &bytes);
        for result in [folder.load(web("env_file = '.env'")), folder.load(&bytes)] {
            if let Err(error) = result {
                prop_assert!(error.to_string().starts_with("error: "));
            }
        }
        prop_assert!(upkeep_config::identify(&folder.path().join("upkeep.toml")).is_ok());
    }
}
