//! The files and the event feed behind the dashboard. `cargo xtask dashboard` tests them in a
//! browser.

use upkeep_testkit::mcp::Response;
use upkeep_testkit::{Value, kill};

use super::{Api, WEB, each};
use crate::started;

#[test]
fn the_page_and_all_that_it_loads_need_no_token_and_come_with_the_policy() {
    let sandbox = started(WEB);
    let api = Api::of(&sandbox);
    let link = format!("{}/#token={}", api.url, api.token);
    assert_eq!(sandbox.json("serve")["dashboard"], link);
    sandbox.ok("serve").prints(&link);

    let (mut wanted, mut loaded) = (vec!["/".to_owned()], Vec::new());
    while let Some(path) = wanted.pop() {
        let response = api.at(&path).with("authorization", "").send("GET", "");
        assert_eq!(response.status, 200, "{path}");
        assert!(response.headers["content-security-policy"].starts_with("default-src 'none'"));
        let text = response.text();
        let quoted = text.split('"').filter(|string| string.contains('.'));
        let names = quoted
            .filter_map(|string| string.strip_prefix("dashboard/").or(string.strip_prefix("./")));
        loaded.push(path);
        wanted.extend(
            names.map(|name| format!("/dashboard/{name}")).filter(|path| !loaded.contains(path)),
        );
    }
    assert!(loaded.contains(&"/dashboard/ansi.js".into()), "{loaded:?}");
    assert_eq!(api.at("/").with("host", "site.example").send("GET", "").status, 403);
    assert_eq!(api.at("/dashboard/feed").with("authorization", "").send("GET", "").status, 401);
}

#[test]
fn the_feed_tells_of_a_crash_of_who_is_needed_and_of_the_daemons_end() {
    let sandbox = started(&format!("{WEB}restart = 'never'"));
    let mut feed = Api::of(&sandbox).stream("/dashboard/feed?run=app", "");
    let board = until(&mut feed, "board", |_| true);
    assert_eq!(each(&board["runs"], "run"), ["app", "upkeep-gateway"]);
    until(&mut feed, "history", |data| each(data, "kind").contains(&"service-started"));
    until(&mut feed, "usage", |data| data["nodes"]["web"]["memory_bytes"].as_u64() > Some(0));

    kill(sandbox.pid("web"));
    until(&mut feed, "board", |data| each(&data["attention"], "kind") == ["failed"]);
    until(&mut feed, "events", |data| each(data, "kind").contains(&"service-crashed"));
    sandbox.ok("daemon stop");
    until(&mut feed, "board", |data| data["driver"] == "absent" && data["warning"].is_string());
}

/// Reads the feed until a message matches. The feed is never idle, so the limit is a message count
/// and not a timeout.
#[track_caller]
fn until(feed: &mut Response, name: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    let messages =
        std::iter::from_fn(|| feed.event()).take(100).filter(|message| message["event"] == name);
    let mut data = messages.map(|message| serde_json::from_str(&message["data"]).unwrap());
    data.find(is_it).unwrap_or_else(|| panic!("no such `{name}` came"))
}
