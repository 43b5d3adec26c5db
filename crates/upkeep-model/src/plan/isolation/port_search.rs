//! Lists the ports of a project's own services, and finds this machine's ports in a text. An
//! isolated run (`upkeep run --isolated`) uses both to keep its processes away from those services.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use upkeep_core::{NodeName, Plan, Port, Probe, RunState, Template};

use crate::plan::ports::port_range;

/// How much of the text before a number is searched for a host or a name, in bytes. Without a limit,
/// a long list of numbers would take quadratic time.
const MAX_CONTEXT: usize = 256;

/// The port that a client uses if a URL with this scheme names none.
const DEFAULT_PORTS: [(&str, u16); 9] = [
    ("amqp", 5672),
    ("http", 80),
    ("https", 443),
    ("mongodb", 27017),
    ("mysql", 3306),
    ("nats", 4222),
    ("postgres", 5432),
    ("postgresql", 5432),
    ("redis", 6379),
];

/// Each port that the config gives a service, or that a service has now in the `standing` run.
pub(super) fn original_ports(plan: &Plan, standing: &RunState) -> BTreeMap<u16, NodeName> {
    let mut owners = BTreeMap::new();
    for (name, node) in &standing.nodes {
        let public = node.definition.endpoint.as_ref().map(|endpoint| endpoint.listen.port());
        owners.extend(node.definition.ports().chain(public).map(|port| (port, name.clone())));
    }
    for node in &plan.nodes {
        // A service with no `port` key may still show its port in its ready probe.
        let mut ports = match &node.spec.ready {
            Some(Probe::Tcp(address)) => in_address(address.as_str()),
            Some(Probe::Http { url, .. }) => in_text(url.as_str()),
            _ => Vec::new(),
        };
        if let Some(Port::Fixed(first)) = node.port {
            ports.extend(port_range(first, node));
        }
        ports.extend(node.spec.listen.as_ref().and_then(listen_port));
        ports.extend(node.policy.expose.as_ref().and_then(|expose| Some(expose.listen?.port())));
        owners.extend(ports.into_iter().map(|port| (port, node.name.clone())));
    }
    owners
}

/// The port that a `listen` key spells out. `None` for a path, or a port from a variable.
pub(super) fn listen_port(listen: &Template) -> Option<u16> {
    let address = Some(listen.as_str()).filter(|address| !address.contains('/'))?;
    address.rsplit(':').next()?.parse().ok()
}

/// As [`in_text`], for a `HOST:PORT` that may also be a bare port.
pub(super) fn in_address(address: &str) -> Vec<u16> {
    address.parse().map_or_else(|_| in_text(address), |port| vec![port])
}

/// As [`in_text`], for a variable, whose name may say that its value is a port.
pub(super) fn in_variable(name: &OsStr, value: &OsStr) -> Vec<u16> {
    in_text(&format!("{}={}", name.to_string_lossy(), value.to_string_lossy()))
}

/// The numbers that a text uses as ports of this machine, as in `localhost:80`, `PGPORT=80` and
/// `-p 80`, and the default port of a local URL that has none. `TIMEOUT=80` holds no port.
pub(super) fn in_text(text: &str) -> Vec<u16> {
    let text = text.to_lowercase();
    let (mut ports, mut start) = (Vec::new(), 0_usize);
    for piece in text.split_inclusive(|c: char| !c.is_alphanumeric()) {
        let before = &text[text.floor_char_boundary(start.saturating_sub(MAX_CONTEXT))..start];
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let is_port = |_: &u16| ends_with_local_host(before) || ends_with_port_setting(before);
        ports.extend(word.parse().ok().filter(is_port));
        start += piece.len();
    }
    let urls = text.match_indices("://").map(|(at, mark)| (&text[..at], &text[at + mark.len()..]));
    ports.extend(urls.filter_map(|(before, after)| default_port(before, after)));
    ports
}

/// The port of a local URL that names none, from the texts on either side of its `://`.
fn default_port(before: &str, after: &str) -> Option<u16> {
    // A scheme may name a driver too, as in `postgresql+asyncpg`.
    let scheme = before.rsplit(|c: char| !c.is_alphanumeric() && c != '+').next()?;
    let scheme = scheme.split('+').next()?;
    let authority = after.split(|c: char| c.is_whitespace() || "/?#,'\"".contains(c)).next()?;
    let host = authority.rsplit('@').next()?;
    let (_, port) = DEFAULT_PORTS.into_iter().find(|(known, _)| *known == scheme)?;
    is_local(host).then_some(port)
}

fn ends_with_local_host(text: &str) -> bool {
    let Some(text) = text.strip_suffix(':') else { return false };
    let is_delimiter = |c: char| c.is_whitespace() || "/@=,('\"".contains(c);
    match text.rsplit(is_delimiter).next().unwrap_or_default() {
        // `:80` is an address with no host, but `"timeout":80` is JSON.
        "" => !text.ends_with(['"', '\'']),
        host => is_local(host),
    }
}

fn ends_with_port_setting(text: &str) -> bool {
    let text = text.trim_end_matches([' ', '=', ':', '"', '\'']);
    let is_delimiter = |c: char| !c.is_alphanumeric() && c != '_' && c != '-';
    let name = text.rsplit(is_delimiter).next().unwrap_or_default();
    name == "-p" || name.ends_with("port") || name.split(['_', '-']).any(|word| word == "port")
}

fn is_local(host: &str) -> bool {
    let is_loopback = host.parse::<std::net::Ipv4Addr>().is_ok_and(|address| address.is_loopback());
    is_loopback
        || host.ends_with(".localhost")
        || matches!(host, "localhost" | "0.0.0.0" | "[::]" | "[::1]" | "host.docker.internal")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_of_this_machine_is_found_in_its_usual_forms() {
        for text in [
            "URL=redis://user:secret@LOCALHOST:6379/0",
            "URL=redis://localhost/0",
            "URL=redis+cluster://127.0.0.1",
            "HOSTS=a.example.com:1,[::1]:6379",
            "ADDRESS=:6379",
            "REDISPORT=6379",
            "PORT_OF_CACHE=6379",
            "DSN=host=localhost port=6379 user=é",
            r#"OPTIONS={"port": "6379"}"#,
            "redis-cli -p 6379 flushall",
            "redis-server --port=6379",
        ] {
            assert_eq!(in_text(text), [6379], "{text}");
        }
    }

    #[test]
    fn other_numbers_and_other_machines_are_not_ports() {
        for text in [
            "TIMEOUT=6379",
            "REPORT_INTERVAL=6379",
            "URL=redis://cache.example.com:6379",
            "URL=redis://cache.example.com",
            r#"OPTIONS={"timeout":6379}"#,
            "serve --port ${PORT:-6379}",
            "PORT=6379ms",
            "PORT=637900",
        ] {
            assert_eq!(in_text(text), [0; 0], "{text}");
        }
    }
}
