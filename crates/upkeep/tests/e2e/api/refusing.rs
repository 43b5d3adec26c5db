//! API requests that are refused, and their status codes.

use upkeep_testkit::json;

use super::{Api, WEB};
use crate::started;

#[test]
fn every_route_needs_the_token_and_our_own_origin_and_host() {
    let sandbox = started(WEB);
    let (api, pid) = (Api::of(&sandbox), sandbox.pid("web"));
    sandbox.ok("serve --no-auth");
    for (path, item) in api.document["paths"].as_object().unwrap() {
        let path = path.replace("{run}", "app").replace("{node}", "web").replace("{surface}", "s1");
        let method = item.as_object().unwrap().keys().next().unwrap().to_uppercase();
        for (header, value, status) in [
            ("authorization", "", 401),
            ("authorization", "Bearer wrong", 401),
            ("origin", "http://site.example", 403),
            ("host", "site.example", 403),
        ] {
            let mut response = api.at(&path).with(header, value).send(&method, "");
            assert_eq!(response.status, status, "{path} with {header}: {value}");
            let body = response.receive();
            assert_eq!(body, json!({"error": {"message": body["error"]["message"].as_str()}}));
        }
    }
    assert_eq!(sandbox.pid("web"), pid);
}

#[test]
fn a_wrong_request_is_told_what_is_wrong() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    for (path, status, why) in [
        ("/api/v2/runs", 404, "openapi.json"),
        ("runs/apq", 404, "did you mean `app`"),
        ("runs/..%2f..", 400, "a name cannot"),
        ("runs/app/nodes/web/stop", 405, "POST"),
        ("runs/app?verbose=true", 400, "unknown field `verbose`"),
        ("runs/app/events?cursor=1:app:3", 400, "inside a record"),
        ("runs/app/events?cursor=1:other:0", 400, "for the run other"),
        ("runs/app/events?filter=web", 400, "kind=GLOB"),
        ("runs/app/events?all=yes", 400, "invalid query: all: "),
        ("runs/app/events?limit=1&limit=2", 400, "duplicate field `limit`"),
        ("runs/app/logs?nodes=web", 400, "unknown field `nodes`"),
        ("runs/app/logs?lines=10001", 400, "at most 10000"),
        ("runs/app/logs?cursor=1:app:0", 400, "not a log cursor"),
        ("runs/app/logs?node=wbe", 400, "web"),
    ] {
        api.refuses("GET", path, "", status, why);
    }
    for (path, body, status, why) in [
        ("runs/app/nodes/wbe/stop", "", 404, "web"),
        ("runs/app/nodes/web/stop", r#"{"detach": true}"#, 400, "unknown field"),
        ("runs/app/surfaces/s1/reply", r#"{"text": "yes"}"#, 404, "no surface s1"),
        ("runs/app/surfaces/first/reply", "{}", 400, "`surface`"),
        ("runs/app/surfaces/s1/reply", "", 400, "missing field `text`"),
        ("runs/app/nodes/web/attest", r#"{"text": ""}"#, 400, "unknown field"),
        ("runs/app/nodes/web/attest", "yes", 400, "body"),
    ] {
        api.refuses("POST", path, body, status, why);
    }
    let response = api.at("runs").send("HEAD", "");
    assert_eq!((response.status, response.headers["allow"].as_str()), (405, "GET"));
    assert_eq!(api.at("runs/app/").send("GET", "").status, 200);
    let long = api.at("runs/app/surfaces/s1/reply").with("content-length", "1000000");
    assert_eq!(long.post("").status, 413);
}
