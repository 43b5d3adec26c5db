//! Checks that every template in a config can be expanded with its node's variables.
//!
//! A lookup tries upkeep's own variables, the node's, the project's, and then the inherited ones.
//! Merging these layers would take quadratic time, with thousands of nodes that see every port.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::rc::Rc;

use upkeep_core::alert::NODE_VARIABLES;
use upkeep_core::{Assignment, CommandLine, Environment, ExpandError, Kind, Spec, Template};

use super::addresses::AddressVariables;
use super::declaration::{Declaration, reject_reserved};
use super::exec_limits::{self, ExecSettings, SCRIPT_PREFIX, variable_size};
use super::files::{EnvFile, EnvFiles, path_from_project};
use super::table;
use crate::document::{Table, Value};
use crate::keys;
use crate::outline::NodeOutline;
use crate::problem::Diagnostics;
use crate::size_limit::{MAX_PLAN_BYTES, TOO_LARGE_HELP, too_large};
use crate::source::Span;

/// Stands in for a value that is known only at launch, such as a port or a replica number.
const PLACEHOLDER: &str = "1";

/// The most unset variables that are reported for one template.
const MAX_UNSET: usize = 8;

/// The approximate memory cost of a variable beyond its name and value, in bytes.
const OVERHEAD: usize = 24;

/// The variables that all of a project's nodes can use.
pub(crate) struct ProjectVariables<'a> {
    inherited: &'a Environment,
    diagnostics: &'a Diagnostics,
    files: EnvFiles<'a>,
    addresses: AddressVariables,
    /// The bytes that address variables and inherited variables count towards the `exec` limit.
    addresses_size: usize,
    inherited_size: usize,
    /// The project's variables, expanded once for each [`NodeShape`].
    shared: BTreeMap<NodeShape, Layer>,
    /// The project's variables, as alerts and a release's own commands see them.
    without_node: Layer,
    /// The bytes left of [`MAX_PLAN_BYTES`]. `None` once the limit was exceeded and reported.
    budget: Cell<Option<usize>>,
    /// Whether the config is for another machine, where any variable may have any value.
    is_on_other_machine: bool,
    /// This machine's variables, even if the config is for another.
    local_environment: &'a Environment,
    /// The env files that are on that machine.
    unread_files: RefCell<Vec<Template>>,
}

/// Which of the optional built-in variables (`PORT`, `UPKEEP_REPLICA`, `UPKEEP_DATA`) a node has.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct NodeShape {
    has_port: bool,
    has_replicas: bool,
    /// False only in the scope of an alert or a release, which is not a node.
    has_data_folder: bool,
}

/// The expanded variables of the project (a shared layer), or of one node.
#[derive(Default)]
struct Layer {
    values: BTreeMap<String, OsString>,
    /// Which of those are secrets, or are made from secrets. Their values are placeholders.
    secrets: BTreeSet<String>,
    /// Whether an error hid some declarations, so that no variable should be reported as unset.
    is_partial: bool,
    /// In a shared layer: the `exec` size of its variables, and of inherited ones they override.
    size: usize,
    overridden_size: usize,
}

/// The variables that one node or alert can use.
pub(crate) struct Scope<'a> {
    variables: &'a ProjectVariables<'a>,
    node: &'a str,
    /// Whether the node is a service or an MCP server, which outlives other nodes' processes.
    keeps_running: bool,
    shape: NodeShape,
    shared: Option<&'a Layer>,
    own: Layer,
    launch: ExecSettings,
}

impl NodeShape {
    fn of(node: &NodeOutline<'_>) -> Self {
        Self {
            has_port: node.port.is_some(),
            has_replicas: node.replicas > 1,
            has_data_folder: true,
        }
    }
}

impl<'a> ProjectVariables<'a> {
    pub fn new(
        inherited: &'a Environment,
        dir: &'a Path,
        nodes: &[NodeOutline<'_>],
        diagnostics: &'a Diagnostics,
    ) -> Self {
        let addresses = AddressVariables::new(nodes);
        let inherited_size = inherited.iter().map(|(name, value)| variable_size(name, value)).sum();
        let budget = Cell::new(Some(MAX_PLAN_BYTES));
        let (shared, without_node) = Default::default();
        Self {
            inherited,
            diagnostics,
            files: EnvFiles::new(dir),
            addresses_size: addresses.exec_size(),
            addresses,
            inherited_size,
            shared,
            without_node,
            budget,
            is_on_other_machine: false,
            local_environment: inherited,
            unread_files: RefCell::default(),
        }
    }

    /// Reads no env file, and reports nothing that depends on the value of a variable.
    pub fn on_other_machine(self, local_environment: &'a Environment) -> Self {
        Self { is_on_other_machine: true, local_environment, ..self }
    }

    pub fn into_unread_files(self) -> Vec<Template> {
        self.unread_files.into_inner()
    }

    /// Reads the project's `env_file` and `env`, and expands them for each shape of node.
    pub fn read_shared_env(
        &mut self,
        top: &Table<'_>,
        nodes: &[NodeOutline<'_>],
    ) -> Vec<Assignment> {
        if top.get(keys::RELEASES).is_some() {
            // A rollback rereads the env files, but has only their paths, and not these settings.
            let help = "use `env_file`, in upkeep's own syntax";
            top.reject_keys(
                &[keys::ENV_DEFAULTS, keys::ENV_SYNTAX],
                "a project with no release",
                help,
            );
        }
        self.files.syntax = top.parse(keys::ENV_SYNTAX).unwrap_or_default();
        let (mut declared, lacks_defaults) = self.read_files(top.get(keys::ENV_DEFAULTS));
        for Declaration { assignment, .. } in &mut declared {
            assignment.is_default = true;
            assignment.wins_in_templates = matches!(self.files.syntax, super::EnvSyntax::Godotenv);
        }
        declared.extend(top.read(keys::ENV_COMMANDS, table::read_commands).unwrap_or_default());
        reject_reserved(&declared, self.diagnostics);
        let (others, lacks_others) = self.read(top);
        declared.extend(others);
        let is_partial = lacks_defaults || lacks_others;
        // Services get these, so none may name a port that moves when its process is replaced.
        for Declaration { assignment, value_span, .. } in &declared {
            for text in assignment.texts() {
                self.addresses.reject_changing_ports(text, value_span, self.diagnostics);
            }
        }
        for node in nodes {
            if !self.shared.contains_key(&NodeShape::of(node)) {
                let mut scope = self.scope(node);
                scope.assign(&declared, is_partial);
                let layer = scope.into_shared_layer();
                self.shared.insert(NodeShape::of(node), layer);
            }
        }
        if top.get(keys::ALERT).or(top.get(keys::RELEASES)).is_some() {
            let mut scope = self.scope_without_node();
            // The project's variables may use a node's built-ins, which are empty for an alert.
            NODE_VARIABLES.into_iter().for_each(|name| scope.add_builtin(name));
            scope.assign(&declared, is_partial);
            let mut layer = scope.into_shared_layer();
            let is_declared =
                |name: &str| declared.iter().any(|entry| entry.assignment.name == name);
            layer.values.retain(|name, _| !NODE_VARIABLES.contains(&&**name) || is_declared(name));
            self.without_node = layer;
        }
        declared.into_iter().map(|entry| entry.assignment).collect()
    }

    /// The scope of an alert, or of a release's own commands.
    pub fn scope_without_node(&self) -> Scope<'_> {
        let (keeps_running, shape, own, launch) = Default::default();
        Scope {
            variables: self,
            node: "alert",
            keeps_running,
            shape,
            shared: Some(&self.without_node),
            own,
            launch,
        }
    }

    pub fn scope<'s>(&'s self, node: &'s NodeOutline<'_>) -> Scope<'s> {
        let shape = NodeShape::of(node);
        let keeps_running = !node.kind.is_task_or_gate();
        Scope {
            node: node.key(),
            keeps_running,
            shape,
            shared: self.shared.get(&shape),
            ..self.scope_without_node()
        }
    }

    /// Counts bytes that are about to be copied or expanded, so that a small file cannot exhaust
    /// memory. Returns false once the budget is used up.
    pub fn count_against_size_limit(&self, bytes: usize, span: &Span) -> bool {
        let Some(budget) = self.budget.get() else { return false };
        self.budget.set(budget.checked_sub(bytes + OVERHEAD));
        if self.budget.get().is_none() {
            self.diagnostics.add(span.clone(), too_large(), TOO_LARGE_HELP);
        }
        self.budget.get().is_some()
    }

    /// Reads the env files that a key names. Also returns whether an error hid some declarations.
    fn read_files(&self, paths: Option<&Value<'_>>) -> (Vec<Declaration>, bool) {
        let (mut declared, mut is_partial) = (Vec::new(), false);
        for item in paths.map(Value::items).unwrap_or_default() {
            if self.is_on_other_machine {
                let file = EnvFile::read(&item);
                let path = file.and_then(|it| path_from_project(&it.path, self.local_environment));
                self.unread_files.borrow_mut().extend(path);
                continue;
            }
            let size = |entry: &Declaration| {
                entry.name_span.range.len() + entry.value_span.range.len() + OVERHEAD
            };
            let entries = self.budget.get().and_then(|_| self.files.read(&item, self.inherited));
            let fits = |all: &[Declaration]| {
                self.count_against_size_limit(all.iter().map(size).sum(), &item.span())
            };
            match entries.filter(|entries| fits(entries)) {
                Some(entries) => declared.extend_from_slice(&entries),
                None => is_partial = true,
            }
        }
        (declared, is_partial)
    }

    /// Reads `env_file` and `env`. Also returns whether an error hid some declarations.
    fn read(&self, parent: &Table<'_>) -> (Vec<Declaration>, bool) {
        let (mut declared, mut is_partial) = self.read_files(parent.get(keys::ENV_FILE));
        match parent.get(keys::ENV).map(table::read) {
            Some(Some(entries)) => declared.extend(entries),
            Some(None) => is_partial = true,
            None => {}
        }
        reject_reserved(&declared, self.diagnostics);
        (declared, is_partial)
    }
}

impl Scope<'_> {
    /// Reads the `env_file` and `env` at the top of the included configs that the node is in, which
    /// `tops` lists from the innermost outwards. Call it before [`Self::read_env`].
    pub fn read_included_env(&mut self, tops: &[Rc<Table<'_>>]) -> Vec<Assignment> {
        let mut assignments = Vec::new();
        for top in tops.iter().rev() {
            if self.variables.budget.get().is_none() {
                self.assume_all_set();
                break;
            }
            let (declared, is_partial) = self.variables.read(top);
            // Every node gets its own copy of these. Those from env files have been counted.
            for entry in declared.iter().filter(|entry| entry.assignment.file.is_none()) {
                let size = entry.name_span.range.len() + entry.value_span.range.len();
                self.variables.count_against_size_limit(size, &entry.name_span);
            }
            self.assign(&declared, is_partial);
            let share = |entry: Declaration| Assignment { is_shared: true, ..entry.assignment };
            assignments.extend(declared.into_iter().map(share));
        }
        assignments
    }

    /// Reads the node's `env_file` and `env`, and makes their variables known to later templates.
    pub fn read_env(&mut self, node: &Table<'_>) -> Vec<Assignment> {
        let (declared, is_partial) = self.variables.read(node);
        // PORT is allowed in an env file, which other tools may share.
        let sets_port = |entry: &&Declaration| {
            entry.assignment.name == "PORT" && entry.name_span.source.is_config()
        };
        if let Some(port) = declared.iter().find(sets_port).filter(|_| self.shape.has_port) {
            let message =
                format!("PORT is set by upkeep itself, from the `port` of `{}`", self.node);
            self.variables.diagnostics.add(port.name_span.clone(), message, "remove it from `env`");
        }
        self.assign(&declared, is_partial);
        declared.into_iter().map(|entry| entry.assignment).collect()
    }

    /// Adds a variable that upkeep sets, for the templates that are read after this call.
    pub fn add_builtin(&mut self, name: &str) {
        self.own.values.insert(name.into(), PLACEHOLDER.into());
    }

    pub fn assume_all_set(&mut self) {
        self.own.is_partial = true;
    }

    pub fn template(&self, value: &Value<'_>) -> Option<Template> {
        self.checked_template(value, |_| Ok(()))
    }

    /// Like [`Self::template`], but also validates the expansion with `check`. The expansion may be
    /// secret, so the message and help that `check` returns must not quote it.
    pub fn checked_template(
        &self,
        value: &Value<'_>,
        check: impl FnOnce(&str) -> Result<(), (String, &'static str)>,
    ) -> Option<Template> {
        let template = self.checked_secret_template(value, check)?;
        self.reject_secrets(&template, &value.span());
        Some(template)
    }

    /// Like [`Self::checked_template`], for a value that is never shown, and so may use secrets.
    pub fn checked_secret_template(
        &self,
        value: &Value<'_>,
        check: impl FnOnce(&str) -> Result<(), (String, &'static str)>,
    ) -> Option<Template> {
        let template = value.template()?;
        let expanded = self.expand(&template, &value.span());
        let is_unknown = self.first_secret(&template).is_some()
            || self.variables.is_on_other_machine && template.variables().next().is_some();
        match expanded.filter(|_| !is_unknown).map(|text| check(&text.to_string_lossy())) {
            Some(Err((message, help))) => value.reject(message, help),
            _ => Some(template),
        }
    }

    /// Rejects the ports in a template or a script that would change while the node runs.
    pub fn check_mentioned_ports(&self, text: &str, span: &Span) {
        if self.keeps_running {
            self.variables.addresses.reject_changing_ports(text, span, self.variables.diagnostics);
        }
    }

    /// Records the launch settings that affect the `exec` limit. Call it before reading commands.
    pub fn set_process(&mut self, kind: Kind, spec: &Spec) {
        self.launch = ExecSettings::of_node(kind, spec);
    }

    pub fn check_command_size(&self, value: &Value<'_>, command: &CommandLine) {
        let lengths = match command {
            CommandLine::Shell(script) => vec![SCRIPT_PREFIX.len() + script.len()],
            // A word that does not expand was already reported, and so was an exhausted budget.
            CommandLine::Argv(_) if self.variables.budget.get().is_none() => Vec::new(),
            CommandLine::Argv(words) => {
                let expanded = words.iter().flat_map(|word| word.expand(|name| self.get(name)));
                expanded.map(|word| word.len()).collect()
            }
        };
        self.launch.check_command(value, &lengths, self.environment_size());
    }

    /// The `exec` size of the environment. It is computed from the totals of the layers, because
    /// thousands of nodes may each see thousands of variables.
    fn environment_size(&self) -> usize {
        let Self { variables, launch, own, .. } = self;
        let shared = self.shared.filter(|_| !launch.omits_project_variables);
        let inherited_size = |name: &str| {
            let value = variables.inherited.get(name).filter(|_| launch.has_inherited);
            value.map_or(0, |value| variable_size(name, value))
        };
        let mut size = if launch.has_address_variables { variables.addresses_size } else { 0 };
        size += shared.map_or(0, |shared| shared.size);
        if launch.has_inherited {
            size += variables.inherited_size;
            size -= shared.map_or(0, |shared| shared.overridden_size);
        }
        for (name, value) in &own.values {
            let below = shared.and_then(|shared| shared.values.get(name));
            let overridden =
                below.map_or_else(|| inherited_size(name), |below| variable_size(name, below));
            size = (size + variable_size(name, value)).saturating_sub(overridden);
        }
        size
    }

    fn into_shared_layer(self) -> Layer {
        let (mut layer, inherited) = (self.own, self.variables.inherited);
        for (name, value) in &layer.values {
            layer.size += variable_size(name, value);
            layer.overridden_size +=
                inherited.get(name).map_or(0, |value| variable_size(name, value));
        }
        layer
    }

    fn assign(&mut self, declared: &[Declaration], is_partial: bool) {
        self.own.is_partial |= is_partial;
        for entry in declared {
            let Declaration {
                assignment: Assignment { name, value, secret, .. }, value_span, ..
            } = entry;
            if self.is_set_by_upkeep(name) {
                continue;
            }
            let is_secret = secret.is_some() || self.first_secret(value).is_some();
            let value = self.expand(value, value_span).filter(|_| secret.is_none());
            let value = value.unwrap_or_else(|| PLACEHOLDER.into());
            exec_limits::check_variable(entry, &value, self.variables.diagnostics);
            self.own.values.insert(name.clone(), value);
            match is_secret {
                true => self.own.secrets.insert(name.clone()),
                false => self.own.secrets.remove(name),
            };
            for template in secret.iter().flat_map(|source| source.templates()) {
                self.expand(template, value_span);
                self.reject_secrets(template, value_span);
            }
        }
    }

    /// The first variable in `template` that is a secret, or is made from one.
    fn first_secret<'t>(&self, template: &'t Template) -> Option<&'t str> {
        template.variables().find(|name| {
            let layer = self.layers().find(|layer| layer.values.contains_key(*name));
            layer.is_some_and(|layer| layer.secrets.contains(*name))
        })
    }

    /// Other users can list a process's arguments, and errors quote paths and addresses.
    fn reject_secrets(&self, template: &Template, span: &Span) {
        if let Some(name) = self.first_secret(template) {
            let message = format!(
                "{name} holds a secret, so only `env`, headers and an alert's URLs can use it"
            );
            let help = "have the program read it from its environment";
            self.variables.diagnostics.add(span.narrow(&format!("${{{name}}}")), message, help);
        }
    }

    fn is_set_by_upkeep(&self, name: &str) -> bool {
        match name {
            "UPKEEP_RUN" | "UPKEEP_NODE" | "UPKEEP_HOME" => true,
            "UPKEEP_REPLICA" => self.shape.has_replicas,
            "UPKEEP_DATA" => self.shape.has_data_folder,
            "PORT" => self.shape.has_port,
            _ => self.variables.addresses.placeholder(name).is_some(),
        }
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        [&self.own].into_iter().chain(self.shared)
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        if self.is_set_by_upkeep(name) {
            return Some(
                self.variables.addresses.placeholder(name).unwrap_or(PLACEHOLDER).as_ref(),
            );
        }
        let declared = self.layers().find_map(|layer| layer.values.get(name));
        declared.map(OsString::as_os_str).or_else(|| self.variables.inherited.get(name))
    }

    fn expand(&self, template: &Template, span: &Span) -> Option<OsString> {
        // Once the size limit is exceeded, which has been reported, nothing more is expanded.
        self.variables.budget.get()?;
        self.check_mentioned_ports(template.as_str(), span);
        // Expansion stops at the first unset variable. Each is reported and then treated as empty,
        // so that the next attempt finds another.
        let mut unset = Vec::<String>::new();
        while unset.len() < MAX_UNSET {
            let reported =
                |name: &str| unset.iter().any(|known| known == name).then_some(OsStr::new(""));
            match template.expand(|name| self.get(name).or_else(|| reported(name))) {
                Ok(text) => {
                    let growth = text.len().saturating_sub(template.as_str().len());
                    let fits = growth == 0 || self.variables.count_against_size_limit(growth, span);
                    return (fits && unset.is_empty()).then_some(text);
                }
                Err(ExpandError::Unset(name)) => {
                    self.report_unset(&name, span);
                    unset.push(name);
                }
                Err(error @ ExpandError::TooLong(_)) => {
                    let help = "put large values in files, and pass their paths";
                    self.variables.diagnostics.add(span.clone(), error.to_string(), help);
                    return None;
                }
            }
        }
        None
    }

    fn report_unset(&self, name: &str, span: &Span) {
        if self.variables.is_on_other_machine || self.layers().any(|layer| layer.is_partial) {
            return;
        }
        let ProjectVariables { diagnostics, addresses, inherited, .. } = self.variables;
        let node = self.node;
        let help = match name {
            "PORT" => format!("`{node}` has no `port`; another node's is ${{UPKEEP_PORT_NAME}}"),
            "UPKEEP_REPLICA" => format!("`{node}` has no replicas; write ${{UPKEEP_REPLICA:-1}}"),
            _ => addresses.explain_unset(name, diagnostics).unwrap_or_else(|| {
                let declared =
                    self.layers().flat_map(|layer| layer.values.keys()).map(String::as_str);
                let names = declared.chain(inherited.iter().filter_map(|(name, _)| name.to_str()));
                diagnostics.suggest(name, names).unwrap_or_else(|| {
                    format!("set it, or give it a default: ${{{name}:-default}}")
                })
            }),
        };
        let message = ExpandError::Unset(name.into()).to_string();
        diagnostics.add(span.narrow(&format!("${{{name}}}")), message, help);
    }
}
