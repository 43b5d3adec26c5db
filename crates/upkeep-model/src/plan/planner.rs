//! The inputs of `up`, `start` or `restart`, and how the running nodes differ from them. A `Plan`
//! is a parsed config. A replica that a rollout (their replacement) missed has `kept` old settings.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Environment, EnvironmentUpdate, Instance, InstanceId, NodeName, NodeState, Plan, RunId,
    RunState, StartMode, StartRequest,
};

use super::context::PlanContext;
use super::definitions::Definitions;
use super::diff;
use super::environment::Environments;
use super::proposed_node::ProposedNode;
use super::selection::is_live;
use crate::Result;

#[derive(Clone, Copy)]
pub(super) struct StartArgs<'a> {
    pub mode: StartMode,
    /// No names means the whole config.
    pub names: &'a [InstanceId],
    /// With no config, nodes run with their stored settings.
    pub plan: Option<&'a Plan>,
    /// The caller's environment.
    pub environment: &'a Environment,
    pub update: EnvironmentUpdate,
    /// The task run that leases the nodes, if the start is for a task run.
    pub task_run: Option<&'a RunId>,
}

impl<'a> From<&'a StartRequest> for StartArgs<'a> {
    fn from(request: &'a StartRequest) -> Self {
        let StartRequest { names, environment, .. } = request;
        let (mode, plan, update) = (request.mode, request.plan.as_ref(), request.update);
        Self { mode, names, plan, environment, update, task_run: None }
    }
}

/// How the nodes that are in use differ from the config and the caller's environment.
#[derive(Default)]
pub(super) struct Differences {
    /// The reasons for each node, as users see them.
    pub reasons: BTreeMap<NodeName, Vec<String>>,
    /// The nodes that inherit a new value of some variable.
    pub with_new_variables: BTreeSet<NodeName>,
    /// The replicas that have the new settings already, although their node differs.
    pub reverted: BTreeSet<InstanceId>,
}

pub(super) struct Planner<'a> {
    /// The state before the command.
    pub state: &'a RunState,
    pub args: StartArgs<'a>,
    pub config: Option<Definitions<'a>>,
    pub environments: Environments<'a>,
    named: BTreeSet<&'a NodeName>,
}

impl<'a> Planner<'a> {
    pub fn new(state: &'a RunState, args: StartArgs<'a>, context: &'a PlanContext) -> Result<Self> {
        let StartArgs { mode, names, plan, environment, update, .. } = args;
        let mut config =
            plan.map(|plan| Definitions::new(state, plan, mode, names, context)).transpose()?;
        if let Some(config) = &mut config {
            config.is_lease = args.task_run.is_some();
        }
        let named = names.iter().map(InstanceId::node).collect();
        let environments =
            Environments::new(state, &context.files, plan, environment, update).preferring(&named);
        Ok(Self { state, args, config, environments, named })
    }

    pub fn is_named(&self, name: &NodeName) -> bool {
        self.named.contains(name)
    }

    pub fn proposed(&self, name: &NodeName) -> Option<&ProposedNode<'a>> {
        self.config.as_ref()?.nodes.get(name)
    }

    /// Whether the command may give this node new settings or a new environment.
    pub fn may_change(&self, name: &NodeName) -> bool {
        let is_running = self.state.nodes.get(name).is_some_and(is_live);
        let is_withheld = || self.withheld().any(|withheld| withheld == name);
        match self.proposed(name) {
            Some(proposed) => proposed.is_applied,
            // A withheld node keeps its settings, but `up` may still change its environment.
            None if self.args.mode == StartMode::Up && is_withheld() => true,
            None => !is_running || self.args.mode == StartMode::Restart && self.is_named(name),
        }
    }

    /// The config's nodes that the command reaches, and the nodes that it names.
    pub fn nodes_in_scope(&self) -> BTreeSet<&NodeName> {
        let reached = self.config.iter().flat_map(|config| config.nodes.keys());
        let withheld = self
            .withheld()
            .filter(|name| self.named.is_empty() && self.state.nodes.contains_key(name));
        reached.chain(&self.named).copied().chain(withheld).collect()
    }

    /// The nodes that do not get the config, because an upgrade or rollback decides their settings.
    pub fn withheld(&self) -> impl Iterator<Item = &'a NodeName> {
        self.config.iter().flat_map(|config| &config.withheld).copied()
    }

    pub fn differences(&self) -> Differences {
        let mut differences = Differences::default();
        let is_in_use =
            |name: &&NodeName| self.state.nodes.get(*name).is_some_and(NodeState::is_in_use);
        for name in self.nodes_in_scope().into_iter().filter(is_in_use) {
            let proposed = self.proposed(name);
            let mut reasons = proposed.map(|proposed| proposed.diff.reasons()).unwrap_or_default();
            let declared = proposed.map(|proposed| proposed.node);
            // `false`: assume no start, which gives a never-ready node the caller's environment.
            if let Some(change) = self.environments.of(name, declared, false).change {
                reasons.push(change);
                differences.with_new_variables.insert(name.clone());
            }
            if reasons.is_empty() {
                let behind = self.left_behind(name, |instance| instance.kept.is_some());
                reasons.extend(
                    behind.map(|replicas| format!("earlier settings remain in {replicas}")),
                );
            }
            if !reasons.is_empty() {
                differences.reasons.insert(name.clone(), reasons);
            }
        }
        differences
    }

    /// Adds the nodes that match the config, but whose last rollout halted. `up` finishes those.
    pub fn add_halted_rollouts(&self, differences: &mut Differences) {
        for name in self.nodes_in_scope().into_iter().filter(|_| self.args.mode == StartMode::Up) {
            if let Some(replicas) = self.left_behind(name, |_| true) {
                let reason = format!("the last rollout did not finish with {replicas}");
                differences.reasons.entry(name.clone()).or_insert(vec![reason]);
            }
        }
    }

    fn left_behind(&self, name: &NodeName, include: fn(&Instance) -> bool) -> Option<String> {
        let instances = self.state.nodes.get(name)?.declared_instances();
        let behind =
            instances.filter(|(_, instance)| is_left_behind(instance) && include(instance));
        let names = Vec::from_iter(behind.map(|(id, _)| id.primary().to_string()));
        (!names.is_empty()).then(|| diff::list(&names))
    }
}

/// Whether `up` must replace the instance, because a rollout halted or has not been started for it.
pub(super) fn is_left_behind(instance: &Instance) -> bool {
    (instance.kept.is_some() || instance.rollout_error.is_some()) && instance.replacement.is_none()
}
