//! Builds a process's environment and working folder from its [`Spec`], which says what to run. The
//! daemon, `exec`, alerts and the tunnel all use [`EnvLayers::resolve`], so they cannot disagree.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wildmatch::WildMatch;

use crate::secret::SecretVariables;
use crate::upgrade::Version;
use crate::{
    Assignment, CommandLine, DefaultsVersion, Environment, ExpandError, InheritEnv, InstanceId,
    Kind, NodeName, RunId, RunState, SecretValues, SideFileCache, Spec, StoredSpecs, Template,
    data_folder, port_variable,
};

/// Variables that describe the calling process, and would mislead a child that inherited them.
const NOT_INHERITED: &[&str] = &[
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "NOTIFY_SOCKET",
    "OLDPWD",
    "PWD",
    "UPKEEP_DATA",
    "UPKEEP_FILE",
    "UPKEEP_MARK",
    "UPKEEP_NODE",
    "UPKEEP_REPLICA",
    "UPKEEP_RUN",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];

/// What a process is for, which decides how many variables it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessRole {
    /// A service, task or alert. It gets the project's variables.
    Node,
    /// An MCP server for shared or remote use. It gets only its own `env` and the minimal set.
    SharedMcpServer,
    /// An MCP server for one local client. It also inherits that client's variables.
    ClientMcpServer,
}

#[derive(Debug, Clone)]
pub struct EnvLayers {
    pub specs: Arc<StoredSpecs>,
    pub spec: Spec,
    /// The environment of the command that started the node.
    pub inherited: Environment,
    /// Values that templates use for variables missing from `inherited`.
    pub fallback: Environment,
    /// The variables that upkeep sets. Every layer can use them, and no layer overrides them.
    pub builtin: Environment,
    pub role: ProcessRole,
    pub switches_user: bool,
    /// The secrets that have been read. The process gets no variable that depends on any other.
    pub secrets: SecretValues,
}

impl EnvLayers {
    pub fn new(
        specs: Arc<StoredSpecs>,
        spec: Spec,
        inherited: Environment,
        mut builtin: Environment,
    ) -> Self {
        // The values of `run -e` override every other layer.
        builtin.overlay(&specs.overrides);
        let (fallback, role) = (specs.fallback.clone(), ProcessRole::Node);
        let secrets = SecretValues::default();
        Self { specs, spec, inherited, fallback, builtin, role, switches_user: false, secrets }
    }

    /// The layers of an instance's running process or, if it has none, of its next process. Returns
    /// `None` if the instance is unknown or `files` lacks its spec.
    pub fn for_instance(
        state: &RunState,
        files: &SideFileCache,
        home: &Path,
        run: &RunId,
        id: &InstanceId,
    ) -> Option<Self> {
        let (node, definition) = (state.nodes.get(id.node())?, state.definition(id)?);
        let specs = files.specs.get(&definition.spec)?;
        let mut spec = specs.nodes.get(id.node())?.clone();
        let current = state.current(id);
        spec.location = current.and_then(|current| current.location.clone()).or(spec.location);

        let file = current.map_or(node.environment, |current| current.environment);
        let inherited = files.environment(file).cloned().unwrap_or_default();
        let mut builtin =
            ResolvedEnv::builtin_variables(home, run, id, definition.port_of(id), state.ports());
        builtin.overlay(&state.url_variables(id.node()));
        builtin.set(data_folder::VARIABLE, state.data_folder(home, run, id.node()));
        let mut layers = Self::new(Arc::clone(specs), spec, inherited, builtin);
        if definition.kind == Kind::Mcp {
            // The instance without a replica number is the one that clients share.
            let is_from_client = id.replica().is_some()
                && current.is_some_and(|current| current.has_client_environment);
            layers.role = if is_from_client {
                ProcessRole::ClientMcpServer
            } else {
                ProcessRole::SharedMcpServer
            };
            // The client's environment may lack a variable that the config uses.
            files.environment(node.environment).inspect(|offered| layers.fallback.overlay(offered));
        }
        Some(layers)
    }

    /// Applies the inherited variables, then the project's (`specs.env`), then the node's.
    pub fn resolve(&self) -> Result<ResolvedEnv, ExpandError> {
        let Self { specs, spec, inherited, .. } = self;
        let mut builtin = self.builtin.clone();
        if let Some(location) = &spec.location {
            builtin.set("UPKEEP_VERSION", location.version.as_ref().map_or("", Version::as_str));
        }
        let inherit = self.inherit();
        let mut env: Environment =
            inherited.iter().filter(|(name, _)| inherit.allows(name)).collect();
        env.overlay(&builtin);
        // `env` is what the process gets, and `visible` is what templates can use.
        let mut visible = self.fallback.clone();
        visible.overlay(inherited);
        visible.overlay(&builtin);
        let mut secret_variables = SecretVariables::default();

        for (assignment, is_passed) in self.assignments() {
            if builtin.get(&assignment.name).is_some() {
                continue;
            }
            if secret_variables.assign(assignment, &self.secrets, &visible)? {
                visible.assign(&assignment.name, None);
                if is_passed {
                    env.assign(&assignment.name, secret_variables.get(&assignment.name));
                }
            } else {
                let value = assignment.value.expand(|name| visible.get(name))?;
                let name = assignment.name.as_str();
                let is_inherited = inherited.get(name).is_some() && inherit.allows(name.as_ref());
                // A default from `env_defaults` gives way to an inherited value and to exclusions.
                let is_left_out = spec.omits_env_defaults
                    || matches!(inherit, InheritEnv::Except(_)) && !inherit.allows(name.as_ref());
                let is_unused_default = assignment.is_default && (is_inherited || is_left_out);
                if is_passed && !is_unused_default {
                    env.set(&assignment.name, &value);
                }
                let yields_in_templates = assignment.is_default && !assignment.wins_in_templates;
                if !yields_in_templates || inherited.get(name).is_none() {
                    visible.set(&assignment.name, value);
                }
            }
        }
        // Python buffers output to a pipe, and loses the buffer when it is stopped.
        if spec.defaults >= DefaultsVersion::V2 && env.get("PYTHONUNBUFFERED").is_none() {
            env.set("PYTHONUNBUFFERED", visible.get("PYTHONUNBUFFERED").unwrap_or("1".as_ref()));
        }

        let root = spec.location.as_ref().and_then(|location| location.root.as_ref());
        let base = spec.base_dir(&specs.dir);
        let mut dir = root.unwrap_or(&base).clone();
        if let Some(template) = &spec.dir {
            dir = dir.join(template.expand(|name| visible.get(name))?).components().collect();
        }
        env.set("PWD", &dir);
        visible.set("PWD", &dir);
        Ok(ResolvedEnv { env, dir, base, visible, secret_variables })
    }

    /// The assignments in order, each with whether the process gets its variable.
    pub(crate) fn assignments(&self) -> impl DoubleEndedIterator<Item = (&Assignment, bool)> {
        let gets_shared = self.role == ProcessRole::Node;
        let of_project = self.specs.env.iter().map(move |variable| (variable, gets_shared));
        let of_node = self.spec.env.iter();
        of_project
            .chain(of_node.map(move |variable| (variable, gets_shared || !variable.is_shared)))
    }

    fn inherit(&self) -> InheritEnv {
        match &self.spec.inherit_env {
            InheritEnv::Default | InheritEnv::All if self.role == ProcessRole::SharedMcpServer => {
                InheritEnv::minimal()
            }
            except @ InheritEnv::Except(_) if self.role == ProcessRole::SharedMcpServer => {
                let mut minimal = InheritEnv::minimal();
                if let InheritEnv::Only(names) = &mut minimal {
                    names.retain(|name| except.allows(name.as_ref()));
                }
                minimal
            }
            InheritEnv::Default if self.switches_user => InheritEnv::minimal_with(&["LOGNAME"]),
            declared => declared.clone(),
        }
    }
}

impl InheritEnv {
    pub fn allows(&self, name: &OsStr) -> bool {
        match self {
            Self::Only(names) => names.iter().any(|listed| name == listed.as_str()),
            Self::Except(patterns) => {
                let text = name.to_string_lossy();
                let is_excluded = |pattern: &String| WildMatch::new(pattern).matches(&text);
                Self::All.allows(name) && !patterns.iter().any(is_excluded)
            }
            Self::Default | Self::All => {
                !NOT_INHERITED.iter().any(|other| name == *other)
                    && !name.as_encoded_bytes().starts_with(b"UPKEEP_PORT_")
                    && !name.as_encoded_bytes().starts_with(b"UPKEEP_URL_")
            }
        }
    }
}

/// A process's final environment and working folder, which can also expand its templates.
#[derive(Debug, Clone)]
pub struct ResolvedEnv {
    pub env: Environment,
    pub dir: PathBuf,
    /// The folder of the config that declares the node.
    pub base: PathBuf,
    /// The variables that templates can use. This includes some that the process does not get.
    visible: Environment,
    /// These are kept out of `visible`, so that no argument, path or address can hold a secret.
    secret_variables: SecretVariables,
}

impl ResolvedEnv {
    /// The variables that upkeep sets for an instance. `ports` has the first port of each node.
    pub fn builtin_variables<'a>(
        home: &Path,
        run: &RunId,
        instance: &InstanceId,
        port: Option<u16>,
        ports: impl IntoIterator<Item = (&'a NodeName, u16)>,
    ) -> Environment {
        let mut builtin: Environment =
            ports.into_iter().map(|(node, port)| (port_variable(node), port.to_string())).collect();
        builtin.set("UPKEEP_HOME", home);
        builtin.set("UPKEEP_RUN", run.as_str());
        builtin.set("UPKEEP_NODE", instance.to_string());
        if let Some(replica) = instance.replica() {
            builtin.set("UPKEEP_REPLICA", replica.to_string());
        }
        if let Some(port) = port {
            builtin.set("PORT", port.to_string());
        }
        builtin
    }

    /// Sets a variable for the process and for later template expansions.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.set(name, &value);
        self.visible.set(name, &value);
    }

    pub fn expand(&self, template: &Template) -> Result<OsString, ExpandError> {
        template.expand(|name| self.visible.get(name))
    }

    /// Expands a header or a webhook's URL, which is never shown and so may use secrets.
    pub fn expand_with_secrets(&self, template: &Template) -> Result<OsString, ExpandError> {
        template.expand(|name| self.secret_variables.get(name).or_else(|| self.visible.get(name)))
    }

    pub(crate) fn template_variables(&self) -> &Environment {
        &self.visible
    }

    /// Expands a path. A relative one starts at [`Self::base`].
    pub fn path(&self, template: &Template) -> Result<PathBuf, ExpandError> {
        Ok(self.base.join(self.expand(template)?).components().collect())
    }

    pub fn argv(&self, command: &CommandLine) -> Result<Vec<OsString>, ExpandError> {
        match command {
            CommandLine::Shell(script) => Ok(vec!["/bin/sh".into(), "-c".into(), script.into()]),
            CommandLine::Argv(words) => words.iter().map(|word| self.expand(word)).collect(),
        }
    }

    /// A template as an error or event shows it. Only ports are expanded: the rest may be secret.
    pub fn redacted(&self, template: &Template) -> String {
        template.redacted(|name| {
            let is_port = name == "PORT" || name.starts_with("UPKEEP_PORT_");
            let port: u16 = self.env.get(name).filter(|_| is_port)?.to_str()?.parse().ok()?;
            Some(port.to_string())
        })
    }
}
