//! `UPKEEP_DATA`: each node's own folder, which upkeep never deletes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use upkeep_testkit::{Sandbox, is_root};

use crate::{UPKEEP, project, sandbox, started};

/// Each start adds a line to the service's data, and prints how many there are.
const COUNTER: &str = r#"
[service.db]
run = 'echo x >>"$UPKEEP_DATA/starts"; echo starts=$(grep -c x "$UPKEEP_DATA/starts"); exec cat'
ready.output = "starts="
"#;

#[test]
fn data_outlasts_down_a_prune_of_the_whole_project_and_a_move_of_the_home() {
    let sandbox = started(COUNTER);
    sandbox.ok("down");
    sandbox.remove("upkeep.toml");
    sandbox.ok("prune");
    assert!(!sandbox.home().join("runs/app").exists());
    sandbox.ok("daemon stop");
    let moved = sandbox.root().join("moved");
    fs::rename(sandbox.home(), &moved).unwrap();

    sandbox.config(format!("name = 'renamed'{COUNTER}"));
    let in_moved = |words| sandbox.upkeep(words).env("UPKEEP_HOME", &moved).ok();
    in_moved("up");
    in_moved("logs db").prints("starts=2");
    in_moved("down");
    in_moved("daemon stop");
}

#[test]
fn a_home_that_is_copied_with_hard_links_gets_data_of_its_own() {
    let sandbox = started(COUNTER);
    sandbox.ok("down");
    sandbox.ok("daemon stop");
    let copy = sandbox.root().join("copy");
    sandbox.program("cp").arg("-al").arg(sandbox.home()).arg(&copy).ok();
    for words in ["up", "down", "daemon stop"] {
        sandbox.upkeep(words).env("UPKEEP_HOME", &copy).ok();
    }
    assert_eq!(
        sandbox.shell("upkeep exec db -- sh -c 'cat $UPKEEP_DATA/starts'").ok().lines(),
        ["x"]
    );
}

#[test]
fn each_node_of_each_project_has_one_folder_whichever_command_starts_it() {
    let config = "env.DIR = '${UPKEEP_DATA}'\n[task.a]\nrun = 'cd $DIR && pwd >>$OUT'\n[task.b]\nrun = 'cd $DIR && pwd >>$OUT'";
    let mut sandbox = project(config);
    sandbox.set_variable("OUT", sandbox.path("folders"));
    sandbox.write("other/upkeep.toml", config);
    for words in ["run a", "start a", "run b", "run a --file other/upkeep.toml"] {
        sandbox.ok(words);
    }
    let folders = sandbox.wait_for_lines("folders", 4);
    let executed = sandbox.ok("exec a -- printenv UPKEEP_DATA");
    assert_eq!([&*folders[1], executed.stdout.trim()], [&*folders[0]; 2]);
    assert!(folders[2] != folders[0] && folders[3] != folders[0], "{folders:?}");
}

#[test]
fn a_service_of_another_user_writes_its_data_and_nothing_else_opens_up() {
    let sandbox = sandbox();
    let own = sandbox.program("id").arg("-u").ok().stdout.trim().to_owned();
    let user = if is_root() { "4001" } else { &own };
    sandbox.config(format!("{COUNTER}user = {user}\n[task.test]\nrun = 'true'\nneeds = 'db'"));
    sandbox.ok("up db");
    sandbox.ok("daemon stop");
    sandbox.ok("restart db");
    sandbox.wait_for_log("db", "starts=2");
    sandbox.ok("run --isolated test");
    sandbox.run("doctor").omits("another user").omits("chmod");
    for entry in fs::read_dir(sandbox.home()).unwrap().map(Result::unwrap) {
        let holds_data = entry.file_name() == "data" || entry.file_name() == "scratch";
        let for_others = entry.metadata().unwrap().permissions().mode() & 0o077;
        assert!(for_others == 0 || holds_data && for_others == 0o011, "{entry:?}");
    }
}

#[test]
fn a_folder_that_a_task_has_made_for_another_node_is_private_once_that_node_starts() {
    let sandbox = started(&format!(
        "{COUNTER}needs = 'prepare'\n[task.prepare]\nrun = 'mkdir -m 755 $UPKEEP_DATA/../db'"
    ));
    let folder = sandbox.ok("exec db -- printenv UPKEEP_DATA");
    assert_eq!(fs::metadata(folder.stdout.trim()).unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn a_user_who_cannot_reach_the_home_is_told_why() {
    let sandbox = Sandbox::with_paths(UPKEEP, "app", "closed/state");
    sandbox.config(format!("{COUNTER}user = 4001"));
    let reason = if is_root() { "chmod o+x" } else { "only root may" };
    let up = sandbox.run("up").says(reason);
    assert_ne!(up.code, Some(0));
}
