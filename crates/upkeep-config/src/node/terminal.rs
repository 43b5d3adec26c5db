//! Reads `tty`, which a service or task takes from the project unless it has its own.

use upkeep_core::{Kind, Node};

use crate::document::{Table, Value};
use crate::keys;
use crate::outline::NodeOutline;

/// A node without the key differs from one with `false`: `upkeep run` may give it a terminal.
pub(super) fn read(outline: &NodeOutline<'_>, node: &mut Node) {
    let of_included = outline.included_default(keys::DEFAULT_TTY).and_then(Value::boolean);
    let of_included = of_included.filter(|_| can_have_terminal(node));
    if let Some(has_terminal) = outline.table.parse(keys::TTY).or(of_included) {
        set(node, has_terminal);
    }
}

pub(crate) fn apply_default(top: &Table<'_>, nodes: &mut [Node]) {
    let Some(has_terminal) = top.parse(keys::DEFAULT_TTY) else { return };
    let takes_default =
        |node: &&mut Node| can_have_terminal(node) && !node.policy.tty && !node.declines_terminal;
    nodes.iter_mut().filter(takes_default).for_each(|node| set(node, has_terminal));
}

fn can_have_terminal(node: &Node) -> bool {
    matches!(node.kind, Kind::Service | Kind::Task) && !node.policy.has_only_needs
}

fn set(node: &mut Node, has_terminal: bool) {
    (node.policy.tty, node.declines_terminal) = (has_terminal, !has_terminal);
}
