//! The home folder and its small records.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use upkeep_core::{Project, RunId};
use upkeep_os::process::Identity;
use upkeep_store::daemon_state::{self, DaemonState, USER_REQUESTED_SHUTDOWN};
use upkeep_store::home::HomeError;
use upkeep_store::log::Stream;
use upkeep_store::side_files::SideFileDir;
use upkeep_store::{Home, atomic, projects};

use crate::support::{Journal, Log, ROOMY, files};

fn home() -> (tempfile::TempDir, Home) {
    let temp = tempfile::tempdir().unwrap();
    let home = Home::at(temp.path().join("state/upkeep"));
    home.create().unwrap();
    (temp, home)
}

fn claim(home: &Home, key: &str) -> RunId {
    let name = "shop".parse().unwrap();
    projects::claim(home, &Project::new(name, key)).unwrap()
}

fn assert_closed_to_others(path: &Path) {
    let mode = fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    if path.is_dir() {
        files(path, "").iter().for_each(|path| assert_closed_to_others(path));
    }
}

#[test]
fn only_the_owner_can_read_anything_in_a_home() {
    let (_temp, home) = home();
    fs::set_permissions(home.path(), Permissions::from_mode(0o755)).unwrap();
    home.create().unwrap();
    let run = home.run(&claim(&home, "id:a"));
    SideFileDir::of(&run).put(&"secret").unwrap();
    Journal::at(home.path()).writer.trim_to(1).unwrap().run().unwrap().compaction.unwrap();
    Log::at(&run.log(&"web#2".parse().unwrap()), ROOMY).write(Stream::Out, "hello\n");
    assert_closed_to_others(home.path());
}

#[test]
fn a_home_that_someone_else_owns_is_refused() {
    let (_temp, ours) = home();
    // Root can change a folder's owner. Other users test with a folder that root owns.
    let given = std::os::unix::fs::chown(ours.path(), Some(54321), None).is_ok();
    let theirs = if given { ours } else { Home::at("/") };
    assert!(matches!(theirs.create(), Err(HomeError::NotOurs { .. })));
}

#[test]
fn a_failed_replacement_leaves_no_temporary_file() {
    let (_temp, home) = home();
    let target = home.path().join("target");
    fs::create_dir(&target).unwrap();
    assert!(atomic::write(&target, b"new").is_err());
    assert_eq!(files(home.path(), ""), [target]);
}

#[test]
fn projects_of_one_name_get_numbered_runs_and_keep_them() {
    let (_temp, home) = home();
    assert_eq!(projects::find(&home, "id:a").unwrap(), None);
    let runs = ["id:a", "id:b", "id:c", "id:b"].map(|key| claim(&home, key));
    assert_eq!(runs.each_ref().map(RunId::as_str), ["shop", "shop-2", "shop-3", "shop-2"]);
    assert_eq!(home.runs().unwrap(), runs[..3]);
}

#[test]
fn either_record_of_a_project_is_enough_and_a_claim_mends_the_other() {
    let (_temp, home) = home();
    let run = claim(&home, "id:a");
    let index = files(&home.projects(), "").remove(0);
    for damaged in [&index, &home.run(&run).project(), &index] {
        fs::write(damaged, "\0\0").unwrap();
        assert_eq!(projects::find(&home, "id:a").unwrap().as_ref(), Some(&run));
        assert_eq!(claim(&home, "id:a"), run);
    }
    fs::remove_dir_all(home.projects()).unwrap();
    assert_eq!(projects::find(&home, "id:a").unwrap(), Some(run));
}

#[test]
fn a_pruned_project_does_not_find_the_run_that_took_its_name() {
    let (_temp, home) = home();
    let run = claim(&home, "id:a");
    fs::remove_dir_all(home.run(&run).path()).unwrap();
    assert_eq!(projects::find(&home, "id:a").unwrap(), None);
    assert_eq!(claim(&home, "id:b"), run);
    assert_eq!(projects::find(&home, "id:a").unwrap(), None);
}

#[test]
fn a_side_file_that_is_let_go_is_forgotten_and_its_id_is_never_used_again() {
    let (_temp, home) = home();
    let private = SideFileDir::of(&home.run(&claim(&home, "id:a")));
    let ids = private.put_all(["a", "b", "c"]).unwrap();
    private.retain(&BTreeSet::from([ids[1]])).unwrap();

    assert_eq!(private.get::<String>(ids[1]).unwrap(), "b");
    assert!(private.get::<String>(ids[0]).unwrap_err().is_missing());
    assert!(private.get::<String>(ids[2]).unwrap_err().is_missing());
    assert!(private.put(&"d").unwrap() > ids[2]);
}

#[test]
fn an_error_never_quotes_a_side_file() {
    let (_temp, home) = home();
    let private = SideFileDir::of(&home.run(&claim(&home, "id:a")));
    let error = private.get::<u32>(private.put(&"hunter2").unwrap()).unwrap_err();
    assert!(error.is_corrupt() && !format!("{error} {error:?}").contains("hunter2"));
}

#[test]
fn changing_one_key_of_the_daemon_state_keeps_all_others() {
    let (_temp, home) = home();
    let state = DaemonState {
        v: daemon_state::VERSION,
        pid: std::process::id(),
        identity: Identity::current().unwrap(),
        version: "1.2.3".to_owned(),
        started_at: SystemTime::now().into(),
        manager: None,
        user_requested_shutdown: false,
    };
    daemon_state::write(&home, &state).unwrap();
    daemon_state::set(&home, "from_a_later_release", 7).unwrap();
    let before = fs::read_to_string(home.daemon_state()).unwrap();

    daemon_state::set(&home, USER_REQUESTED_SHUTDOWN, true).unwrap();
    let asked = DaemonState { user_requested_shutdown: true, ..state };
    assert_eq!(daemon_state::read(&home).unwrap(), Some(asked));
    assert!(daemon_state::remove(&home, USER_REQUESTED_SHUTDOWN).unwrap());
    assert_eq!(fs::read_to_string(home.daemon_state()).unwrap(), before);
}

#[test]
fn a_missing_daemon_state_is_told_from_a_corrupt_one() {
    let (_temp, home) = home();
    assert!(!daemon_state::remove(&home, USER_REQUESTED_SHUTDOWN).unwrap());
    assert_eq!(daemon_state::read(&home).unwrap(), None);
    fs::write(home.daemon_state(), "{\"pid\":").unwrap();
    assert!(daemon_state::read(&home).unwrap_err().is_corrupt());
}
