//! Tests that no archive can write or link outside the release.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::tree::walk;

#[test]
fn an_entry_that_reaches_outside_is_refused_by_name() {
    for (archive, words) in [
        (app().file("../x", ""), "`../x` points outside"),
        (app().symlink("l", "/nowhere"), "`l` is a link to `/nowhere`, which leads outside"),
        (app().symlink("a/l", "../.."), "leads outside"),
        (app().symlink("a/b/up", "../..").symlink("l", "a/b/up/.."), "`l` is a link"),
        (app().symlink("l", "missing/../.."), "leads outside"),
        (Archive::new().program("v2/api", SCRIPT).symlink("v2/l", "../v2/api"), "leads outside"),
        (app().symlink("l", "..").file("l/x", ""), "written through it"),
        (app().symlink("a", "b").symlink("b", "a"), "a loop"),
        (app().device("null"), "`null` is a device"),
    ] {
        for (name, bytes) in each_format(&archive) {
            assert_fails(TestEnv::new().stage_bytes(name, bytes), Reason::Archive, words);
        }
    }
    let mut env = TestEnv::new();
    let secret = env.write("secret", "");
    for archive in [app().hard_link("l", &secret), app().hard_link("l", "../../../../secret")] {
        assert_fails(env.stage_bytes("app.tar", archive.tar()), Reason::Archive, "a hard link");
    }
    let absolute = app().file(&secret, "changed").tar();
    assert_fails(env.stage_bytes("app.tar", absolute), Reason::Archive, "points outside");
}

/// Paths made from few names, so that entries collide. `~` stands for the canary file's folder.
fn path(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
    let start = select(&["", "", "", "", "", "", "", "", "", "./", "~/"][..]);
    (start, vec(select(parts), 1..4)).prop_map(|(start, parts)| start.to_owned() + &parts.join("/"))
}

fn everything_under(root: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    let listed = walk(root, |path, _| {
        paths.push(path.to_owned());
        Ok(true)
    });
    listed.map(|()| paths).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..<_>::default() })]

    #[test]
    fn no_archive_touches_or_links_to_anything_outside(
        entries in vec((
            0..6,
            path(&["a", "a", "a", "b", "b", "b", "c", "c", "canary", "canary", ".."]),
            path(&["a", "b", "c", "canary", "..", "..", "."]),
        ), 1..5),
        is_zip: bool,
    ) {
        // Deep enough that even a faulty unpacker stays inside the test's own folder.
        let mut env = TestEnv::new();
        let home = env.root.join(["deep"; 16].join("/"));
        let canary = home.join("canary");
        Archive::new().file("canary", "alive").write_folder(&home);
        env.request =
            StageRequest { programs: vec![], into: home.join("v"), scratch: home.join("s"), ..env.request };
        let real = |path: &str| path.replace('~', &home.display().to_string());
        let archive = entries.iter().fold(Archive::new(), |archive, (kind, name, target)| match kind {
            0 => archive.file_with_mode(&real(name), 0o6777, "changed"),
            1 => archive.folder(&real(name), 0o777),
            2 if !is_zip => archive.hard_link(&real(name), &real(target)),
            _ => archive.symlink(&real(name), &real(target)),
        });
        let source = env.write("app", if is_zip { archive.zip() } else { archive.tar() });
        let before = everything_under(&env.root);

        let result = env.stage(source);

        prop_assert!(result.as_ref().err().is_none_or(|error| error.reason == Reason::Archive));
        prop_assert_eq!(fs::read_to_string(&canary)?, "alive");
        prop_assert_eq!(std::os::unix::fs::MetadataExt::nlink(&canary.metadata()?), 1);
        for path in everything_under(&env.root).iter().filter(|path| !before.contains(path)) {
            prop_assert!(path.starts_with(&env.request.into), "{path:?} was made");
            // Let the kernel resolve each link.
            if let Ok(real) = path.canonicalize() {
                prop_assert!(real.starts_with(&env.request.into), "{path:?} leads to {real:?}");
                prop_assert_eq!(real.metadata()?.permissions().mode() & 0o7022, 0);
            }
        }
    }

    #[test]
    fn no_damage_to_an_archive_makes_staging_panic(kind in 0..4_usize, flips in vec(any::<(u16, u8)>(), 1..4)) {
        let (name, mut bytes) = each_format(&app().symlink("l", "api"))[kind].clone();
        for (at, byte) in flips {
            let at = usize::from(at) % bytes.len();
            bytes[at] = byte;
        }
        // `stage` itself asserts that the version exists exactly when staging succeeds.
        let _ = TestEnv::new().stage_bytes(name, bytes);
    }
}
