//! Compares a node's stored settings with the config, and decides whether a change needs a restart.
//! The settings are its `Definition`, in the journal, and its `Spec`, in a file beside the journal.
//!
//! A difference that only a newer upkeep causes, such as a new default, does not count. A spec
//! with `DefaultsVersion::V1` was stored under upkeep's oldest defaults.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use upkeep_core::nodejs::NodejsLaunch;
use upkeep_core::{
    Assignment, DefaultsVersion, Definition, FileId, InheritEnv, Kind, NodeName, NodeState, Policy,
    Readiness, RunState, ServiceCondition, SideFileCache, Spec, Template,
};

use super::variables::{Layer, ProjectLayer, Value};

/// How many variables one reason lists.
const MAX_NAMED: usize = 20;

/// Each difference is a phrase for users. It names keys and variables, but never a value.
#[derive(Debug, Clone, Default)]
pub(super) struct Diff {
    /// The changes that need a new process.
    pub restart: Vec<String>,
    /// The changes that take effect while the process runs.
    pub in_place: Vec<String>,
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.restart.is_empty() && self.in_place.is_empty()
    }

    pub fn reasons(&self) -> Vec<String> {
        self.restart.iter().chain(&self.in_place).cloned().collect()
    }
}

pub(super) struct Comparison<'a> {
    state: &'a RunState,
    files: &'a SideFileCache,
    /// The project's folder in the config.
    dir: &'a Path,
    shared: ProjectLayer<'a>,
    /// For each spec file: the project's variables as stored, and the names that differ now.
    stored: BTreeMap<FileId, (ProjectLayer<'a>, BTreeSet<&'a str>)>,
}

impl<'a> Comparison<'a> {
    /// `dir` and `env` are the project's folder and variables in the config.
    pub fn new(
        state: &'a RunState,
        files: &'a SideFileCache,
        dir: &'a Path,
        env: &'a [Assignment],
    ) -> Self {
        let shared = ProjectLayer::new(env);
        let stored = files.specs.iter().map(|(id, file)| {
            let (old, new) = (ProjectLayer::new(&file.env), &shared.declared);
            let names = old.declared.names().chain(new.names());
            let differing =
                names.filter(|name| hash(old.declared.get(name)) != hash(new.get(name)));
            let differing = differing.collect();
            (*id, (old, differing))
        });
        let stored = stored.collect();
        Self { state, files, dir, shared, stored }
    }

    pub fn diff(&self, node: &NodeState, new: &Definition, spec: &Spec) -> Diff {
        let old = &node.definition;
        let Some((file, stored)) = self.files.spec(node) else {
            let restart = vec!["its stored settings are damaged".into()];
            return Diff { restart, ..Diff::default() };
        };
        if old.kind != new.kind {
            return Diff { restart: vec![format!("it is a {} now", new.kind)], ..Diff::default() };
        }
        let mut restart = describe_changed(launch_keys((old, stored), (new, spec)));
        if file.dir != self.dir {
            restart.push("the project's folder changed".into());
        }
        restart.extend(self.variables(old, stored, spec));
        restart.extend(self.peers(old, new));

        let has_other_needs = BTreeSet::from_iter(&old.needs) != BTreeSet::from_iter(&new.needs)
            || old.policy.need_conditions != new.policy.need_conditions;
        let mut in_place = supervision_keys((&old.policy, stored), (&new.policy, spec));
        in_place.extend([
            ("needs", has_other_needs),
            ("replicas", old.replicas != new.replicas),
            ("schedule", old.schedule != new.schedule),
            ("timezone", old.timezone != new.timezone),
            ("prompt", old.prompt != new.prompt),
        ]);
        // A process gets the sd_notify socket and the watchdog period at launch, and sends
        // `READY=1` only once. So some changes to `health` and `ready` do need a restart.
        let mut processes = node.declared_instances().filter_map(|(_, each)| each.current.as_ref());
        let is_starting = processes.any(|current| current.condition == ServiceCondition::Starting);
        let needs_launch = |key: &str| match key {
            "health" => {
                new.policy.watchdog().is_some_and(|period| Some(period) != old.policy.watchdog())
            }
            "ready" => {
                is_starting
                    && new.policy.ready == Readiness::Notify
                    && old.policy.ready != Readiness::Notify
            }
            _ => false,
        };
        restart.extend(describe_changed(in_place.extract_if(.., |(key, _)| needs_launch(key))));
        Diff { restart, in_place: describe_changed(in_place) }
    }

    /// One reason for each env file or `env` table in which one of the node's variables differs.
    fn variables(&self, old: &Definition, stored: &Spec, spec: &Spec) -> Vec<String> {
        let Some((shared, shared_changes)) = self.stored.get(&old.spec) else { return Vec::new() };
        let own_before = Layer::new(&stored.env, &shared.declared);
        let own_after = Layer::new(&spec.env, &self.shared.declared);
        let before = |name: &str| own_before.get(name).or(shared.declared.get(name));
        let after = |name: &str| own_after.get(name).or(self.shared.declared.get(name));

        let mut names: BTreeSet<&str> = own_before.names().chain(own_after.names()).collect();
        // An MCP server gets only the project's variables that it names, and a gate runs nothing.
        match old.kind {
            Kind::Mcp => names.extend(spec.launch_templates().flat_map(Template::variables)),
            Kind::Gate => {}
            _ => names.extend(shared_changes),
        }
        let is_overridden = |name: &str| name == "PORT" && old.port.is_some();
        // Under V1 the conversion of a supervisord config lacked this variable.
        if stored.defaults == DefaultsVersion::V1 && before("SUPERVISOR_ENABLED").is_none() {
            names.remove("SUPERVISOR_ENABLED");
        }
        names.retain(|name| !is_overridden(name) && hash(before(name)) != hash(after(name)));
        // List only the edited variables, and not those that merely refer to one.
        let text = |value: Option<Value<'_>>| {
            value.map(|value| (value.assignment.value.clone(), value.assignment.secret.clone()))
        };
        let is_edited = |name: &&str| text(before(name)) != text(after(name));
        if names.iter().any(is_edited) {
            names.retain(is_edited);
        }

        let mut by_file = BTreeMap::<Option<&str>, Vec<&str>>::new();
        for name in names {
            let file =
                after(name).or(before(name)).and_then(|value| value.assignment.file.as_ref());
            by_file.entry(file.map(Template::as_str)).or_default().push(name);
        }
        let describe = |(file, names): (&Option<&str>, &Vec<&str>)| match file {
            Some(file) => format!("{file} changed ({})", list(names)),
            None => format!("{} changed", list(names)),
        };
        by_file.iter().map(describe).collect()
    }

    /// One reason for each peer (a needed or mentioned node) whose port or URL has changed. A new
    /// peer counts only if its port is new too.
    fn peers(&self, old: &Definition, new: &Definition) -> Vec<String> {
        let port_now = |peer| self.state.nodes.get(peer).and_then(|node| node.definition.port);
        let moved = new.peers.iter().filter(|(peer, port)| {
            old.peers.get(*peer).copied().or(port_now(*peer)) != Some(**port)
        });
        let is_lost = |peer: &&NodeName| !new.peers.contains_key(peer) && new.needs.contains(peer);
        let peers = moved.map(|(peer, _)| peer).chain(old.peers.keys().filter(is_lost));
        let url_now = |peer| self.state.nodes.get(peer).and_then(|node| node.definition.url());
        let urls = new.peer_urls.iter().filter(|(peer, url)| {
            old.peer_urls.get(*peer).cloned().or_else(|| url_now(*peer)).as_ref() != Some(*url)
        });
        let urls = urls.map(|(peer, _)| format!("the URL of {peer} changed"));
        peers.map(|peer| format!("the port of {peer} changed")).chain(urls).collect()
    }
}

/// The keys that affect how a process is launched, each with whether it differs.
fn launch_keys(
    (old, stored): (&Definition, &Spec),
    (new, spec): (&Definition, &Spec),
) -> Vec<(&'static str, bool)> {
    let (before, after) = (&old.policy, &new.policy);
    vec![
        ("run", stored.run != spec.run),
        ("dir", (&stored.dir, &stored.folder) != (&spec.dir, &spec.folder)),
        ("release", (&old.release, &stored.location) != (&new.release, &spec.location)),
        ("port", old.port != new.port),
        ("inherit_env", !inherits_alike(stored, spec)),
        ("env_defaults", stored.omits_env_defaults != spec.omits_env_defaults),
        ("daemonizes", before.daemonizes != after.daemonizes),
        ("user", stored.user != spec.user),
        ("group", stored.group != spec.group),
        ("umask", stored.umask != spec.umask),
        ("limits", stored.limits != spec.limits),
        ("log", stored.log != spec.log),
        ("control", stored.control != spec.control),
        ("listen", stored.listen != spec.listen),
        ("expose", before.expose != after.expose),
        ("order", before.order != after.order),
        ("pidfile", stored.pidfile != spec.pidfile),
        ("on_demand", before.on_demand != after.on_demand),
        ("idle_stop", before.idle_stop != after.idle_stop),
        ("share", before.share != after.share),
        ("call_timeout", before.call_timeout != after.call_timeout),
        ("tty", before.tty != after.tty),
        ("nodejs", needs_new_nodejs_launch((before, stored), (after, spec))),
    ]
}

/// The keys that affect how a process is checked, restarted and stopped, and whether each differs.
fn supervision_keys(
    (before, stored): (&Policy, &Spec),
    (after, spec): (&Policy, &Spec),
) -> Vec<(&'static str, bool)> {
    let health = |policy: &Policy| match stored.defaults {
        // V1 had no implied checks (the ready probe, repeated). Gaining them is no config change.
        DefaultsVersion::V1 => policy.health.filter(|health| !health.implied),
        _ => policy.health,
    };
    let stop = |policy: &Policy, spec: &Spec| {
        (policy.stop, spec.stop_signal.clone(), spec.stop_run.clone())
    };
    vec![
        (
            "ready",
            (before.ready, before.ready_delay, &stored.ready)
                != (after.ready, after.ready_delay, &spec.ready),
        ),
        ("health", (health(before), &stored.health) != (health(after), &spec.health)),
        ("start_timeout", before.start_timeout != after.start_timeout),
        ("start_retries", before.start_retries != after.start_retries),
        ("restart", before.restart != after.restart),
        ("backoff", before.backoff != after.backoff),
        ("max_restarts", before.max_restarts != after.max_restarts),
        ("early_exit", before.early_exit != after.early_exit),
        ("success_codes", before.success_codes != after.success_codes),
        ("no_restart_on", before.no_restart_on != after.no_restart_on),
        ("restart_limit", before.restart_limit != after.restart_limit),
        ("restart_schedule", before.restart_schedule != after.restart_schedule),
        ("max_memory", before.max_memory != after.max_memory),
        ("max_memory_of", before.max_memory_of != after.max_memory_of),
        ("stateless", before.stateless != after.stateless),
        ("watch_delay", stored.watch_delay != spec.watch_delay),
        ("watch_gitignored", stored.watches_gitignored != spec.watches_gitignored),
        ("nodejs", stored.nodejs.is_none() && spec.nodejs.is_some()),
        ("restart_on_change", stored.watched != spec.watched),
        ("stop", stop(before, stored) != stop(after, spec)),
        (
            "rollout",
            (before.rollout, &stored.before_stop, &stored.after_ready)
                != (after.rollout, &spec.before_stop, &spec.after_ready),
        ),
        ("leftovers", before.leftovers != after.leftovers),
        (
            "critical",
            (before.critical, &before.critical_on) != (after.critical, &after.critical_on),
        ),
        ("run_at_start", before.run_at_start != after.run_at_start),
        ("priority", before.priority != after.priority),
        ("log.forward", stored.log_forward != spec.log_forward),
        ("namespace", before.namespace != after.namespace),
        ("profiles", before.profiles != after.profiles),
        ("timeout", before.timeout != after.timeout),
        ("retries", before.retries != after.retries),
        ("inputs", stored.inputs != spec.inputs),
        ("outputs", stored.outputs != spec.outputs),
    ]
}

/// A single process that gains the `nodejs` key gets it at its next launch. Once a process has the
/// key, it also keeps the restart and stop settings that it was launched with.
fn needs_new_nodejs_launch(
    (before, stored): (&Policy, &Spec),
    (after, spec): (&Policy, &Spec),
) -> bool {
    if stored.nodejs.is_none() {
        let cluster = spec.nodejs.as_ref().and_then(|nodejs| nodejs.cluster.as_ref());
        return cluster.is_some_and(|cluster| cluster.workers != 1);
    }
    let program = |spec, policy| NodejsLaunch::of(spec, policy).map(|launch| launch.program);
    program(stored, before) != program(spec, after)
}

fn inherits_alike(stored: &Spec, spec: &Spec) -> bool {
    match (&stored.inherit_env, &spec.inherit_env) {
        // Under V1, an absent `inherit_env` was stored as `true`.
        (InheritEnv::All, InheritEnv::Default) if stored.defaults == DefaultsVersion::V1 => true,
        // The default passes on all variables, unless the process runs as another user.
        (InheritEnv::All, InheritEnv::Default) | (InheritEnv::Default, InheritEnv::All) => {
            spec.user.is_none()
        }
        (before, after) => before == after,
    }
}

fn describe_changed(keys: impl IntoIterator<Item = (&'static str, bool)>) -> Vec<String> {
    let differing = keys.into_iter().filter(|(_, differs)| *differs);
    differing.map(|(key, _)| format!("{key} changed")).collect()
}

/// Covers the assigned text, and the values of the declared variables that the text uses.
fn hash(value: Option<Value<'_>>) -> Option<u64> {
    value.map(|value| value.hash)
}

pub(super) fn list(names: &[impl AsRef<str>]) -> String {
    let shown = Vec::from_iter(names.iter().take(MAX_NAMED).map(AsRef::as_ref)).join(", ");
    match names.len().saturating_sub(MAX_NAMED) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
