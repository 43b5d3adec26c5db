//! Tests of sources that are plain folders.

use super::*;

#[test]
fn a_folder_that_holds_the_release_folder_is_copied_without_it() {
    let mut env = TestEnv::new();
    let project = app().file("lib/a", "text").symlink("l", "lib/a").file("releases/other/b", "");
    project.symlink("releases/app/current", "/nowhere").write_folder(&env.root);
    for _ in 0..2 {
        env.stage(env.root.clone()).unwrap();
        assert_eq!((env.read("l"), env.mode("api")), ("text".into(), 0o755));
        assert!(env.staged("releases/other/b").exists() && !env.staged("releases/app").exists());
    }
}

#[test]
fn a_kept_version_can_be_its_own_source() {
    let mut env = TestEnv::new();
    app().write_folder(&env.request.into);
    env.stage(env.request.into.clone()).unwrap();
    assert_eq!(env.read("api"), SCRIPT);
}

#[test]
fn a_folder_loses_its_one_top_folder_only_to_find_the_programs() {
    let mut env = TestEnv::new();
    Archive::new().program("dist/api", SCRIPT).write_folder(&env.root.join("built"));
    env.stage(env.root.join("built")).unwrap();
    assert_eq!(env.read("api"), SCRIPT);
    env.request.programs.clear();
    env.stage(env.root.join("built")).unwrap();
    assert_eq!(env.read("dist/api"), SCRIPT);
}

#[test]
fn a_folder_is_held_to_the_rules_of_an_archive() {
    let mut env = TestEnv::new();
    app().symlink("l", "../secret").write_folder(&env.root.join("built"));
    assert_fails(env.stage(env.root.join("built")), Reason::Archive, "leads outside");
    env.limits.unpacked = 3;
    assert_fails(env.stage(env.root.join("built")), Reason::Archive, "limit of 3 B");
}

#[test]
fn a_source_that_is_not_there_is_named() {
    let mut env = TestEnv::new();
    assert_fails(env.stage(env.root.join("gone.zip")), Reason::Download, "gone.zip`: No such");
}

#[test]
fn a_source_in_the_scratch_folder_is_not_lost() {
    let TestEnv { mut request, _folder, .. } = TestEnv::new();
    app().write_folder(&request.scratch);
    request.source = request.scratch.join("api").display().to_string();
    assert_fails(crate::stage(&request, &mut drop), Reason::Download, "move it");
    assert!(Path::new(&request.source).exists());
}
