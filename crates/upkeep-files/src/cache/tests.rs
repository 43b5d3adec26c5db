//! The cache on real files, with no daemon.

use std::cell::Cell;
use std::fs::{self, File};
use std::time::SystemTime;

use tempfile::TempDir;
use upkeep_core::Spec;
use upkeep_os::fs::{Access, symlink};

use super::*;

/// A way to change the files of a project.
type Change = fn(&Project);

struct Project {
    root: TempDir,
    cache: TaskCache,
    attempts: Cell<u32>,
}

impl Project {
    /// Has `src/a`, `src/deep/b`, `other/c` and `out/x`. Globs are separated by spaces.
    fn new(inputs: &str, outputs: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = Home::at(root.path().join("home"));
        let globs = |text: &str| text.split_whitespace().map(String::from).collect();
        let spec = Spec { inputs: globs(inputs), outputs: globs(outputs), ..Spec::default() };
        let files = TaskFiles::new(&home, &root.path().join("app"), &spec);
        let cache = TaskCache::new(&home, "id:app", &"build".parse().unwrap(), files);
        let project = Self { root, cache, attempts: Cell::new(0) };
        for file in ["src/a", "src/deep/b", "other/c", "out/x"] {
            project.write(file, "1");
        }
        project
    }

    fn path(&self, file: &str) -> PathBuf {
        self.root.path().join("app").join(file)
    }

    fn write(&self, file: &str, text: &str) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), text).unwrap();
    }

    fn link(&self, link: &str, target: &str) {
        let _ = fs::remove_file(self.path(link));
        symlink(target, self.path(link)).unwrap();
    }

    fn attempt(&self) -> Attempt {
        let id = Digest::of(&self.attempts.replace(self.attempts.get() + 1));
        let (settings, needs) = Default::default();
        Attempt { id, settings, needs, may_reuse: true, is_for_services: true }
    }

    /// Runs a task that does nothing, unless it is cached. Returns whether it was.
    fn is_cached(&self) -> bool {
        let attempt = self.attempt();
        let is_hit = self.cache.begin(&attempt).unwrap();
        if !is_hit {
            self.cache.finish(attempt.id).unwrap();
        }
        is_hit
    }

    /// Waits until the stamps of all inputs are trusted.
    fn settle(&self) {
        let is_settled = |all: Listing| all.files.iter().all(|file| file.is_settled(all.began_at));
        while !is_settled(self.cache.files.list_inputs().unwrap()) {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn each_kind_of_change_is_one_miss_however_old_the_files_are() {
    let changes: [(&str, Change); 11] = [
        ("an edit of the same size", |app| app.write("src/a", "2")),
        ("an edit that puts the time back", |app| {
            let time = app.path("src/a").metadata().unwrap().modified().unwrap();
            app.write("src/a", "2");
            File::open(app.path("src/a")).unwrap().set_modified(time).unwrap();
        }),
        ("a new file", |app| app.write("src/deep/.new", "")),
        ("a removal", |app| fs::remove_file(app.path("src/a")).unwrap()),
        ("a rename", |app| fs::rename(app.path("src/a"), app.path("src/b")).unwrap()),
        ("a new mode", |app| Access::EXECUTABLE.set(app.path("src/a")).unwrap()),
        ("an edit behind a link", |app| app.write("other/c", "2")),
        ("an edit in a linked folder", |app| app.write("lib/d", "2")),
        ("a link that is repointed", |app| app.link("src/broken", "elsewhere")),
        ("an edited output", |app| app.write("out/x", "2")),
        ("a new output", |app| app.write("out/y", "1")),
    ];
    for (name, change) in changes {
        for is_settled in [false, true] {
            let app = Project::new("src", "out");
            app.write("lib/d", "1");
            app.link("src/file", "../other/c");
            app.link("src/folder", "../lib");
            app.link("src/broken", "nowhere");
            app.link("src/deep/loop", "..");
            if is_settled {
                app.settle();
            }
            assert_eq!([app.is_cached(), app.is_cached()], [false, true], "{name}");
            assert_eq!(app.cache.why_stale(), None, "{name}");
            change(&app);
            assert!(app.cache.why_stale().is_some(), "{name}");
            assert_eq!([app.is_cached(), app.is_cached()], [false, true], "{name}");
        }
    }
}

#[test]
fn a_file_that_changed_within_the_last_tick_is_read_again_despite_its_stamp() {
    let app = Project::new("src/a", "");
    let mut listing = app.cache.files.list_inputs().unwrap();
    listing.began_at = listing.files[0].changed_at;
    let _lock = app.cache.dir.lock().unwrap();
    let before = app.cache.fingerprint(Side::Inputs, &listing, None).unwrap();
    app.write("src/a", "2");
    let after = app.cache.fingerprint(Side::Inputs, &listing, Some(before)).unwrap();
    assert_eq!(after.stamps, before.stamps);
    assert_ne!(after.contents, before.contents);
}

#[test]
fn new_times_and_uncovered_files_are_no_change() {
    let app = Project::new("** !other", "out");
    assert!(!app.is_cached());
    fs::remove_file(app.path("src/a")).unwrap();
    for file in ["src/a", "out/x", "other/new", "src/__pycache__/a.pyc", ".git/index"] {
        app.write(file, "1");
    }
    assert_eq!(app.cache.why_stale(), None);
    assert!(app.is_cached());
}

#[test]
fn an_edit_during_the_run_is_never_cached_even_if_it_is_undone() {
    let app = Project::new("src", "");
    app.settle();
    let attempt = app.attempt();
    assert!(!app.cache.begin(&attempt).unwrap());
    app.write("src/a", "2");
    app.write("src/a", "1");
    assert!(matches!(app.cache.finish(attempt.id), Err(Error::ChangedDuringRun(_))));
    assert!(!app.is_cached());
}

#[test]
fn an_attempt_that_does_not_succeed_ends_the_earlier_result() {
    let app = Project::new("src", "");
    assert!(!app.is_cached());
    app.write("src/a", "2");
    assert!(!app.cache.begin(&app.attempt()).unwrap());
    app.write("src/a", "1");
    assert!(!app.is_cached());
}

#[test]
fn neither_of_two_attempts_that_overlap_is_cached() {
    let app = Project::new("src", "out");
    let attempts = [app.attempt(), app.attempt()];
    assert!(attempts.iter().all(|attempt| !app.cache.begin(attempt).unwrap()));
    assert!(attempts.iter().all(|attempt| app.cache.finish(attempt.id).is_err()));
    assert!(!app.is_cached());
}

#[test]
fn a_glob_that_matches_nothing_is_named_and_nothing_is_cached() {
    for (inputs, outputs) in [("src scr/**", "out"), ("src", "out scr/**")] {
        let app = Project::new(inputs, outputs);
        for attempt in [app.attempt(), app.attempt()] {
            assert!(!app.cache.begin(&attempt).unwrap_or(false));
            let error = app.cache.finish(attempt.id).unwrap_err();
            assert_eq!(error.to_string(), "`scr/**` matches no file");
        }
    }
}

#[test]
fn a_damaged_record_is_a_miss_and_a_record_that_is_long_unused_is_removed() {
    let app = Project::new("src", "");
    assert!(!app.is_cached());
    for file in ["result.json", "inputs"] {
        fs::write(app.cache.dir.path().join(file), "{").unwrap();
    }
    assert!(!app.is_cached());
    remove_unused_results(&app.cache.home);
    assert!(app.is_cached());
    File::open(app.cache.dir.path()).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    remove_unused_results(&app.cache.home);
    assert!(!app.cache.dir.path().exists());
}
