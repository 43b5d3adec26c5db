//! What each node inherits once a command has been given.
//!
//! A node keeps the environment that it came up with. Only a variable that a template names follows
//! the caller, and only if the caller has set it, so that a command from a bare shell never moves a
//! node to a default.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, btree_map::Entry},
    ffi::OsStr,
    sync::Arc,
};

use upkeep_core::{
    Environment, EnvironmentUpdate, FileId, InheritEnv, Kind, Node, NodeName, NodeState, Plan,
    RunState, SideFileCache, Spec,
};

use super::{definitions::is_live, diff, variables::ProjectLayer};

/// Variables that differ from shell to shell, and are no reason for a restart.
const IGNORED_CHANGES: [&str; 3] = ["PATH", "SHLVL", "_"];

/// The environments of a run's nodes under one command.
pub(super) struct Environments<'a> {
    stored: StoredEnvironments<'a>,
    /// The project's variables, as the command's config has them.
    declared: ProjectLayer<'a>,
    caller: &'a Environment,
    update: EnvironmentUpdate,
    /// The values that the project as a whole has stored.
    project: Environment,
    /// The variables that its services name.
    of_services: BTreeSet<&'a str>,
    /// For each task that a service needs, or that is in its release, that service.
    served: BTreeMap<&'a NodeName, &'a NodeState>,
    /// What a node with no environment gets: the caller's, with the project's stored values.
    pub base: Arc<Environment>,
}

/// What one node inherits.
pub(super) struct Inherited<'a> {
    pub environment: Arc<Environment>,
    /// How that differs from what it has stored, if that counts as a change.
    pub change: Option<String>,
    /// The variables that keep a stored value, because the caller has none.
    pub kept: Vec<&'a str>,
}

impl<'a> Environments<'a> {
    pub fn new(
        state: &'a RunState,
        files: &'a SideFileCache,
        plan: Option<&'a Plan>,
        caller: &'a Environment,
        update: EnvironmentUpdate,
    ) -> Self {
        let stored = StoredEnvironments::new(state, files);
        let declared = ProjectLayer::new(plan.map_or(&[], |plan| &plan.env));
        let project = stored.project();
        let (of_services, base) = (stored.of_services(), Arc::default());
        let served = stored.served(&BTreeSet::new());
        let mut this =
            Self { stored, declared, caller, update, project, of_services, served, base };

        let nodes = plan.iter().flat_map(|plan| &plan.nodes);
        let mut named: BTreeSet<&str> = nodes.flat_map(|node| this.named_by(node)).collect();
        named.extend(state.nodes.values().flat_map(|node| this.stored.named_by(node)));
        let mut base = caller.clone();
        named.iter().for_each(|name| base.assign(name, this.choose(name, this.project.get(name))));
        this.base = Arc::new(base);
        this
    }

    /// Where several services need one task, has it follow one of these.
    pub fn preferring(self, named: &BTreeSet<&NodeName>) -> Self {
        Self { served: self.stored.served(named), ..self }
    }

    /// What a node inherits. `declared` is its config, unless it stays as it was stored, and `starts`
    /// is whether the command gives it a process.
    pub fn of(&self, name: &NodeName, declared: Option<&'a Node>, starts: bool) -> Inherited<'a> {
        let node = self.stored.state.nodes.get(name);
        let own = node.and_then(|node| self.stored.files.environments.get(&node.environment?));
        let named_before = node.map(|node| self.stored.named_by(node)).unwrap_or_default();
        let named = declared.map_or_else(|| named_before.clone(), |node| self.named_by(node));

        // Until a node has worked, a second try takes the caller's corrected environment.
        let is_replaced = self.update == EnvironmentUpdate::All
            || starts && node.is_some_and(|node| !node.pinned);
        let mut environment = Arc::clone(own.filter(|_| !is_replaced).unwrap_or(&self.base));
        let kind = declared.map(|it| it.kind).or(node.map(|it| it.definition.kind));
        let is_idle_task = kind == Some(Kind::Task) && !node.is_some_and(is_live);
        let service = self.served.get(name).filter(|_| is_idle_task);
        let service_names = service.map(|it| self.stored.named_by(it)).unwrap_or_default();
        let (mut changed, mut kept) = (BTreeSet::new(), Vec::new());
        for variable in named {
            let own_value = node.and_then(|node| self.stored.value(node, variable));
            // To have been started without it is also a stored value.
            let has_own = own_value.is_some() || own.is_some() && named_before.contains(variable);
            // A migration must use the database of its service, whatever its own last run was given.
            let stored = match service {
                Some(service) if service_names.contains(variable) => {
                    self.stored.value(service, variable)
                }
                _ if is_idle_task && self.of_services.contains(variable) => {
                    self.project.get(variable)
                }
                _ if has_own => own_value,
                _ => self.project.get(variable),
            };
            let value = match variable {
                "PATH" if has_own && !starts && !is_replaced => own_value,
                _ if has_own && self.update == EnvironmentUpdate::Nothing => own_value,
                _ => self.choose(variable, stored),
            };
            if has_own && value != own_value {
                changed.insert(variable.to_owned());
            }
            let is_kept = value.is_some() && self.caller.get(variable).is_none();
            kept.extend((is_kept && self.update == EnvironmentUpdate::Named).then_some(variable));
            if environment.get(variable) != value {
                Arc::make_mut(&mut environment).assign(variable, value);
            }
        }
        if let Some((node, own)) = node.zip(own).filter(|_| self.update == EnvironmentUpdate::All) {
            let spec = self.stored.files.spec(node).map(|(_, spec)| spec);
            let inherit = spec.map_or(InheritEnv::All, |spec| passed(spec, node.definition.kind));
            changed.extend(differences(own, &environment, &inherit));
        }
        changed.retain(|name| !IGNORED_CHANGES.contains(&name.as_str()));
        let change = (!changed.is_empty()).then(|| {
            format!("the inherited environment changed ({})", diff::list(&Vec::from_iter(changed)))
        });
        Inherited { environment, change, kept }
    }

    fn choose<'v>(&'v self, name: &str, stored: Option<&'v OsStr>) -> Option<&'v OsStr> {
        match self.update {
            EnvironmentUpdate::Nothing => stored.or(self.caller.get(name)),
            EnvironmentUpdate::Named => self.caller.get(name).or(stored),
            EnvironmentUpdate::All => self.caller.get(name),
        }
    }

    fn named_by(&self, node: &'a Node) -> BTreeSet<&'a str> {
        self.declared.named_by(&node.spec, node.kind, node.port.is_some())
    }
}

/// What a run has stored.
struct StoredEnvironments<'a> {
    state: &'a RunState,
    files: &'a SideFileCache,
    shared: BTreeMap<FileId, ProjectLayer<'a>>,
}

impl<'a> StoredEnvironments<'a> {
    fn new(state: &'a RunState, files: &'a SideFileCache) -> Self {
        let shared = files.specs.iter().map(|(id, it)| (*id, ProjectLayer::new(&it.env))).collect();
        Self { state, files, shared }
    }

    fn named_by(&self, node: &NodeState) -> BTreeSet<&'a str> {
        let (definition, spec) = (&node.definition, self.files.spec(node));
        let named = self.shared.get(&definition.spec).zip(spec).map(|(shared, (_, spec))| {
            shared.named_by(spec, definition.kind, definition.port.is_some())
        });
        named.unwrap_or_default()
    }

    fn value(&self, node: &NodeState, name: &str) -> Option<&'a OsStr> {
        let fallback = || self.files.spec(node)?.0.fallback.get(name);
        self.files.environment(node.environment)?.get(name).or_else(fallback)
    }

    fn of_services(&self) -> BTreeSet<&'a str> {
        let services = self.state.nodes.values().filter(|node| is_own_service(node));
        services.flat_map(|node| self.named_by(node)).collect()
    }

    /// The service that each task is for: a `named` one if there is one, and else that of the best rank.
    fn served(&self, named: &BTreeSet<&NodeName>) -> BTreeMap<&'a NodeName, &'a NodeState> {
        let is_service =
            |it: &&NodeState| it.definition.kind == Kind::Service && it.environment.is_some();
        let mut services = Vec::from_iter(self.state.nodes.values().filter(is_service));
        services.sort_by_key(|it| Reverse((named.contains(&it.definition.name), Rank::of(it))));

        let (mut served, mut of_releases) = (BTreeMap::new(), BTreeMap::new());
        for service in services {
            if let Some(release) = &service.definition.release {
                of_releases.entry(release).or_insert(service);
            }
            let mut pending = Vec::from_iter(&service.definition.needs);
            while let Some(name) = pending.pop() {
                let task = self.state.nodes.get(name).filter(|it| it.definition.kind.settles());
                if let (Some(task), Entry::Vacant(entry)) = (task, served.entry(name)) {
                    entry.insert(service);
                    pending.extend(&task.definition.needs);
                }
            }
        }
        for (name, node) in self.state.nodes.iter().filter(|(_, it)| it.definition.kind.settles()) {
            if let Some(service) =
                node.definition.release.as_ref().and_then(|it| of_releases.get(it))
            {
                served.entry(name).or_insert(service);
            }
        }
        served
    }

    /// The project's value of each variable, such that one which was given to a single node does not
    /// spread. Of the nodes whose templates name it, most services decide, and then the oldest node.
    /// To have been started without it counts as a value too.
    fn project(&self) -> Environment {
        let nodes = self.state.nodes.values();
        let mut nodes =
            Vec::from_iter(nodes.filter(|it| it.environment.is_some() && !it.definition.ad_hoc));
        nodes.sort_by_key(|node| Rank::of(node));

        let best = nodes.last().and_then(|node| self.files.environment(node.environment));
        let mut project = best.cloned().unwrap_or_default();

        let mut votes = BTreeMap::<(&str, Option<&OsStr>), (usize, Rank)>::new();
        let mut required = BTreeSet::new();
        for node in nodes {
            let texts = self.files.spec(node).map(|(_, spec)| spec.texts()).unwrap_or_default();
            for name in self.named_by(node) {
                let (services, rank) = votes.entry((name, self.value(node, name))).or_default();
                *services += usize::from(is_own_service(node));
                *rank = Rank::of(node);
                let without_default = format!("${{{name}}}");
                required
                    .extend(texts.iter().any(|it| it.contains(&without_default)).then_some(name));
            }
        }
        // With no value, a template that has no default would keep the config from being read.
        votes.retain(|(name, value), _| value.is_some() || !required.contains(name));
        let mut votes = Vec::from_iter(votes);
        votes.sort_by_key(|(_, weight)| *weight);
        votes.into_iter().for_each(|((name, value), _)| project.assign(name, value));
        project
    }
}

/// How well a node's environment stands for its project's. Greater is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_own_service: bool,
    has_worked: bool,
    age: Reverse<Option<FileId>>,
}

impl Rank {
    fn of(node: &NodeState) -> Self {
        let has_worked = node.pinned && !is_lent(node);
        Self { is_own_service: is_own_service(node), has_worked, age: Reverse(node.environment) }
    }
}

fn is_lent(node: &NodeState) -> bool {
    node.declared_instances().any(|(_, instance)| instance.is_leased)
}

/// Whether it is a service that has worked, and was not started only for a task run.
fn is_own_service(node: &NodeState) -> bool {
    node.definition.kind == Kind::Service
        && !node.definition.ad_hoc
        && node.pinned
        && !is_lent(node)
}

/// The variables that a project has stored. A config's templates may use them beside the caller's.
pub fn stored_variables(state: &RunState, files: &SideFileCache) -> Environment {
    StoredEnvironments::new(state, files).project()
}

/// What a command that is run in a node's place inherits, and the variables that keep a stored value
/// for it. With no `plan`, the node is taken as it is stored.
pub fn exec_environment(
    state: &RunState,
    files: &SideFileCache,
    plan: Option<&Plan>,
    name: &NodeName,
    caller: &Environment,
) -> (Environment, Vec<String>) {
    let all = Environments::new(state, files, plan, caller, EnvironmentUpdate::Named);
    let declared = plan.and_then(|plan| plan.nodes.iter().find(|node| node.name == *name));
    let Inherited { environment, kept, .. } = all.of(name, declared, true);
    (Arc::unwrap_or_clone(environment), kept.into_iter().map(String::from).collect())
}

/// What the tasks of a task run inherit: the caller's environment, with the standing run's value of
/// each variable that their templates name and the caller lacks. Also gives the names of those.
pub fn task_run_environment(
    standing: &RunState,
    files: &SideFileCache,
    plan: &Plan,
    tasks: &[Node],
    caller: &Environment,
) -> (Environment, Vec<String>) {
    let all = Environments::new(standing, files, Some(plan), caller, EnvironmentUpdate::Named);
    let (mut environment, mut kept) = (caller.clone(), BTreeSet::new());
    for task in tasks {
        let inherited = all.of(&task.name, Some(task), true);
        for name in inherited.kept {
            environment.assign(name, inherited.environment.get(name));
            kept.insert(name.to_owned());
        }
    }
    (environment, Vec::from_iter(kept))
}

/// Which inherited variables reach a node's process, as far as its config tells.
fn passed(spec: &Spec, kind: Kind) -> InheritEnv {
    match &spec.inherit_env {
        InheritEnv::Default | InheritEnv::All if kind == Kind::Mcp => InheritEnv::minimal(),
        declared => declared.clone(),
    }
}

/// The names of the variables that `inherit` passes on, and that differ.
fn differences(old: &Environment, new: &Environment, inherit: &InheritEnv) -> Vec<String> {
    let pairs = |it| BTreeSet::from_iter(Environment::iter(it).filter(|it| inherit.allows(it.0)));
    let (old, new) = (pairs(old), pairs(new));
    old.symmetric_difference(&new).map(|(name, _)| name.to_string_lossy().into()).collect()
}
