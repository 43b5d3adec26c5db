//! Tests of the content hash, and of fetching a version that is on disk.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

use super::*;

fn site(top: &str) -> Archive {
    (Archive::new().program(&format!("{top}api"), SCRIPT))
        .file(&format!("{top}lib/a"), "text")
        .symlink(&format!("{top}lib.link"), "lib/a")
}

fn hash_of(env: &mut TestEnv, name: &str, bytes: impl AsRef<[u8]>) -> String {
    env.stage_bytes(name, bytes).unwrap();
    env.fetched.content.clone().unwrap()
}

fn hash(archive: &Archive) -> String {
    hash_of(&mut TestEnv::new(), "app.tar", archive.tar())
}

/// Journals keep hashes, so this value must never change.
#[test]
fn the_hash_is_the_one_that_the_docs_define() {
    assert_eq!(
        hash(&site("")),
        "v1:f20219766d3e3771ba5d215b795c86768169fb40f5eb5c6d283e12a7ea193f39"
    );
}

#[test]
fn the_same_files_have_the_same_hash_however_they_are_packed() {
    let (mut env, expected) = (TestEnv::new(), hash(&site("")));
    let reordered = (Archive::new().symlink("lib.link", "lib/a").file("lib/a", "replaced"))
        .file_with_mode("lib/a", 0o600, "text")
        .folder("empty", 0o700)
        .file_with_mode("api", 0o700, SCRIPT);
    for archive in [site(""), site("./"), site("app-2/").file("__MACOSX/._a", ""), reordered] {
        for (name, bytes) in each_format(&archive) {
            assert_eq!(hash_of(&mut env, name, bytes), expected, "{name}");
        }
    }
    site("").write_folder(&env.root.join("built"));
    env.stage(env.root.join("built")).unwrap();
    assert_eq!(env.fetched.content, Some(expected));
    assert_eq!(hash(&app().hard_link("twin", "api")), hash(&app().program("twin", SCRIPT)));
}

#[test]
fn a_path_a_byte_a_link_target_and_an_executable_bit_each_change_the_hash() {
    let archives = [
        app(),
        app().file("a", "api"),
        app().file("b", "api"),
        app().file("a", "apj"),
        app().program("a", "api"),
        app().symlink("a", "api"),
        app().symlink("a", "./api"),
    ];
    assert_eq!(BTreeSet::from_iter(archives.iter().map(hash)).len(), archives.len());
}

#[test]
fn the_settings_of_the_release_do_not_change_the_hash() {
    let windows = Archive::new().file_with_mode("top/api", 0, SCRIPT);
    for (name, bytes) in [
        ("app.tar", site("top/").tar()),
        ("app.zip", windows.file_with_mode("top/lib/a", 0, "").zip()),
        ("single", SCRIPT.into()),
    ] {
        let settings = [(&["api"][..], &["lib"][..]), (&["top/api"], &[]), (&[], &["uploads"])];
        let hashes = settings.map(|(programs, shared)| {
            let mut env = TestEnv::new();
            env.request.programs = programs.iter().map(Into::into).collect();
            env.request.shared = shared.iter().map(Into::into).collect();
            hash_of(&mut env, name, &bytes)
        });
        assert_eq!(BTreeSet::from(hashes).len(), 1, "{name}");
    }
}

#[test]
fn other_content_under_a_known_hash_is_refused_and_touches_nothing() {
    let mut env = TestEnv::new();
    env.request.content = Some(hash_of(&mut env, "app.tar", site("").tar()));
    env.request.shared = vec!["lib".into()];
    let result = env.stage_bytes("app.tar", site("").file("lib/a", "other").tar());
    assert_fails(result, Reason::VersionExists, "version 2 exists with other content; give this");
    assert_eq!(env.read("lib/a"), "text");
    assert!(!env.root.join("releases/app/shared").exists());
}

#[test]
fn an_intact_version_is_kept_if_the_source_is_good_and_a_repair_keeps_its_extra_files() {
    let mut env = TestEnv::new();
    env.request.content = Some(hash_of(&mut env, "app.tar", site("").tar()));
    assert!(env.fetched.is_replaced);
    Archive::new().file("lib/__pycache__/a.pyc", "").write_folder(&env.request.into);
    let inode = env.staged("api").metadata().unwrap().ino();

    env.stage_bytes("app.zip", site("top/").zip()).unwrap();
    assert_eq!(env.fetched, Fetched { content: env.request.content.clone(), is_replaced: false });
    assert_eq!(env.staged("api").metadata().unwrap().ino(), inode);

    assert_fails(env.stage(env.root.join("gone")), Reason::Download, "No such");
    env.request.sha256 = Some(upkeep_testkit::sha256(b""));
    assert_fails(env.stage(env.root.join("app.zip")), Reason::Checksum, "--sha256 says");

    env.request.sha256 = None;
    shell(&env.request.into, "rm lib/a api");
    env.stage(env.root.join("app.zip")).unwrap();
    assert!(env.fetched.is_replaced && env.staged("lib/__pycache__").exists());

    // Content that is not known to be the same replaces the whole folder.
    env.request.content = None;
    shell(&env.request.into, "rm lib/a");
    env.stage(env.root.join("app.zip")).unwrap();
    assert!(env.fetched.is_replaced && !env.staged("lib/__pycache__").exists());
}

#[test]
fn each_kind_of_damage_is_repaired() {
    let mut env = TestEnv::new();
    env.request.content = Some(hash_of(&mut env, "app.tar", site("").tar()));
    for damage in [
        "printf next >lib/a",
        "echo >>lib/a",
        "rm -r lib",
        "chmod -x api",
        "ln -sf api lib.link",
        "mv lib moved; ln -s moved lib",
    ] {
        shell(&env.request.into, damage);
        env.stage(env.root.join("app.tar")).unwrap();
        assert!(env.fetched.is_replaced, "{damage}");
        assert_eq!((env.read("lib.link"), env.mode("api")), ("text".into(), 0o755));
    }
}

#[test]
fn no_line_of_the_child_parses_as_another_kind_of_line() {
    use serde_json::{from_value, json};
    let lines =
        [json!(Fetched::default()), json!(Reason::Archive.because("")), json!(Progress::Unpacking)];
    for (index, line) in lines.into_iter().enumerate() {
        let parses = [
            from_value::<Fetched>(line.clone()).is_ok(),
            from_value::<UpgradeError>(line.clone()).is_ok(),
            from_value::<Progress>(line).is_ok(),
        ];
        assert_eq!(parses, [0, 1, 2].map(|kind| kind == index));
    }
}
