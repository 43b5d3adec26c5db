//! The target of `upkeep run`: the task that was named, if only one was. The target alone gets the
//! command's arguments and its terminal, and the tasks that it needs get neither.

use upkeep_core::{Kind, Leftovers, Node, RunRequest};

use super::arguments;
use crate::{CommandError, Result};

/// Changes the target among `nodes`, which are the run's own copies of the config's nodes.
pub(super) fn prepare(nodes: &mut [Node], request: &RunRequest) -> Result<()> {
    let target = match &request.names[..] {
        [name] => nodes.iter_mut().find(|node| node.name == *name),
        _ => None,
    };
    let Some(target) = target else {
        let message = "arguments can be passed to only one task\nhelp: name one task before `--`";
        return request
            .arguments
            .is_empty()
            .then_some(())
            .ok_or(CommandError::Other(message.into()));
    };
    if !request.arguments.is_empty() {
        arguments::pass(target, &request.arguments).map_err(CommandError::Other)?;
    }
    if request.terminal.is_some() && takes_terminal(target) {
        (target.policy.tty, target.policy.relayed_terminal) = (true, request.terminal);
    }
    Ok(())
}

fn takes_terminal(Node { kind, policy, declines_terminal, .. }: &Node) -> bool {
    // When a terminal's first process exits, the OS sends HUP to the processes that it leaves.
    let is_harmless = policy.leftovers == Leftovers::Kill && !declines_terminal;
    *kind == Kind::Task && !policy.has_only_needs && (policy.tty || is_harmless)
}
