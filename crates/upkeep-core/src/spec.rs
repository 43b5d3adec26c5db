//! The part of a node's config that says what to run. It may hold secrets, so it is stored in
//! private side files and never in the journal.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::{SecretSource, Template};

pub const DEFAULT_WATCH_DELAY: Duration = Duration::from_millis(200);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
pub struct Spec {
    #[default(CommandLine::Argv(Vec::new()))]
    pub run: CommandLine,
    /// The words after `--` of `upkeep run`. They follow the words of `run`, or are the positional
    /// parameters of its script.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// The working folder. `None` means [`Self::base_dir`].
    pub dir: Option<Template>,
    /// The folder of the included config that declares the node, unless that is the project's
    /// folder. The path is from the project's folder, or absolute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    /// Set if the node runs in a release (a deployed application). In a plan, this points at the
    /// `current` link, and not at one version's folder.
    #[serde(rename = "berth", default)]
    pub location: Option<crate::upgrade::ReleaseLocation>,
    /// The node's variables, assigned in this order after the project's.
    pub env: Vec<Assignment>,
    #[default(InheritEnv::Default)]
    pub inherit_env: InheritEnv,
    /// Whether the node has `env_defaults = false`.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub omits_env_defaults: bool,
    /// A name or a number, as is `group`.
    pub user: Option<String>,
    pub group: Option<String>,
    pub umask: Option<u32>,
    /// Keyed by lower-case name, such as `nofile`.
    pub limits: BTreeMap<String, Rlimit>,
    pub log: LogPolicy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_forward: Option<crate::LogDestination>,
    /// `None` for an `after` or `notify` probe.
    pub ready: Option<Probe>,
    /// `None` for a `notify` probe, or if the config has no health check.
    pub health: Option<Probe>,
    /// The path of the control socket, on which the service reports its state and is told to stop.
    pub control: Option<Template>,
    /// The address of the socket that upkeep holds for the service.
    #[serde(default)]
    pub listen: Option<Template>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pidfile: Option<Template>,
    /// The globs of `restart_on_change`.
    #[serde(default)]
    pub watched: Vec<String>,
    /// Whether wildcards in those globs also match what `.gitignore` lists.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub watches_gitignored: bool,
    /// How long those files must stay unchanged before the restart, if that is not the default.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "watch_delay_ms")]
    #[serde(with = "crate::duration::optional_millis")]
    pub watch_delay: Option<Duration>,
    /// The globs of the files that a task reads.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<String>,
    /// The globs of the files that a task writes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodejs: Option<Box<crate::nodejs::Nodejs>>,
    /// The signal's name, without `SIG`.
    #[default("TERM")]
    pub stop_signal: String,
    /// A command that stops the node, tried before the control socket and the signal.
    pub stop_run: Option<CommandLine>,
    /// The commands of `rollout`, which run around the replacement of each replica.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before_stop: Option<CommandLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_ready: Option<CommandLine>,
    /// The templates in `port` and `replicas`. The config's reader has expanded them already, and
    /// they are kept so that their variables are stored like those of any other template.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub number_templates: Vec<Template>,
    #[serde(default)]
    #[default(DefaultsVersion::LATEST)]
    pub defaults: DefaultsVersion,
}

/// The version of the defaults that affect how a process is launched.
///
/// A stored spec keeps its version until a command starts the node. So upgrading upkeep changes
/// nothing for a service that restarts after a crash or reboot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DefaultsVersion {
    /// The config is run exactly as written. A stored spec with no version has this one.
    #[default]
    V1,
    /// A single-command script replaces its shell, Python's output is unbuffered, a task's script
    /// stops at its first failure, and another user inherits only [`InheritEnv::minimal`].
    V2,
}

impl DefaultsVersion {
    /// The version for a config that is read now.
    pub const LATEST: Self = Self::V2;
}

impl Spec {
    pub fn new(run: CommandLine) -> Self {
        Self { run, ..Self::default() }
    }

    /// The folder at which the node's relative paths and globs start.
    pub fn base_dir(&self, project_dir: &Path) -> PathBuf {
        self.folder.as_ref().map_or_else(|| project_dir.into(), |folder| project_dir.join(folder))
    }

    /// The templates that affect how the main process is launched, except those in `env`.
    pub fn launch_templates(&self) -> impl Iterator<Item = &Template> {
        self.run.templates().iter().chain(self.paths())
    }

    fn paths(&self) -> impl Iterator<Item = &Template> {
        [&self.dir, &self.control, &self.listen, &self.pidfile].into_iter().flatten()
    }

    /// The templates in the probes, and in the commands that stop or replace the process.
    pub fn supervision_templates(&self) -> impl Iterator<Item = &Template> {
        let probes = self.ready.iter().chain(&self.health).flat_map(Probe::templates);
        probes.chain(self.hooks().flat_map(CommandLine::templates))
    }

    fn hooks(&self) -> impl Iterator<Item = &CommandLine> {
        [&self.stop_run, &self.before_stop, &self.after_ready].into_iter().flatten()
    }

    /// Every string in which the node may mention a variable, including shell scripts.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = self.run.texts();
        texts.extend(self.hooks().flat_map(CommandLine::texts));
        texts.extend(self.ready.iter().chain(&self.health).flat_map(Probe::texts));
        texts.extend(self.paths().map(Template::as_str));
        texts.extend(self.env.iter().flat_map(Assignment::texts));
        texts
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CommandLine {
    /// A script for `sh -c`. The shell expands its variables.
    Shell(String),
    Argv(Vec<Template>),
}

impl CommandLine {
    /// Empty for a script, because the shell expands a script's variables.
    pub fn templates(&self) -> &[Template] {
        match self {
            Self::Shell(_) => &[],
            Self::Argv(words) => words,
        }
    }

    /// The script or the words, unexpanded.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Self::Shell(script) => vec![script],
            Self::Argv(words) => words.iter().map(Template::as_str).collect(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// Passes if a connection is accepted. The address is `HOST:PORT`, or `PORT` on loopback.
    Tcp(Template),
    Http {
        /// A full URL, or a path on the instance's own port.
        url: Template,
        /// The accepted statuses. Empty means any 2xx.
        status: Vec<u16>,
        headers: BTreeMap<String, Template>,
        #[serde(default, skip_serializing_if = "crate::is_default")]
        follow_redirects: bool,
    },
    /// Passes if the command exits with code 0.
    Exec(CommandLine),
    /// Passes once the current process has printed a line that matches this regular expression.
    Output(Template),
    Control,
}

impl Probe {
    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Tcp(text) | Self::Output(text) => vec![text],
            Self::Http { url, headers, .. } => headers.values().chain([url]).collect(),
            Self::Exec(command) => command.templates().iter().collect(),
            Self::Control => Vec::new(),
        }
    }

    fn texts(&self) -> Vec<&str> {
        match self {
            Self::Exec(command) => command.texts(),
            _ => self.templates().into_iter().map(Template::as_str).collect(),
        }
    }
}

/// One variable from the config. Its value may use the variables assigned before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub name: String,
    pub value: Template,
    /// The env file that this is from, as written in the config. `None` for an `env` table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Template>,
    /// Whether this is from `env_defaults`, so that a process keeps an inherited value.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_default: bool,
    /// Whether templates see this default even where the process keeps an inherited value.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub wins_in_templates: bool,
    /// The script in `env_commands`. The caller runs it, and `value` refers to the caller's result.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Whether a node has this from the top level of an included config. An MCP server's templates
    /// can use it, but the server does not get it.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub is_shared: bool,
    /// Where the value is read for each spawn, if the variable is a secret. `value` is then empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<Box<SecretSource>>,
}

impl Assignment {
    pub fn new(name: impl Into<String>, value: Template) -> Self {
        Self {
            name: name.into(),
            value,
            file: None,
            is_default: false,
            wins_in_templates: false,
            script: None,
            is_shared: false,
            secret: None,
        }
    }

    /// The variables in the templates of the value, or of a secret's source.
    pub fn variables(&self) -> impl Iterator<Item = &str> {
        let of_secret = self.secret.iter().flat_map(|source| source.templates());
        of_secret.chain([&self.value]).flat_map(Template::variables)
    }

    /// Every string in which the assignment may mention a variable, including a secret's script.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.secret.iter().flat_map(|source| source.texts()).chain([self.value.as_str()])
    }
}

/// Which of the caller's variables a process inherits. Templates can always use all of them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InheritEnv {
    /// All variables, or the minimal set if the process runs as another user.
    #[default]
    Default,
    All,
    Only(Vec<String>),
    /// All variables but those that match one of these patterns, in which `*` is a wildcard.
    Except(Vec<String>),
}

impl InheritEnv {
    /// The variables that a process needs in order to run, without the caller's secrets.
    pub fn minimal() -> Self {
        Self::minimal_with(&[])
    }

    pub(crate) fn minimal_with(extra: &[&str]) -> Self {
        #[rustfmt::skip]
        let names = [
            "HOME", "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES",
            "LC_MONETARY", "LC_NUMERIC", "LC_TIME", "PATH", "SHELL", "TERM", "TMPDIR", "USER",
        ];
        Self::Only(names.iter().chain(extra).map(ToString::to_string).collect())
    }
}

/// A resource limit, as for `setrlimit`. `u64::MAX` means unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rlimit {
    pub soft: u64,
    pub hard: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPolicy {
    /// The size limit of one file, in bytes.
    pub max_size: u64,
    pub keep: u32,
    /// How long a file is kept after its last write.
    #[serde(default, with = "crate::duration::optional_millis", rename = "max_age_ms")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Duration>,
}

impl Default for LogPolicy {
    fn default() -> Self {
        Self { max_size: 10 << 20, keep: 5, max_age: None }
    }
}
