//! Every test that `docs/reference/guarantees.md` names exists.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::sandbox;

/// `name` is a test, a module of tests, or the start of their names followed by `*`.
fn selects(name: &str, test: &str) -> bool {
    match name.strip_suffix('*') {
        Some(start) => test.starts_with(start),
        None => {
            test.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
        }
    }
}

/// Whether a module or function of another crate's test target has `filter` in its name.
fn is_in_target(root: &Path, target: &str, filter: &str) -> bool {
    let list =
        |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let tests = list(root.join("crates")).map(|member| member.join("tests").join(target));
    let files = tests.flat_map(|path| list(path.clone()).chain([path.with_extension("rs")]));
    let declares =
        |line: &str| (line.starts_with("fn ") || line.starts_with("mod ")) && line.contains(filter);
    files.filter_map(|file| fs::read_to_string(file).ok()).any(|text| text.lines().any(declares))
}

#[test]
fn each_guarantee_names_tests_and_all_of_them_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let listing = sandbox().program(env::current_exe().unwrap()).arg("--list").ok().stdout;
    let tests: Vec<&str> = listing.lines().filter_map(|line| line.strip_suffix(": test")).collect();
    let exists = |name: &str| match name.split(' ').collect::<Vec<_>>()[..] {
        ["cargo", "xtask", lane] => {
            let module = root.join("xtask/src").join(lane);
            module.is_dir() || module.with_extension("rs").is_file()
        }
        ["cargo", "test", "--test", target, filter] => is_in_target(&root, target, filter),
        _ => tests.iter().any(|test| selects(name, test)),
    };

    let page = fs::read_to_string(root.join("docs/reference/guarantees.md")).unwrap();
    let guarantees: Vec<&str> = page.split("\n### ").skip(1).collect();
    assert!(!guarantees.is_empty());
    for guarantee in guarantees {
        let title = guarantee.lines().next().unwrap();
        let paragraph =
            guarantee.split("\n\n").find(|text| text.starts_with("Tests:")).unwrap_or("");
        let names: Vec<&str> = paragraph.split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "{title} names no test");
        let missing: Vec<_> = names.into_iter().filter(|name| !exists(name)).collect();
        assert!(missing.is_empty(), "{title} names {missing:?}");
    }
}
