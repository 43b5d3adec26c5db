//! The `[[alert]]` tables of a config.

use serde_json::json;
use upkeep_config::describe;

use super::*;

fn alert(lines: &str) -> String {
    format!("[[alert]]\n{lines}\n")
}

#[test]
fn alerts_are_described_with_their_defaults_and_without_their_secrets() {
    let hook = "name = 'chat'\nwebhook = 'https://h.test/${TOKEN}'\nheaders = { Key = 'k' }";
    let plan = plan(&(alert(hook) + &alert("run = 'x'\non = '*e-recovered'\ntimeout = '1s'")));
    let expected = json!([
        {"name": "chat", "kind": "webhook", "format": "json", "headers": ["Key"], "on": [], "timeout": "10s", "repeat": null, "output": true, "heartbeat_every": null},
        {"name": "alert-2", "kind": "run", "run": "x", "on": ["release-recovered", "service-recovered"], "timeout": "1s", "repeat": null, "output": true, "heartbeat_every": null},
    ]);
    assert_eq!(describe(&plan)["alerts"], expected);
}

#[test]
fn only_slack_groups_alarms_into_incidents_by_default() {
    let repeat = |lines: &str| {
        let plan = plan(&alert(&format!("webhook = 'http://h.test'\n{lines}")));
        plan.alerts[0].repeat.map(|repeat| repeat.as_secs())
    };
    assert_eq!(repeat(""), None);
    assert_eq!(repeat("repeat = '1h'"), Some(3600));
    assert_eq!(repeat("format = 'slack'"), Some(1800));
    assert_eq!(repeat("format = 'slack'\nrepeat = false"), None);
}

#[test]
fn each_mistake_in_an_alert_is_named() {
    for (lines, words) in [
        ("", "neither `run` nor `webhook`"),
        ("run = 'x'\nwebhook = 'http://h.test'", "not both"),
        ("run = 'x'\nformat = 'slack'", "requires `webhook`"),
        ("run = 'x'\non = ['service-recoverd']", "did you mean `service-recovered`?"),
        ("run = 'x'\non = 'stopped'", "did you mean `service-stopped`?"),
        ("run = 'x'\ntimeout = '11m'", "at most 10m"),
        ("run = 'x'\n[[alert]]\nrun = 'y'\nname = 'alert-1'", "two alerts are named"),
        ("run = 'x'\nrepeat = true", "a duration or false"),
        ("run = 'x'\nrepeat = '0s'", "`repeat = false` sends every alarm"),
        ("run = 'x'\non = 'incident-resolved'", "set `repeat`"),
        ("run = 'x'\nheartbeat_every = '1m'", "requires `heartbeat`"),
        ("heartbeat = 'h.test'", "`heartbeat` must be an http or https URL"),
        ("heartbeat = 'http://h.test'\nrepeat = '1m'", "requires `run` or `webhook`"),
        ("run = ['x', '${PORT}']", "PORT is not set"),
        ("url = 'http://h.test'", "upkeep calls this `webhook`"),
        ("webhook = '${HOOK}'", "HOOK is not set"),
        ("webhook = 'http://h.test'\nformat = 'slak'", "did you mean `slack`?"),
        ("webhook = 'http://h.test'\nheaders = { Content-Length = '1' }", "upkeep sets"),
    ] {
        assert_says(&error(alert(lines)), words);
    }
    assert_says(&error(alert("run = 'x'").repeat(33)), "at most 32 alerts");
}

#[test]
fn no_error_quotes_a_webhook() {
    for config in [
        alert("webhook = 'ftp://h.test/hunter2'"),
        alert("heartbeat = 'ftp://h.test/hunter2'"),
        alert("heartbeat = https://h.test/hunter2"),
        alert("webhook = 'h.test/${TOKEN}'"),
        alert("webhook = 'https://h.test/hunter2/${UNSET}'"),
        alert("webhook = \"https://h.test/hunter2"),
        alert("webhook = https://h.test/hunter2"),
        alert("format = 'https://h.test/'\nwebhook = 'https://h.test/hunter2'"),
        "alert = [{ webhook = 'https://h.test/hunter2', on = 'nothing' }]".into(),
        "alert = 'https://h.test/hunter2'".into(),
        "webhook = 'https://h.test/hunter2'".into(),
    ] {
        let error = error(&config).to_string();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
