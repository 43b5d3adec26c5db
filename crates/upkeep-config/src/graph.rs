//! Checks the rules that involve several nodes (services, tasks and so on): unique names, distinct
//! ports, and `needs` that name other nodes and form no cycle.

use std::collections::{BTreeMap, HashMap, HashSet};

use upkeep_core::{Kind, NeedCondition, NodeName, Port, cycles, port_variable};

use crate::document::{Table, Value};
use crate::keys;
use crate::outline::NodeOutline;

/// Checks the nodes against each other, and returns the needs of each.
pub(crate) fn check(nodes: &[NodeOutline<'_>]) -> Vec<Vec<NodeName>> {
    check_names(nodes);
    check_port_variables(nodes);
    check_fixed_ports(nodes);

    let index: HashMap<_, _> = nodes.iter().enumerate().map(|(i, node)| (node.key(), i)).collect();
    let edges: Vec<_> = nodes.iter().map(|node| needs(node, nodes, &index)).collect();
    for cycle in cycles::find(&edges) {
        report_cycle(&cycle, nodes);
    }
    edges.iter().map(|needs| needs.iter().map(|i| nodes[*i].name.clone()).collect()).collect()
}

fn check_names(nodes: &[NodeOutline<'_>]) {
    let mut taken = HashMap::new();
    for node in nodes {
        // A name is also used as a folder name, and some file systems ignore case.
        if let Some(other) = taken.insert(node.key().to_lowercase(), node) {
            let (here, there) = (node.table.value.key_span(), other.table.value.key_span());
            let is_same_file = here.source.start == there.source.start;
            let place = if is_same_file { String::new() } else { format!(" at {}", there.place()) };
            let (name, kind, other) = (node.key(), other.kind, other.key());
            node.table.value.error_at_key(
                format!("the name `{name}` is taken by the {kind} `{other}`{place}"),
                "rename one: names are unique among services, tasks and gates, whatever their case",
            );
        }
    }
}

fn check_port_variables(nodes: &[NodeOutline<'_>]) {
    let mut taken = HashMap::new();
    for node in nodes.iter().filter(|node| node.port.is_some() && node.autostart) {
        let variable = port_variable(&node.name);
        let other = taken.insert(variable.clone(), node.key());
        // Names that differ only in case were reported by `check_names`.
        if let Some(other) = other.filter(|other| other.to_lowercase() != node.key().to_lowercase())
        {
            let message = format!("`{other}` and `{}` would both set {variable}", node.key());
            node.table.value.error_at_key(message, "rename one of them");
        }
    }
}

fn check_fixed_ports(nodes: &[NodeOutline<'_>]) {
    let mut owners = HashMap::new();
    for node in nodes {
        let value = node.table.get(keys::PORT).or(node.table.get(keys::LISTEN));
        let (Some(Port::Fixed(first)), Some(value)) = (node.port, value) else { continue };
        let last = u32::from(first) + node.replicas - 1;
        let Ok(last) = u16::try_from(last) else {
            let message = format!("{} replicas would need ports up to {last}", node.replicas);
            value.error(message, "the last port is 65535: start lower, or use `port = \"auto\"`");
            continue;
        };
        // A service that starts only by name may share a port, to run in place of another.
        if !node.autostart {
            continue;
        }
        let clash = (first..=last).find_map(|port| Some((port, owners.insert(port, node.key())?)));
        if let Some((port, other)) = clash {
            value.error(
                format!("`{other}` and `{}` both use port {port}", node.key()),
                "move one, or give it `autostart = false` if they never run together",
            );
        }
    }
}

fn needs(
    node: &NodeOutline<'_>,
    nodes: &[NodeOutline<'_>],
    index: &HashMap<&str, usize>,
) -> Vec<usize> {
    let resolve = |(name, item): &(Option<&str>, Value<'_>)| {
        let Some(name) = *name else {
            return item
                .type_error("a name or a list of names", "write it like `needs = [\"db\"]`");
        };
        if index.get(name).is_some_and(|need| nodes[*need].kind == Kind::Mcp) {
            let message = format!("`{name}` is an MCP server, which runs only for its clients");
            return item.reject(message, "remove it from `needs`");
        }
        index.get(name).copied().or_else(|| {
            let others = nodes.iter().map(NodeOutline::key).filter(|other| *other != node.key());
            let help = item.diagnostics.suggest(name, others);
            let help = help.unwrap_or_else(|| "declare it, or remove it from `needs`".into());
            item.reject(format!("there is no service, task or gate named `{name}`"), help)
        })
    };
    let items = written_needs(&node.table);
    let mut seen = HashSet::new();
    items.iter().filter_map(resolve).filter(|need| seen.insert(*need)).collect()
}

/// Each name in `needs` (`None` if not a string), with the value at which to report a problem.
fn written_needs<'a>(node: &Table<'a>) -> Vec<(Option<&'a str>, Value<'a>)> {
    if let Some(entries) = table_of_needs(node) {
        return entries.into_iter().map(|entry| (Some(entry.key), entry)).collect();
    }
    let items = node.get(keys::NEEDS).map(Value::items).unwrap_or_default();
    items.into_iter().map(|item| (item.raw.as_str(), item)).collect()
}

/// The entries of `needs`, if it is a table of conditions and not a list.
fn table_of_needs<'a>(node: &Table<'a>) -> Option<Vec<Value<'a>>> {
    let needs = node.get(keys::NEEDS).filter(|needs| needs.raw.is_table())?;
    needs.entries("needs = { db = \"started\" }")
}

/// The needs that have a condition other than the default.
pub(crate) fn need_conditions(node: &Table<'_>) -> BTreeMap<NodeName, NeedCondition> {
    use NeedCondition::{Ended, Ready, Started};
    let read = |entry: &Value<'_>| {
        let condition =
            entry.choice(&[("ready", Ready), ("started", Started), ("ended", Ended)])?;
        (condition != Ready).then_some((entry.key.parse().ok()?, condition))
    };
    table_of_needs(node).unwrap_or_default().iter().filter_map(read).collect()
}

fn report_cycle(cycle: &[usize], nodes: &[NodeOutline<'_>]) {
    let second = nodes[cycle[1 % cycle.len()]].key();
    let items = written_needs(&nodes[cycle[0]].table);
    if let Some((_, item)) = items.iter().find(|(name, _)| *name == Some(second)) {
        item.error(
            format!("`needs` forms a cycle: {}", cycles::format(cycle, |i| nodes[i].key())),
            "none of these could ever start; remove one of the needs",
        );
    }
}
