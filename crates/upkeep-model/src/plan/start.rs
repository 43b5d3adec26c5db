//! `up`, `start` and `restart`.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    ChangeSet, Difference, Environment, EnvironmentUpdate, EventData, InstanceId, Kind, NodeName,
    NodeState, Plan, RunId, RunState, StartMode, StartRequest,
};

use super::{
    PlanBuilder, PlanContext,
    changes::{self, Reasons},
    checks,
    definitions::{Definitions, is_live},
    environment::Environments,
    intent::Intent,
    upgrade,
};
use crate::{CommandError, Targets};

/// A command that gets nodes running.
pub(super) struct StartArgs<'a> {
    pub mode: StartMode,
    /// With no names, it means the whole config.
    pub names: &'a [InstanceId],
    /// With no config, nodes run as they are stored.
    pub plan: Option<&'a Plan>,
    pub environment: &'a Environment,
    pub update: EnvironmentUpdate,
    /// The task run that it is for.
    pub borrower: Option<&'a RunId>,
}

impl<'a> From<&'a StartRequest> for StartArgs<'a> {
    fn from(request: &'a StartRequest) -> Self {
        let StartRequest { mode, plan, names, environment, update, .. } = request;
        Self {
            mode: *mode,
            names,
            plan: plan.as_ref(),
            environment,
            update: *update,
            borrower: None,
        }
    }
}

/// Takes what the command may of the config, and wants the nodes with all that they need.
pub(super) fn plan(
    draft: &mut PlanBuilder,
    state: &RunState,
    start: &StartArgs<'_>,
    context: &PlanContext,
) -> Result<Targets, CommandError> {
    let StartArgs { mode, names, plan, environment, update, .. } = *start;
    let config = plan.map(|it| Definitions::new(state, it, mode, names, context)).transpose()?;
    checks::check_start(state, mode, names, config.as_ref())?;
    let environments = Environments::new(state, &context.files, plan, environment, update);
    let named = names.iter().map(InstanceId::node).collect();
    let environments = environments.preferring(&named);
    let planner = Planner { state, start, named, config, environments };
    let (mut differences, new_variables) = planner.differences();

    if state.halted {
        draft.record(EventData::HaltLifted {});
    }
    // What starts depends on the new definitions. Which defaults those get depends on what starts.
    let mut defined = draft.state.clone();
    let define = |file, starting| planner.config.as_ref().map(|it| it.fact(file, starting));
    let nothing = BTreeSet::new();
    if let Some((Some(fact), _)) = define(draft.next_file(), &nothing) {
        defined.apply_data(None, fact, draft.now);
    }
    let intent = planner.intent(&defined, &differences, &new_variables)?;
    let starting = intent.nodes.keys().map(|id| id.node().clone()).collect();
    if let Some((fact, recipes)) = define(draft.next_file(), &starting) {
        if !recipes.nodes.is_empty() {
            draft.store_recipes(recipes);
        }
        fact.into_iter().for_each(|fact| draft.record(fact));
    }
    let kept_variables = planner.record(draft, &intent);
    if let Some(plan) = plan.filter(|_| mode != StartMode::AdHoc) {
        upgrade::register_releases(draft, plan, context);
    }

    let reasons =
        Reasons { differences: &differences, named: &intent.named, needed: &intent.nodes };
    let mut planned = ChangeSet::default();
    planned.changes = changes::between(state, &draft.state, &intent.awaited, &reasons);
    planned.kept_variables = kept_variables;
    for (id, _) in draft.state.instances().filter(|(_, it)| it.schedule.is_some()) {
        if state.instance(id).is_none_or(|old| old.schedule.is_none()) {
            differences
                .entry(id.node().clone())
                .or_default()
                .push("its schedule is turned on".into());
        }
    }
    let changed: BTreeSet<&NodeName> = planned.changes.iter().map(|it| it.node.node()).collect();
    for (name, reasons) in differences.iter().filter(|(name, _)| !changed.contains(name)) {
        let list =
            if planner.may_change(name) { &mut planned.updated } else { &mut planned.outdated };
        list.push(Difference::new(name.clone(), reasons.clone()));
    }
    let removed = draft.state.instances().filter(|(_, it)| it.removed).map(|(id, _)| id.clone());
    let stopping = removed.chain(intent.dismissed).collect();
    let restarted = changes::restarted(&planned.changes);
    let starting: BTreeSet<InstanceId> = intent.awaited.into_iter().chain(restarted).collect();
    Ok(Targets { starting: Vec::from_iter(starting), stopping, planned })
}

/// How the nodes that are in use differ from a config, which is what `up` would act on. Those that
/// have left the config are among them, and so are the services that it would add.
pub fn differences(
    state: &RunState,
    plan: &Plan,
    environment: &Environment,
    context: &PlanContext,
) -> Result<BTreeMap<NodeName, Vec<String>>, CommandError> {
    let (mode, update) = (StartMode::Up, EnvironmentUpdate::Named);
    let config = Definitions::new(state, plan, mode, &[], context)?;
    let removed = config.removed().filter(|name| state.nodes[*name].is_in_use());
    let removed = removed.map(|name| (name.clone(), vec![changes::REMOVED.into()]));
    let added = plan
        .nodes
        .iter()
        .filter(|it| it.kind == Kind::Service && !state.nodes.contains_key(&it.name));
    let added = added.map(|node| (node.name.clone(), vec!["it is new in the config".into()]));
    let mut all: BTreeMap<NodeName, Vec<String>> = removed.chain(added).collect();

    let start =
        StartArgs { mode, names: &[], plan: Some(plan), environment, update, borrower: None };
    let environments = Environments::new(state, &context.files, Some(plan), environment, update);
    let (named, config) = (BTreeSet::new(), Some(config));
    all.extend(Planner { state, start: &start, named, config, environments }.differences().0);
    Ok(all)
}

pub(super) struct Planner<'a> {
    /// The state before the command.
    pub state: &'a RunState,
    pub start: &'a StartArgs<'a>,
    /// The nodes that the command names.
    named: BTreeSet<&'a NodeName>,
    pub config: Option<Definitions<'a>>,
    environments: Environments<'a>,
}

impl Planner<'_> {
    pub fn is_named(&self, name: &NodeName) -> bool {
        self.named.contains(name)
    }

    /// Whether the command may give a node other settings.
    pub fn may_change(&self, name: &NodeName) -> bool {
        let is_running = self.state.nodes.get(name).is_some_and(is_live);
        match self.config.as_ref().and_then(|config| config.nodes.get(name)) {
            Some(proposed) => proposed.is_applied,
            None => !is_running || self.start.mode == StartMode::Restart && self.is_named(name),
        }
    }

    /// The nodes of the config that the command may change, and those that it names.
    fn considered(&self) -> BTreeSet<&NodeName> {
        let declared = self.config.iter().flat_map(|config| config.nodes.keys().copied());
        declared.chain(self.start.names.iter().map(InstanceId::node)).collect()
    }

    /// How each node that is in use differs, and which of them inherit new values.
    fn differences(&self) -> (BTreeMap<NodeName, Vec<String>>, BTreeSet<NodeName>) {
        let (mut differences, mut new_variables) = (BTreeMap::new(), BTreeSet::new());
        let is_in_use =
            |name: &&NodeName| self.state.nodes.get(*name).is_some_and(NodeState::is_in_use);
        for name in self.considered().into_iter().filter(is_in_use) {
            let proposed = self.config.as_ref().and_then(|config| config.nodes.get(name));
            let mut reasons = proposed.map(|it| it.diff.reasons()).unwrap_or_default();
            let inherited = self.environments.of(name, proposed.map(|it| it.node), false);
            if let Some(change) = inherited.change {
                reasons.push(change);
                new_variables.insert(name.clone());
            }
            if !reasons.is_empty() {
                differences.insert(name.clone(), reasons);
            }
        }
        (differences, new_variables)
    }

    /// Records what is wanted, and what each node inherits. Gives the variables that were kept.
    fn record(&self, draft: &mut PlanBuilder, intent: &Intent) -> Vec<String> {
        let StartArgs { mode, names, borrower, .. } = *self.start;
        let is_unpinned =
            |name: &NodeName| draft.state.nodes.get(name).is_some_and(|it| !it.pinned);
        let mut servers =
            Vec::from_iter(self.considered().into_iter().cloned().map(InstanceId::from));
        servers.retain(|id| {
            let is_meant = names.is_empty() || self.is_named(id.node());
            draft.state.is_mcp_server(id) && is_meant && is_unpinned(id.node())
        });
        let scheduled = draft.state.nodes.values().filter(|it| it.definition.schedule.is_some());
        let idle = scheduled
            .flat_map(NodeState::declared_instances)
            .filter(|(_, it)| it.schedule.is_none());
        let mut armed = Vec::from_iter(idle.map(|(id, _)| id.clone()));
        let arms = borrower.is_none() && mode != StartMode::Offer;
        armed.retain(|id| arms && (names.is_empty() || intent.awaited.contains(id)));

        let started = intent.nodes.keys().chain(&servers).chain(&armed).map(InstanceId::node);
        let started: BTreeSet<&NodeName> = started.collect();
        let (mut inherited, mut kept) = (BTreeMap::new(), BTreeSet::new());
        for name in self.considered().union(&started) {
            let is_up = self.state.nodes.get(*name).is_some_and(|node| node.environment.is_some());
            let starts = started.contains(name);
            let is_affected = if is_up { self.may_change(name) } else { starts };
            if is_affected {
                let declared = self.config.as_ref().and_then(|config| config.applied(name));
                let node = self.environments.of(name, declared, starts);
                kept.extend(node.kept.into_iter().map(String::from));
                inherited.insert((*name).clone(), node.environment);
            }
        }
        let has = |draft: &PlanBuilder, name: &NodeName, environment: &Environment| {
            let file = draft.state.nodes.get(name).and_then(|node| node.environment);
            draft.files.environment(file) == Some(environment)
        };
        servers.retain(|id| inherited.get(id.node()).is_some_and(|it| !has(draft, id.node(), it)));
        let needs_base = intent.nodes.keys().any(|id| {
            draft.state.nodes.get(id.node()).is_some_and(|node| !node.pinned)
                && inherited.contains_key(id.node())
        });

        let base = &self.environments.base;
        if !servers.is_empty() {
            let environment = draft.store_environment(base);
            draft.record(EventData::ServersOffered { nodes: servers, environment });
        }
        for id in &intent.dismissed {
            if draft.state.instance(id).is_some_and(|instance| instance.wanted) {
                draft.record_about(Some(id.clone()), EventData::ChildDismissed {});
            }
        }
        let mut held = Vec::from_iter(intent.awaited.iter().cloned());
        if let Some(to) = borrower {
            draft.record(EventData::ServicesLent { to: to.clone(), nodes: held });
        } else {
            held.retain(|id| draft.state.instance(id).is_some_and(|instance| instance.is_leased));
            if !held.is_empty() {
                draft.record(EventData::ServicesKept { nodes: held });
            }
        }
        if !intent.nodes.is_empty() {
            let (nodes, replace) = (intent.nodes.keys().cloned().collect(), intent.replace.clone());
            let environment = needs_base.then(|| draft.store_environment(base));
            draft.record(EventData::StartRequested { nodes, replace, environment });
        }
        if !armed.is_empty() {
            let environment = draft.store_environment(base);
            draft.record(EventData::SchedulesArmed { nodes: armed, environment });
        }
        // The facts above give the base environment only to nodes that have yet to work.
        inherited.retain(|name, it| draft.state.nodes.contains_key(name) && !has(draft, name, it));
        if !inherited.is_empty() {
            let nodes =
                inherited.into_iter().map(|(name, it)| (name, draft.store_environment(&it)));
            let nodes = nodes.collect();
            draft.record(EventData::EnvironmentsApplied { nodes });
        }
        Vec::from_iter(kept)
    }
}
