//! Processes of MCP servers, each of which lives for as long as one client holds it.
//!
//! None is ever restarted here: a new process needs new pipes, and only its client has those.

use upkeep_core::{
    EventData, FileId, InstanceId, InstanceSlot, Kind, MAX_REPLICAS, NodeName, NodeState,
    UnknownNode,
};

use super::CommandError;
use crate::{Now, Run, lifecycle::Lifecycle};

impl Run {
    /// Wants one process of a server, and all that it needs. Gives the instance that it will be of.
    pub fn start_mcp_server(
        &mut self,
        now: Now,
        name: &NodeName,
        seat: InstanceSlot,
        environment: Option<FileId>,
    ) -> Result<InstanceId, CommandError> {
        let state = self.state();
        let known = || state.instances().map(|(id, _)| id.clone());
        let node = state.nodes.get(name).filter(|node| node.declared_instances().next().is_some());
        let node = node.ok_or_else(|| UnknownNode::new(&name.clone().into(), known()))?;
        if node.definition.kind != Kind::Mcp {
            return Err(CommandError::Other(format!("`{name}` is not an MCP server")));
        } else if state.halted {
            return Err(CommandError::Other("the machine is shutting down".into()));
        } else if environment.or(node.environment).is_none() {
            let help = "`upkeep up` or `upkeep serve` in its project offers it again";
            return Err(CommandError::Other(format!("`{name}` was taken down\nhelp: {help}")));
        }
        let (id, for_needs) = (choose(node, seat)?, environment.or(node.environment));
        self.want_needs(now, std::slice::from_ref(&id), for_needs);
        self.ledger.record(now, Some(&id), EventData::ChildRequested { environment });
        self.mark_all_dirty();
        Ok(id)
    }

    /// Lets go of an instance of a server: of this incarnation or, with none, of whatever it has.
    pub fn stop_mcp_server(&mut self, now: Now, id: &InstanceId, incarnation: Option<u64>) {
        let is_meant = self.state().instance(id).is_some_and(|instance| match incarnation {
            Some(number) => self.has_incarnation(id, number) && !instance.is_start_pending(),
            None => true,
        });
        let is_wanted = self.state().instance(id).is_some_and(|instance| instance.wanted);
        if is_meant && is_wanted && self.state().is_mcp_server(id) {
            self.ledger.record(now, Some(id), EventData::ChildDismissed {});
            self.mark_all_dirty();
        }
    }

    /// Ends an incarnation that has been dismissed or replaced, with no grace.
    pub fn kill_mcp_server(&mut self, now: Now, id: &InstanceId, incarnation: u64) {
        let is_due = self.state().instance(id).is_some_and(|it| self.state().should_stop(it));
        if is_due && self.has_incarnation(id, incarnation) {
            self.drive(now, id, Lifecycle::stop);
            self.drive(now, id, Lifecycle::hurry);
        }
    }

    fn has_incarnation(&self, id: &InstanceId, number: u64) -> bool {
        self.state().current(id).is_some_and(|current| current.number == number)
    }
}

/// A successor takes its forerunner's instance, and so is spawned only once that has ended.
fn choose(node: &NodeState, seat: InstanceSlot) -> Result<InstanceId, CommandError> {
    let name = &node.definition.name;
    let InstanceSlot::Dedicated { replaces } = seat else { return Ok(name.clone().into()) };
    let is_left = |id: &InstanceId| {
        id.replica().is_some() && node.instances.get(id).is_some_and(|it| !it.wanted)
    };
    let is_free = |id: &InstanceId| node.instances.get(id).is_none_or(|it| !it.is_in_progress());
    let mut seats = (1..=MAX_REPLICAS).map(|number| InstanceId::numbered(name.clone(), number));
    replaces.filter(is_left).or_else(|| seats.find(is_free)).ok_or_else(|| {
        CommandError::Other(format!(
            "`{name}` has {MAX_REPLICAS} clients already\nhelp: with `share = true`, one process \
             serves them all"
        ))
    })
}
