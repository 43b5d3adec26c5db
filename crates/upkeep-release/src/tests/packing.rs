//! Sources that are packed on one machine, and staged on another.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::{SCRIPT, TestEnv};
use crate::{PackRequest, Packed, Reason, Result, pack};

fn packed(env: &TestEnv, source: &str, excluded: &[&str]) -> Result<Packed> {
    let request = PackRequest {
        source: env.root.join(source).display().to_string(),
        excluded: excluded.iter().map(|name| env.root.join(name)).collect(),
        scratch: env.root.join("packing"),
        ..PackRequest::default()
    };
    pack(&request, &mut drop)
}

#[test]
fn a_packed_folder_stages_with_the_same_root_and_content_hash() {
    let mut env = TestEnv::new();
    env.request.programs.clear();
    fs::create_dir_all(env.root.join("dist/lib")).unwrap();
    env.write("dist/lib/server.js", SCRIPT);
    symlink("server.js", env.root.join("dist/lib/index.js")).unwrap();
    env.stage(env.root.join("dist")).unwrap();
    let of_folder = env.fetched.content.clone();

    env.request.into.set_file_name("3");
    let packed = packed(&env, "dist", &[]).unwrap();
    env.stage(&packed.path).unwrap();
    assert_eq!(env.read("lib/index.js"), SCRIPT);
    assert_eq!(env.fetched.content, of_folder);
}

#[test]
fn an_excluded_file_is_left_out_with_the_file_that_it_links_to() {
    let mut env = TestEnv::new();
    env.request.programs.clear();
    fs::create_dir(env.root.join("dist")).unwrap();
    env.write("dist/api", SCRIPT);
    env.write("dist/secrets", "TOKEN=1");
    symlink("secrets", env.root.join("dist/.env")).unwrap();
    let mut packed = packed(&env, "dist", &["dist/.env", "dist/absent"]).unwrap();
    packed.left_out.sort();
    assert_eq!(packed.left_out, [Path::new(".env"), Path::new("secrets")]);
    env.stage(&packed.path).unwrap();
    assert_eq!(fs::read_dir(env.staged("")).unwrap().count(), 1);
}

#[test]
fn a_damaged_archive_and_a_wrong_hash_are_found_before_anything_is_sent() {
    let env = TestEnv::new();
    let reason = |name: &str| packed(&env, name, &[]).err().map(|error| error.reason);
    env.write("app.tar.gz", b"\x1f\x8b cut short");
    assert_eq!(reason("app.tar.gz"), Some(Reason::Archive));
    env.write("api", SCRIPT);
    assert_eq!(reason("api"), None);
    env.write("api.sha256", "0".repeat(64));
    assert_eq!(reason("api"), Some(Reason::Checksum));
    assert!(!env.root.join("packing").exists());
}
