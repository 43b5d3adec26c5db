//! Turns a node's spec, which is its command and launch settings from the config, into something
//! that the OS can launch: arguments, environment, folder, user and limits.

mod data_folder;
mod diagnose;
mod script;

use std::path::PathBuf;
use std::sync::Arc;

use upkeep_core::nodejs::NodejsLaunch;
use upkeep_core::upgrade::ReleaseLocation;
use upkeep_core::{
    CommandLine, DefaultsVersion, EnvLayers, Exit, ExpandError, InstanceId, Kind, Policy, Probe,
    ResolvedEnv, Rlimit, SecretValues, Spec,
};
use upkeep_keeper::Job;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_os::account::{self, Account, AccountError};
use upkeep_os::launch::{Launch, Limit, MAX_EXEC_SIZE};
use upkeep_os::listen_socket::Address;
use upkeep_store::FileError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ContextError {
    #[error(transparent)]
    Unset(#[from] ExpandError),
    #[error(transparent)]
    Account(#[from] Arc<AccountError>),
    /// The user database did not respond, so a later attempt may succeed.
    #[error("{0}")]
    AccountUnavailable(String),
    #[error("{0}; `upkeep up` stores it again")]
    Stored(#[from] FileError),
    #[error("{0}")]
    Spec(String),
    #[error("the stored settings of {0} are incomplete; `upkeep up` stores them again")]
    Incomplete(InstanceId),
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AccountName {
    user: Option<String>,
    group: Option<String>,
}

impl AccountName {
    pub fn of(spec: &Spec) -> Option<Self> {
        let (user, group) = (spec.user.clone(), spec.group.clone());
        (user.is_some() || group.is_some()).then_some(Self { user, group })
    }

    /// This may ask the network, and can take minutes.
    pub fn resolve(&self) -> Result<Account, AccountError> {
        account::resolve(self.user.as_deref(), self.group.as_deref())
    }
}

/// The environment and user of an instance's main process, its probes, and `upkeep exec`.
#[derive(Debug)]
pub(crate) struct LaunchContext {
    pub env: ResolvedEnv,
    pub spec: Spec,
    /// The secrets that `env` was built with.
    pub secrets: SecretValues,
    account: Option<Account>,
}

impl LaunchContext {
    /// Looks up the node's user, which may block, and builds its environment.
    pub fn new(layers: EnvLayers) -> Result<Self, ContextError> {
        let account = AccountName::of(&layers.spec).map(|name| name.resolve()).transpose();
        Self::with_account(layers, account.map_err(Arc::new)?)
    }

    pub(crate) fn with_account(
        mut layers: EnvLayers,
        account: Option<Account>,
    ) -> Result<Self, ContextError> {
        if let Some(account) = account.as_ref().filter(|_| layers.spec.user.is_some()) {
            // The inherited values are those of the caller's user.
            layers.inherited.set("HOME", &account.home);
            layers.inherited.set("USER", &account.name);
            layers.inherited.set("LOGNAME", &account.name);
            layers.switches_user = !account.is_current();
        }
        layers.spec.location = layers.spec.location.map(pin_version).transpose()?;
        Ok(Self { env: layers.resolve()?, spec: layers.spec, secrets: layers.secrets, account })
    }

    fn launch(&self, command: &CommandLine) -> Result<Launch, ContextError> {
        check_size(self.launch_argv(self.env.argv(command)?))
    }

    /// A short command, such as a probe, with no input. Whatever it leaves running is killed.
    pub fn job(&self, command: &CommandLine) -> Result<Job, ContextError> {
        let launch = self.launch(command)?;
        Ok(Job { launch, stdin: Vec::new(), keep_leftovers: false, max_stdout: None })
    }

    /// A service with the `nodejs` key runs upkeep's own JavaScript wrapper in place of its `run`.
    pub(crate) fn launch_main(&self, kind: Kind, policy: &Policy) -> Result<Launch, ContextError> {
        let Some(NodejsLaunch { command, program }) = NodejsLaunch::of(&self.spec, policy) else {
            return self.launch_run(&self.spec.run, kind).and_then(|run| self.add_arguments(run));
        };
        let mut launch = self.launch_run(&command, kind)?;
        launch.env.insert(NodejsLaunch::VARIABLE.into(), program.into());
        Ok(launch)
    }

    fn add_arguments(&self, mut launch: Launch) -> Result<Launch, ContextError> {
        if self.spec.arguments.is_empty() {
            return Ok(launch);
        }
        // The first word after a script is its `$0`, which is the shell's path if there are no words.
        if matches!(self.spec.run, CommandLine::Shell(_)) {
            launch.argv.push(upkeep_os::launch::SHELL.into());
        }
        launch.argv.extend(self.spec.arguments.iter().map(Into::into));
        check_size(launch)
    }

    fn launch_run(&self, run: &CommandLine, kind: Kind) -> Result<Launch, ContextError> {
        let CommandLine::Shell(script) = run else { return self.launch(run) };
        // A spec that an earlier release stored keeps being launched as that release did.
        let has_new_defaults = self.spec.defaults >= DefaultsVersion::V2;
        // With `exec`, the program itself gets the signals and sockets, and `status` shows its PID.
        let listens = self.spec.listen.is_some();
        if let Some(script) =
            script::with_exec(script, listens).filter(|_| has_new_defaults || listens)
        {
            return self.launch(&CommandLine::Shell(script));
        }
        // With `-e`, a task's script fails at its first failing line.
        if has_new_defaults && kind == Kind::Task && script::has_several_lines(script) {
            let argv = [upkeep_os::launch::SHELL, "-e", "-c", script].map(Into::into);
            return check_size(self.launch_argv(argv.into()));
        }
        self.launch(run)
    }

    /// The address of `listen`, and that address as it may be shown, with variables unexpanded.
    pub(crate) fn listen_address(&self) -> Result<(Address, String), ContextError> {
        let listen = self.spec.listen.clone().unwrap_or_default();
        let (text, shown) = (self.env.expand(&listen)?, self.env.redacted(&listen));
        match Address::parse(&text.to_string_lossy(), &self.env.base) {
            Some(address) => Ok((address, shown)),
            None => Err(ContextError::Spec(format!("`{shown}` is not an address to listen on"))),
        }
    }

    pub(crate) fn ready_pattern(&self) -> Result<Option<String>, ContextError> {
        let Some(Probe::Output(pattern)) = &self.spec.ready else { return Ok(None) };
        Ok(Some(self.env.expand(pattern)?.to_string_lossy().into_owned()))
    }

    pub(crate) fn control_socket(&self) -> Result<PathBuf, ContextError> {
        let missing = || ContextError::Spec("it has no control socket".into());
        Ok(self.env.path(self.spec.control.as_ref().ok_or_else(missing)?)?)
    }

    pub fn launch_argv(&self, argv: Vec<std::ffi::OsString>) -> Launch {
        let env = self.env.env.iter().map(|(name, value)| (name.into(), value.into()));
        let limit = |&Rlimit { soft, hard }| Limit { soft, hard };
        let limits = self.spec.limits.iter().map(|(name, rlimit)| (name.clone(), limit(rlimit)));
        Launch {
            env: env.collect(),
            account: self.account.clone(),
            umask: self.spec.umask,
            limits: limits.collect(),
            ..Launch::new(argv, &self.env.dir)
        }
    }
}

/// Refuses a launch too large to send to a keeper (the parent-to-be). `upkeep check` has a lower
/// limit, but sees neither all inherited variables nor what an earlier release stored.
fn check_size(launch: Launch) -> Result<Launch, ContextError> {
    /// Leaves room for the rest of the message.
    const MAX_ENCODED: usize = MAX_MESSAGE - (1 << 20);
    let size = launch.exec_size();
    if size <= MAX_EXEC_SIZE || upkeep_ipc::encode(&launch, MAX_ENCODED).is_ok() {
        return Ok(launch);
    }
    Err(ContextError::Spec(format!(
        "its arguments and variables come to {} KiB, and the kernel's limit for a new program is {} KiB",
        size >> 10,
        MAX_EXEC_SIZE >> 10
    )))
}

pub(crate) fn exit(exit: upkeep_os::process::Exit) -> Exit {
    Exit { code: exit.code, signal: exit.signal }
}

/// Resolves a deployed application's `current` symlink, so that an upgrade which later repoints it
/// does not affect a running process.
fn pin_version(location: ReleaseLocation) -> Result<ReleaseLocation, ContextError> {
    let ReleaseLocation { version: None, root: Some(link) } = &location else {
        return Ok(location);
    };
    let missing = "its release has no version yet; `upkeep upgrade` installs the first";
    let root = link.canonicalize().map_err(|_| ContextError::Spec(missing.into()))?;
    let version = root.file_name().and_then(|name| name.to_str()?.parse().ok());
    Ok(ReleaseLocation { version, root: Some(root) })
}
