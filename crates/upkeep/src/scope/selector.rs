//! How commands choose services and tasks (nodes): by name, by glob, by `--profile`, or by
//! `namespace`, which is written as supervisorctl's groups are.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use clap::Args;
use globset::{Glob, GlobMatcher};
use upkeep_core::{InstanceId, Kind, NameError, NodeName, Plan, Policy, closest_match};

use super::ProjectScope;
use crate::CliError;

const MAX_GLOB_BYTES: usize = 1024;

#[derive(Debug, Clone)]
pub enum Selector {
    /// `web` or `web#2`. A name that no node has may be a namespace.
    Name(InstanceId),
    /// `api-*`.
    Glob(GlobMatcher),
    /// `jobs:*` or `jobs:`.
    Namespace(NodeName),
    /// `jobs:mail`.
    Member { namespace: NodeName, name: NodeName },
}

#[derive(Debug, Clone, Args)]
pub struct ProfileArg {
    /// Also select what has this name in its `profiles`; can be repeated
    #[arg(long, value_name = "PROFILE", value_delimiter = ',')]
    profile: Vec<NodeName>,
}

/// All that a command line has chosen.
#[derive(Debug, Clone, Copy)]
pub struct Selection<'a> {
    names: &'a [Selector],
    profiles: &'a [NodeName],
}

/// The nodes that a glob or a profile can stand for in a command. So `restart 'api*'` neither runs
/// the task `api-migrate`, nor starts a service that was stopped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GlobRange {
    All,
    Services,
    /// Those that have been started, and not stopped since.
    WantedServices,
    /// Tasks and gates.
    Tasks,
    /// Any node. Those that have never been started count only if no other matches.
    Started,
}

/// What a node can be chosen by.
struct Candidate {
    kind: Kind,
    /// A node that sets none is in a namespace of its own name.
    namespace: NodeName,
    profiles: Vec<NodeName>,
    /// `None` if the project's run has never had the node.
    is_wanted: Option<bool>,
}

type Nodes = BTreeMap<NodeName, Candidate>;

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(':') || !text.contains(['*', '?', '[', '{']) {
            return Self::parse_names(text).map_err(|error| error.to_string());
        }
        if text.len() > MAX_GLOB_BYTES {
            return Err(format!("a glob may be at most {MAX_GLOB_BYTES} bytes long"));
        }
        let glob = Glob::new(text).map_err(|error| error.kind().to_string())?;
        Ok(Self::Glob(glob.compile_matcher()))
    }
}

impl Selector {
    fn parse_names(text: &str) -> Result<Self, NameError> {
        Ok(match text.split_once(':') {
            None => Self::Name(text.parse()?),
            Some((namespace, "" | "*")) => Self::Namespace(namespace.parse()?),
            Some((namespace, name)) => {
                Self::Member { namespace: namespace.parse()?, name: name.parse()? }
            }
        })
    }

    fn select(&self, nodes: &Nodes, range: GlobRange) -> Result<Vec<InstanceId>, CliError> {
        match self {
            Self::Glob(glob) => {
                range.select(nodes, |name, _| glob.is_match(name.as_str())).ok_or_else(|| {
                    CliError::refused(format!(
                        "no {} matches `{}`\nhelp: `upkeep check` lists the config's names",
                        range.noun(),
                        upkeep_text::single_line(glob.glob().glob())
                    ))
                })
            }
            Self::Name(id) if id.replica().is_some() || nodes.contains_key(id.node()) => {
                Ok(vec![id.clone()])
            }
            Self::Name(id) => members(id.node(), nodes).or_else(|_| Ok(vec![id.clone()])),
            Self::Namespace(namespace) => members(namespace, nodes),
            Self::Member { namespace, name } => {
                // Node names are unique, so a name that several namespaces use has a prefix.
                let prefixed = format!("{namespace}-{name}");
                let members = members(namespace, nodes)?;
                let find = |wanted: &str| members.iter().find(|id| id.node().as_str() == wanted);
                let found = find(name.as_str()).or_else(|| find(&prefixed)).ok_or_else(|| {
                    CliError::refused(format!(
                        "the namespace `{namespace}` has no service `{name}`\n\
                         help: `upkeep status '{namespace}:*'` lists its services"
                    ))
                })?;
                Ok(vec![found.clone()])
            }
        }
    }
}

fn members(namespace: &NodeName, nodes: &Nodes) -> Result<Vec<InstanceId>, CliError> {
    let members = nodes.iter().filter(|(_, node)| node.namespace == *namespace);
    let members: Vec<InstanceId> = members.map(|(name, _)| name.clone().into()).collect();
    if members.is_empty() {
        return Err(CliError::refused(format!(
            "no service is in the namespace `{namespace}`\n\
             help: `upkeep check --json` shows the `namespace` of each service"
        )));
    }
    Ok(members)
}

fn in_profile(
    profile: &NodeName,
    nodes: &Nodes,
    range: GlobRange,
) -> Result<Vec<InstanceId>, CliError> {
    let known = BTreeSet::from_iter(nodes.values().flat_map(|node| &node.profiles));
    let names = || known.iter().map(|name| name.as_str());
    if !known.contains(profile) {
        let help = match closest_match(profile.as_str(), names()) {
            Some(close) => format!("did you mean `{close}`?"),
            None if known.is_empty() => format!("give a service `profiles = [\"{profile}\"]`"),
            None => format!("choose from {}", upkeep_text::list(names())),
        };
        return Err(CliError::refused(format!(
            "`--profile {profile}`: nothing in the config has that profile\nhelp: {help}"
        )));
    }
    range.select(nodes, |_, node| node.profiles.contains(profile)).ok_or_else(|| {
        CliError::refused(format!("no {} is in the profile `{profile}`", range.noun()))
    })
}

impl GlobRange {
    /// `None` if nothing matches.
    fn select(
        self,
        nodes: &Nodes,
        is_match: impl Fn(&NodeName, &Candidate) -> bool,
    ) -> Option<Vec<InstanceId>> {
        let is_in_range = |node: &Candidate| match self {
            Self::All | Self::Started => true,
            Self::Services => node.kind == Kind::Service,
            Self::WantedServices => node.kind == Kind::Service && node.is_wanted == Some(true),
            Self::Tasks => node.kind.is_task_or_gate(),
        };
        let mut matches = Vec::from_iter(
            nodes.iter().filter(|(name, node)| is_in_range(node) && is_match(name, node)),
        );
        if self == Self::Started && matches.iter().any(|(_, node)| node.is_wanted.is_some()) {
            matches.retain(|(_, node)| node.is_wanted.is_some());
        }
        let names = Vec::from_iter(matches.into_iter().map(|(name, _)| name.clone().into()));
        (!names.is_empty()).then_some(names)
    }

    fn noun(self) -> &'static str {
        match self {
            Self::All | Self::Started => "service or task",
            Self::Services => "service",
            Self::WantedServices => "started service",
            Self::Tasks => "task",
        }
    }
}

impl ProfileArg {
    pub fn with<'a>(&'a self, names: &'a [Selector]) -> Selection<'a> {
        Selection { names, profiles: &self.profile }
    }
}

impl<'a> Selection<'a> {
    pub fn of(names: &'a [Selector]) -> Self {
        Self { names, profiles: &[] }
    }

    pub fn is_empty(self) -> bool {
        self.names.is_empty() && self.profiles.is_empty()
    }
}

impl Candidate {
    fn new(name: &NodeName, kind: Kind, policy: &Policy, is_wanted: Option<bool>) -> Self {
        let namespace = policy.namespace.as_ref().unwrap_or(name).clone();
        Self { kind, namespace, profiles: policy.profiles.clone(), is_wanted }
    }
}

impl ProjectScope {
    /// The chosen nodes, each once. An unknown name stays, for the command to report.
    pub fn select(
        &self,
        selection: Selection<'_>,
        range: GlobRange,
    ) -> Result<Vec<InstanceId>, CliError> {
        if selection.is_empty() {
            return Ok(Vec::new());
        }
        let nodes = self.candidates(selection)?;
        let mut selected = Vec::new();
        for selector in selection.names {
            selected.extend(selector.select(&nodes, range)?);
        }
        for profile in selection.profiles {
            selected.extend(in_profile(profile, &nodes, range)?);
        }
        let mut seen = BTreeSet::new();
        selected.retain(|id| seen.insert(id.clone()));
        Ok(selected)
    }

    /// The names for `up`. With no name, a profile adds its services to those that `plan` starts by
    /// default, so that this is still an `up` of the whole project.
    pub fn select_for_up(
        &self,
        selection: Selection<'_>,
        plan: &mut Plan,
    ) -> Result<Vec<InstanceId>, CliError> {
        let selected = self.select(selection, GlobRange::Services)?;
        if !selection.names.is_empty() {
            return Ok(selected);
        }
        let selected = BTreeSet::from_iter(selected.iter().map(InstanceId::node));
        for node in &mut plan.nodes {
            node.autostart |= selected.contains(&node.name);
        }
        Ok(Vec::new())
    }

    /// The node for a command that acts on exactly one.
    pub fn select_one(&self, selector: &Selector) -> Result<InstanceId, CliError> {
        if let Selector::Name(name) = selector {
            return Ok(name.clone());
        }
        let selection = Selection::of(std::slice::from_ref(selector));
        match self.select(selection, GlobRange::All)?.as_slice() {
            [only] => Ok(only.clone()),
            several => Err(CliError::refused(format!(
                "this command takes one service or task, and several match: {}",
                upkeep_text::list(several)
            ))),
        }
    }

    /// The nodes of the project's run and, unless those are all that was named, of its config.
    fn candidates(&self, selection: Selection<'_>) -> Result<Nodes, CliError> {
        let mut nodes = Nodes::new();
        for (name, node) in &self.state()?.nodes {
            let is_wanted = node.instances.values().any(|instance| instance.wanted);
            let (kind, policy) = (node.definition.kind, &node.definition.policy);
            nodes.insert(name.clone(), Candidate::new(name, kind, policy, Some(is_wanted)));
        }
        let plain_names = selection.names.iter().map(|selector| match selector {
            Selector::Name(id) => Some(id.node()),
            _ => None,
        });
        let plain_names: Option<Vec<_>> = plain_names.collect();
        let plain_names = plain_names.filter(|_| selection.profiles.is_empty());
        if plain_names.as_ref().is_some_and(|all| all.iter().all(|name| nodes.contains_key(name))) {
            return Ok(nodes);
        }
        // An invalid config must not keep anybody from stopping what runs.
        let plan = match self.plan_for_listing() {
            Err(error) if self.run.is_none() && plain_names.is_none() => return Err(error),
            plan => plan.ok(),
        };
        let Some(plan) = plan else { return Ok(nodes) };
        let mut declared = Nodes::new();
        for node in &plan.nodes {
            let is_wanted = nodes.get(&node.name).and_then(|stored| stored.is_wanted);
            declared.insert(
                node.name.clone(),
                Candidate::new(&node.name, node.kind, &node.policy, is_wanted),
            );
        }
        // A node that has left the config counts only while it is still wanted.
        nodes.retain(|_, stored| stored.is_wanted == Some(true));
        nodes.append(&mut declared);
        Ok(nodes)
    }
}
