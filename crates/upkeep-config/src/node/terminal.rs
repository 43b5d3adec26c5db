//! Reads `tty`, which a service or task takes from the project unless it has its own.

use upkeep_core::{Kind, Node};

use crate::document::Table;
use crate::keys;

/// A node without the key differs from one with `false`: `upkeep run` may give it a terminal.
pub(super) fn read(table: &Table<'_>, node: &mut Node) {
    if let Some(has_terminal) = table.parse(keys::TTY) {
        set(node, has_terminal);
    }
}

pub(crate) fn apply_default(top: &Table<'_>, nodes: &mut [Node]) {
    let Some(has_terminal) = top.parse(keys::DEFAULT_TTY) else { return };
    let takes_default = |node: &&mut Node| {
        let has_process =
            matches!(node.kind, Kind::Service | Kind::Task) && !node.policy.has_only_needs;
        has_process && !node.policy.tty && !node.declines_terminal
    };
    nodes.iter_mut().filter(takes_default).for_each(|node| set(node, has_terminal));
}

fn set(node: &mut Node, has_terminal: bool) {
    (node.policy.tty, node.declines_terminal) = (has_terminal, !has_terminal);
}
