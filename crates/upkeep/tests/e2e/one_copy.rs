//! A project stays one project when a link to it is repointed, and two checkouts stay two.

use std::fs;

use upkeep_testkit::{Sandbox, json};

use crate::configs::{idle, script, task};
use crate::sandbox;

/// Three releases of a project, with `current` linked to the first. Each start of the worker adds
/// its real folder to `starts`.
fn deployed(more: &str) -> Sandbox {
    let sandbox = sandbox();
    for release in ["1", "2", "3"] {
        let run = "pwd -P >> ../../starts; exec fixture print=ready";
        sandbox.write(format!("releases/{release}/upkeep.toml"), script("worker", run, "") + more);
        sandbox.touch(&format!("releases/{release}/src/main.c"));
    }
    point_to(&sandbox, "1");
    sandbox
}

fn point_to(sandbox: &Sandbox, release: &str) {
    sandbox.shell(&format!("ln -sfn releases/{release} current")).ok();
}

#[track_caller]
fn assert_one_worker_in(sandbox: &Sandbox, release: &str) {
    assert_eq!(sandbox.pids_of("fixture").len(), 1);
    let folder = sandbox.path(format!("releases/{release}"));
    assert_eq!(sandbox.read("starts").lines().last(), folder.to_str());
    let runs = sandbox.json("runs")["runs"].take();
    assert_eq!(runs.as_array().unwrap().iter().filter(|run| run["standing"] == true).count(), 1);
}

#[test]
fn a_repointed_link_is_the_same_project_however_it_is_reached() {
    for upkeep in [
        "upkeep --file current/upkeep.toml",
        "upkeep --file current",
        "cd current && upkeep",
        "cd -P current && upkeep",
        "cd current/src && upkeep",
        "cd current/src && upkeep --file ../upkeep.toml",
    ] {
        let sandbox = deployed("");
        let run = |words: &str| sandbox.shell(&format!("{upkeep} {words}")).ok();
        run("up");
        for release in ["2", "3", "1"] {
            point_to(&sandbox, release);
            assert_eq!(run("status --json").json()["nodes"][0]["state"], "running", "{upkeep}");
            run("up");
            assert_one_worker_in(&sandbox, release);
        }
        point_to(&sandbox, "2");
        run("down");
        assert_eq!(sandbox.pids_of("fixture"), [0; 0]);
    }
}

#[test]
fn a_real_folder_is_the_same_project_as_the_link_that_leads_or_led_to_it() {
    let sandbox = deployed("");
    sandbox.ok("up --file releases/1");
    sandbox.ok("up --file current");
    sandbox.ok("up --file releases/1");
    assert_eq!(sandbox.read("starts").lines().count(), 1);
    point_to(&sandbox, "2");
    sandbox.ok("up --file releases/2");
    assert_one_worker_in(&sandbox, "2");

    point_to(&sandbox, "3");
    sandbox.ok("status --file releases/2").prints("running");
    fs::remove_dir_all(sandbox.path("releases/1")).unwrap();
    sandbox.ok("up --run 1");
    assert_one_worker_in(&sandbox, "3");
    sandbox.ok("up --file releases/2");
    assert_one_worker_in(&sandbox, "2");
}

#[test]
fn a_project_outlives_the_link_that_it_was_started_through() {
    let sandbox = deployed("");
    sandbox.ok("up --file current");
    sandbox.remove("current");
    sandbox.ok("down --run 1");
    sandbox.ok("prune");
    sandbox.ok("up --run 1");
    assert_one_worker_in(&sandbox, "1");
}

#[test]
fn a_shell_that_stayed_in_the_old_folder_acts_on_the_new_one() {
    let sandbox = deployed("");
    let deploy = |release| format!("ln -sfn releases/{release} ../../current");
    let (two, three) = (deploy("2"), deploy("3"));
    let script =
        format!("cd current && upkeep up && {two} && upkeep up && {three} && upkeep up --file .");
    sandbox.shell(&script).ok();
    assert_eq!(sandbox.read("starts").lines().count(), 3);
    assert_one_worker_in(&sandbox, "3");
}

#[test]
fn a_pwd_that_a_parent_left_behind_names_no_project() {
    let sandbox = deployed("");
    sandbox.shell("cd current && upkeep up").ok();
    let elsewhere = sandbox.upkeep("down").dir(sandbox.path("releases/2"));
    elsewhere.env("PWD", sandbox.path("current")).ok();
    assert_one_worker_in(&sandbox, "1");
}

#[test]
fn a_task_run_borrows_from_the_project_after_its_link_is_repointed() {
    let sandbox = deployed(&task("job", "true", "needs = 'worker'"));
    sandbox.ok("up --file current");
    point_to(&sandbox, "2");
    sandbox.ok("run job --file current");
    assert_one_worker_in(&sandbox, "1");
}

#[test]
fn a_repointed_link_to_the_file_itself_is_the_same_project() {
    let sandbox = sandbox();
    sandbox.write("configs/a.toml", idle("worker", "env.V = 'a'"));
    sandbox.write("configs/b.toml", idle("worker", "env.V = 'b'"));
    sandbox.shell("ln -s configs/a.toml upkeep.toml && upkeep up").ok();
    let old = sandbox.pid("worker");
    sandbox.shell("ln -sfn configs/b.toml upkeep.toml").ok();
    assert_eq!(sandbox.pid("worker"), old);
    sandbox.ok("up");
    assert_ne!(sandbox.pid("worker"), old);
    assert_eq!(sandbox.pids_of("fixture").len(), 1);
}

#[test]
fn an_imported_config_behind_a_repointed_link_is_the_same_project() {
    for upkeep in ["upkeep --file current/Procfile", "cd current && upkeep"] {
        let sandbox = deployed("");
        for release in ["1", "2"] {
            sandbox.remove(&format!("releases/{release}/upkeep.toml"));
            let procfile = "worker: pwd -P >> ../../starts; exec fixture print=ready\n";
            sandbox.write(format!("releases/{release}/Procfile"), procfile);
        }
        sandbox.shell(&format!("{upkeep} up")).ok();
        point_to(&sandbox, "2");
        sandbox.shell(&format!("{upkeep} status")).ok().prints("1 running");
        sandbox.shell(&format!("{upkeep} up")).ok();
        assert_one_worker_in(&sandbox, "2");
    }
}

/// Leaves the state as upkeep 0.1.0 did: with the project's real path, and no record of the
/// symlink.
fn start_without_recorded_paths(sandbox: &Sandbox, command: &str) {
    sandbox.shell(command).ok();
    fs::remove_file(sandbox.home().join("runs/1/config-paths.json")).unwrap();
}

#[test]
fn a_project_from_before_links_were_recorded_is_found_after_a_deploy() {
    let sandbox = deployed("");
    start_without_recorded_paths(&sandbox, "upkeep up --file releases/1");
    sandbox.ok("status --file current").prints("1 running");
    point_to(&sandbox, "2");
    sandbox.ok("up --file current");
    assert_one_worker_in(&sandbox, "2");
}

#[test]
fn a_new_link_does_not_take_over_a_project_that_was_started_in_its_own_folder() {
    let sandbox = deployed("");
    start_without_recorded_paths(&sandbox, "rm current && cd releases/1 && upkeep up");
    point_to(&sandbox, "2");
    sandbox.ok("up --file current");
    assert_eq!(sandbox.pids_of("fixture").len(), 2);
}

#[test]
fn two_checkouts_with_one_name_are_told_apart_by_their_folders() {
    let sandbox = sandbox();
    let [first, second] = ["a/shop", "b/shop"].map(|dir| {
        sandbox.write(format!("{dir}/upkeep.toml"), idle("web", ""));
        sandbox.path(dir).to_str().unwrap().to_owned()
    });
    sandbox.ok("up --file a/shop");
    sandbox.ok("status --file a/shop").prints("shop: 1 running");

    sandbox.ok("status --file b/shop").prints(&second).says(&first).omits("shop: ");
    sandbox.ok("down --file b/shop").prints(&second).says(&first).omits("shop is down");
    for command in ["status", "down"] {
        let report = sandbox.json(&format!("{command} --file b/shop"));
        assert_eq!((&report["run"], &report["folder"]), (&json!("shop-2"), &json!(second)));
        assert_eq!(report["namesakes"], json!([{"run": "shop", "folder": first, "up": true}]));
    }

    sandbox.ok("up --file b/shop");
    assert_eq!(sandbox.pids_of("fixture").len(), 2);
    for command in ["runs", "status --all"] {
        sandbox.ok(command).prints(&first).prints(&second);
        let runs = sandbox.json(command)["runs"].take();
        assert_eq!([&runs[0]["folder"], &runs[1]["folder"]], [&json!(first), &json!(second)]);
    }
    sandbox.ok("down --file a/shop").prints(&format!("shop (in {first}) is down")).says(&second);
    assert_eq!(sandbox.pids_of("fixture").len(), 1);
}
