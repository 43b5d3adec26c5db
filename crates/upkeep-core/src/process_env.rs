//! The one place where a process's environment is put together. The daemon, `exec`, alerts and the
//! tunnel all use it, so they cannot disagree.

use std::{
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    CommandLine, DefaultsVersion, Environment, ExpandError, InheritEnv, InstanceId, Kind, NodeName,
    RunId, RunState, SideFileCache, Spec, StoredSpecs, Template, port_variable,
};

/// Inherited variables that were addressed to the caller, and would mislead another process.
const NOT_INHERITED: [&str; 12] = [
    "LISTEN_FDNAMES",
    "LISTEN_FDS",
    "LISTEN_PID",
    "NOTIFY_SOCKET",
    "OLDPWD",
    "PWD",
    "UPKEEP_MARK",
    "UPKEEP_NODE",
    "UPKEEP_REPLICA",
    "UPKEEP_RUN",
    "WATCHDOG_PID",
    "WATCHDOG_USEC",
];

/// What a process is for, which decides how much of the environment it gets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessRole {
    /// A service, task or alert, which gets the project's variables.
    Node,
    /// An MCP server for shared or remote use. It gets its own table's variables and the minimal set.
    SharedMcpServer,
    /// An MCP server that one local client has to itself. It also inherits that client's variables.
    ClientMcpServer,
}

/// All that a process's environment is made from.
#[derive(Debug, Clone)]
pub struct EnvLayers {
    /// The project's folder and variables.
    pub specs: Arc<StoredSpecs>,
    /// The node's settings.
    pub spec: Spec,
    /// The environment of the command that started it.
    pub inherited: Environment,
    /// Values for templates whose variable `inherited` lacks.
    pub fallback: Environment,
    /// The variables that every layer can use, and that none overrides.
    pub builtin: Environment,
    /// What the process is for.
    pub role: ProcessRole,
    /// Whether it runs as another user than the daemon's.
    pub switches_user: bool,
}

impl EnvLayers {
    /// Those of a service, task or alert.
    pub fn new(
        recipes: Arc<StoredSpecs>,
        spec: Spec,
        inherited: Environment,
        own: Environment,
    ) -> Self {
        let mut layers = Self {
            fallback: recipes.fallback.clone(),
            specs: recipes,
            spec,
            inherited,
            builtin: own,
            role: ProcessRole::Node,
            switches_user: false,
        };
        layers.builtin.overlay(&layers.specs.overrides);
        layers
    }

    /// Those of an instance's process or, if it has none, of its next one. `None` if the instance
    /// is unknown, or `files` lacks its spec.
    pub fn for_instance(
        state: &RunState,
        files: &SideFileCache,
        home: &Path,
        run: &RunId,
        id: &InstanceId,
    ) -> Option<Self> {
        let (node, definition) = (state.nodes.get(id.node())?, state.definition(id)?);
        let recipes = files.specs.get(&definition.spec)?;
        let mut spec = recipes.nodes.get(id.node())?.clone();
        let current = state.current(id);
        spec.location = current.and_then(|current| current.location.clone()).or(spec.location);

        let file = current.map_or(node.environment, |current| current.environment);
        let inherited = files.environment(file).cloned().unwrap_or_default();
        let own =
            ResolvedEnv::builtin_variables(home, run, id, definition.port_of(id), state.ports());
        let mut layers = Self::new(Arc::clone(recipes), spec, inherited, own);
        if definition.kind == Kind::Mcp {
            // The instance with no number is the one that clients share.
            let is_from_client = id.replica().is_some()
                && current.is_some_and(|current| current.has_client_environment);
            layers.role = if is_from_client {
                ProcessRole::ClientMcpServer
            } else {
                ProcessRole::SharedMcpServer
            };
            // A client may lack a variable that the config names.
            files.environment(node.environment).inspect(|it| layers.fallback.overlay(it));
        }
        Some(layers)
    }

    /// Applies what is inherited, then the project's variables, then the node's.
    pub fn resolve(&self) -> Result<ResolvedEnv, ExpandError> {
        let Self { specs: recipes, spec, inherited, .. } = self;
        let mut own = self.builtin.clone();
        if let Some(berth) = &spec.location {
            own.set("UPKEEP_VERSION", berth.version.as_ref().map_or("", |it| it.as_str()));
        }
        let inherit = self.inherit();
        let mut env: Environment = inherited.iter().filter(|(it, _)| inherit.allows(it)).collect();
        env.overlay(&own);
        let mut visible = self.fallback.clone();
        visible.overlay(inherited);
        visible.overlay(&own);

        let shared = recipes.env.iter().map(|it| (it, self.role == ProcessRole::Node));
        for (assignment, is_passed) in shared.chain(spec.env.iter().map(|it| (it, true))) {
            if own.get(&assignment.name).is_none() {
                let value = assignment.value.expand(|name| visible.get(name))?;
                if is_passed {
                    env.set(&assignment.name, &value);
                }
                visible.set(&assignment.name, value);
            }
        }
        // Python holds back what it prints to a pipe, and loses that when it is stopped.
        if spec.defaults >= DefaultsVersion::V2 && env.get("PYTHONUNBUFFERED").is_none() {
            env.set("PYTHONUNBUFFERED", visible.get("PYTHONUNBUFFERED").unwrap_or("1".as_ref()));
        }

        let root = spec.location.as_ref().and_then(|berth| berth.root.as_ref());
        let mut dir = root.unwrap_or(&recipes.dir).clone();
        if let Some(template) = &spec.dir {
            dir = dir.join(template.expand(|name| visible.get(name))?).components().collect();
        }
        env.set("PWD", &dir);
        visible.set("PWD", &dir);
        Ok(ResolvedEnv { env, dir, base: recipes.dir.clone(), visible })
    }

    fn inherit(&self) -> InheritEnv {
        match &self.spec.inherit_env {
            InheritEnv::Default | InheritEnv::All if self.role == ProcessRole::SharedMcpServer => {
                InheritEnv::minimal()
            }
            InheritEnv::Default if self.switches_user => InheritEnv::minimal().with("LOGNAME"),
            declared => declared.clone(),
        }
    }
}

impl InheritEnv {
    /// Whether a process gets this inherited variable.
    pub fn allows(&self, name: &OsStr) -> bool {
        match self {
            Self::Only(names) => names.iter().any(|listed| name == listed.as_str()),
            Self::Default | Self::All => {
                !NOT_INHERITED.iter().any(|other| name == *other)
                    && !name.as_encoded_bytes().starts_with(b"UPKEEP_PORT_")
            }
        }
    }

    fn with(mut self, name: &str) -> Self {
        if let Self::Only(names) = &mut self {
            names.push(name.into());
        }
        self
    }
}

/// One instance in its place: its variables, and what its templates expand to.
#[derive(Debug, Clone)]
pub struct ResolvedEnv {
    /// What the process gets.
    pub env: Environment,
    /// Its working folder.
    pub dir: PathBuf,
    base: PathBuf,
    /// What templates can use, which includes variables that the process does not get.
    visible: Environment,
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
        let mut own: Environment =
            ports.into_iter().map(|(node, port)| (port_variable(node), port.to_string())).collect();
        own.set("UPKEEP_HOME", home);
        own.set("UPKEEP_RUN", run.as_str());
        own.set("UPKEEP_NODE", instance.to_string());
        if let Some(replica) = instance.replica() {
            own.set("UPKEEP_REPLICA", replica.to_string());
        }
        if let Some(port) = port {
            own.set("PORT", port.to_string());
        }
        own
    }

    /// The project's folder.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Sets a variable for the process, and for the templates that are expanded from now on.
    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.env.set(name, &value);
        self.visible.set(name, &value);
    }

    /// Expands a template.
    pub fn expand(&self, template: &Template) -> Result<OsString, ExpandError> {
        template.expand(|name| self.visible.get(name))
    }

    /// Expands a path. A relative one starts at the project's folder.
    pub fn path(&self, template: &Template) -> Result<PathBuf, ExpandError> {
        Ok(self.base.join(self.expand(template)?).components().collect())
    }

    /// The program and arguments of a command.
    pub fn argv(&self, command: &CommandLine) -> Result<Vec<OsString>, ExpandError> {
        match command {
            CommandLine::Shell(script) => Ok(vec!["/bin/sh".into(), "-c".into(), script.into()]),
            CommandLine::Argv(words) => words.iter().map(|word| self.expand(word)).collect(),
        }
    }

    /// A template for an error or an event: ports are filled in, and no other value is.
    pub fn redacted(&self, template: &Template) -> String {
        template.redacted(|name| {
            let is_port = name == "PORT" || name.starts_with("UPKEEP_PORT_");
            let port: u16 = self.env.get(name).filter(|_| is_port)?.to_str()?.parse().ok()?;
            Some(port.to_string())
        })
    }
}
