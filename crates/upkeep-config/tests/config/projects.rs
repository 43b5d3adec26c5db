//! Finding a config, and identifying its project.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use upkeep_config::{find, folder_project, identify, load};

use crate::{Folder, assert_says, inherited};

#[test]
fn the_nearest_config_at_or_above_a_folder_is_found() {
    let folder = Folder::new();
    let (outer, inner) = (folder.write("upkeep.toml", ""), folder.write("a/b/upkeep.toml", ""));
    assert_eq!(find(&folder.path().join("a")), Some(outer));
    assert_eq!(find(&folder.path().join("a/b")), Some(inner));
}

#[test]
fn a_project_keeps_its_key_when_its_file_or_folder_is_deleted() {
    let folder = Folder::new();
    let file = folder.write("my shop/upkeep.toml", "");
    let project = load(&file, &inherited()).unwrap().project;
    assert_eq!(project.name.as_str(), "my-shop");
    assert_eq!(project.key, format!("file:{}", file.display()));
    assert_eq!(identify(&file).unwrap(), project);

    let dir = file.parent().unwrap();
    fs::remove_file(&file).unwrap();
    let bare = folder_project(dir).unwrap();
    assert_eq!((&bare.key, &bare.file), (&project.key, &None));
    fs::remove_dir(dir).unwrap();
    assert_eq!(identify(&file).unwrap(), bare);
}

#[test]
fn a_broken_file_still_tells_its_name_and_id() {
    let folder = Folder::new();
    let file =
        folder.write("upkeep.toml", b"oops\nname = 'shop'\nid = 's1'\n[service.\nrun = \"\xff");
    let project = identify(&file).unwrap();
    assert_eq!((project.name.as_str(), project.key.as_str()), ("shop", "id:s1"));
}

#[test]
fn a_linked_file_is_its_target_but_paths_start_at_the_link() {
    let folder = Folder::new();
    let (target, link) = (folder.write("real/a.toml", ""), folder.path().join("upkeep.toml"));
    symlink(&target, &link).unwrap();
    let plan = load(&link, &inherited()).unwrap();
    assert_eq!(plan.project.key, identify(&target).unwrap().key);
    assert_eq!(plan.dir, folder.path());
}

#[test]
fn a_path_that_is_not_utf8_is_refused() {
    let dir = Folder::new().path().join(OsStr::from_bytes(b"caf\xe9"));
    assert_says(&folder_project(&dir).unwrap_err(), "not UTF-8");
}
