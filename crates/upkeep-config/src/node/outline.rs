//! The first pass over a config's nodes, which reads only what other nodes depend on: names, kinds,
//! ports and releases.

use upkeep_core::{Kind, MAX_INSTANCES, MAX_REPLICAS, Node, NodeName, Policy, Port, RunId, Spec};

use super::socket;
use crate::document::{Table, Value, keys};

pub(crate) struct NodeOutline<'a> {
    pub name: NodeName,
    pub kind: Kind,
    pub port: Option<Port>,
    pub replicas: u32,
    pub autostart: bool,
    pub release: Option<NodeName>,
    pub table: Table<'a>,
}

impl<'a> NodeOutline<'a> {
    /// Returns every node in the order of the file, or `None` if there are too many.
    pub fn all(top: &Table<'a>) -> Option<Vec<Self>> {
        let mut values = Vec::new();
        for kind in [Kind::Service, Kind::Task, Kind::Gate, Kind::Mcp] {
            let example = format!("[{kind}.NAME]");
            let entries = top.read(&kind.to_string(), |value| value.entries(&example));
            values.extend(entries.into_iter().flatten().map(|value| (kind, value)));
        }
        values.sort_by_key(|(_, value)| value.key_span().range.start);

        let (mut outlines, mut instances) = (Vec::new(), 0);
        for outline in values.iter().filter_map(|(kind, value)| Self::declared(*kind, value)) {
            instances += outline.replicas as usize;
            if instances > MAX_INSTANCES {
                outline.table.value.error_at_key(
                    format!(
                        "a project may have at most {MAX_INSTANCES} instances, replicas included"
                    ),
                    "split it into several projects",
                );
                return None;
            }
            outlines.push(outline);
        }
        crate::release::assign(top, &mut outlines);
        Some(outlines)
    }

    fn declared(kind: Kind, value: &Value<'a>) -> Option<Self> {
        if !value.raw.is_table() {
            let name = if keys::is_known(value.key) { "NAME" } else { value.key };
            let key = if kind == Kind::Gate { "prompt" } else { "run" };
            let help = format!("write [{kind}.{name}], with `{key} = \"…\"` under it");
            return value.type_error(&format!("the table of a {kind}"), help);
        }
        let name = value.key.parse::<NodeName>().or_else(|error| {
            let fixed = RunId::sanitized(value.key);
            value.error_at_key(error.to_string(), format!("try `{fixed}`"));
            fixed.as_str().parse()
        });
        Self::new(name.ok()?, kind, value)
    }

    pub fn new(name: NodeName, kind: Kind, value: &Value<'a>) -> Option<Self> {
        let mut table = value.table(match kind {
            Kind::Gate => &keys::GATE,
            Kind::Mcp => &keys::MCP,
            _ => &keys::NODE,
        })?;
        for (key, help) in keys::TASK_ONLY.iter().filter(|_| kind == Kind::Service) {
            if let Some(entry) = table.remove(key) {
                entry.error_at_key(
                    format!("`{key}` is only for tasks, and `{name}` is a service"),
                    *help,
                );
            }
        }
        if kind == Kind::Task {
            for entry in keys::SERVICE_ONLY.iter().filter_map(|key| table.remove(key)) {
                entry.error_at_key(
                    format!("`{}` is only for services, and `{name}` is a task", entry.key),
                    format!("take it out; or, if this stays up, make it [service.{name}]"),
                );
            }
        }
        // An invalid port still counts as a port. Otherwise each use would be reported too.
        let port = table.get("port").map(|value| read_port(value).unwrap_or(Port::Auto));
        let replicas = table.read("replicas", |it| it.integer(1..=MAX_REPLICAS)).unwrap_or(1);
        let port = port.or_else(|| table.read("listen", socket::port).filter(|_| replicas == 1));
        let autostart = table.read("autostart", Value::boolean).unwrap_or(true);
        Some(Self { name, kind, port, replicas, autostart, release: None, table })
    }

    /// The name as written. Other nodes refer to this even if it is not a valid name.
    pub fn key(&self) -> &'a str {
        self.table.value.key
    }

    /// Builds the node, without its needs.
    pub fn to_node(&self, policy: Policy, spec: Spec) -> Node {
        let Self { kind, port, replicas, autostart, .. } = *self;
        let plain = Node::new(self.name.clone(), kind, policy, spec);
        Node { port, replicas, autostart, release: self.release.clone(), ..plain }
    }
}

fn read_port(value: &Value<'_>) -> Option<Port> {
    let help = match value.raw.as_str() {
        Some("auto") => return Some(Port::Auto),
        None if value.raw.is_integer() => return value.integer(1..=u16::MAX).map(Port::Fixed),
        Some(text) if text.parse::<u16>().is_ok() => format!("drop the quotes: `port = {text}`"),
        Some(text) if text.contains('$') => "variables are not expanded in `port`".into(),
        _ => "write `port = 8000`, or `port = \"auto\"` to have one picked".into(),
    };
    value.reject("`port` must be a number or \"auto\"", help)
}
