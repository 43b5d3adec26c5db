//! Several MCP clients share one server process.

use upkeep_testkit::mcp::{Stdio, request, tool};
use upkeep_testkit::{json, wait_until};

use super::{call, fails, hosting, pid, session, subscription, update, wait_for_stderr};

#[test]
fn a_shared_child_holds_nothing_of_its_first_client() {
    let sandbox = hosting("old", "share = true");
    let mut first = Stdio::new(sandbox.upkeep("mcp connect fake").env("SECRET", "mine"))
        .initialized(json!({ "roots": {} }));
    let child = first.ok(call("whoami"));
    assert_eq!((&child["secret"], &child["greeting"]["capabilities"]), (&json!(null), &json!({})));
    first.close();
    assert_eq!(pid(session(&sandbox).ok(call("whoami"))), pid(child));
}

#[test]
fn clients_with_the_same_ids_and_tokens_get_their_own_answers() {
    let sandbox = hosting("old", "share = true");
    let [mut first, mut second] = [(); 2].map(|()| session(&sandbox));
    let call = |name| {
        let mut request = tool(1, name, json!({ "count": 1 }));
        request["params"]["_meta"]["progressToken"] = 1.into();
        request
    };
    first.send(call("hang"));
    sandbox.wait_for_file("hanging");
    second.send(call("flood"));
    assert_eq!(second.receive()["params"]["progressToken"], 1);
    assert_eq!(second.receive()["id"], 1);
    first.ok(request(2, "ping", json!({})));
}

#[test]
fn an_update_goes_to_its_subscribers_for_as_long_as_there_is_one() {
    let sandbox = hosting("old", "share = true");
    let [mut first, mut second] = [(); 2].map(|()| session(&sandbox));
    first.ok(subscription("file:///a"));
    second.ok(subscription("file:///a"));
    second.ok(request(1, "resources/unsubscribe", json!({ "uri": "file:///a" })));
    assert_eq!(second.ok(call("whoami"))["subscriptions"], json!(["file:///a"]));
    second.ok(update("file:///a"));
    assert_eq!(first.receive()["params"]["uri"], "file:///a");
    first.close();
    wait_until("the subscription to end", || {
        second.ok(call("whoami"))["subscriptions"] == json!([])
    });
}

#[test]
fn a_shared_childs_question_goes_to_its_only_user_or_to_nobody() {
    let sandbox = hosting("old", "share = true");
    let [mut first, mut second] = [(); 2].map(|()| session(&sandbox));
    let question = |method| json!({ "method": method });
    first.send(tool(1, "ask", question("sampling/createMessage")));
    let asked = first.receive();
    first.send(json!({ "jsonrpc": "2.0", "id": asked["id"], "result": { "from": "first" } }));
    assert_eq!(first.receive()["result"]["response"]["result"]["from"], "first");
    fails(first.ok(tool(2, "ask", question("roots/list")))["response"].take(), "its own roots");

    // The only call in flight is the second client's, but the server's request is for the first
    // client.
    first.ok(tool(3, "ask-later", question("sampling/createMessage")));
    second.send(call("hang"));
    wait_for_stderr(&sandbox, "does not say which client it is for");
    second.ok(call("whoami"));
}

#[test]
fn a_client_that_never_reads_is_cut_off_and_holds_up_nobody() {
    let sandbox = hosting("old", "share = true");
    let [mut deaf, mut other] = [(); 2].map(|()| session(&sandbox));
    let child = pid(other.ok(call("whoami")));
    let mut flood = tool(1, "flood", json!({ "count": 1400 }));
    flood["params"]["_meta"]["progressToken"] = 1.into();
    deaf.send(flood);
    wait_for_stderr(&sandbox, "flooded");
    assert_eq!(pid(other.ok(call("whoami"))), child);
    sandbox.ok("logs --run upkeep-gateway").prints("had stopped reading");

    let last = std::iter::repeat_with(|| deaf.line()).find(|line| !line.contains("progress"));
    fails(serde_json::from_str(&last.unwrap()).unwrap(), "connection to upkeep's gateway was lost");
    assert_eq!(pid(deaf.ok(call("whoami"))), child);
}
