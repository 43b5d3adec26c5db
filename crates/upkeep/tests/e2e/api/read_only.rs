//! The read-only token, and the `by` field that says who gave a command.

use upkeep_testkit::{Value, json};

use super::{Api, WEB};
use crate::started;

#[test]
fn the_read_only_token_reads_every_route_and_changes_nothing() {
    let sandbox = started(&format!("{WEB}[mcp.fake]\nrun = ['fixture', 'mcp=both']"));
    let (full, pid) = (Api::of(&sandbox), sandbox.pid("web"));
    let served = sandbox.json("serve");
    let token = served["read_only_token"].as_str().unwrap().to_owned();
    assert_eq!(served["read_only_dashboard"], format!("{}/#token={token}", full.url));
    let (viewer, cursor) = (Api { token, ..full }, sandbox.json("status")["cursor"].take());

    for (path, item) in viewer.document["paths"].as_object().unwrap() {
        let path = path.replace("{run}", "app").replace("{node}", "web").replace("{surface}", "s1");
        let method = item.as_object().unwrap().keys().next().unwrap().to_uppercase();
        let expected = match (method.as_str(), path.as_str()) {
            ("GET", "/api/v1/fleet") => 404,
            ("GET", _) => 200,
            _ => 403,
        };
        assert_eq!(viewer.at(&path).send(&method, "").status, expected, "{method} {path}");
    }
    for method in ["GET", "POST", "DELETE"] {
        for path in ["/mcp/app/fake", "/%6dcp/app/fake", "//mcp/app/fake"] {
            let mut response = viewer.at(path).send(method, "");
            assert_eq!(response.status, 403, "{method} {path}");
            assert!(response.receive()["error"]["message"].as_str().unwrap().contains("read-only"));
        }
    }
    assert_eq!((sandbox.pid("web"), &sandbox.json("status")["cursor"]), (pid, &cursor));
}

#[test]
fn a_home_that_has_only_the_first_token_keeps_it_and_gets_a_lasting_second() {
    let sandbox = started(WEB);
    let stored =
        json!({"v": 1, "on": false, "listen": "127.0.0.1:0", "no_auth": false, "token": "old"});
    std::fs::write(sandbox.home().join("gateway.json"), stored.to_string()).unwrap();
    let served = sandbox.json("serve");
    assert_eq!(served["token"], "old");
    sandbox.ok("serve --off");
    assert_eq!(sandbox.json("serve --listen 0")["read_only_token"], served["read_only_token"]);
}

#[test]
fn an_event_that_someone_asked_for_names_the_user_or_the_token() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    api.post("runs/app/nodes/web/stop", "");
    sandbox.ok("daemon stop");
    sandbox.upkeep("start web").env("SUDO_USER", "").ok();
    sandbox.upkeep("signal CONT web").env("SUDO_USER", "").ok();

    let user = sandbox.shell("id -un 2>/dev/null || id -u").ok().stdout.trim().to_owned();
    let events = api.get("runs/app/events?all=true")["events"].take();
    let by = |kind: &str| {
        let mut events = events.as_array().unwrap().iter();
        events.rfind(|event| event["kind"] == kind).unwrap()["by"].clone()
    };
    assert_eq!(by("stop-requested"), json!({"token": "serve"}));
    assert_eq!(by("start-requested"), json!({"user": user}));
    assert_eq!(by("signal-sent"), json!({"user": user}));
    for kind in ["driver-adopted", "node-stopping", "service-stopped", "service-started"] {
        assert_eq!(by(kind), Value::Null, "{kind}");
    }
    sandbox.ok("monitor").prints("web (by the serve token)").prints(&format!("web (by {user})"));
    sandbox.ok("monitor --json").omits(&api.token);
}
