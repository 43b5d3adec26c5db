//! How the gateway process starts, stops and recovers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use upkeep_testkit::mcp::{Stdio, modern, request};
use upkeep_testkit::{is_alive, json, kill, wait_until};

use super::{call, connect, fails, gateway, hosting, serve, session, subscription, text, update};

#[test]
fn a_client_outlives_the_gateway_with_its_subscriptions() {
    let sandbox = hosting("both", "");
    let (mut old, mut new) = (session(&sandbox), connect(&sandbox));
    old.ok(subscription("file:///a"));
    let filter = json!({ "notifications": { "resourceSubscriptions": ["file:///a"] } });
    new.send(modern(request(1, "subscriptions/listen", filter)));
    assert_eq!(new.receive()["method"], "notifications/subscriptions/acknowledged");
    old.send(call("hang"));
    new.send(modern(call("hang")));
    let children = sandbox.wait_for_pids("hanging", 2);

    kill(gateway(&sandbox));
    fails(old.receive(), "gateway was lost");
    fails(new.receive(), "gateway was lost");
    assert_eq!(old.ok(call("whoami"))["subscriptions"], json!(["file:///a"]));
    new.send(modern(update("file:///a")));
    assert_eq!(new.receive()["params"]["_meta"]["io.modelcontextprotocol/subscriptionId"], 1);
    assert!(!children.into_iter().any(is_alive));
}

#[test]
fn with_nothing_to_do_it_is_stopped_with_no_alarm_and_holds_no_secret_meanwhile() {
    let sandbox = hosting("old", "");
    let mut client =
        Stdio::new(sandbox.upkeep("mcp connect fake").env("SECRET", "mine")).initialized(json!({}));
    let first = gateway(&sandbox);
    assert!(
        !sandbox
            .processes()
            .iter()
            .any(|process| process.pid == first && process.has_variable("SECRET", "mine"))
    );
    client.close();
    wait_until("the gateway to be stopped", || {
        sandbox
            .ok("monitor upkeep-gateway --json")
            .omits(r#""alarm":true"#)
            .stdout
            .contains("service-stopped")
    });
    session(&sandbox).ok(call("whoami"));
}

#[test]
fn the_listener_comes_back_with_its_token_until_it_is_turned_off() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    let served = sandbox.json("serve");
    let (address, token) =
        (text(&served["url"]).trim_start_matches("http://"), text(&served["token"]));
    let first = gateway(&sandbox);
    kill(first);
    wait_until("another gateway", || {
        gateway(&sandbox) != first && TcpStream::connect(address).is_ok()
    });
    http.ok(modern(call("whoami")));

    sandbox.ok("logs --run upkeep-gateway").omits(token);
    sandbox.ok("monitor upkeep-gateway --json").omits(token);
    let mode = sandbox.home().join("gateway.json").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let child = super::pid(http.initialized(json!({})).ok(call("whoami")));
    sandbox.ok("serve --off").prints("no longer serving");
    assert!(TcpStream::connect(address).is_err());
    wait_until("the session's child to end", || !is_alive(child));
    sandbox.ok("serve --off").prints("nothing was being served");
    assert_eq!(sandbox.json("serve"), served);
}

#[test]
fn an_address_that_cannot_be_had_leaves_the_listener_as_it_was() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox
        .run(&format!("serve --listen {}", taken.local_addr().unwrap()))
        .exits(1)
        .says("cannot listen on");
    sandbox.run("serve --listen 0.0.0.0:1 --no-auth").exits(2).says("loopback only");
    sandbox.run("serve --listen nowhere").exits(2).says("expected a port");
    http.ok(modern(call("whoami")));
}

#[test]
fn a_gateway_of_an_earlier_release_is_replaced() {
    let sandbox = hosting("both", "");
    serve(&sandbox);
    let (first, path) = (gateway(&sandbox), sandbox.home().join("gateway.sock"));
    std::fs::remove_file(&path).unwrap();
    let earlier = UnixListener::bind(&path).unwrap();

    let mut client = connect(&sandbox);
    client.send(modern(call("whoami")));
    let mut stream = BufReader::new(earlier.accept().unwrap().0);
    stream.read_line(&mut String::new()).unwrap();
    stream.get_mut().write_all(b"{\"v\":1,\"body\":\"not-understood\"}\n").unwrap();
    assert_eq!(client.receive()["result"]["revision"], "new");
    assert!(!is_alive(first));
}

#[test]
fn a_server_that_fails_behind_a_new_gateway_is_not_said_to_have_refused() {
    let sandbox = crate::project("[mcp.fake]\nrun = 'test -e broken && exit 4; exec fixture mcp'");
    let mut client = session(&sandbox);
    client.send(call("hang"));
    sandbox.wait_for_file("hanging");
    sandbox.touch("broken");
    kill(gateway(&sandbox));
    fails(client.receive(), "gateway was lost");
    let answer = client.call(call("whoami"));
    let why = text(&answer["error"]["message"]);
    assert!(why.matches("did not answer").count() == 1 && !why.contains("refused"), "{why}");
}
