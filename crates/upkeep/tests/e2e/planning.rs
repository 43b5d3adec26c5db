//! A command lists the changes that it will make, and makes no others.

use upkeep_testkit::{Sandbox, Value, is_alive, json, kill};

use crate::configs::{idle, script, service, task};
use crate::{project, started};

/// Each change of a command's JSON, as `ACTION NODE: REASONS`.
#[track_caller]
pub fn changes(report: &Value) -> Vec<String> {
    let line = |change: &Value| {
        let reasons = change["reasons"].as_array().unwrap().iter();
        let reasons = Vec::from_iter(reasons.map(|reason| reason.as_str().unwrap())).join(", ");
        format!(
            "{} {}: {reasons}",
            change["action"].as_str().unwrap(),
            change["node"].as_str().unwrap()
        )
    };
    report["changes"].as_array().unwrap().iter().map(line).collect()
}

/// A task that adds a line to the file of its name each time that it runs.
fn counting(name: &str, keys: &str) -> String {
    task(name, "echo ran >> $UPKEEP_NODE.runs", keys)
}

fn runs(sandbox: &Sandbox, name: &str) -> usize {
    sandbox.read(format!("{name}.runs")).lines().count()
}

#[test]
fn a_dry_run_of_a_new_project_names_each_start_and_creates_nothing() {
    let sandbox = project(&(idle("web", "needs = 'migrate'") + &counting("migrate", "")));
    let expected = ["run migrate: it has not succeeded yet", "start web: it is not running"];
    assert_eq!(changes(&sandbox.json("up --dry-run")), expected);
    sandbox.ok("up --dry-run").prints("starting web").says("nothing was changed");
    assert!(!sandbox.home().exists() && !sandbox.path("migrate.runs").exists());
    assert_eq!(changes(&sandbox.json("up")), expected);
    sandbox.ok("up --dry-run").prints("nothing to do");
}

#[test]
fn each_dry_run_gives_the_changes_that_the_command_then_makes() {
    let config = |word| {
        let web = idle("web", &format!("needs = 'migrate'\nenv.WORD = '{word}'"));
        [web, idle("db", ""), counting("migrate", "needs = 'db'"), counting("seed", "")].concat()
    };
    let sandbox = started(&(config("one") + &idle("old", "")));
    sandbox.config(config("two"));
    for (words, expected) in [
        (
            "up",
            &[
                "stop old: it was removed from the config",
                "run migrate: needed by web",
                "restart web: WORD changed",
            ][..],
        ),
        ("start seed", &["run seed: requested"]),
        ("start web", &[]),
        ("restart db", &["restart db: requested"]),
        ("down", &["stop db: the project is going down", "stop web: the project is going down"]),
    ] {
        let before = sandbox.events();
        assert_eq!(changes(&sandbox.json(&format!("{words} --dry-run"))), expected, "{words}");
        assert_eq!(sandbox.events(), before, "{words}");
        assert_eq!(changes(&sandbox.json(words)), expected, "{words}");
    }
}

#[test]
fn a_dry_run_with_no_daemon_knows_what_has_died_and_starts_none() {
    let sandbox = started(&(idle("web", "restart = 'never'") + &idle("db", "")));
    let pid = sandbox.pid("web");
    sandbox.ok("daemon stop");
    kill(pid);
    sandbox.wait_for_state("web", "crashed");
    assert_eq!(changes(&sandbox.json("up --dry-run")), ["start web: it has exited"]);
    sandbox.run("daemon status").exits(3);
}

#[test]
fn a_restart_names_the_file_and_the_variable_and_never_the_value() {
    let sandbox = project(&("env_file = '.env'\n".to_owned() + &idle("redis", "")));
    sandbox.write(".env", "API_URL=https://old-secret\nSAME=1\n");
    sandbox.ok("up");
    sandbox.write(".env", "SAME=1\nAPI_URL=https://new-secret\n");
    sandbox.ok("up --dry-run --json").prints(".env changed (API_URL)").omits("secret");
    sandbox.ok("up").says("restarting redis: .env changed (API_URL)\n").omits("secret");
    sandbox.ok("monitor --json").omits("secret");
}

#[test]
fn an_edit_that_leaves_a_process_with_the_same_variables_restarts_nothing() {
    let config = |top, own| format!("env_file = '.env'\nenv.A = '{top}'\n{}", idle("web", own));
    let sandbox = project(&config("one", "env.A = 'own'"));
    sandbox.write(".env", "B=1\nC=2\nD=3\n");
    sandbox.ok("up");
    sandbox.config(config("two", "env = { A = 'own', D = '3' }"));
    sandbox.write(".env", "C=2\nB=1\n");
    assert_eq!(changes(&sandbox.json("up")), [""; 0]);
}

#[test]
fn a_finished_task_runs_again_only_if_it_is_named_or_something_that_starts_needs_it() {
    let config = |word| {
        let tasks = counting("resetdb", "") + &task("broken", "echo >> broken.runs; false", "");
        format!(
            "env.WORD = '{word}'\n{}{}{tasks}",
            idle("web", "needs = 'migrate'"),
            counting("migrate", "")
        )
    };
    let sandbox = started(&config("one"));
    sandbox.ok("start resetdb");
    sandbox.run("start broken").exits(1);
    sandbox.config(config("two"));
    sandbox.ok("up").says("running migrate: needed by web").omits("running resetdb");
    assert_eq!(["migrate", "resetdb", "broken"].map(|name| runs(&sandbox, name)), [2, 1, 1]);

    sandbox.config(config("two").replace("echo ran", "echo $WORD"));
    assert_eq!(changes(&sandbox.json("up")), [""; 0]);
    sandbox.ok("start resetdb");
    assert_eq!(sandbox.read("resetdb.runs"), "ran\ntwo\n");
    assert_eq!(runs(&sandbox, "migrate"), 2);
}

#[test]
fn a_task_that_is_at_work_is_not_cut_short_by_an_edit_to_the_config() {
    let config =
        |word| format!("env.WORD = '{word}'\n{}", task("import", "fixture await=go exit=0", ""));
    let sandbox = project(&config("one"));
    let import = sandbox.spawn("start import");
    let pid =
        sandbox.wait_for_node("import", "a process", |node| node["pid"].is_u64())["pid"].clone();
    sandbox.config(config("two"));
    assert_eq!(changes(&sandbox.json("up")), [""; 0]);
    assert_eq!(sandbox.node("import")["pid"], pid);
    sandbox.touch("go");
    import.finish().exits(0);
}

#[test]
fn status_says_how_each_node_differs_from_the_config() {
    let sandbox = started(&[idle("same", ""), idle("web", ""), idle("old", "")].concat());
    let edited = idle("web", "env.KEY = 'secret'\nrestart = 'always'");
    sandbox.config([idle("same", ""), edited, idle("new", "")].concat());
    let differs = |name| sandbox.node(name)["differs"].clone();
    assert_eq!(differs("same"), json!([]));
    assert_eq!(differs("web"), json!(["KEY changed", "restart changed"]));
    assert_eq!(differs("old"), json!(["it was removed from the config"]));
    let status = sandbox.ok("status").prints("config not applied: KEY changed");
    status.prints("it is new in the config").omits("secret");
    sandbox.ok("start web").says("config not applied to web");

    sandbox.ok("up");
    sandbox.ok("status").omits("config not applied");
    sandbox.config("[service.web");
    assert_eq!(differs("web"), Value::Null);
}

#[test]
fn new_probes_and_stop_settings_take_effect_with_no_restart() {
    let web = |keys: &str| {
        service(
            "web",
            "http trap=INT print=ready signal=INT exit=0",
            &format!("port = 'auto'\n{keys}"),
        )
    };
    let sandbox = started(&web(""));
    let pid = sandbox.pid("web");
    sandbox.write("web.status", "500");
    sandbox.config(web("health = { http = '/', every = '50ms' }\nstop.signal = 'INT'"));
    let up = sandbox.json("up");
    assert_eq!(changes(&up), [""; 0]);
    assert_eq!(
        up["updated"],
        json!([{"node": "web", "reasons": ["health changed", "stop changed"]}])
    );
    assert_eq!(sandbox.wait_for_state("web", "silent")["pid"], pid);

    sandbox.config(web("stop.signal = 'INT'"));
    sandbox.ok("up").says("updating the settings of web").prints("web is already running");
    sandbox.ok("down");
    assert!(sandbox.log("web").ends_with("got INT\n") && !is_alive(pid));
}

#[test]
fn a_new_restart_policy_takes_effect_with_no_restart() {
    let sandbox = started(&idle("web", "restart = 'never'"));
    let pid = sandbox.pid("web");
    sandbox.config(idle("web", ""));
    sandbox.ok("up").prints("web is already running");
    kill(pid);
    sandbox.wait_for_replacement("web", pid);
}

#[test]
fn a_mended_ready_probe_is_tried_on_the_process_that_is_starting() {
    let web =
        |word| format!("[service.web]\nrun = 'exec fixture print=up'\nready.output = '{word}'");
    let sandbox = project(&web("typo"));
    let first = sandbox.spawn("up");
    sandbox.wait_for_log("web", "up");
    sandbox.config(web("up"));
    sandbox.ok("up");
    first.finish().exits(0);
    assert_eq!(sandbox.events_of("web", "service-spawned").len(), 1);
}

#[test]
fn a_watchdog_takes_a_restart_because_the_process_must_be_told_of_it() {
    let web = |keys| script("web", "exec fixture watchdog=never print=ready", keys);
    let sandbox = started(&web("health = { notify = true, every = '1m' }"));
    sandbox.config(web("health = { notify = true, every = '2m' }"));
    assert_eq!(changes(&sandbox.json("up")), ["restart web: health changed"]);
}

#[test]
fn an_edit_does_not_repeat_a_task_for_a_service_that_still_waits_for_a_connection() {
    let lazy = "[service.lazy]\nrun = 'fixture accept'\nlisten = './lazy.sock'\non_demand = true\nneeds = 'prep'\n";
    let config = |value| format!("env.WORD = '{value}'\n{lazy}{}", counting("prep", ""));
    let sandbox = started(&config("one"));
    sandbox.config(config("two"));
    assert_eq!(changes(&sandbox.json("up")), [""; 0]);
    assert_eq!(runs(&sandbox, "prep"), 1);
}

#[test]
fn up_says_that_it_turns_a_schedule_on() {
    let sandbox = project(&counting("report", "schedule = '0 3 1 1 *'"));
    sandbox.ok("up --dry-run").prints("report").prints("its schedule is turned on");
    sandbox.ok("up").says("its schedule is turned on");
    sandbox.ok("up").omits("schedule is turned on");
}

#[test]
fn status_says_when_it_cannot_compare_with_the_config() {
    let sandbox = started(&idle("web", ""));
    sandbox.config("junk[");
    sandbox.ok("status").prints("running").says("the config cannot be read");
}

#[test]
fn up_tries_a_mended_health_probe_before_it_calls_a_service_silent() {
    let config = |command| {
        idle("web", &format!("health = {{ exec = '{command}', every = '50ms', misses = 1 }}"))
    };
    let sandbox = project(&config("test ! -e broken"));
    sandbox.ok("up");
    sandbox.touch("broken");
    sandbox.wait_for_state("web", "silent");
    sandbox.run("up").exits(1).says("web is running, but not responding: its probe `test`");
    sandbox.config(config("true").replace("50ms", "1h"));
    sandbox.ok("up");
}
