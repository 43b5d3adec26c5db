//! The values of variables are masked in alerts.

use upkeep_testkit::json;

use super::*;
use crate::project;

#[test]
fn values_of_env_files_and_templates_are_masked_in_every_format() {
    let server = Server::start();
    let sandbox = project(&format!(
        r#"env_file = '.env'
        [service.web]
        run = ['sh', 'leak.sh', '${{FROM_SHELL}}']
        env.DB = 'pg://ann:${{DB_PW}}@db.internal/x'
        {0}
        {0}format = 'slack'
        {RECORDER}"#,
        webhook(&server)
    ));
    sandbox.write(
        ".env",
        "STRIPE=hush-file\nPEM=\"hush-one\nhush-two\"\nMODE=production\nAPP=web\nN=1",
    );
    let long = "printf '%0495d%s\\n' 0 $STRIPE";
    let script = format!("echo $STRIPE $1 $DB; echo \"$PEM\"; {long}; echo $APP $MODE $N; exit 1");
    sandbox.write("leak.sh", script);
    sandbox.upkeep("up").env("FROM_SHELL", "hush-shell").env("DB_PW", "hush-pw").run().exits(1);

    let mut bodies: Vec<_> =
        server.wait_for_requests(2).iter().map(|request| request.json()).collect();
    bodies.push(sandbox.wait_for_lines("got", 1)[0].parse().unwrap());
    for body in bodies.iter().map(Value::to_string) {
        assert!(!body.contains("hush") && body.contains("web production 1"), "{body}");
    }
    assert_eq!(bodies[2]["output"][0], "[redacted] [redacted] [redacted]");
    assert!(sandbox.log("web").contains("hush-file"));
}

#[test]
fn a_value_in_an_events_data_is_masked_there_and_in_the_summary() {
    let sandbox = project(
        r#"env.LICENCE = 'hush-licence'
        [task.ask]
        run = 'upkeep surface "is $LICENCE right?"'
        [[alert]]
        on = ['surface-queued']
        run = 'cat >> got; echo "$UPKEEP_SUMMARY" > summary'"#,
    );
    sandbox.ok("start ask");
    let payload = recorded(&sandbox).remove(0);
    assert_eq!(payload["data"]["text"], "is [redacted] right?");
    assert!(sandbox.read("summary").ends_with("is [redacted] right?\n"));
    assert!(!payload.to_string().contains("hush"), "{payload}");
}

#[test]
fn a_value_that_was_rotated_before_delivery_is_masked_and_then_forgotten() {
    let web = "[service.web]\nrun = 'echo had $KEY; exec fixture'\nready.output = 'had'";
    let sandbox = project(&format!("env_file = '.env'\n{web}\n{RECORDER}"));
    sandbox.write(".env", "KEY=hush-old");
    sandbox.touch("broken");
    sandbox.ok("up");
    crash(&sandbox);
    wait_for_alert(&sandbox, 0, is_failing);
    sandbox.write(".env", "KEY=hush-new");
    sandbox.ok("up");
    sandbox.ok("prune");
    sandbox.ok("daemon stop");

    sandbox.remove("broken");
    sandbox.ok("daemon start");
    assert_eq!(recorded(&sandbox)[0]["output"], json!(["had [redacted]"]));
    let search = || sandbox.shell("grep -rq hush-old \"$UPKEEP_HOME/runs/app/private\"").run();
    wait_for("the old value to be deleted", || (search().code == Some(1)).then_some(()));
}

#[test]
fn the_source_of_an_upgrade_is_masked_only_if_it_is_a_url() {
    let sandbox = project(
        r#"[service.api]
        release = 'app'
        run = ['./api']
        [release.app]
        [[alert]]
        on = ['upgrade-requested']
        run = 'cat >> got'"#,
    );
    crate::upgrades::upgrade(&sandbox, "1", crate::upgrades::EXITS).exits(1);
    let url = format!("http://127.0.0.1:{}/hush-path/app.tar.gz", sandbox.port());
    sandbox.run(&format!("upgrade app {url} --version 2 --sha256 {}", "0".repeat(64))).exits(1);
    let alerts = sandbox.wait_for_lines("got", 2);
    assert!(alerts[0].contains("app-1.tar.gz") && !alerts[0].contains("[redacted]"), "{alerts:?}");
    assert!(!alerts[1].contains("hush"), "{alerts:?}");
}
