//! Reads the `[[alert]]` tables of a config. Each sends events to a command or a webhook, or
//! requests a heartbeat URL at intervals to show that the project is up. Alarms (unexpected events)
//! are always sent. With `repeat`, they are grouped into incidents, with reminders that often.

use std::collections::BTreeSet;
use std::time::Duration;

use http::Uri;
use upkeep_core::alert::{
    ALERT_VARIABLES, AlertSpec, AlertTarget, HeartbeatSpec, WebhookFormat, event_kinds,
    kinds_matching,
};
use upkeep_core::{InheritEnv, NodeName};

use crate::document::{Table, Value};
use crate::env::ProjectVariables;
use crate::keys::{self, Key, Section};
use crate::node;

const MAX_ALERTS: usize = 32;
const MAX_GLOB: usize = 128;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const SLACK_REPEAT: Duration = Duration::from_secs(30 * 60);
const DEFAULT_HEARTBEAT_EVERY: Duration = Duration::from_secs(60);

/// The minimum for `repeat` and `heartbeat_every`. Each message costs a process and a request.
const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The keys that configure how events are sent, and so require `run` or `webhook`.
const FOR_EVENTS: [&Key; 5] = [
    keys::ALERT_FORMAT,
    keys::ALERT_HEADERS,
    keys::ALERT_ON,
    keys::ALERT_REPEAT,
    keys::ALERT_OUTPUT,
];

/// The headers that delimit the request body. Only upkeep can set them correctly.
const FRAMING_HEADERS: [&str; 2] = ["content-length", "transfer-encoding"];

pub(crate) fn read_all(
    top: &Table<'_>,
    inherit: &InheritEnv,
    variables: &ProjectVariables<'_>,
) -> Vec<AlertSpec> {
    let items = top.get(keys::ALERT).map(Value::items).unwrap_or_default();
    if let Some(surplus) = items.get(MAX_ALERTS) {
        let message = format!("a project may have at most {MAX_ALERTS} alerts");
        surplus.error(message, "one `run` command can notify several recipients");
        return Vec::new();
    }
    let (mut alerts, mut names) = (Vec::new(), BTreeSet::new());
    for (number, item) in (1..).zip(&items) {
        let Some(alert) = read(number, item, inherit, variables) else { continue };
        if !names.insert(alert.name.clone()) {
            let message = format!("two alerts are named `{}`", alert.name);
            item.error(message, "give each a different `name`");
        }
        alerts.push(alert);
    }
    alerts
}

fn read(
    number: usize,
    item: &Value<'_>,
    inherit: &InheritEnv,
    variables: &ProjectVariables<'_>,
) -> Option<AlertSpec> {
    let table = Table::new(item, Section::Alert)?;
    let name = table.read(keys::ALERT_NAME, name);
    let on = table.get(keys::ALERT_ON).map(Value::items).unwrap_or_default();
    let heartbeat = heartbeat(&table, variables);
    let (target, repeat) = (target(&table, variables), table.read(keys::ALERT_REPEAT, repeat));
    let is_slack =
        matches!(target, Some(AlertTarget::Webhook { format: WebhookFormat::Slack, .. }));
    Some(AlertSpec {
        is_named: name.is_some(),
        name: name.or_else(|| format!("alert-{number}").parse().ok())?,
        on: on.iter().filter_map(kinds).flatten().map(String::from).collect(),
        timeout: table.read(keys::ALERT_TIMEOUT, timeout).unwrap_or(DEFAULT_TIMEOUT),
        repeat: repeat.unwrap_or(is_slack.then_some(SLACK_REPEAT)),
        omits_output: table.parse(keys::ALERT_OUTPUT) == Some(false),
        heartbeat,
        target: target?,
        inherit_env: inherit.clone(),
    })
}

fn name(value: &Value<'_>) -> Option<NodeName> {
    let help = "write it like `name = \"on-call\"`";
    value.text()?.parse::<NodeName>().map_err(|error| value.error(error.to_string(), help)).ok()
}

fn kinds(item: &Value<'_>) -> Option<Vec<&'static str>> {
    let glob = item.non_empty_text()?;
    if glob.len() > MAX_GLOB {
        return item.reject(format!("a kind is at most {MAX_GLOB} bytes long"), "list several");
    }
    if glob.starts_with("incident-") {
        let help = "set `repeat`, and the alert gets the events about its own incidents";
        return item.reject("`on` cannot name the events about incidents", help);
    }
    Some(kinds_matching(glob)).filter(|kinds| !kinds.is_empty()).or_else(|| {
        let all = event_kinds();
        let without_prefix =
            all.iter().find(|kind| kind.split_once('-').is_some_and(|(_, end)| end == glob));
        let help = without_prefix.map(|kind| format!("did you mean `{kind}`?"));
        let help = help.or_else(|| item.diagnostics.suggest(glob, all.iter().copied()));
        let help = help.unwrap_or_else(|| format!("the kinds are {}", all.join(", ")));
        item.reject(format!("no kind of event matches `{glob}`"), help)
    })
}

fn timeout(value: &Value<'_>) -> Option<Duration> {
    Some(value.positive_duration()?).filter(|timeout| *timeout <= MAX_TIMEOUT).or_else(|| {
        let message = format!("`timeout` may be at most {}m", MAX_TIMEOUT.as_secs() / 60);
        value.reject(message, "it limits one attempt, and attempts are not limited")
    })
}

/// Returns `Some(None)` for `repeat = false`.
fn repeat(value: &Value<'_>) -> Option<Option<Duration>> {
    match value.raw.as_bool() {
        Some(false) => Some(None),
        Some(true) => value.reject(
            "`repeat` must be a duration or false",
            "write the time between reminders, like `repeat = \"30m\"`",
        ),
        None => interval(value).map(Some),
    }
}

fn interval(value: &Value<'_>) -> Option<Duration> {
    Some(value.duration()?).filter(|interval| *interval >= MIN_INTERVAL).or_else(|| {
        let message = format!("`{}` must be at least {}ms", value.key, MIN_INTERVAL.as_millis());
        let help = if value.key == "repeat" { "`repeat = false` sends every alarm" } else { "" };
        value.reject(message, help)
    })
}

fn heartbeat(table: &Table<'_>, variables: &ProjectVariables<'_>) -> Option<HeartbeatSpec> {
    let Some(url) = table.get(keys::ALERT_HEARTBEAT) else {
        let help = "add `heartbeat = \"${PING_URL}\"`";
        table.reject_keys(&[keys::ALERT_HEARTBEAT_EVERY], "`heartbeat`", help);
        return None;
    };
    let every =
        table.read(keys::ALERT_HEARTBEAT_EVERY, interval).unwrap_or(DEFAULT_HEARTBEAT_EVERY);
    let url = variables
        .scope_without_node()
        .checked_secret_template(url, |url| check_url("heartbeat", url))?;
    Some(HeartbeatSpec { url, every })
}

fn target(table: &Table<'_>, variables: &ProjectVariables<'_>) -> Option<AlertTarget> {
    let mut scope = variables.scope_without_node();
    scope.add_builtin("PWD");
    ALERT_VARIABLES.into_iter().for_each(|name| scope.add_builtin(name));
    match (table.get(keys::ALERT_RUN), table.get(keys::ALERT_WEBHOOK)) {
        (Some(run), None) => {
            let help = "remove it: a command always gets JSON";
            table.reject_keys(&[keys::ALERT_FORMAT, keys::ALERT_HEADERS], "`webhook`", help);
            node::command(run, &scope).map(AlertTarget::Run)
        }
        (None, Some(url)) => {
            let format = table.parse(keys::ALERT_FORMAT).unwrap_or(WebhookFormat::Json);
            let headers = table.read(keys::ALERT_HEADERS, |value| {
                let headers = node::headers(value, &scope)?;
                match headers.keys().find(|name| FRAMING_HEADERS.contains(&&*name.to_lowercase())) {
                    Some(name) => value.reject(format!("upkeep sets {name}"), "remove it"),
                    None => Some(headers),
                }
            });
            let url = scope.checked_secret_template(url, |url| check_url("webhook", url))?;
            Some(AlertTarget::Webhook { url, format, headers: headers.unwrap_or_default() })
        }
        (Some(_), Some(webhook)) => {
            let message = "an alert takes `run` or `webhook`, not both";
            webhook.error_at_key(message, "put each in a separate [[alert]]");
            None
        }
        // The unknown key has been reported, and may be a misspelled `run` or `webhook`.
        (None, None) if table.had_unknown_key => None,
        (None, None) if table.get(keys::ALERT_HEARTBEAT).is_some() => {
            let help = "remove it: a heartbeat carries no event";
            table.reject_keys(&FOR_EVENTS, "`run` or `webhook`", help);
            Some(AlertTarget::HeartbeatOnly)
        }
        (None, None) => table.value.reject(
            "this alert has neither `run` nor `webhook`",
            "add `run = \"./page-me\"` or `webhook = \"${HOOK_URL}\"`",
        ),
    }
}

fn check_url(key: &str, url: &str) -> Result<(), (String, &'static str)> {
    if url.parse::<Uri>().is_ok_and(|uri| node::is_whole_url(&uri)) {
        return Ok(());
    }
    let help = "write the full URL, starting with https://, with %20 for a space";
    Err((format!("`{key}` must be an http or https URL"), help))
}
