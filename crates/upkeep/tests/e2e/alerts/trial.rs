//! `upkeep alert test`, including the ways in which a webhook can fail.

use upkeep_testkit::{Server, json};

use super::webhook;
use crate::{project, tls};

#[test]
fn a_test_is_marked_as_one_and_starts_no_daemon() {
    let (plain, slack) = (Server::start(), Server::start());
    let sandbox = project(&format!("{}{}format = 'slack'", webhook(&plain), webhook(&slack)));
    sandbox.ok("alert test").prints("sent a test to alert-1").prints("sent a test to alert-2");
    let payload = plain.requests()[0].json();
    assert_eq!((&payload["kind"], &payload["test"]), (&json!("alert-test"), &json!(true)));
    assert!(slack.requests()[0].json()["text"].as_str().unwrap().starts_with("[TEST] app: "));
    assert!(!sandbox.home().exists());
}

#[test]
fn each_result_is_reported_and_one_failure_is_exit_1() {
    let (moved, mute) = (Server::start(), Server::start());
    moved.answer(302);
    mute.hang();
    let sandbox = project("");
    sandbox.config(format!(
        "[[alert]]\nname = 'good'\nrun = ['test', '${{UPKEEP_EVENT}}', '=', 'alert-test']
        [[alert]]\nrun = 'printf oops; exit 4'\n[[alert]]\nrun = ['./missing']
        [[alert]]\nwebhook = 'http://127.0.0.1:{}/s3cret'\n{}{}timeout = '300ms'",
        sandbox.port(),
        webhook(&moved),
        webhook(&mute),
    ));
    let report = sandbox.run("alert test --json").exits(1).omits("s3cret").says("│ oops").json();
    let errors = report["alerts"].as_array().unwrap().iter().map(|alert| alert["error"].clone());
    let expected = json!([
        null,
        "its command exited with code 4",
        "cannot run its command: No such file or directory (os error 2)",
        "the connection failed: connection refused",
        "the server answered 302 Found",
        "it did not finish within 0.3s",
    ]);
    assert_eq!(json!(errors.collect::<Vec<_>>()), expected);
    assert_eq!(sandbox.json("alert test good")["alerts"].as_array().unwrap().len(), 1);
    sandbox.run("alert test goof").exits(2).says("did you mean `good`?");
}

#[test]
fn with_no_alert_a_test_is_refused() {
    project("").run("alert test").exits(2).says("the config has no alerts");
}

#[test]
fn a_webhook_goes_through_the_proxy_unless_its_host_is_exempt() {
    let (server, proxy) = (Server::start(), Server::start());
    proxy.answer(403);
    let sandbox = project(&webhook(&server));
    let proxied = || sandbox.upkeep("alert test").env("http_proxy", proxy.url(""));
    proxied().run().exits(1).says("the proxy refused");
    assert_eq!(proxy.requests()[0].method, "CONNECT");
    assert!(server.requests().is_empty());
    proxied().env("NO_PROXY", "127.0.0.1").ok();
}

#[test]
fn a_certificate_must_be_trusted_and_be_for_the_host() {
    let port = tls::serve();
    let config = |host: &str| format!("[[alert]]\nwebhook = 'https://{host}:{port}/'");
    let sandbox = project(&config("127.0.0.1"));
    sandbox.write("trusted.pem", tls::LOOPBACK);
    let trusting = || sandbox.upkeep("alert test").env("SSL_CERT_FILE", "trusted.pem");
    trusting().ok();
    sandbox.run("alert test").exits(1).says("root");
    sandbox.config(config("localhost"));
    trusting().run().exits(1).says("certificate is for another name").omits("localhost");
}
