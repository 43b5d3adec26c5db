//! One project from several files: overrides, `UPKEEP_FILE` and includes.

use upkeep_testkit::json;

use crate::configs::{idle, task};
use crate::{project, sandbox, started};

const APPS: &str = "include = ['apps/*/upkeep.toml']\n";
const SHOW_MODE: &str = "exec web -- printenv MODE";

#[test]
fn a_local_override_applies_by_itself_and_check_says_where_values_are_from() {
    let sandbox = started(&idle("web", "env.MODE = 'team'"));
    sandbox.ok("check").omits("FROM");
    sandbox.write("upkeep.local.toml", "\nservice.web.env.MODE = 'hunter2'");
    sandbox.ok("up").says("restarting web: MODE changed");
    sandbox.ok(SHOW_MODE).prints("hunter2");
    sandbox.ok("check").prints("service.web.env.MODE      upkeep.local.toml:2").omits("hunter2");
    let local = sandbox.path("upkeep.local.toml");
    let origin = json!({"key": "service.web.env.MODE", "file": local, "line": 2});
    assert!(sandbox.json("check")["origins"].as_array().unwrap().contains(&origin));

    sandbox.write("upkeep.local.toml", "broken");
    sandbox.run("up").exits(2).says("upkeep.local.toml:1");
    sandbox.ok("status").prints("running");
    sandbox.ok("down");
}

#[test]
fn further_files_are_remembered_until_down() {
    let sandbox = project(&(idle("web", "env.MODE = 'team'") + &task("show", "echo $MODE", "")));
    sandbox.write("ci.toml", "service.web.env.MODE = 'ci'\nenv.MODE = 'ci-task'");
    sandbox.ok("--file upkeep.toml up --file ci.toml");
    sandbox.ok("up").prints("web is already running");
    sandbox.upkeep("up --run app").dir(sandbox.root()).ok().prints("web is already running");
    sandbox.ok("run show").prints("ci-task");

    sandbox.remove("ci.toml");
    sandbox.run("up").exits(2).says("ci.toml").says("until `upkeep down`");
    sandbox.ok("down");
    sandbox.ok("start helper -- fixture");
    sandbox.ok("up");
    sandbox.ok(SHOW_MODE).prints("team");
}

#[test]
fn the_files_of_a_task_run_are_not_remembered_for_the_project() {
    let config = idle("web", "env.MODE = 'team'") + &idle("db", "autostart = false");
    let sandbox = started(&(config + &task("test", "true", "needs = ['db']")));
    sandbox.write("ci.toml", "service.web.env.MODE = 'ci'");
    sandbox.ok("run test --file upkeep.toml --file ci.toml");
    sandbox.ok("up").prints("web is already running");
}

#[test]
fn upkeep_file_stands_for_the_flags_and_reaches_no_process() {
    let sandbox = sandbox();
    sandbox.write("base.toml", idle("web", "env.MODE = 'team'"));
    sandbox.write("ci.toml", "service.web.env.MODE = 'ci'");
    sandbox.write("other.toml", idle("other", ""));
    let with_variable = |words| sandbox.upkeep(words).env("UPKEEP_FILE", "base.toml:ci.toml");
    with_variable("up").ok();
    with_variable("exec web -- env").ok().prints("MODE=ci").omits("UPKEEP_FILE");
    with_variable("check --file other.toml --json").ok().prints("other").omits("MODE");
    with_variable("down --all").ok();

    sandbox.write("Procfile", "web: true");
    sandbox.run("up --file Procfile --file ci.toml").exits(2).says("another tool's");
}

#[test]
fn a_command_in_an_included_folder_acts_on_the_including_project() {
    let sandbox = project(&(APPS.to_owned() + &idle("db", "port = 'auto'")));
    let keys = "needs = ['db']\nenv.DB = '${UPKEEP_PORT_DB}'\nrestart_on_change = 'code'";
    sandbox.write("apps/api/upkeep.toml", format!("env_file = '.env'\n{}", idle("api", keys)));
    sandbox.write("apps/api/.env", "KEY=api-only");
    sandbox.write("apps/api/code", "1");
    let api = sandbox.path("apps/api");
    assert_eq!(sandbox.upkeep("up --json").dir(&api).ok().json()["run"], "app");
    let env = sandbox.ok("exec api -- env").prints("KEY=api-only");
    env.prints(&format!("DB={}", sandbox.port_of("db"))).prints(&format!("PWD={}", api.display()));
    sandbox.ok("exec db -- env").omits("api-only");

    sandbox.write("apps/api/code", "22");
    sandbox.wait_for_event("api", "files-changed");
}

#[test]
fn a_cycle_or_a_second_declaration_changes_nothing() {
    let sandbox = project(APPS);
    sandbox.write("apps/a/upkeep.toml", idle("web", ""));
    sandbox.ok("up");
    let pid = sandbox.pid("web");
    for (text, words) in [
        ("include = '../../upkeep.toml'".into(), "forms a cycle"),
        (idle("web", ""), "declared twice"),
    ] {
        sandbox.write("apps/b/upkeep.toml", text);
        let up = sandbox.upkeep("up").dir(sandbox.path("apps/b")).run();
        up.exits(2).says(words).says("apps/b/upkeep.toml:1");
    }
    assert_eq!(sandbox.pid("web"), pid);
}

#[test]
fn init_keeps_the_local_file_out_of_git() {
    let sandbox = sandbox();
    sandbox.write(".gitignore", "target");
    sandbox.ok("init --print");
    assert_eq!(sandbox.read(".gitignore"), "target");
    for _ in 0..2 {
        sandbox.ok("init");
        sandbox.remove("upkeep.toml");
        assert_eq!(sandbox.read(".gitignore"), "target\nupkeep.local.toml\n");
    }
    sandbox.remove(".gitignore");
    sandbox.touch(".git");
    sandbox.ok("init").says("added upkeep.local.toml to .gitignore");
    assert_eq!(sandbox.read(".gitignore"), "upkeep.local.toml\n");
}
