//! Which instances `up`, `start` and `restart` start, replace and wait for.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{Instance, InstanceId, Kind, NextAction, NodeName, RunState, StartMode};

use super::start::{Planner, StartArgs};
use crate::{CommandError, needs};

/// What a command wants of each instance.
#[derive(Default)]
pub(super) struct Intent {
    /// Those that it asks for by name.
    pub named: BTreeSet<InstanceId>,
    /// Those that it starts, each with the node that needs it if it is a task that runs again.
    pub nodes: BTreeMap<InstanceId, Option<NodeName>>,
    /// Those of them whose process is replaced.
    pub replace: Vec<InstanceId>,
    /// Those that must be up or done for the command to have succeeded.
    pub awaited: BTreeSet<InstanceId>,
    /// The processes of MCP servers that it ends. Only a client can start the next.
    pub dismissed: Vec<InstanceId>,
}

impl Planner<'_> {
    /// `defined` is the state with the new definitions.
    pub(super) fn intent(
        &self,
        defined: &RunState,
        differences: &BTreeMap<NodeName, Vec<String>>,
        new_variables: &BTreeSet<NodeName>,
    ) -> Result<Intent, CommandError> {
        let StartArgs { mode, names, borrower, .. } = *self.start;
        if mode == StartMode::Offer {
            return Ok(Intent::default());
        }
        let asked = if names.is_empty() { self.default_names(differences) } else { names.to_vec() };
        let (servers, asked): (Vec<_>, Vec<_>) =
            asked.into_iter().partition(|it| defined.is_mcp_server(it));
        let is_member = |id: &&InstanceId| defined.instance(id).is_some_and(|it| !it.removed);
        let roots: BTreeSet<&InstanceId> =
            asked.iter().flat_map(|name| defined.select(name)).filter(is_member).collect();
        let named =
            if names.is_empty() || borrower.is_some() { BTreeSet::new() } else { roots.clone() };

        let disturbs = |name: &NodeName| match mode {
            StartMode::Up => self.may_change(name),
            _ => mode == StartMode::Restart && self.is_named(name),
        };
        let is_task = |id: &InstanceId| defined.nodes[id.node()].definition.kind.settles();
        let is_running = |id: &InstanceId| defined.current(id).is_some();
        let is_changed_task = |id: &InstanceId| {
            is_task(id)
                && self.has_new_launch(id.node(), new_variables)
                && self.may_change(id.node())
        };

        let mut forced = named.clone();
        forced.retain(|id| match is_running(id) {
            _ if mode == StartMode::Restart => true,
            true => is_changed_task(id) && disturbs(id.node()),
            false => is_task(id),
        });
        let mut dismissed = defined.resolve(&servers)?;
        dismissed.retain(|id| mode == StartMode::Restart && is_running(id));
        for node in
            new_variables.iter().filter(|it| disturbs(it)).filter_map(|it| defined.nodes.get(it))
        {
            let running = node.declared_instances().filter(|(_, it)| it.wanted);
            for (id, current) in running.filter_map(|(id, it)| Some((id, it.current.as_ref()?))) {
                match node.definition.kind {
                    Kind::Service => drop(forced.insert(id)),
                    Kind::Mcp if !current.has_client_environment => dismissed.push(id.clone()),
                    _ => {}
                }
            }
        }
        // A new definition owes a start to each wanted replica, which the command may not name.
        let was_owed = |id: &InstanceId| {
            self.state.instance(id).is_some_and(|it| it.next == NextAction::Start)
        };
        let is_owed = |it: &Instance| it.next == NextAction::Start && it.dormant.is_none();
        let newly_owed = defined.instances().filter(|(id, it)| is_owed(it) && !was_owed(id));
        let roots =
            roots.into_iter().chain(newly_owed.map(|(id, _)| id)).chain(forced.clone()).collect();

        // What an earlier command set off is not started by this one, so that commands which race
        // run a migration once.
        let repeats = |starter: &InstanceId, task: &InstanceId| {
            let is_dormant = defined.instance(starter).is_some_and(|it| it.dormant.is_some());
            let is_fresh_up = mode == StartMode::Up && !was_owed(starter) && !is_running(task);
            !is_dormant && (is_changed_task(task) || is_fresh_up)
        };
        let starts = needs::starts(defined, &roots, &forced, repeats);
        let replace = starts.iter().filter(|(id, needed_by)| {
            forced.contains(*id) && mode == StartMode::Restart
                || is_running(id) && (forced.contains(*id) || needed_by.is_some())
        });
        let replace = replace.map(|(id, _)| (*id).clone()).collect();

        // A task that failed, and that nothing is waiting for, is no failure of this command.
        let is_for_tasks = roots.iter().all(|id| is_task(id));
        let mut awaited = needs::with_needs(defined, roots);
        let is_left_failed = |it: &Instance| it.is_finished() && !it.is_done();
        awaited.retain(|id| {
            starts.contains_key(id)
                || !(is_task(id) && defined.instance(id).is_some_and(is_left_failed))
        });
        // Implied health checks fail no task.
        let is_silent_by_default = |it: &Instance| {
            it.is_silent() && it.current.as_ref().is_some_and(|it| !it.is_silent_by_config())
        };
        awaited.retain(|id| {
            !is_for_tasks
                || starts.contains_key(id)
                || !defined.instance(id).is_some_and(is_silent_by_default)
        });
        Ok(Intent {
            named: named.into_iter().cloned().collect(),
            nodes: starts.into_iter().map(|(id, by)| (id.clone(), by.cloned())).collect(),
            replace,
            awaited: awaited.into_iter().cloned().collect(),
            dismissed,
        })
    }

    /// Whether a process of a node would be launched otherwise than its last one was.
    fn has_new_launch(&self, name: &NodeName, new_variables: &BTreeSet<NodeName>) -> bool {
        let proposed = self.config.as_ref().and_then(|config| config.nodes.get(name));
        new_variables.contains(name) || proposed.is_some_and(|it| !it.diff.restart.is_empty())
    }

    /// What a command with no names is about: the services that start by themselves or that a
    /// scheduled task needs, and those that were started by name and are still active, or get another
    /// try because they have changed.
    fn default_names(&self, differences: &BTreeMap<NodeName, Vec<String>>) -> Vec<InstanceId> {
        let Some(config) = &self.config else { return Vec::new() };
        let is_active = |name: &NodeName| {
            let differs = differences.contains_key(name);
            let active =
                |it: &Instance| it.wanted && !it.is_leased && (differs || it.is_in_progress());
            self.state.nodes.get(name).is_some_and(|node| node.instances.values().any(active))
        };
        let needed = config.needed_by_schedules();
        let services = config.plan.nodes.iter().filter(|node| node.kind == Kind::Service);
        services
            .filter(|node| node.autostart || needed.contains(&node.name) || is_active(&node.name))
            .map(|node| node.name.clone().into())
            .collect()
    }
}
