//! Tests of sources that are plain folders.

use super::*;

#[test]
fn a_folder_that_holds_the_release_folder_is_copied_without_it() {
    let mut site = Site::new();
    let project = app().file("lib/a", "text").symlink("l", "lib/a").file("releases/other/b", "");
    project.symlink("releases/app/current", "/nowhere").write_folder(&site.root);
    for _ in 0..2 {
        site.stage(site.root.clone()).unwrap();
        assert_eq!((site.read("l"), site.mode("api")), ("text".into(), 0o755));
        assert!(site.staged("releases/other/b").exists() && !site.staged("releases/app").exists());
    }
}

#[test]
fn a_kept_version_can_be_its_own_source() {
    let mut site = Site::new();
    app().write_folder(&site.order.into);
    site.stage(site.order.into.clone()).unwrap();
    assert_eq!(site.read("api"), SCRIPT);
}

#[test]
fn a_folder_loses_its_one_top_folder_only_to_find_the_programs() {
    let mut site = Site::new();
    Archive::new().program("dist/api", SCRIPT).write_folder(&site.root.join("built"));
    site.stage(site.root.join("built")).unwrap();
    assert_eq!(site.read("api"), SCRIPT);
    site.order.programs.clear();
    site.stage(site.root.join("built")).unwrap();
    assert_eq!(site.read("dist/api"), SCRIPT);
}

#[test]
fn a_folder_is_held_to_the_rules_of_an_archive() {
    let mut site = Site::new();
    app().symlink("l", "../secret").write_folder(&site.root.join("built"));
    assert_fails(site.stage(site.root.join("built")), Reason::Archive, "leads outside");
    site.limits.unpacked = 3;
    assert_fails(site.stage(site.root.join("built")), Reason::Archive, "limit of 3 B");
}

#[test]
fn a_source_that_is_not_there_is_named() {
    let mut site = Site::new();
    assert_fails(site.stage(site.root.join("gone.zip")), Reason::Download, "gone.zip`: No such");
}

#[test]
fn a_source_in_the_scratch_folder_is_not_lost() {
    let Site { mut order, _folder, .. } = Site::new();
    app().write_folder(&order.scratch);
    order.source = order.scratch.join("api").display().to_string();
    assert_fails(crate::stage(&order, &mut drop), Reason::Download, "move it");
    assert!(Path::new(&order.source).exists());
}
