//! Tests of sources that are plain folders.

use super::*;

#[test]
fn a_folder_that_holds_the_release_folder_is_copied_without_it() {
    let mut fixture = Fixture::new();
    let project = app().file("lib/a", "text").symlink("l", "lib/a").file("releases/other/b", "");
    project.symlink("releases/app/current", "/nowhere").write_folder(&fixture.root);
    for _ in 0..2 {
        fixture.stage(fixture.root.clone()).unwrap();
        assert_eq!((fixture.read("l"), fixture.mode("api")), ("text".into(), 0o755));
        assert!(
            fixture.staged("releases/other/b").exists() && !fixture.staged("releases/app").exists()
        );
    }
}

#[test]
fn a_kept_version_can_be_its_own_source() {
    let mut fixture = Fixture::new();
    app().write_folder(&fixture.request.into);
    fixture.stage(fixture.request.into.clone()).unwrap();
    assert_eq!(fixture.read("api"), SCRIPT);
}

#[test]
fn a_folder_loses_its_one_top_folder_only_to_find_the_programs() {
    let mut fixture = Fixture::new();
    Archive::new().program("dist/api", SCRIPT).write_folder(&fixture.root.join("built"));
    fixture.stage(fixture.root.join("built")).unwrap();
    assert_eq!(fixture.read("api"), SCRIPT);
    fixture.request.programs.clear();
    fixture.stage(fixture.root.join("built")).unwrap();
    assert_eq!(fixture.read("dist/api"), SCRIPT);
}

#[test]
fn a_folder_is_held_to_the_rules_of_an_archive() {
    let mut fixture = Fixture::new();
    app().symlink("l", "../secret").write_folder(&fixture.root.join("built"));
    assert_fails(fixture.stage(fixture.root.join("built")), Reason::Archive, "leads outside");
    fixture.limits.unpacked = 3;
    assert_fails(fixture.stage(fixture.root.join("built")), Reason::Archive, "limit of 3 B");
}

#[test]
fn a_source_that_is_not_there_is_named() {
    let mut fixture = Fixture::new();
    assert_fails(
        fixture.stage(fixture.root.join("gone.zip")),
        Reason::Download,
        "gone.zip`: No such",
    );
}

#[test]
fn a_source_in_the_scratch_folder_is_not_lost() {
    let Fixture { mut request, _folder, .. } = Fixture::new();
    app().write_folder(&request.scratch);
    request.source = request.scratch.join("api").display().to_string();
    assert_fails(crate::stage(&request, &mut drop), Reason::Download, "move it");
    assert!(Path::new(&request.source).exists());
}
