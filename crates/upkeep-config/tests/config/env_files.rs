//! The syntax and encodings of env files.

use upkeep_config::{Error, read_env_files};
use upkeep_core::{Plan, Template};

use crate::{Folder, assert_says, inherited, positions, variable, web};

fn load(env_file: impl AsRef<[u8]>) -> Result<Plan, Error> {
    let folder = Folder::new();
    folder.write(".env", env_file);
    folder.load(web("env_file = '.env'"))
}

#[test]
fn values_are_read_as_people_write_them() {
    for (text, value) in [
        ("A=1", "1"),
        ("# note\n\n  export\tA = two words  # note\n", "two words"),
        ("A=", ""),
        ("A= # note", ""),
        ("A=#fff", "#fff"),
        ("A=a#b=c", "a#b=c"),
        ("A=it's", "it's"),
        ("A=pa$$word $x", "pa$$word $x"),
        ("A=${STAGE}-${NONE:-d}", "dev-d"),
        ("A='${STAGE} \\n $${x} # \"' # note", "${STAGE} \\n $${x} # \""),
        (r#"A="${STAGE}\n\t\"\\ \${STAGE} \$5 C:\Users""#, "dev\n\t\"\\ ${STAGE} $5 C:\\Users"),
        ("A=\"one\r\ntwo\"\r\n", "one\ntwo"),
        ("A=1\nA=${A}2", "12"),
        ("export=1\nA=${export}", "1"),
    ] {
        let plan = load(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(variable(&plan, "A"), value, "{text}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "\u{feff}A=é\r\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(variable(&load(bytes).unwrap(), "A"), "é");
    }
}

#[test]
fn each_broken_line_is_placed_and_none_is_quoted() {
    let error = load("hunter2\nÉ='a'hunter2\nB=hunter2${\nC=“hunter2”\nD=\"hunter2\n").unwrap_err();
    assert_eq!(positions(&error), [(1, 1), (2, 3), (3, 3), (4, 3), (5, 3)]);
    assert!(error.to_string().contains(".env:2:3"), "{error}");
    assert!(!format!("{error}{error:?}").contains("hunter2"), "{error}");
}

#[test]
fn a_problem_in_a_file_that_nodes_share_is_reported_once() {
    let folder = Folder::new();
    folder.write(".env", "A=1\nB=x${NONE}");
    let config = web("env_file = '.env'") + "[task.t]\nrun = 'x'\nenv_file = '.env'";
    let error = folder.load(config).unwrap_err();
    assert_says(&error, "NONE is not set");
    assert_eq!(positions(&error), [(2, 4)]);
}

#[test]
fn stored_paths_are_read_as_a_config_reads_them_and_missing_files_are_named() {
    let folder = Folder::new();
    folder.write("dev.env", "A=1\nB=${A}");
    let paths =
        ["${STAGE}.env", "gone.env", "${NONE}.env"].map(|path| path.parse::<Template>().unwrap());
    let read = || read_env_files(&folder.path(), &inherited(), &paths);
    let contents = read().unwrap();
    let declared = folder.load(web("env_file = '${STAGE}.env'")).unwrap().nodes.remove(0).spec.env;
    assert_eq!(Vec::from_iter(contents.found), [("${STAGE}.env".to_owned(), declared)]);
    assert_eq!(contents.missing, ["gone.env", "${NONE}.env"]);

    folder.write("dev.env", "A=1\nhunter2");
    let error = read().unwrap_err();
    assert_eq!(positions(&error), [(2, 1)]);
    assert!(!error.to_string().contains("hunter2"), "{error}");
    folder.write("dev.env", "UPKEEP_RUN=x");
    assert_says(&read().unwrap_err(), "set by upkeep");
}
