//! Reads the probe in a `ready` or `health` table.

use std::collections::BTreeMap;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Uri};
use toml::de::DeValue;
use upkeep_core::{Probe, Template};

use super::command::command;
use crate::document::{Table, Value};
use crate::env::Scope;
use crate::keys::{self, Key};

const PROBE_KEYS: [&Key; 6] = [
    keys::PROBE_TCP,
    keys::PROBE_HTTP,
    keys::PROBE_EXEC,
    keys::PROBE_OUTPUT,
    keys::PROBE_AFTER,
    keys::PROBE_NOTIFY,
];

/// The longest `output` pattern, in bytes. Compile time grows faster than linearly with length.
const MAX_PATTERN: usize = 1 << 10;

/// The most memory that a compiled `output` pattern may take, in bytes.
const MAX_REGEX: usize = 2 << 20;

type CheckResult = Result<(), (String, &'static str)>;

pub(super) enum ProbeSetting {
    /// The table names no probe.
    Unspecified,
    Probe(Probe),
    After(Duration),
    Notify,
}

pub(super) fn own_port() -> Probe {
    Probe::Tcp("${PORT}".parse().unwrap_or_default())
}

pub(super) fn read(table: &Table<'_>, scope: &Scope<'_>, has_port: bool) -> Option<ProbeSetting> {
    let named = Vec::from_iter(table.find_all(&PROBE_KEYS));
    if table.get(keys::PROBE_HTTP).is_none() {
        let help = "add `http` to the same table, or remove this";
        table.reject_keys(
            &[keys::PROBE_STATUS, keys::PROBE_HEADERS, keys::PROBE_FOLLOW_REDIRECTS],
            "an `http` probe",
            help,
        );
    }
    if named.iter().any(|probe| matches!(probe.key, "output" | "after" | "notify")) {
        table.reject_keys(&[keys::PROBE_DELAY], "a `tcp`, `http` or `exec` probe", "remove it");
    }
    let value = match named[..] {
        [] => return Some(ProbeSetting::Unspecified),
        [value] => value,
        [first, second, ..] => {
            let (parent, first) = (table.value.key, first.key);
            let message =
                format!("`{parent}` takes one probe, but has `{first}` and `{}`", second.key);
            second.error_at_key(message, "keep one; an `exec` command can check several things");
            return None;
        }
    };
    let probe = match value.key {
        "tcp" => tcp(value, scope, has_port),
        "http" => http(value, table, scope, has_port),
        "exec" => command(value, scope).map(Probe::Exec),
        "output" => scope.checked_template(value, check_regex).map(Probe::Output),
        "after" => return value.duration().map(ProbeSetting::After),
        // The only key left is `notify`.
        _ if value.boolean()? => return Some(ProbeSetting::Notify),
        _ => value.reject("`notify = false` is not a probe", "remove it, or name another probe"),
    };
    probe.map(ProbeSetting::Probe)
}

const TCP_HELP: &str =
    "write a number, \"${PORT}\", \"HOST:PORT\", or `true` for the node's `port`";

fn tcp(value: &Value<'_>, scope: &Scope<'_>, has_port: bool) -> Option<Probe> {
    match value.raw {
        DeValue::Boolean(true) if has_port => Some(own_port()),
        DeValue::Boolean(true) => value.reject(
            "this `tcp` probe is for the node's `port`, but it has none",
            "give the node a port, or name one in the probe",
        ),
        DeValue::Integer(_) => {
            value.integer(1..=u16::MAX).map(|port| Probe::Tcp(Template::literal(&port.to_string())))
        }
        DeValue::String(_) => scope.checked_template(value, check_address).map(Probe::Tcp),
        _ => value.reject("`tcp` must be a port or an address", TCP_HELP),
    }
}

fn check_address(address: &str) -> CheckResult {
    let (host, port) = address.rsplit_once(':').unwrap_or(("localhost", address));
    let is_host = host.parse::<http::uri::Authority>().is_ok_and(|parsed| parsed.host() == host);
    if is_host && !host.is_empty() && is_port(port) {
        return Ok(());
    }
    Err(("`tcp` must be a port from 1 to 65535, or a host and such a port".into(), TCP_HELP))
}

fn is_port(text: &str) -> bool {
    text.parse::<u16>().is_ok_and(|port| port > 0)
}

fn http(value: &Value<'_>, table: &Table<'_>, scope: &Scope<'_>, has_port: bool) -> Option<Probe> {
    let status = table.get(keys::PROBE_STATUS).map(statuses).unwrap_or_default();
    let headers =
        table.read(keys::PROBE_HEADERS, |value| headers(value, scope)).unwrap_or_default();
    let url = scope.checked_template(value, |url| check_url(url, has_port))?;
    let follow_redirects = table.parse(keys::PROBE_FOLLOW_REDIRECTS).unwrap_or_default();
    Some(Probe::Http { url, status, headers, follow_redirects })
}

fn check_url(url: &str, has_port: bool) -> CheckResult {
    let is_path = url.starts_with('/');
    if is_path && !has_port {
        let message = "this `http` probe is a path on the node's `port`, but it has none";
        return Err((message.into(), "give the node a port, or write the whole URL"));
    }
    if url.parse::<Uri>().is_ok_and(|uri| is_path || is_whole_url(&uri)) {
        return Ok(());
    }
    let help = "write \"/healthz\" or \"http://127.0.0.1:${PORT}/healthz\", with %20 for a space";
    Err(("`http` must be a path, or an http or https URL".into(), help))
}

pub(crate) fn is_whole_url(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default();
    let after_host = uri.authority().and_then(|authority| authority.as_str().rsplit_once(host));
    let port = after_host.and_then(|(_, rest)| rest.strip_prefix(':'));
    matches!(uri.scheme_str(), Some("http" | "https"))
        && !host.is_empty()
        && port.is_none_or(is_port)
}

fn statuses(value: &Value<'_>) -> Vec<u16> {
    let items = value.items();
    if items.is_empty() {
        value.error("`status` is empty", "remove it to accept any 2xx");
    }
    let mut statuses: Vec<_> = items.iter().filter_map(|item| item.integer(100..=599)).collect();
    statuses.sort_unstable();
    statuses.dedup();
    statuses
}

pub(crate) fn headers(value: &Value<'_>, scope: &Scope<'_>) -> Option<BTreeMap<String, Template>> {
    let header = |entry: &Value<'_>| {
        if entry.key.parse::<HeaderName>().is_err() {
            let help = "a header's name is made of letters, digits and `-`";
            return entry.reject("this value's key cannot be the name of a header", help);
        }
        let check = |text: &str| {
            let message = format!("the header {} contains a control character", entry.key);
            HeaderValue::from_str(text).map(drop).map_err(|_| (message, "keep it to one line"))
        };
        Some((entry.key.to_owned(), scope.checked_secret_template(entry, check)?))
    };
    Some(value.entries("headers = { Host = \"shop.test\" }")?.iter().filter_map(header).collect())
}

fn check_regex(pattern: &str) -> CheckResult {
    if pattern.is_empty() {
        return Err(("`output` is empty".into(), "write what the service prints once it is ready"));
    }
    if pattern.len() > MAX_PATTERN {
        let message = format!("`output` is longer than the limit of {} KiB", MAX_PATTERN >> 10);
        return Err((message, "match a short part of the line, or use an `exec` probe"));
    }
    match regex::bytes::RegexBuilder::new(pattern).size_limit(MAX_REGEX).build() {
        Ok(_) => Ok(()),
        // Only the last line is safe: the others quote the pattern with its variables expanded.
        Err(regex::Error::Syntax(text)) => {
            let reason = text.lines().last().unwrap_or_default().trim_start_matches("error: ");
            let help = "a character such as ( [ or * needs a backslash before it, in single quotes";
            Err((format!("`output` is not a regular expression: {reason}"), help))
        }
        Err(_) => {
            let message = format!("`output` compiles to more than {} MiB", MAX_REGEX >> 20);
            Err((message, "use smaller repeat counts, or + in their place"))
        }
    }
}
