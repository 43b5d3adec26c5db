//! The first pass over a config's nodes. It reads only what other nodes depend on, such as ports.

use std::path::Path;
use std::rc::Rc;

use upkeep_core::{
    Kind, MAX_INSTANCES, MAX_REPLICAS, Node, NodeName, Order, Policy, Port, RunId, Spec,
};
use upkeep_os::listen_socket::Address;

use crate::document::{Table, Value};
use crate::env::numbers::is_template;
use crate::keys::{self, Key, Section};

pub(crate) struct NodeOutline<'a> {
    pub name: NodeName,
    pub kind: Kind,
    pub port: Option<Port>,
    pub is_exposed: bool,
    pub order: Order,
    pub replicas: u32,
    pub autostart: bool,
    pub release: Option<NodeName>,
    pub table: Table<'a>,
    /// The top levels of the included configs that the node is in, from the innermost outwards.
    pub included_tops: Vec<Rc<Table<'a>>>,
}

impl<'a> NodeOutline<'a> {
    /// Returns every node in the order of the file, or `None` if there are too many.
    pub fn all(top: &Table<'a>) -> Option<Vec<Self>> {
        let mut values = Vec::new();
        let tables = [
            (Kind::Service, keys::SERVICE),
            (Kind::Task, keys::TASK),
            (Kind::Gate, keys::GATE),
            (Kind::Mcp, keys::MCP),
        ];
        for (kind, key) in tables {
            let example = format!("[{kind}.NAME]");
            let entries = top.read(key, |value| value.entries(&example));
            values.extend(entries.into_iter().flatten().map(|value| (kind, value)));
        }
        values.sort_by_key(|(_, value)| value.position());

        let declared = values.iter().filter_map(|(kind, value)| Self::declared(*kind, value));
        let mut outlines = Vec::from_iter(declared.take(MAX_INSTANCES + 1));
        check_instance_count(&outlines)?;
        assign_releases(top, &mut outlines);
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
        Self::new(name.ok()?, kind, &value.in_folder_of_its_file())
    }

    pub fn new(name: NodeName, kind: Kind, value: &Value<'a>) -> Option<Self> {
        let section = Section::of_node(kind);
        let mut entries = value.entries(section.example())?;
        // Reports and drops a task's key in a service, or a service's key in a task.
        entries.retain(|entry| {
            let advice = keys::advise_for_kind(kind, name.as_str(), entry.key);
            advice.map(|(message, help)| entry.error_at_key(message, help)).is_none()
        });
        let table = Table::from_entries(value, entries, section);
        // An invalid port still counts as a port. Otherwise each use would be reported too.
        let port = table.get(keys::PORT).map(|value| read_port(value).unwrap_or(Port::Auto));
        let replicas = table.get(keys::REPLICAS).map_or(Some(1), read_replicas);
        // Without `port`, a node has the port of its `listen`, or any free port if exposed.
        let is_single = replicas == Some(1);
        let port = port.or_else(|| table.read(keys::LISTEN, listen_port).filter(|_| is_single));
        let replicas = replicas.unwrap_or(1);
        let is_exposed =
            table.get(keys::EXPOSE).is_some_and(|value| value.raw.as_bool() != Some(false));
        let port = port.or(is_exposed.then_some(Port::Auto));
        let order = table.parse(keys::ORDER).unwrap_or_default();
        let has_profiles = table.get(keys::PROFILES).is_some_and(|value| !value.items().is_empty());
        let autostart = table.parse(keys::AUTOSTART).unwrap_or(!has_profiles);
        Some(Self {
            name,
            kind,
            port,
            is_exposed,
            order,
            replicas,
            autostart,
            release: None,
            table,
            included_tops: Vec::new(),
        })
    }

    /// The name as written. Other nodes refer to this even if it is not a valid name.
    pub fn key(&self) -> &'a str {
        self.table.value.key
    }

    /// A top-level key of the innermost included config that has it, among those that the node is in.
    pub fn included_default<T>(&self, key: &Key<T>) -> Option<&Value<'a>> {
        self.included_tops.iter().find_map(|top| top.get(key))
    }

    pub fn to_node(&self, policy: Policy, spec: Spec) -> Node {
        let Self { kind, port, replicas, autostart, .. } = *self;
        let plain = Node::new(self.name.clone(), kind, policy, spec);
        Node { port, replicas, autostart, release: self.release.clone(), ..plain }
    }
}

/// `None` for a template too, which `numbers::expand` reads later.
fn read_port(value: &Value<'_>) -> Option<Port> {
    let help = match value.raw.as_str() {
        Some("auto") => return Some(Port::Auto),
        Some(_) if is_template(value) => return None,
        None if value.raw.is_integer() => return value.integer(1..=u16::MAX).map(Port::Fixed),
        Some(text) if text.parse::<u16>().is_ok() => format!("drop the quotes: `port = {text}`"),
        Some(text) if text.contains('$') => "write a variable with braces, as in `${NAME}`".into(),
        _ => "write `port = 8000`, or `port = \"auto\"` to have one picked".into(),
    };
    value.reject("`port` must be a number or \"auto\"", help)
}

/// `None` for a template too, which `numbers::expand` reads later.
fn read_replicas(value: &Value<'_>) -> Option<u32> {
    if is_template(value) { None } else { value.integer(1..=MAX_REPLICAS) }
}

/// Reports the node at which the project has too many instances, and returns `None` then.
pub(crate) fn check_instance_count(outlines: &[NodeOutline<'_>]) -> Option<()> {
    let mut instances = 0;
    for outline in outlines {
        instances += outline.replicas as usize;
        if instances > MAX_INSTANCES {
            let message =
                format!("a project may have at most {MAX_INSTANCES} instances, replicas included");
            outline.table.value.error_at_key(message, "split it into several projects");
            return None;
        }
    }
    Some(())
}

/// The port in a `listen` without variables, which then serves as the node's port.
fn listen_port(value: &Value<'_>) -> Option<Port> {
    let span = value.span();
    let text = value.raw.as_str().unwrap_or(span.text());
    Address::parse(text, Path::new(""))?.port().map(Port::Fixed)
}

/// Sets each node's release, the deployed application that it runs in. That is the release that the
/// node names, or for a task, the release whose `before_swap` or `verify` lists the task.
fn assign_releases(top: &Table<'_>, nodes: &mut [NodeOutline<'_>]) {
    let releases = top.get(keys::RELEASES).and_then(|value| value.raw.as_table());
    let names =
        || releases.into_iter().flat_map(|all| all.keys().map(|key| key.get_ref().as_ref()));
    for node in nodes {
        let Some(value) = node.table.get(keys::RELEASE) else {
            let lists_node = |tasks: &toml::de::DeValue<'_>| match tasks.as_array() {
                Some(tasks) => tasks.iter().any(|task| task.get_ref().as_str() == Some(node.key())),
                None => tasks.as_str() == Some(node.key()),
            };
            let mut all = releases.into_iter().flatten().filter(|_| node.kind == Kind::Task);
            let listing_release = all.find(|(_, table)| {
                let names = [keys::RELEASE_BEFORE_SWAP.name, keys::RELEASE_VERIFY.name];
                let mut task_lists = names.into_iter().filter_map(|name| table.get_ref().get(name));
                task_lists.any(|tasks| lists_node(tasks.get_ref()))
            });
            node.release = listing_release.and_then(|(name, _)| name.get_ref().parse().ok());
            continue;
        };
        node.release = value.non_empty_text().and_then(|name| {
            if !names().any(|known| known == name) {
                let help = value.diagnostics.suggest(name, names());
                let help = help.unwrap_or_else(|| format!("add [release.{name}]"));
                value.error(format!("there is no release named `{name}`"), help);
            }
            name.parse().ok()
        });
    }
}
