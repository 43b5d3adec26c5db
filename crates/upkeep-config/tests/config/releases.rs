//! A release's `verify` tasks and `shared` folders.

use std::path::PathBuf;

use upkeep_core::CacheUse::{Never, Reuse};

use crate::{assert_says, error, plan, web};

fn release(service: &str, release: &str) -> String {
    let tasks = "[task.smoke]\nrun = 'x'\n[task.warm]\nrun = 'x'\nneeds = 'smoke'";
    web(&format!("release = 'app'\n{service}\n{tasks}\n[release.app]\n{release}"))
}

#[test]
fn a_verify_task_becomes_part_of_the_release() {
    let plan = plan(&release("", "verify = 'smoke'"));
    assert_eq!(plan.releases[0].verify, [plan.nodes[1].name.clone()]);
    assert_eq!(plan.nodes[1].release, plan.nodes[0].release);
    assert_eq!(plan.nodes[2].release, None);
}

#[test]
fn a_task_of_a_release_is_never_cached() {
    for (key, expected) in
        [("before_swap = 'check'", Never), ("verify = 'check'", Never), ("", Reuse)]
    {
        let plan = plan(&release("", &format!("{key}\n[task.check]\nrun = 'x'\ninputs = 'src'")));
        let task = plan.nodes.iter().find(|node| node.name.as_str() == "check").unwrap();
        assert_eq!(task.policy.cache, expected, "{key}");
    }
}

#[test]
fn a_verify_task_cannot_also_run_before_the_new_version_is_up() {
    for (service, lines, words) in [
        ("", "before_swap = 'smoke'", "in both"),
        ("", "before_swap = 'warm'", "`warm` needs `smoke`"),
        ("needs = 'smoke'", "", "`web` needs `smoke`"),
        ("needs = 'warm'", "", "`web` needs `smoke`"),
    ] {
        assert_says(&error(release(service, &format!("verify = 'smoke'\n{lines}"))), words);
    }
}

#[test]
fn shared_paths_have_one_spelling() {
    let plan = plan(&release("", "shared = ['./uploads/', 'var//log', 'uploads']"));
    let paths = Vec::from_iter(plan.releases[0].shared.iter().map(PathBuf::as_path));
    assert_eq!(format!("{paths:?}"), r#"["uploads", "var/log"]"#);
}

#[test]
fn a_wrong_shared_path_is_one_problem() {
    let too_many = format!("shared = {:?}", Vec::from_iter((0..101).map(|n| n.to_string())));
    for (lines, words) in [
        ("shared = '/srv/uploads'", "inside a version"),
        ("shared = 'a/../b'", "inside a version"),
        ("shared = '.'", "inside a version"),
        ("shared = '${HOME}/a'", "not expanded"),
        ("shared = ['a/b', 'a']", "inside the other"),
        ("shared = 'a'\ninstall = 'x'", "with `install`"),
        (too_many.as_str(), "at most 100"),
    ] {
        assert_says(&error(release("", lines)), words);
    }
}
