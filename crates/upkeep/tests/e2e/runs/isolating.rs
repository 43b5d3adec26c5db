//! `run --isolated` starts its own copies of the services that its tasks need.

use std::collections::BTreeSet;
use std::path::Path;

use upkeep_testkit::{Sandbox, is_alive, json, kill, wait_until};

use super::{edit, states, wait_for_pid, watch};
use crate::{project, started};

/// `migrate` writes into the data of `db`, and `test` reports what it finds there.
const STACK: &str = r#"
[service.db]
run = 'test ! -e broken && echo "db in $UPKEEP_RUN" && : $UPKEEP_DATA && exec fixture http'
port = "auto"
[task.migrate]
run = 'echo $UPKEEP_RUN >>"$UPKEEP_DATA/../db/rows"'
needs = "db"
[service.web]
run = "exec fixture http"
port = "auto"
needs = "migrate"
stateless = true
[task.test]
run = 'echo $UPKEEP_PORT_DB $UPKEEP_DATA $(cat $UPKEEP_DATA/../db/rows) >>seen; fixture await=go exit=0'
needs = "web"
"#;

fn has_scratch(sandbox: &Sandbox) -> bool {
    sandbox.home().join("scratch").read_dir().is_ok_and(|mut folders| folders.next().is_some())
}

#[test]
fn two_isolated_runs_and_the_originals_each_have_their_own_ports_and_data() {
    let sandbox = started(STACK);
    let originals = [sandbox.pid("db"), sandbox.pid("web")];
    let runs = ["one", "two"].map(|id| sandbox.spawn(&format!("run --isolated test --id {id}")));
    let seen = sandbox.wait_for_lines("seen", 2);
    let column = |at| BTreeSet::from_iter(seen.iter().map(|line| line.split(' ').nth(at).unwrap()));
    assert!(column(0).len() == 2 && !column(0).contains(&*sandbox.port_of("db").to_string()));
    assert!(column(1).iter().all(|folder| Path::new(folder).is_dir()));
    assert_eq!(column(2), ["one", "two"].into());

    sandbox.touch("go");
    for run in runs {
        run.finish().exits(0).prints("migrate");
    }
    assert!(!has_scratch(&sandbox));
    assert_eq!(BTreeSet::from_iter(sandbox.pids_of("fixture")), originals.into());
    let rows = sandbox.shell("upkeep exec db -- sh -c 'cat $UPKEEP_DATA/rows'").ok();
    assert_eq!(rows.lines(), ["app"]);
    sandbox.ok("logs").prints("db in app").omits("db in one");
    sandbox.ok("logs --run one db").prints("db in one");
}

#[test]
fn a_run_outlives_its_daemon_and_its_command_and_still_cleans_up() {
    let sandbox = project(STACK);
    let command = sandbox.spawn("run --isolated test --id ci");
    sandbox.wait_for_lines("seen", 1);
    let db = wait_for_pid(&sandbox, "db");
    kill(command.pid());
    sandbox.kill_daemon_permanently();
    sandbox.touch("go");
    assert!(has_scratch(&sandbox) && is_alive(db));
    sandbox.ok("daemon start");
    watch(&sandbox, "", 0);
    assert_eq!(states(&sandbox), "db=stopped migrate=done web=stopped test=done");
    wait_until("the scratch data is gone", || !has_scratch(&sandbox));
    assert!(!is_alive(db));
}

#[test]
fn down_cancels_the_run_and_stops_its_copies() {
    let sandbox = project(STACK);
    sandbox.ok("run --isolated test --detach --id ci");
    sandbox.wait_for_lines("seen", 1);
    edit(&sandbox, json!([{"op": "cancel", "id": "db"}])).exits(2).says("`db` is a service");
    sandbox.ok("down");
    assert_eq!(states(&sandbox), "db=stopped migrate=done web=stopped test=cancelled");
    wait_until("the scratch data is gone", || !has_scratch(&sandbox));
}

#[test]
fn a_copy_that_cannot_start_fails_the_run_which_cannot_be_resumed() {
    let sandbox = project(STACK);
    sandbox.touch("broken");
    let run = sandbox.run("run --isolated test --id ci").exits(1);
    run.says("db failed: it exited with code 1").says("`upkeep logs --run ci db`");
    let retry = edit(&sandbox, json!([{"op": "retry", "id": "migrate"}]));
    retry.exits(2).says("the isolated run is over");
}

#[test]
fn a_copy_that_crashes_is_restarted_and_named_in_the_summary() {
    let sandbox = project(STACK);
    let run = sandbox.spawn("run --isolated test --id ci --json");
    sandbox.wait_for_lines("seen", 1);
    let db = wait_for_pid(&sandbox, "db");
    kill(db);
    wait_until("db is restarted", || wait_for_pid(&sandbox, "db") != db);
    sandbox.touch("go");
    let crash = json!({"name": "db", "crashes": 1, "exit": {"code": null, "signal": 9}});
    assert_eq!(run.finish().exits(0).json()["crashed_services"], json!([crash]));
}

#[test]
fn fixed_exposed_and_held_ports_are_replaced_while_the_originals_use_them() {
    let sandbox = crate::sandbox();
    let [fixed, public, held, unneeded] = [(); 4].map(|()| sandbox.port());
    sandbox.config(format!(
        r#"
        [service.fixed]
        run = ["fixture", "http=${{PORT}}"]
        port = {fixed}
        stateless = true
        stop.run = "touch stopped; false"
        [service.public]
        run = "exec fixture http"
        expose = {{ listen = {public}, path = "/api" }}
        order = "start-first"
        stateless = true
        [service.held]
        run = "exec fixture accept"
        listen = {held}
        ready.http = "/"
        stateless = true
        [service.unneeded]
        run = "exec fixture http"
        port = {unneeded}
        [task.test]
        run = """
        test $UPKEEP_URL_PUBLIC = http://localhost:$UPKEEP_PORT_PUBLIC/api
        echo $UPKEEP_PORT_FIXED $UPKEEP_PORT_PUBLIC $UPKEEP_PORT_HELD $UPKEEP_PORT_UNNEEDED >ports
        """
        needs = ["fixed", "public", "held"]
        "#
    ));
    sandbox.ok("up fixed public held unneeded");
    sandbox.ok("run --isolated test");
    let ports = sandbox.read("ports");
    let fresh =
        BTreeSet::from_iter(ports.split_whitespace().map(|port| port.parse::<u16>().unwrap()));
    let originals = [fixed, public, held, unneeded, sandbox.port_of("public")];
    assert!(fresh.len() == 4 && fresh.is_disjoint(&originals.into()), "{fresh:?}");
    assert!(!sandbox.path("stopped").exists(), "the copy ran the original's stop command");
}

#[test]
fn a_run_that_could_reach_an_original_is_refused_with_each_key_and_starts_nothing() {
    let sandbox = crate::sandbox();
    let (cache, web) = (sandbox.port(), sandbox.port());
    sandbox.write(".env", format!("FROM_FILE=redis://:hunter2@localhost:{cache}"));
    sandbox.config(format!(
        r#"
        env_file = ".env"
        env = {{ SHARED = "127.0.0.1:{cache}", TIMEOUT = {cache}, FINE = "localhost:${{UPKEEP_PORT_CACHE}}" }}
        [service.cache]
        run = "touch started"
        port = {cache}
        pidfile = "cache.pid"
        [service.web]
        run = "touch started"
        ready.tcp = {web}
        stateless = true
        [task.test]
        run = "true --port {cache}"
        env.OWN_PORT = {cache}
        needs = ["cache", "web"]
        "#
    ));
    let run = sandbox.upkeep("run --isolated test --id ci").env("SHELLS", format!(":{cache}"));
    let holds =
        format!("holds {cache}, the port of the original `cache`; use ${{UPKEEP_PORT_CACHE}}");
    let mut refusal = run.run().exits(2).omits("hunter2").omits("TIMEOUT").omits("FINE");
    for place in [
        "FROM_FILE in .env",
        "`env.SHARED`",
        "`task.test.env.OWN_PORT`",
        "`task.test.run`",
        "the inherited variable SHELLS",
    ] {
        refusal = refusal.says(&format!("{place} {holds}"));
    }
    refusal
        .says("`service.cache.run` does not use PORT")
        .says("`service.cache.run` does not use UPKEEP_DATA")
        .says("`service.cache.pidfile` is the same for the original")
        .says(&format!("`service.web.ready` holds {web}"));
    assert!(!sandbox.path("started").exists() && !sandbox.home().join("runs/ci").exists());
}

#[test]
fn a_secret_with_the_port_of_an_original_keeps_its_task_from_running() {
    let sandbox = crate::sandbox();
    let port = sandbox.port();
    sandbox.write("secret", format!("redis://:hunter2@localhost:{port}"));
    sandbox.config(format!(
        "[service.cache]\nrun = 'true'\nport = {port}\n\
         [task.read]\nrun = 'touch started'\nenv.URL = {{ file = 'secret' }}\n\
         [task.built]\nrun = 'touch started'\nenv.KEY = {{ command = 'echo key' }}\n\
         env.URL = 'redis://:${{KEY}}@localhost:{port}'"
    ));
    sandbox.run("run --isolated built").exits(2).says("`task.built.env.URL` holds");
    sandbox.run("run --isolated read").exits(1).says("the variable URL holds").omits("hunter2");
    assert!(!sandbox.path("started").exists());
}
