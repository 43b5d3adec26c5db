//! Refuses an isolated run (`upkeep run --isolated`) that could reach the *originals*, which are the
//! project's own services, or whose *copies* of those would share their files or addresses.
//!
//! Each refusal names a key and says what to write. It never quotes a value, which may be secret.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use upkeep_core::{
    Assignment, CommandLine, EnvLayers, Environment, InstanceId, Kind, Node, NodeName, Port, Probe,
    ResolvedEnv, RunRequest, StoredSpecs, Template, data_folder, port_variable, url_variable,
};

use super::variable_use::VariableUse;
use super::{Isolation, port_search};
use crate::{CommandError, Result};

const MAX_LISTED: usize = 20;

/// `selected` are the nodes of `isolation` as the config has them, and `inherited` is the
/// environment that they inherit.
pub(super) fn check(
    request: &RunRequest,
    selected: &[Node],
    isolation: &Isolation,
    inherited: &Environment,
) -> Result<()> {
    let (dir, env) = (request.plan.dir.clone(), request.plan.env.clone());
    let specs =
        StoredSpecs { dir, env, overrides: request.overrides.clone(), ..Default::default() };
    let search = PortCheck { request, isolation, inherited, specs: specs.into() };
    // This is a set because a variable of the project is found again in each node.
    let mut refusals = BTreeSet::new();
    for (original, copy) in selected.iter().zip(&isolation.nodes) {
        if copy.kind == Kind::Service {
            refusals.extend(shared_with_original(original, copy, request));
        }
        if copy.kind != Kind::Gate {
            refusals.extend(search.refusals(copy));
        }
    }
    if refusals.is_empty() {
        return Ok(());
    }
    let unlisted = refusals.len().saturating_sub(MAX_LISTED);
    let mut lines = Vec::from_iter(refusals.into_iter().take(MAX_LISTED));
    lines.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
    Err(CommandError::Other(format!("the run cannot be isolated:\n  {}", lines.join("\n  "))))
}

/// The full name of one of a node's keys, such as `service.db.run`.
fn key_of(node: &Node, key: &str) -> String {
    format!("`{}.{}.{key}`", node.kind, node.name)
}

/// The reasons why a copy would use the port, the data or the files of its original.
fn shared_with_original(original: &Node, copy: &Node, request: &RunRequest) -> Vec<String> {
    let (variables, name) = (VariableUse::new(copy, &request.plan), &copy.name);
    let mut refusals = Vec::new();
    // An automatic port, a proxy or a passed socket would not work if the program ignored it.
    let may_ignore_port = matches!(original.port, Some(Port::Fixed(_)))
        && !original.policy.holds_address()
        && !variables.passes_port_to_program();
    if may_ignore_port {
        refusals.push(format!(
            "{} does not use PORT; pass ${{PORT}} to the program, or set `port = \"auto\"` if it \
             reads PORT by itself",
            key_of(copy, "run")
        ));
    }
    if copy.port.is_some() && request.overrides.get("PORT").is_some() {
        refusals.push("`-e PORT` would replace the fresh ports; leave it out".into());
    }
    if !copy.policy.stateless && !variables.passes_data_folder_to_program() {
        refusals.push(format!(
            "{} does not use UPKEEP_DATA; keep its data in ${{UPKEEP_DATA}}, or set \
             `stateless = true` if `{name}` stores none",
            key_of(copy, "run")
        ));
    }
    let spec = &copy.spec;
    for (key, path) in
        [("control", &spec.control), ("listen", &spec.listen), ("pidfile", &spec.pidfile)]
    {
        if path.as_ref().is_some_and(|path| !variables.tells_copies_apart([path.as_str()])) {
            refusals.push(format!(
                "{} is the same for the original; put ${{UPKEEP_DATA}} or ${{PORT}} in it",
                key_of(copy, key)
            ));
        }
    }
    // Other copies do without such a command, but a signal may not reach a service that daemonizes.
    if copy.policy.daemonizes && original.spec.stop_run.is_some() && spec.stop_run.is_none() {
        refusals.push(format!(
            "{} would stop the original; put ${{UPKEEP_RUN}} or ${{PORT}} in it",
            key_of(copy, "stop.run")
        ));
    }
    refusals
}

/// The refusal for a `place`, such as a key, if one of the `ports` that it holds is an original's.
pub(super) fn of_ports(
    ports: &[u16],
    originals: &BTreeMap<u16, NodeName>,
    place: impl FnOnce() -> String,
) -> Option<String> {
    let (port, owner) = ports.iter().find_map(|port| originals.get_key_value(port))?;
    let (place, variable) = (place(), port_variable(owner));
    Some(format!("{place} holds {port}, the port of the original `{owner}`; use ${{{variable}}}"))
}

/// Looks for the originals' ports in what each node would be launched with.
struct PortCheck<'a> {
    request: &'a RunRequest,
    isolation: &'a Isolation,
    inherited: &'a Environment,
    specs: Arc<StoredSpecs>,
}

impl PortCheck<'_> {
    fn refusals(&self, node: &Node) -> Vec<String> {
        let resolved = match self.layers(node).resolve() {
            Ok(resolved) => resolved,
            Err(error) => return vec![format!("{}: {error}", key_of(node, "env"))],
        };
        let (mut refusals, originals) = (Vec::new(), &self.isolation.original_ports);
        for (name, value) in resolved.env.iter() {
            let place = || self.describe_variable(node, &name.to_string_lossy());
            refusals.extend(of_ports(&port_search::in_variable(name, value), originals, place));
        }
        let spec = &node.spec;
        let commands = [("run", Some(&spec.run)), ("stop.run", spec.stop_run.as_ref())];
        for (key, command) in commands {
            let ports = command.map(|command| ports_in_command(command, &resolved));
            refusals.extend(of_ports(&ports.unwrap_or_default(), originals, || key_of(node, key)));
        }
        for (key, probe) in [("ready", &spec.ready), ("health", &spec.health)] {
            let ports = match probe {
                Some(Probe::Tcp(address)) => port_search::in_address(&expand(address, &resolved)),
                Some(Probe::Http { url, .. }) => port_search::in_text(&expand(url, &resolved)),
                Some(Probe::Exec(command)) => ports_in_command(command, &resolved),
                Some(Probe::Output(_) | Probe::Control) | None => Vec::new(),
            };
            refusals.extend(of_ports(&ports, originals, || key_of(node, key)));
        }
        refusals
    }

    /// The variables of the node's first instance. No path is known yet, and none holds a port.
    fn layers(&self, node: &Node) -> EnvLayers {
        let Isolation { ports, urls, .. } = self.isolation;
        let id = InstanceId::all_of(&node.name, node.replicas).next();
        let id = id.unwrap_or_else(|| node.name.clone().into());
        let (any_folder, run) = (Path::new("/"), &self.request.plan.project.name);
        let all_ports = ports.iter().map(|(name, port)| (name, *port));
        let own_port = ports.get(&node.name).copied();
        let mut builtin = ResolvedEnv::builtin_variables(any_folder, run, &id, own_port, all_ports);
        builtin.overlay(&urls.iter().map(|(name, url)| (url_variable(name), url)).collect());
        builtin.set(data_folder::VARIABLE, any_folder);
        let (specs, inherited) = (Arc::clone(&self.specs), self.inherited.clone());
        let mut layers = EnvLayers::new(specs, node.spec.clone(), inherited, builtin);
        // With a stand-in for each secret, the variables that are built from secrets can be checked.
        for read in layers.secret_reads().unwrap_or_default() {
            layers.secrets.insert(&read, "secret".into());
        }
        layers
    }

    /// Says where the value that `node` gets for a variable is set.
    fn describe_variable(&self, node: &Node, name: &str) -> String {
        let sets_it = |assignment: &&Assignment| {
            assignment.name == name
                && !(assignment.is_default && self.inherited.get(name).is_some())
        };
        let own = node.spec.env.iter().rfind(sets_it);
        match own.or_else(|| self.specs.env.iter().rfind(sets_it)) {
            Some(Assignment { script: Some(_), .. }) => format!("`env_commands.{name}`"),
            _ if self.request.overrides.get(name).is_some() => format!("`-e {name}`"),
            Some(Assignment { file: Some(file), .. }) => format!("{name} in {file}"),
            Some(_) if own.is_some() => key_of(node, &format!("env.{name}")),
            Some(_) => format!("`env.{name}`"),
            None => format!("the inherited variable {name}"),
        }
    }
}

fn ports_in_command(command: &CommandLine, resolved: &ResolvedEnv) -> Vec<u16> {
    match command {
        CommandLine::Shell(script) => port_search::in_text(script),
        CommandLine::Argv(words) => {
            let words = Vec::from_iter(words.iter().map(|word| expand(word, resolved)));
            port_search::in_text(&words.join(" "))
        }
    }
}

/// A template stays as it is if it has a variable that only a running process has, as `UPKEEP_PID`.
fn expand(template: &Template, resolved: &ResolvedEnv) -> String {
    let expanded = resolved.expand(template);
    expanded.map_or_else(|_| template.to_string(), |text| text.to_string_lossy().into_owned())
}
