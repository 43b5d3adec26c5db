//! How `up`, `start` and `restart` apply a changed config.

use upkeep_testkit::{Sandbox, is_alive};

use crate::configs::{idle, script};
use crate::{project, started};

fn echoing(name: &str, keys: &str) -> String {
    script(name, "echo \"${WORD-unset}\" > $UPKEEP_NODE.word; exec fixture print=ready", keys)
}

fn word(sandbox: &Sandbox, name: &str) -> String {
    sandbox.read(format!("{name}.word")).trim().into()
}

#[test]
fn up_restarts_what_changed_stops_what_was_removed_and_leaves_the_rest_alone() {
    let sandbox = started(&[idle("same", ""), echoing("changed", ""), idle("gone", "")].concat());
    let [same, changed, gone] = ["same", "changed", "gone"].map(|name| sandbox.pid(name));
    let changed_config = echoing("changed", "env.WORD = 'new'");
    sandbox
        .config(["# A comment\n", &idle("new", ""), &changed_config, &idle("same", "")].concat());
    let up = sandbox.upkeep("up").env("ONLY_IN_THE_SHELL", "1").ok();
    up.prints("same is already running").prints("gone is stopped").prints("new is ready");

    assert_eq!(sandbox.pid("same"), same);
    assert_eq!(word(&sandbox, "changed"), "new");
    assert!(!is_alive(changed) && !is_alive(gone));
    sandbox.ok("status").omits("gone");
    assert_eq!(sandbox.log("gone"), "ready\n");
    assert_eq!(sandbox.alarms(), [""; 0]);
}

#[test]
fn a_variable_that_left_the_config_is_gone_after_a_restart() {
    for words in ["restart web", "up"] {
        let sandbox = started(&echoing("web", "env.WORD = 'old'"));
        assert_eq!(word(&sandbox, "web"), "old");
        sandbox.config(echoing("web", ""));
        sandbox.ok(words);
        assert_eq!(word(&sandbox, "web"), "unset");
    }
}

#[test]
fn the_contents_of_an_env_file_count_as_a_change() {
    let sandbox = project(&(echoing("web", "env_file = '.env'") + &idle("other", "")));
    sandbox.write(".env", "WORD=one\n");
    sandbox.ok("up");
    sandbox.write(".env", "# The same, said otherwise\nexport WORD='one'\n");
    sandbox.ok("up").prints("web is already running");
    sandbox.write(".env", "WORD=two\n");
    sandbox.ok("up").prints("other is already running");
    assert_eq!(word(&sandbox, "web"), "two");
}

#[test]
fn start_leaves_a_changed_service_running_and_restart_touches_only_what_it_names() {
    let config = |keys| echoing("db", keys) + &echoing("web", &format!("needs = 'db'\n{keys}"));
    let sandbox = started(&config("env.WORD = 'old'"));
    let words = || ["db", "web"].map(|name| word(&sandbox, name));
    sandbox.config(config("env.WORD = 'new'"));
    sandbox.ok("start web");
    assert_eq!(words(), ["old", "old"]);
    sandbox.ok("restart web");
    assert_eq!(words(), ["old", "new"]);
    sandbox.ok("up").prints("web is already running");
    assert_eq!(words(), ["new", "new"]);
}

#[test]
fn a_crash_restart_does_not_read_the_config() {
    let sandbox = started(&echoing("web", "env.WORD = 'old'"));
    sandbox.config(echoing("web", "env.WORD = 'new'"));
    let first = sandbox.pid("web");
    upkeep_testkit::kill(first);
    sandbox.wait_for_replacement("web", first);
    assert_eq!(word(&sandbox, "web"), "old");
}

#[test]
fn a_bad_config_changes_nothing_and_what_runs_can_still_be_seen_and_stopped() {
    let sandbox = started(&idle("web", ""));
    let before = sandbox.events();
    for bad in [idle("new", "") + &idle("web", "restrat = 'always'"), "[service.web".into()] {
        sandbox.config(bad);
        for words in ["up", "up web", "start web", "restart web"] {
            sandbox.run(words).exits(2).says("upkeep.toml:");
        }
        assert_eq!(sandbox.events(), before);
    }
    sandbox.ok("logs web").prints("ready");
    sandbox.ok("exec web -- true");
    sandbox.ok("stop web").prints("web is stopped");
}

#[test]
fn a_project_whose_config_was_deleted_can_still_be_taken_down() {
    let sandbox = started(&idle("web", ""));
    let pid = sandbox.pid("web");
    sandbox.remove("upkeep.toml");
    sandbox.ok("status").prints("running");
    sandbox.ok("down");
    assert!(!is_alive(pid));
}

#[test]
fn a_service_that_is_replaced_is_stopped_as_its_old_config_says() {
    let web = |keys| script("web", "exec fixture trap=INT print=ready signal=INT exit=0", keys);
    let sandbox = started(&web("stop.signal = 'INT'"));
    sandbox.config(web("env.WORD = 'new'"));
    sandbox.ok("up");
    assert_eq!(sandbox.log("web"), "ready\ngot INT\nready\n");
}

#[test]
fn changing_the_count_of_replicas_leaves_the_others_running() {
    let sandbox = started(&idle("web", "replicas = 3"));
    let [first, third] = ["web#1", "web#3"].map(|name| sandbox.pid(name));
    sandbox.config(idle("web", "replicas = 2"));
    sandbox.ok("up").prints("web#3 is stopped");
    assert!(!is_alive(third));
    sandbox.config(idle("web", "replicas = 4"));
    sandbox.ok("up").prints("web#4 is ready");
    assert_eq!(sandbox.pid("web#1"), first);
}

#[test]
fn a_new_port_restarts_those_that_mention_it() {
    let sandbox = crate::sandbox();
    let config = |port: u16| {
        let db = idle("db", &format!("port = {port}"));
        [db, echoing("web", "env.WORD = '${UPKEEP_PORT_DB}'"), idle("other", "")].concat()
    };
    sandbox.config(config(sandbox.port()));
    sandbox.ok("up");
    let port = sandbox.port();
    sandbox.config(config(port));
    sandbox.ok("up").prints("other is already running");
    assert_eq!(word(&sandbox, "web"), port.to_string());
}

#[test]
fn a_renamed_service_gets_the_port_of_the_one_that_it_replaces() {
    let sandbox = crate::sandbox();
    let keys = format!("port = {}", sandbox.port());
    let steps = "exec fixture http trap=TERM print=ready signal=TERM await=go exit=0";
    sandbox.config(script("old", steps, &keys));
    sandbox.ok("up");
    sandbox.config(script("new", steps, &keys));
    let up = sandbox.spawn("up");
    sandbox.wait_for_log("old", "got TERM");
    sandbox.touch("go");
    up.finish().exits(0).prints("new is ready");
}
