//! Reads the `log` tables of a node and of the project, which has the defaults for every node.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use upkeep_core::{Kind, LogDestination, Node, Spec};
use upkeep_os::datagram::{JOURNALD_SOCKET, SYSLOG_SOCKET};

use crate::document::{Table, Value};
use crate::keys::{self, Section};
use crate::outline::NodeOutline;

const SIZES: RangeInclusive<u64> = 1 << 10..=1 << 40;
const MIN_AGE: Duration = Duration::from_secs(1);
const SYSLOG_PORT: u16 = 514;

/// The keys that one table sets.
#[derive(Default)]
struct LogSettings {
    max_size: Option<u64>,
    keep: Option<u32>,
    max_age: Option<Duration>,
    /// `Some(None)` for `false`.
    forward: Option<Option<LogDestination>>,
}

impl LogSettings {
    fn read(parent: &Table<'_>) -> Self {
        let Some(table) = parent.read(keys::LOG, |value| Table::new(value, Section::Log)) else {
            return Self::default();
        };
        let max_size = table.read(keys::LOG_MAX_SIZE, |value| match value.size()? {
            size if SIZES.contains(&size) => Some(size),
            _ => value.reject("`max_size` must be from 1KiB to 1TiB", "write it like \"10MiB\""),
        });
        let max_age = table.read(keys::LOG_MAX_AGE, |value| match value.duration()? {
            age if age >= MIN_AGE => Some(age),
            _ => {
                value.reject("`max_age` must be at least 1s", "remove it to keep output of any age")
            }
        });
        let forward = table.read(keys::LOG_FORWARD, |value| match value.raw.as_bool() {
            Some(false) => Some(None),
            _ => destination(value).map(Some),
        });
        Self { max_size, keep: table.parse(keys::LOG_KEEP), max_age, forward }
    }

    fn apply(&self, spec: &mut Spec) {
        spec.log.max_size = self.max_size.unwrap_or(spec.log.max_size);
        spec.log.keep = self.keep.unwrap_or(spec.log.keep);
        spec.log.max_age = self.max_age.or(spec.log.max_age);
        if let Some(destination) = &self.forward {
            spec.log_forward = destination.clone();
        }
    }
}

pub(super) fn read(node: &Table<'_>, spec: &mut Spec) {
    LogSettings::read(node).apply(spec);
}

/// Gives each node the project's settings, for the keys that the node's own `log` lacks.
pub(crate) fn apply_default(top: &Table<'_>, outlines: &[NodeOutline<'_>], nodes: &mut [Node]) {
    let project = LogSettings::read(top);
    let own = BTreeMap::from_iter(outlines.iter().map(|it| (&it.name, it.table.get(keys::LOG))));
    for node in nodes.iter_mut().filter(|node| node.kind != Kind::Gate) {
        let own = own.get(&node.name).copied().flatten();
        let lacks = |key: &str| own.is_none_or(|log| log.raw.get(key).is_none());
        let defaults = LogSettings {
            max_size: project.max_size.filter(|_| lacks(keys::LOG_MAX_SIZE.name)),
            keep: project.keep.filter(|_| lacks(keys::LOG_KEEP.name)),
            max_age: project.max_age.filter(|_| lacks(keys::LOG_MAX_AGE.name)),
            forward: project.forward.clone().filter(|_| lacks(keys::LOG_FORWARD.name)),
        };
        defaults.apply(&mut node.spec);
    }
}

fn destination(value: &Value<'_>) -> Option<LogDestination> {
    let help =
        "write \"journald\", \"syslog\", { syslog = \"tcp://HOST:PORT\" } or { command = \"…\" }";
    let invalid = || value.reject("`forward` must name one destination", help);
    match value.raw.as_str() {
        Some("journald") => return Some(LogDestination::Journald(JOURNALD_SOCKET.into())),
        Some("syslog") => return Some(LogDestination::LocalSyslog(SYSLOG_SOCKET.into())),
        _ if !value.raw.is_table() => return invalid(),
        _ => {}
    }
    let table = Table::new(value, Section::Forward)?;
    let choices = [keys::FORWARD_JOURNALD, keys::FORWARD_SYSLOG, keys::FORWARD_COMMAND];
    match choices.map(|key| table.get(key)) {
        [Some(path), None, None] => match path.non_empty_text()? {
            text if text.starts_with('/') => Some(LogDestination::Journald(text.into())),
            _ => path.reject("`journald` must be the absolute path of a socket", help),
        },
        [None, Some(address), None] => syslog(address),
        [None, None, Some(script)] => {
            let folder = script.folder().into();
            Some(LogDestination::Command { script: script.non_empty_text()?.into(), folder })
        }
        _ if table.had_unknown_key => None,
        _ => invalid(),
    }
}

fn syslog(value: &Value<'_>) -> Option<LogDestination> {
    let text = value.non_empty_text()?;
    if text.starts_with('/') {
        return Some(LogDestination::LocalSyslog(text.into()));
    }
    let server = url::Url::parse(text).ok().filter(|_| !text.contains('$')).and_then(|url| {
        let address = format!("{}:{}", url.host_str()?, url.port().unwrap_or(SYSLOG_PORT));
        match url.scheme() {
            "udp" => Some(LogDestination::SyslogUdp(address)),
            "tcp" => Some(LogDestination::SyslogTcp(address)),
            _ => None,
        }
    });
    let help = "write \"udp://HOST:PORT\", \"tcp://HOST:PORT\", or the absolute path of a socket";
    server.or_else(|| value.reject("this is not the address of a syslog server", help))
}
