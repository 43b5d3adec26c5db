//! A home is copied, moved, or restored from a backup.

use std::fs;

use upkeep_testkit::{Invocation, Sandbox, is_alive, kill, wait_until};

use crate::started;

const CONFIG: &str = "[service.web]\nrun = 'exec fixture print=up'\nready = { output = 'up' }";

/// An `upkeep` command for another home, next to the sandbox's own.
fn at(sandbox: &Sandbox, home: &str, words: &str) -> Invocation {
    sandbox.upkeep(words).env("UPKEEP_HOME", sandbox.root().join(home))
}

fn in_root(sandbox: &Sandbox, script: &str) {
    sandbox.shell(script).dir(sandbox.root()).ok();
}

/// Copies the home. Retries, because a snapshot may be replaced during the copy.
fn copy(sandbox: &Sandbox, flags: &str, to: &str) {
    in_root(sandbox, &format!("until cp {flags} state {to}; do rm -rf {to}; done"));
}

#[test]
fn a_copy_of_a_home_touches_nothing_of_the_original() {
    // An unmarked home has no `home.json`, like one written by the first release.
    for (flags, is_marked) in [("-a", true), ("-al", true), ("-a", false), ("-al", false)] {
        let sandbox = started(CONFIG);
        let (web, daemon, events) = (sandbox.pid("web"), sandbox.daemon_pid(), sandbox.events());
        copy(&sandbox, flags, "copy");
        if !is_marked {
            in_root(&sandbox, "rm copy/home.json");
        }
        let status = at(&sandbox, "copy", "status --json").run().json();
        assert_eq!(status["nodes"][0]["state"], "stopped", "{flags} {is_marked}");
        at(&sandbox, "copy", "runs").ok().prints("stopped").omits("running");
        at(&sandbox, "copy", "doctor").run().prints("this home is a copy of");
        for words in ["daemon stop", "signal web KILL", "down --all", "stop web", "daemon stop"] {
            at(&sandbox, "copy", words).run();
        }
        assert!(is_alive(web) && is_alive(daemon), "{flags} {is_marked}");
        assert_eq!((sandbox.events(), sandbox.pids_of("fixture")), (events, vec![web]));
    }
}

#[test]
fn a_copy_starts_nothing_by_itself_and_then_is_a_home_of_its_own() {
    let sandbox = started(CONFIG);
    copy(&sandbox, "-a", "copy");
    sandbox.ok("restart web");
    let web = sandbox.pid("web");
    let daemon = at(&sandbox, "copy", "daemon run").spawn();
    wait_until("its daemon", || {
        at(&sandbox, "copy", "daemon status --json").run().json()["driver"] == "active"
    });
    at(&sandbox, "copy", "monitor").ok().prints("home-copied").omits("daemon-crashed");
    assert_eq!(sandbox.pids_of("fixture"), [web]);

    at(&sandbox, "copy", "up").ok();
    at(&sandbox, "copy", "logs web").ok().says("web belongs to the original home");
    at(&sandbox, "copy", "daemon stop").ok();
    daemon.finish().exits(0);
    assert_eq!(sandbox.pids_of("fixture").len(), 2);
    at(&sandbox, "copy", "down").ok();
    at(&sandbox, "copy", "daemon stop").ok();
    assert_eq!(sandbox.pids_of("fixture"), [web]);
}

#[test]
fn a_home_that_was_moved_keeps_its_services() {
    for stops_daemon in [true, false] {
        let sandbox = started(CONFIG);
        let (web, daemon) = (sandbox.pid("web"), sandbox.daemon_pid());
        if stops_daemon {
            sandbox.ok("daemon stop");
        }
        in_root(&sandbox, "mv state moved");
        at(&sandbox, "moved", "up").ok();
        assert_eq!(sandbox.pids_of("fixture"), [web]);
        assert!(!is_alive(daemon));
        at(&sandbox, "moved", "restart web").ok();
        assert_eq!(at(&sandbox, "moved", "logs --raw web").ok().lines(), ["up", "up"]);
        at(&sandbox, "moved", "monitor").ok().omits("daemon-crashed");
        at(&sandbox, "moved", "down").ok();
        at(&sandbox, "moved", "daemon stop").ok();
        assert!(sandbox.pids_of("fixture").is_empty() && !sandbox.home().exists());
    }
}

#[test]
fn serve_keeps_its_address_and_token_in_a_home_that_was_moved() {
    let sandbox = started(CONFIG);
    let served = sandbox.json(&format!("serve --listen {}", sandbox.port()));
    sandbox.ok("daemon stop");
    in_root(&sandbox, "mv state moved");
    assert_eq!(at(&sandbox, "moved", "serve --json").ok().json(), served);
    at(&sandbox, "moved", "down --all").ok();
    at(&sandbox, "moved", "daemon stop").ok();
    assert!(!sandbox.home().exists());
}

#[test]
fn a_backup_that_is_restored_in_place_takes_over_what_runs() {
    let restores = [
        "rm -r state; cp -a backup state",
        "mv state old; cp -a backup state",
        "cp -af backup/. state",
    ];
    for (restore, stops_daemon) in
        restores.into_iter().flat_map(|restore| [(restore, true), (restore, false)])
    {
        let sandbox = started(CONFIG);
        copy(&sandbox, "-a", "backup");
        in_root(&sandbox, "find backup -type s -o -type p | xargs rm");
        sandbox.ok("restart web");
        let web = sandbox.pid("web");
        if stops_daemon {
            sandbox.ok("daemon stop");
        }
        in_root(&sandbox, restore);
        sandbox.ok("up");
        assert_eq!((sandbox.pid("web"), sandbox.pids_of("fixture")), (web, vec![web]), "{restore}");
        assert_eq!(sandbox.pids_of("upkeep-keeper").len(), 1, "{restore}");
        sandbox.ok("down");
        assert!(!is_alive(web), "{restore}");
    }
}

#[test]
fn a_home_that_was_set_aside_for_a_backup_leaves_it_all_of_its_processes() {
    let sandbox = started(CONFIG);
    copy(&sandbox, "-a", "backup");
    sandbox.config(format!("{CONFIG}\n{}", CONFIG.replace("web", "late")));
    sandbox.ok("up");
    let pids = sandbox.pids_of("fixture");
    sandbox.ok("daemon stop");
    in_root(&sandbox, "mv state old; cp -a backup state");

    sandbox.ok("daemon start");
    assert!(pids.contains(&sandbox.pid("late")));
    at(&sandbox, "old", "down --all").ok();
    at(&sandbox, "old", "daemon stop").ok();
    assert_eq!(sandbox.pids_of("fixture"), pids);
    sandbox.ok("up");
    assert_eq!(sandbox.pids_of("fixture").len(), 2);
    sandbox.ok("down");
    assert!(sandbox.pids_of("fixture").is_empty());
}

#[test]
fn a_backup_at_the_old_path_touches_nothing_of_a_home_that_is_in_use_elsewhere() {
    let sandbox = started(CONFIG);
    let web = sandbox.pid("web");
    sandbox.ok("daemon stop");
    in_root(&sandbox, "cp -a state backup; mv state moved");
    at(&sandbox, "moved", "up").ok();
    in_root(&sandbox, "cp -a backup state");

    assert_eq!(sandbox.state("web"), "stopped");
    sandbox.ok("down --all");
    assert_eq!(sandbox.pids_of("fixture"), [web]);
    at(&sandbox, "moved", "down").ok();
    at(&sandbox, "moved", "daemon stop").ok();
    assert!(!is_alive(web));
}

/// A project at version 3 of a release, whose service adds its version to the file `versions`.
fn at_version_3() -> Sandbox {
    let sandbox = crate::project(
        "[service.api]\nrelease = 'app'\nrun = ['./api']\nready = { output = 'up' }\n\
         [release.app]\nsettle = '50ms'",
    );
    let script = format!(
        "#!/bin/sh\necho $UPKEEP_VERSION >> {}\nexec fixture print=up\n",
        sandbox.path("versions").display()
    );
    sandbox.write("app.tar.gz", upkeep_testkit::Archive::new().program("api", script).tar_gz());
    sandbox.ok("upgrade app app.tar.gz --version 3");
    sandbox
}

#[test]
fn a_release_folder_from_an_older_backup_keeps_its_own_current_version() {
    let sandbox = at_version_3();
    sandbox.shell("cp -a releases backup").ok();
    sandbox.ok("upgrade app app.tar.gz --version 5");
    sandbox.ok("down");
    sandbox.ok("daemon stop");
    sandbox.shell("rm -rf releases; mv backup releases").ok();
    sandbox.ok("up");
    assert_eq!(sandbox.wait_for_lines("versions", 3), ["3", "5", "3"]);
}

#[test]
fn a_restored_home_starts_the_version_that_current_names() {
    let sandbox = at_version_3();
    copy(&sandbox, "-a", "backup");
    sandbox.ok("upgrade app app.tar.gz --version 5");
    let api = sandbox.pid("api");
    sandbox.ok("daemon stop");
    kill(api);
    wait_until("all to end", || sandbox.processes().is_empty());
    fs::remove_dir_all(sandbox.home()).unwrap();
    in_root(&sandbox, "cp -a backup state");

    sandbox.ok("daemon start");
    assert_eq!(sandbox.wait_for_lines("versions", 3), ["3", "5", "5"]);
    assert_eq!(sandbox.json("status")["releases"][0]["current"], "5");
}
