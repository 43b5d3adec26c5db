//! Tests of the archive formats, of damaged archives, and of the size limits.

use std::os::unix::fs::MetadataExt;

use super::*;

#[test]
fn each_kind_is_told_by_its_content_and_loses_its_one_top_folder() {
    let archive = (Archive::new().folder("app-2", 0o700).program("app-2/api", SCRIPT))
        .file("app-2/static/é.txt", "text")
        .symlink("app-2/static/latest", "../api")
        .file("__MACOSX/app-2/._api", "");
    for (_, bytes) in each_format(&archive) {
        let mut env = TestEnv::new();
        env.stage_bytes("download", bytes).unwrap();
        assert_eq!(env.read("static/é.txt"), "text");
        assert_eq!(env.read("static/latest"), SCRIPT);
        assert_eq!(env.mode("."), 0o755);
        assert_eq!(env.progress, [Progress::Unpacking]);
    }
}

#[test]
fn the_top_folder_stays_if_the_programs_are_found_only_with_it() {
    let mut env = TestEnv::new();
    env.request.programs = vec!["bin/api".into()];
    env.stage_bytes("app.tgz", Archive::new().program("./bin/api", SCRIPT).tar_gz()).unwrap();
    assert_eq!(env.read("bin/api"), SCRIPT);
}

#[test]
fn what_the_systems_tar_writes_is_read() {
    let (mut env, long) = (TestEnv::new(), format!("{}/file", "long".repeat(50)));
    app().file(&long, "deep").write_folder(&env.root.join("built"));
    fs::hard_link(env.root.join("built/api"), env.root.join("built/twin")).unwrap();
    let mut tar = Command::new("tar");
    let packed = tar.args(["-czf", "-", ".", "./api"]).current_dir(env.root.join("built"));
    env.stage_bytes("app.tgz", packed.output().unwrap().stdout).unwrap();
    assert_eq!((env.read(&long), env.read("twin")), ("deep".into(), SCRIPT.into()));
}

#[test]
fn modes_are_kept_without_setuid_or_writing_by_others() {
    let archive = (app().file_with_mode("su", 0o6777, "").file_with_mode("key", 0o600, ""))
        .folder("locked", 0o550)
        .file("locked/implied/file", "");
    for (name, bytes) in each_format(&archive) {
        let mut env = TestEnv::new();
        env.stage_bytes(name, bytes).unwrap();
        let names = ["su", "key", "locked", "locked/implied", "locked/implied/file", "../.."];
        assert_eq!(names.map(|name| env.mode(name)), [0o755, 0o600, 0o750, 0o755, 0o644, 0o755]);
    }
}

#[test]
fn a_tar_keeps_times_and_hard_links_and_its_last_word_on_a_name() {
    let mut env = TestEnv::new();
    let archive = app().file("a", "first").hard_link("b", "a").file("a", "second");
    env.stage_bytes("app.tar", archive.tar()).unwrap();
    assert_eq!([env.read("a"), env.read("b")], ["second", "first"]);
    assert_eq!(env.staged("a").metadata().unwrap().mtime(), Archive::MODIFIED as i64);
}

#[test]
fn a_zip_from_windows_has_its_programs_made_executable() {
    let mut env = TestEnv::new();
    let zip = Archive::new().file_with_mode("v2\\api", 0, SCRIPT).file_with_mode("v2\\a", 0, "");
    env.stage_bytes("app.zip", zip.zip()).unwrap();
    assert_eq!([env.mode("api"), env.mode("a")], [0o755, 0o644]);
}

#[test]
fn a_single_file_takes_the_place_of_the_one_program_or_keeps_its_name() {
    let mut env = TestEnv::new();
    env.request.programs = vec!["bin/api".into()];
    env.stage_bytes("api-linux.gz", Archive::gzip(SCRIPT.as_bytes())).unwrap();
    assert_eq!((env.read("bin/api"), env.mode("bin/api")), (SCRIPT.into(), 0o755));

    env.request.programs.clear();
    env.stage_bytes("app.jar", app().zip()).unwrap();
    assert_eq!(fs::read(env.staged("app.jar")).unwrap(), app().zip());
    assert!(!env.staged("bin").exists(), "the version is replaced, not merged");
}

#[test]
fn streams_of_several_parts_or_with_padding_are_read_to_the_end() {
    let tar = app().file("last", "word").tar();
    let (front, back) = tar.split_at(1600);
    let skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab".to_vec();
    for parts in [
        [Archive::gzip(front), Archive::gzip(back), vec![0; 700]],
        [skippable, Archive::zstd(front), Archive::zstd(back)],
    ] {
        let mut env = TestEnv::new();
        env.stage_bytes("app", parts.concat()).unwrap();
        assert_eq!(env.read("last"), "word");
    }
}

#[test]
fn an_archive_that_is_cut_at_any_byte_fails() {
    let mut env = TestEnv::new();
    for (name, bytes) in &each_format(&app().file("b", "more"))[1..] {
        for length in 0..bytes.len() {
            let reason = env.stage_bytes(name, &bytes[..length]).map_err(|error| error.reason);
            assert_eq!(reason, Err(Reason::Archive), "{name} at {length}");
        }
    }
}

#[test]
fn a_tar_that_was_cut_before_it_was_compressed_fails() {
    let (mut env, tar) = (TestEnv::new(), app().file("b", "more").tar());
    for length in (256..=tar.len() - 1024).step_by(256) {
        let result = env.stage_bytes("app.tgz", Archive::gzip(&tar[..length]));
        assert_fails(result, Reason::Archive, "cut short");
    }
}

#[test]
fn a_zip_that_is_cut_after_a_zip_inside_it_fails() {
    let bytes = [&app().zip()[..60], &app().zip()].concat();
    assert_fails(TestEnv::new().stage_bytes("app.zip", bytes), Reason::Archive, "cut short");
}

#[test]
fn a_wrong_checksum_inside_an_archive_fails() {
    let (gzip, zstd, zip) = (app().tar_gz(), app().tar_zst(), app().zip());
    let listed = zip.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    for (at, mut bytes) in [(gzip.len() - 8, gzip), (zstd.len() - 1, zstd), (listed + 16, zip)] {
        bytes[at] ^= 1;
        assert_fails(TestEnv::new().stage_bytes("app", bytes), Reason::Archive, "damaged");
    }
}

#[test]
fn what_is_no_release_is_called_what_it_is() {
    for (content, words) in [
        (&b"\xfd7zXZ\0.."[..], "the xz format"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"Not Found", "not the archive that its name says"),
        (b"", "empty"),
        (&Archive::new().tar_gz(), "holds no files"),
    ] {
        assert_fails(TestEnv::new().stage_bytes("app.tar.gz", content), Reason::Archive, words);
    }
}

#[test]
fn a_release_over_a_limit_fails() {
    let mut env = TestEnv::new();
    env.limits = Limits { unpacked: 1024, entries: 4, ..env.limits };
    for (archive, words) in [
        (app().file("a", [0; 600]).file("b", [0; 600]), "limit of 1.0 KiB"),
        (app().file("a/b/c/d", ""), "limit of 4 files"),
        (app().file(&["a"; 200].join("/"), ""), "limit of 128 levels"),
    ] {
        for (name, bytes) in each_format(&archive) {
            assert_fails(env.stage_bytes(name, bytes), Reason::Archive, words);
        }
    }
    let endless_name = app().file(&"a".repeat(5 << 20), "").tar();
    assert_fails(env.stage_bytes("app.tar", endless_name), Reason::Archive, "is huge");
}

#[test]
fn a_file_that_would_not_fit_is_refused_before_it_is_written() {
    let mut env = TestEnv::new();
    env.limits.unpacked = u64::MAX;
    let mut header = tar::Header::new_gnu();
    header.set_path("api").unwrap();
    header.set_mode(0o755);
    header.set_size(1 << 60);
    header.set_cksum();
    assert_fails(env.stage_bytes("app.tar", header.as_bytes()), Reason::DiskSpace, " free, ");
}

#[test]
fn a_failure_leaves_the_version_that_is_there_and_leftovers_are_cleared() {
    let mut env = TestEnv::new();
    Archive::new().file("tree/stale", "").write_folder(&env.request.scratch);
    env.stage_bytes("app.zip", app().zip()).unwrap();
    assert!(!env.staged("stale").exists());
    env.stage_bytes("app.zip", Archive::new().file("other", "").zip()).unwrap_err();
    assert_eq!(env.read("api"), SCRIPT);
}
