//! MCP over Streamable HTTP.

use upkeep_testkit::mcp::{Http, NEW, Response, greeting, modern, notification, request, tool};
use upkeep_testkit::{is_alive, json, wait_until};

use super::{call, fails, hosting, pid, serve, subscription, text, update, wait_for_stderr};

const INVALID: i64 = -32600;
const MISMATCH: i64 = -32020;

#[test]
fn strangers_and_other_sites_are_refused_before_anything_starts() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    for (header, value, status) in [
        ("authorization", "", 401),
        ("authorization", "Bearer wrong", 401),
        ("origin", "http://site.example", 403),
        ("origin", "http://localhost:1", 403),
        ("origin", "null", 403),
        ("host", "site.example", 403),
        ("host", "localhost.site.example", 403),
        ("content-type", "text/plain", 415),
        ("accept", "text/html", 406),
    ] {
        let refusal = http.with(header, value).post(greeting(json!({}))).refusal();
        assert_eq!(refusal, (status, INVALID), "{header}: {value}");
    }
    assert_eq!(sandbox.pids_of("fixture"), [0; 0]);

    let url = sandbox.json("serve --no-auth")["url"].take();
    http.with("authorization", "").with("origin", text(&url)).ok(modern(call("whoami")));
    assert_eq!(http.with("host", "site.example").post(greeting(json!({}))).status, 403);
    let at =
        |path| Http::new(&format!("{}/{path}", text(&url)), "").post(greeting(json!({}))).status;
    assert_eq!(["api", "mcp/app/other", "mcp/%2e%2e/fake"].map(at), [401, 404, 404]);
    sandbox.ok("serve");
    assert_eq!(at("mcp/app/fake"), 401);
}

#[test]
fn each_session_has_a_child_until_it_is_deleted() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    let [first, second] = [(); 2].map(|()| http.initialized(json!({})));
    let children = [&first, &second].map(|session| pid(session.ok(call("whoami"))));
    assert_ne!(children[0], children[1]);

    assert_eq!(http.post(call("whoami")).refusal(), (400, INVALID));
    assert_eq!(first.with("mcp-protocol-version", "1999-01-01").post(call("whoami")).status, 400);
    fails(
        http.with("mcp-protocol-version", "latest").post(call("whoami")).receive(),
        "latest is not",
    );
    assert_eq!(http.send("GET", "").status, 405);
    assert_eq!(first.send("DELETE", "").status, 200);
    assert_eq!(first.post(call("whoami")).refusal(), (404, INVALID));
    wait_until("its child to end", || !is_alive(children[0]));

    fails(second.post(call("crash")).receive(), "did not answer");
    assert_ne!(pid(second.ok(call("whoami"))), children[1]);
}

#[test]
fn a_session_that_vanishes_in_mid_call_leaves_no_child_and_can_come_back() {
    let sandbox = hosting("old", "idle_stop = '500ms'");
    let session = serve(&sandbox).initialized(json!({}));
    let connection = session.start("POST", &call("hang").to_string());
    let child = sandbox.wait_for_pids("hanging", 1)[0];
    drop(connection);
    wait_until("the child to end", || !is_alive(child));
    session.ok(call("whoami"));
}

#[test]
fn what_is_about_a_call_comes_with_its_answer_and_the_rest_on_the_sessions_stream() {
    let sandbox = hosting("old", "");
    let session = serve(&sandbox).initialized(json!({ "sampling": {} }));
    session.ok(subscription("file:///a"));
    session.ok(update("file:///a"));
    assert_eq!(session.send("GET", "").receive()["params"]["uri"], "file:///a", "it was held");

    let mut response = session.post(tool(1, "ask", json!({ "method": "sampling/createMessage" })));
    assert_eq!(response.headers["content-type"], "text/event-stream");
    let reply =
        json!({ "jsonrpc": "2.0", "id": response.receive()["id"], "result": { "from": "me" } });
    assert_eq!(session.post(reply).status, 202);
    assert_eq!(response.receive()["result"]["response"]["result"]["from"], "me");
    assert_eq!(response.line(), None);

    let cancelled = session.start("POST", &call("hang").to_string());
    sandbox.wait_for_file("hanging");
    session.post(notification("notifications/cancelled", json!({ "requestId": "hang" })));
    assert_eq!(Response::read(cancelled).line(), None);

    let batch = json!([request(2, "ping", json!({})), call("whoami")]);
    assert_eq!(session.with("accept", "application/json").post(batch).receive()[1]["id"], "whoami");
}

#[test]
fn stateless_requests_share_one_child() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    let pids = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| pid(http.ok(modern(call("whoami"))))))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(pids, [sandbox.pid("fake"); 8]);
    assert_eq!(sandbox.history("fake"), ["spawned", "started"]);
}

#[test]
fn headers_must_mirror_a_stateless_request() {
    let sandbox = hosting("both", "");
    let http = serve(&sandbox);
    let echo = || modern(tool(1, "echo", json!({ "region": "é" })));
    for header in ["mcp-protocol-version", "mcp-method", "mcp-name"] {
        for value in ["", "2025-11-25"] {
            assert_eq!(
                http.with(header, value).post(echo()).refusal(),
                (400, MISMATCH),
                "{header}"
            );
        }
    }
    http.with("mcp-name", "=?base64?ZWNobw==?=").ok(echo());
    assert_eq!(http.with("mcp-protocol-version", NEW).post(call("echo")).refusal(), (400, -32602));
    assert_eq!(http.post(modern(request(1, "nothing", json!({})))).refusal(), (404, -32601));

    http.ok(modern(request(1, "tools/list", json!({}))));
    for value in ["", "e", "=?base64?w6k?="] {
        assert_eq!(http.with("mcp-param-region", value).post(echo()).refusal(), (400, MISMATCH));
    }
    http.with("mcp-param-region", "=?base64?w6k=?=").ok(echo());
}

#[test]
fn a_bad_body_is_refused_and_the_session_goes_on() {
    let sandbox = hosting("old", "");
    let session = serve(&sandbox).initialized(json!({}));
    let child = pid(session.ok(call("whoami")));
    assert_eq!(session.post("{oops").refusal(), (400, -32700));
    assert_eq!(session.post(r#"{"jsonrpc":"2.0"}"#).refusal(), (400, INVALID));
    assert_eq!(session.post(" ".repeat((64 << 20) + 1)).refusal(), (413, INVALID));
    assert_eq!(session.with("content-length", "99999999999").post("").refusal(), (413, INVALID));
    assert_eq!(
        pid(upkeep_testkit::mcp::result(session.post(format!("{:#}", call("whoami"))).receive())),
        child
    );
}

#[test]
fn a_session_that_never_reads_holds_up_no_other() {
    for (share, saying) in [(false, "clogged"), (true, "flooded")] {
        let sandbox = hosting("old", &format!("share = {share}"));
        let http = serve(&sandbox);
        let [deaf, other] = [(); 2].map(|()| http.initialized(json!({})));
        let mut flood = tool(1, "flood", json!({ "count": 1400 }));
        flood["params"]["_meta"]["progressToken"] = 1.into();
        let _unread = deaf.start("POST", &flood.to_string());
        wait_for_stderr(&sandbox, saying);
        other.ok(call("whoami"));
        if share {
            assert_eq!(deaf.post(call("whoami")).refusal(), (404, INVALID), "it was cut off");
        }
    }
}

#[test]
fn a_client_that_hangs_up_on_its_greeting_leaves_no_child() {
    let sandbox = crate::project("[mcp.fake]\nrun = 'echo $$ > hanging; exec fixture'");
    let connection = serve(&sandbox).start("POST", &greeting(json!({})).to_string());
    let child = sandbox.wait_for_pids("hanging", 1)[0];
    drop(connection);
    wait_until("the child to end", || !is_alive(child));
}

#[test]
fn a_server_that_a_client_has_used_since_down_can_be_served() {
    let sandbox = hosting("old", "");
    let mut client = super::session(&sandbox);
    sandbox.ok("down");
    wait_until("a call to work", || client.call(call("whoami"))["error"].is_null());
    serve(&sandbox).initialized(json!({})).ok(call("whoami"));
}

#[test]
fn a_child_has_no_variable_of_the_command_that_offered_its_server() {
    let sandbox = hosting("both", "");
    let connect = sandbox.upkeep("mcp connect fake").env("SECRET", "of-the-editor");
    let mut local = upkeep_testkit::mcp::Stdio::new(connect).initialized(json!({}));
    assert_eq!(local.ok(call("whoami"))["secret"], "of-the-editor");

    let serve = sandbox.upkeep(&format!("serve --json --listen {}", sandbox.port()));
    let served = serve.env("SECRET", "of-the-shell").ok().json();
    let http = Http::new(text(&served["servers"][0]["url"]), text(&served["token"]));
    let of_session = http.initialized(json!({})).ok(call("whoami"));
    let of_stateless_request = http.ok(modern(call("whoami")));
    assert_eq!([&of_session["secret"], &of_stateless_request["secret"]], [&json!(null); 2]);
}
