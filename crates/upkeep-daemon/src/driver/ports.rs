//! Choosing ports for `port = "auto"`.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use upkeep_os::port::is_free;
use upkeep_protocol::{Definition, Node, NodeName, NodeState, Port, RunState};

/// Below the ports that the OS hands to outgoing connections, which could take one meanwhile.
const AUTO: RangeInclusive<u16> = 20_000..=32_767;

/// There is no room in the range.
#[derive(Debug, thiserror::Error)]
#[error("no port in the range {AUTO:?} is free for {0}")]
pub(super) struct Exhausted(NodeName);

/// The ports of all of a node's instances.
pub(super) fn of(definition: &Definition) -> impl Iterator<Item = u16> {
    definition.port.into_iter().flat_map(|first| block(first, definition.replicas))
}

fn block(first: u16, replicas: u32) -> impl Iterator<Item = u16> + Clone {
    (first..=u16::MAX).take(replicas as usize)
}

/// The first port of each node that has one. `taken` are those of other runs.
pub(super) fn assign(
    nodes: &[Node],
    state: &RunState,
    mut taken: BTreeSet<u16>,
) -> Result<BTreeMap<NodeName, u16>, Exhausted> {
    let (mut assigned, mut unassigned) = (BTreeMap::new(), Vec::new());
    let mut own = BTreeSet::new();
    for node in nodes {
        if let Some(Port::Fixed(port)) = node.port {
            own.extend(block(port, node.replicas));
            assigned.insert(node.name.clone(), port);
        }
    }
    for node in nodes.iter().filter(|node| node.port == Some(Port::Auto)) {
        match state.nodes.get(&node.name).and_then(|old| former_port(node, old, &own)) {
            Some(port) => {
                own.extend(block(port, node.replicas));
                assigned.insert(node.name.clone(), port);
            }
            None => unassigned.push(node),
        }
    }
    taken.extend(own.into_iter().chain(state.nodes.values().flat_map(|node| of(&node.definition))));
    for node in unassigned {
        let fits = |port: u16| AUTO.contains(&port) && !taken.contains(&port) && is_free(port);
        // A random start keeps daemons that choose at the same moment apart.
        let start = fastrand::u16(AUTO);
        let mut firsts = (start..=*AUTO.end()).chain(*AUTO.start()..start);
        let first = firsts.find(|first| block(*first, node.replicas).all(fits));
        let first = first.ok_or_else(|| Exhausted(node.name.clone()))?;
        taken.extend(block(first, node.replicas));
        assigned.insert(node.name.clone(), first);
    }
    Ok(assigned)
}

/// The port that a node had, unless something else has it now.
fn former_port(node: &Node, old: &NodeState, own: &BTreeSet<u16>) -> Option<u16> {
    let first = old.definition.port.filter(|port| AUTO.contains(port))?;
    let is_going = old.instances.values().any(|it| it.current.is_some() || it.is_owed());
    let held: BTreeSet<u16> = of(&old.definition).filter(|_| is_going).collect();
    let is_ours = |port: u16| !own.contains(&port) && (held.contains(&port) || is_free(port));
    block(first, node.replicas).all(is_ours).then_some(first)
}
