//! `restart_on_change` restarts a service when its files are edited.

use std::fs;
use std::os::unix::fs::symlink;

use upkeep_testkit::Sandbox;

use crate::project;

fn watching(globs: &str, keys: &str) -> Sandbox {
    let sandbox = project(&format!(
        "[service.web]\nrestart_on_change = {globs}\nready.output = 'up'\n{keys}\n\
         run = '! grep -qs bad src/a.py && echo up && exec sleep 600'"
    ));
    sandbox.write("src/a.py", "");
    sandbox
}

/// Makes an edit, waits for the restart, and returns the path and count that the event reports.
#[track_caller]
fn edit(sandbox: &Sandbox, change: impl FnOnce()) -> (String, u64) {
    let count = |kind| sandbox.events_of("web", kind).len();
    let (starts, edits) = (count("service-started"), count("files-changed"));
    change();
    sandbox.wait_for_events("web", "service-started", starts + 1);
    let edit = sandbox.events_of("web", "files-changed").remove(edits).data;
    (edit["path"].as_str().unwrap().into(), edit["count"].as_u64().unwrap())
}

/// Also lets the file watcher make its first scan, which knows only of the newest file.
fn up(sandbox: &Sandbox) {
    sandbox.ok("up");
    edit(sandbox, || sandbox.write("src/a.py", "first"));
}

#[test]
fn each_way_to_edit_is_one_restart_and_no_alarm() {
    let sandbox = watching("['src/**/*.py']", "");
    up(&sandbox);
    let shell = |script: &str| drop(sandbox.shell(script).ok());
    let rename = |from, to| fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    let one = |path: &str| (path.to_owned(), 1);

    assert_eq!(edit(&sandbox, || shell("touch src/a.py")), one("src/a.py"));
    sandbox.write("src/a.tmp", "saved");
    assert_eq!(edit(&sandbox, || rename("src/a.tmp", "src/a.py")), one("src/a.py"));
    shell("mkdir -p new/deep; for n in $(seq 50); do touch -t 200101010000 new/deep/$n.py; done");
    assert_eq!(edit(&sandbox, || rename("new", "src/new")), ("src/new/deep/1.py".into(), 50));
    assert_eq!(edit(&sandbox, || sandbox.remove("src/new/deep/7.py")), one("src/new/deep/7.py"));
    assert_eq!(edit(&sandbox, || rename("src/new", "old")).1, 49);

    assert_eq!(sandbox.events_of("web", "service-started").len(), 7);
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn what_git_ignores_or_a_glob_excludes_restarts_nothing_unless_it_is_named() {
    let sandbox = watching("['**', '!**/*.md', '.env', 'dist/*.js']", "");
    sandbox.write(".gitignore", "\u{feff}*.log\r\n/build\r\n.env\r\ndist\r\n*.js\r\n");
    sandbox.write("src/.gitignore", "!kept.log\n");
    up(&sandbox);
    for file in ["src/kept.log", ".env", "dist/app.js"] {
        for litter in ["a.log", "build/x", "src/b.log", "src/a.md", "src/.a.py.swp", ".git/index"] {
            sandbox.write(litter, file);
        }
        assert_eq!(edit(&sandbox, || sandbox.write(file, "")), (file.into(), 1));
    }
}

#[test]
fn a_folder_that_comes_or_goes_with_a_gitignore_in_it_is_an_edit() {
    let sandbox = watching("'src'", "");
    up(&sandbox);
    let rename = |from, to| fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
    sandbox.write("new/.gitignore", "*.log");
    sandbox.write("new/b.py", "");
    assert_eq!(edit(&sandbox, || rename("new", "src/new")).1, 2);
    assert_eq!(edit(&sandbox, || rename("src/new", "old")).1, 2);
}

#[test]
fn a_folder_outside_the_project_is_still_watched_once_it_is_removed_and_made_anew() {
    let sandbox = watching("['src', '../lib/dist']", "");
    sandbox.write("../lib/dist/a.js", "");
    up(&sandbox);
    edit(&sandbox, || fs::remove_dir_all(sandbox.path("../lib/dist")).unwrap());
    let (path, _) = edit(&sandbox, || sandbox.write("../lib/dist/b.js", ""));
    assert!(path.ends_with("lib/dist/b.js"), "{path}");
}

#[test]
fn a_file_that_is_a_link_changes_with_its_target() {
    let sandbox = watching("'src'", "");
    sandbox.write("common/app.conf", "");
    symlink("../common/app.conf", sandbox.path("src/app.conf")).unwrap();
    up(&sandbox);
    let changed = edit(&sandbox, || sandbox.write("common/app.conf", "new"));
    assert_eq!(changed, ("src/app.conf".into(), 1));
}

#[test]
fn a_service_that_an_edit_broke_comes_back_with_the_next_and_a_stopped_one_does_not() {
    let sandbox = watching("'src'", "restart = 'never'");
    up(&sandbox);
    sandbox.write("src/a.py", "bad");
    sandbox.wait_for_state("web", "failed");
    edit(&sandbox, || sandbox.write("src/a.py", "mended"));

    sandbox.ok("stop web");
    sandbox.write("src/a.py", "while it is stopped");
    sandbox.ok("start web");
    assert_eq!(edit(&sandbox, || sandbox.write("src/b.py", "")), ("src/b.py".into(), 1));
}

#[test]
fn an_edit_made_while_there_is_no_daemon_is_not_missed() {
    let sandbox = watching("'src'", "");
    up(&sandbox);
    let pid = sandbox.pid("web");
    sandbox.kill_daemon_permanently();
    sandbox.write("src/a.py", "unseen");
    sandbox.ok("daemon start");
    sandbox.wait_for_replacement("web", pid);
}

#[test]
fn a_bad_glob_is_refused_at_its_place() {
    for (globs, complaint) in [
        ("['src/[a']", "this is not a glob"),
        ("['!*.md']", "only excludes"),
        ("['~/src']", "is expanded in a glob"),
        ("true", "must be a string"),
    ] {
        watching(globs, "").run("check").exits(2).says(complaint).says("upkeep.toml:2:");
    }
}

#[test]
fn a_repointed_link_is_an_edit_and_its_new_target_is_watched() {
    for (glob, link) in
        [("current", "current"), ("current/lib/*.py", "current"), ("via", "current")]
    {
        let sandbox = watching(&format!("['src', '{glob}']"), "");
        sandbox.write("a/lib/f.py", "");
        // Two releases that share files by hard links differ only in the symlink's target.
        let setup = "mkdir -p b/lib && ln a/lib/f.py b/lib && ln -s a current && ln -s current via";
        sandbox.shell(setup).ok();
        up(&sandbox);
        assert_eq!(edit(&sandbox, || drop(sandbox.shell("ln -sfn b current").ok())).0, link);
        assert!(edit(&sandbox, || sandbox.write("b/lib/g.py", "")).0.ends_with("lib/g.py"));
    }
}

#[test]
fn a_link_above_the_watched_files_counts_and_so_does_a_link_that_a_wildcard_matches() {
    let sandbox = watching("['src', '../current/lib', '*.conf']", "");
    for file in ["../a/lib/f", "../b/lib/f", "configs/one", "configs/two", "next/old.py"] {
        sandbox.touch(file);
    }
    let shell = |script: &str| drop(sandbox.shell(script).ok());
    shell("ln -s a ../current && ln -s configs/one app.conf");
    up(&sandbox);
    assert!(edit(&sandbox, || shell("ln -sfn b ../current")).0.ends_with("/current"));
    assert_eq!(edit(&sandbox, || shell("ln -sfn configs/two app.conf")).0, "app.conf");
    assert!(edit(&sandbox, || shell("mv src old && mv next src")).0.starts_with("src/"));
}

#[test]
fn a_link_that_is_repointed_with_no_daemon_counts_when_the_next_one_starts() {
    let sandbox = watching("['src', 'current']", "");
    sandbox.shell("mkdir a b && ln -s a current").ok();
    up(&sandbox);
    let change = || {
        drop(sandbox.shell("upkeep daemon stop && ln -sfn b current && upkeep daemon start").ok())
    };
    assert_eq!(edit(&sandbox, change).0, "current");
}
