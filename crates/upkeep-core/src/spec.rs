//! The part of a node's config that says what to run. It may hold secrets, so it is stored in
//! private side files and never in the journal.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{Environment, NodeName, Template};

/// How to launch, probe and stop a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    /// The main process.
    pub run: CommandLine,
    /// Its working folder, if not the project's.
    pub dir: Option<Template>,
    /// Set if it runs in a release. The config can name only the link to the current version.
    #[serde(rename = "berth", default)]
    pub location: Option<crate::upgrade::ReleaseLocation>,
    /// Its own variables, assigned in this order after the project's.
    pub env: Vec<Assignment>,
    /// What it gets of the environment of the command that started it.
    pub inherit_env: InheritEnv,
    /// Whom it runs as: a name or a number.
    pub user: Option<String>,
    /// Its group: a name or a number.
    pub group: Option<String>,
    /// Its file mode mask.
    pub umask: Option<u32>,
    /// Its rlimits, by lower-case name.
    pub limits: BTreeMap<String, Rlimit>,
    /// How much of its output is kept.
    pub log: LogPolicy,
    /// The ready probe, unless that is `after` or `notify`.
    pub ready: Option<Probe>,
    /// The health probe, unless there is none or it is `notify`.
    pub health: Option<Probe>,
    /// The path of its control socket.
    pub control: Option<Template>,
    /// The address that upkeep listens on for it.
    #[serde(default)]
    pub listen: Option<Template>,
    /// The file in which it writes the PID of its main process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pidfile: Option<Template>,
    /// The globs of `restart_on_change`.
    #[serde(default)]
    pub watched: Vec<String>,
    /// The name of the signal that asks it to end, without `SIG`.
    pub stop_signal: String,
    /// A command that asks it to end, in place of the control socket and the signal.
    pub stop_run: Option<CommandLine>,
    /// The defaults that it is launched with.
    #[serde(default = "DefaultsVersion::first")]
    pub defaults: DefaultsVersion,
}

/// A generation of the defaults that change how a process is launched.
///
/// A stored spec keeps its generation until a command starts the node, so that upgrading upkeep
/// changes nothing for a service that is restarted after a crash or a reboot.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DefaultsVersion {
    /// The config is run as it is written.
    V1,
    /// A script of one command replaces its shell, Python's output is unbuffered, a task's script stops
    /// at its first failure, and a process of another user inherits only [`Inherit::minimal`].
    V2,
}

impl DefaultsVersion {
    /// The generation of a config that is read now.
    pub const LATEST: Self = Self::V2;

    fn first() -> Self {
        Self::V1
    }
}

impl Spec {
    /// The spec of a node that sets nothing but `run`.
    pub fn new(run: CommandLine) -> Self {
        Self {
            run,
            dir: None,
            location: None,
            env: Vec::new(),
            inherit_env: InheritEnv::Default,
            user: None,
            group: None,
            umask: None,
            limits: BTreeMap::new(),
            log: LogPolicy::default(),
            ready: None,
            health: None,
            control: None,
            listen: None,
            pidfile: None,
            watched: Vec::new(),
            stop_signal: "TERM".into(),
            stop_run: None,
            defaults: DefaultsVersion::LATEST,
        }
    }

    /// The templates that decide how its main process is launched, apart from those of `env`.
    pub fn launch_templates(&self) -> impl Iterator<Item = &Template> {
        self.run.templates().iter().chain(self.paths())
    }

    fn paths(&self) -> impl Iterator<Item = &Template> {
        [&self.dir, &self.control, &self.listen, &self.pidfile].into_iter().flatten()
    }

    /// The templates of its probes and of its stop command.
    pub fn supervision_templates(&self) -> impl Iterator<Item = &Template> {
        let probes = self.ready.iter().chain(&self.health).flat_map(Probe::templates);
        probes.chain(self.stop_run.iter().flat_map(CommandLine::templates))
    }

    /// Each piece of text in which the node may name a variable, shell scripts included.
    pub fn texts(&self) -> Vec<&str> {
        let mut texts = self.run.texts();
        texts.extend(self.stop_run.iter().flat_map(CommandLine::texts));
        texts.extend(self.ready.iter().chain(&self.health).flat_map(Probe::texts));
        texts.extend(self.paths().map(Template::as_str));
        texts.extend(self.env.iter().map(|assignment| assignment.value.as_str()));
        texts
    }
}

/// Something to run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum CommandLine {
    /// A script for `sh -c`, which does its own expanding.
    Shell(String),
    /// A program and its arguments.
    Argv(Vec<Template>),
}

impl CommandLine {
    /// Its words. A script has none, since the shell does the expanding.
    pub fn templates(&self) -> &[Template] {
        match self {
            Self::Shell(_) => &[],
            Self::Argv(words) => words,
        }
    }

    fn texts(&self) -> Vec<&str> {
        match self {
            Self::Shell(script) => vec![script],
            Self::Argv(words) => words.iter().map(Template::as_str).collect(),
        }
    }
}

/// One variable being set. Its value may use the variables that were set before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// The variable.
    pub name: String,
    /// Its value.
    pub value: Template,
    /// The env file that it is from, as the config names it. `None` is an `env` table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<Template>,
}

impl Assignment {
    /// An entry of an `env` table.
    pub fn new(name: impl Into<String>, value: Template) -> Self {
        Self { name: name.into(), value, file: None }
    }
}

/// Which inherited variables a process gets. Templates can use all of them in any case.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum InheritEnv {
    /// The config does not say: every one, or the minimal set if it runs as another user.
    #[default]
    Default,
    /// Every one.
    All,
    /// Only these.
    Only(Vec<String>),
}

impl InheritEnv {
    /// What a process needs in order to run, with none of the caller's secrets.
    pub fn minimal() -> Self {
        #[rustfmt::skip]
        let names = [
            "HOME", "LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "LC_MESSAGES",
            "LC_MONETARY", "LC_NUMERIC", "LC_TIME", "PATH", "SHELL", "TERM", "TMPDIR", "USER",
        ];
        Self::Only(names.map(String::from).into())
    }
}

/// One rlimit. `u64::MAX` means unlimited.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rlimit {
    /// What is enforced.
    pub soft: u64,
    /// How far the process may raise that, if the config says.
    pub hard: Option<u64>,
}

/// How much output is kept for one instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPolicy {
    /// The size of one file, in bytes.
    pub max_size: u64,
    /// The number of files.
    pub keep: u32,
    /// How long a file is kept after it was last written.
    #[serde(default, with = "crate::duration::optional_millis", rename = "max_age_ms")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<Duration>,
}

impl Default for LogPolicy {
    fn default() -> Self {
        Self { max_size: 10 << 20, keep: 5, max_age: None }
    }
}

/// A question that the daemon puts to a service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    /// Does it accept a connection? The text is `PORT` on loopback, or `HOST:PORT`.
    Tcp(Template),
    /// Does it answer a GET?
    Http {
        /// A whole URL, or a path that starts with `/`, on the instance's own port.
        url: Template,
        /// The statuses that pass; any 2xx if there are none.
        status: Vec<u16>,
        /// Headers to send.
        headers: BTreeMap<String, Template>,
    },
    /// Does this command exit with 0?
    Exec(CommandLine),
    /// Has this incarnation printed a line that matches this regular expression?
    Output(Template),
    /// Does its control socket answer?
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

/// The content of one side file: the specs that one command declared.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSpecs {
    /// The absolute folder at which relative paths start.
    pub dir: PathBuf,
    /// The variables of every node.
    pub env: Vec<Assignment>,
    /// The spec of each node.
    #[serde(rename = "specs")]
    pub nodes: BTreeMap<NodeName, Spec>,
    /// Values for templates whose variable the inherited environment lacks. No process gets them.
    pub fallback: Environment,
    /// The values of `run -e`, which override every other layer.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub overrides: Environment,
}
