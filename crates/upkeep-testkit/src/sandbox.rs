//! An isolated project folder and `UPKEEP_HOME` for one test.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::net::UdpSocket;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Invocation, Output, Running, cleanup, fixture, ports};

const NOBODY: u32 = 65_534;

/// A project called `app`, with its own `UPKEEP_HOME`. Dropping the sandbox ends all its processes.
pub struct Sandbox {
    root: PathBuf,
    dir: PathBuf,
    home: PathBuf,
    user: Option<u32>,
    variables: Vec<(String, OsString)>,
    launcher: Vec<String>,
    /// By convention, the test that has bound a UDP port owns the TCP port of the same number.
    ports: Mutex<Vec<UdpSocket>>,
    pub(crate) expects_leftovers: AtomicBool,
    _temporary: TempDir,
}

impl Sandbox {
    /// Creates an empty project folder. The home does not exist yet. `upkeep` is the binary's path.
    pub fn new(upkeep: impl AsRef<Path>) -> Self {
        Self::with_paths(upkeep, "app", "state")
    }

    /// Like [`Self::new`], with the project and the home at these paths under [`Self::root`].
    pub fn with_paths(
        upkeep: impl AsRef<Path>,
        dir: impl AsRef<Path>,
        home: impl AsRef<Path>,
    ) -> Self {
        crate::process::reset_ignored_signals();
        let temporary = TempDir::with_prefix("upkeep-e2e-").expect("a temporary folder");
        let root = temporary.path().canonicalize().expect("its real path");
        let (bin, dir, home) = (root.join("bin"), root.join(dir), root.join(home));
        // Services that run as another user must be able to reach the project's folder.
        fs::set_permissions(&root, Permissions::from_mode(0o755)).expect("a mode");
        fs::create_dir_all(&dir).and_then(|()| fs::create_dir(&bin)).expect("folders");
        symlink(upkeep, bin.join("upkeep")).expect("a link to upkeep");
        let tests = env::current_exe().expect("the path of the tests");
        symlink(tests, bin.join(fixture::NAME)).expect("a link to the fixture");
        let (user, variables, launcher, ports, expects_leftovers) = Default::default();
        Self {
            root,
            dir,
            home,
            user,
            variables,
            launcher,
            ports,
            expects_leftovers,
            _temporary: temporary,
        }
    }

    /// Like [`Self::new`], but commands never run as root, so file permissions apply to them.
    pub fn unprivileged(upkeep: impl AsRef<Path>) -> Self {
        let mut sandbox = Self::new(upkeep);
        if crate::is_root() {
            // The target folder may not be readable by other users, so replace the symlinks.
            for link in ["upkeep", fixture::NAME].map(|name| sandbox.root.join("bin").join(name)) {
                let built = fs::read_link(&link).expect("a link");
                fs::remove_file(&link).expect("a link to remove");
                if fs::hard_link(&built, &link).is_err() {
                    // Copy in a child process. Another test's fork could inherit our write
                    // descriptor, and exec would then fail with ETXTBSY.
                    sandbox.program("cp").args([built, link]).ok();
                }
            }
            for folder in [&sandbox.root, &sandbox.dir] {
                chown(folder, Some(NOBODY), Some(NOBODY)).expect("a new owner");
            }
            sandbox.user = Some(NOBODY);
        }
        sandbox
    }

    /// Gives every later command this variable.
    pub fn set_variable(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.push((name.into(), value.into()));
    }

    /// Puts these words before every later command, such as `nsenter` and its options.
    pub fn set_launcher(&mut self, words: Vec<String>) {
        self.launcher = words;
    }

    /// The sandbox's top folder. Commands get it as `HOME`, and its `bin` comes first in `PATH`.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The project's folder, in which commands run.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.dir.join(file)
    }

    pub fn config(&self, text: impl AsRef<[u8]>) {
        self.write("upkeep.toml", text);
    }

    /// Writes a file in the project's folder atomically, creating parent folders.
    pub fn write(&self, file: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let (path, draft) = (self.path(file), self.root.join(fastrand::u64(..).to_string()));
        path.parent().map_or(Ok(()), fs::create_dir_all).expect("the file's folder");
        fs::write(&draft, content).and_then(|()| fs::rename(draft, path)).expect("a written file");
    }

    /// Creates an empty file, such as one that the test service `fixture await=FILE` waits for.
    pub fn touch(&self, file: &str) {
        self.write(file, "");
    }

    #[track_caller]
    pub fn remove(&self, file: &str) {
        fs::remove_file(self.path(file)).expect("a file to remove");
    }

    /// Reads a file in the project's folder. A missing file reads as empty.
    #[track_caller]
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        match fs::read_to_string(self.path(file)) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.expect("a readable file"),
        }
    }

    /// Reserves a free TCP port for the lifetime of the sandbox.
    pub fn port(&self) -> u16 {
        self.ports(1)
    }

    /// Reserves `count` consecutive ports, and returns the first.
    pub fn ports(&self, count: u16) -> u16 {
        let (first, reservation) = ports::reserve(count);
        self.ports.lock().expect("no panic").extend(reservation);
        first
    }

    /// A command that runs in the project's folder, with a clean environment except for `PATH`.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Invocation {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [self.root.join("bin")].into_iter().chain(env::split_paths(&inherited));
        let mut words = self.launcher.iter().map(OsStr::new).chain([program.as_ref()]);
        let mut command = Command::new(words.next().expect("a program"));
        command.args(words);
        command.current_dir(&self.dir).env_clear();
        command.env("PATH", env::join_paths(path).expect("a PATH"));
        command.env("HOME", &self.root).env("UPKEEP_HOME", &self.home);
        command.env(cleanup::MARK, &self.root).envs(self.variables.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        Invocation { command, input: Vec::new() }
    }

    /// An `upkeep` command with `words` split at spaces. [`Invocation::arg`] does not split.
    pub fn upkeep(&self, words: &str) -> Invocation {
        self.program(self.root.join("bin/upkeep")).args(words.split_whitespace())
    }

    /// A shell script, in which `upkeep` and `fixture` are commands.
    pub fn shell(&self, script: &str) -> Invocation {
        self.program("/bin/sh").args(["-c", script])
    }

    /// Runs `upkeep`, with any exit code.
    #[track_caller]
    pub fn run(&self, words: &str) -> Output {
        self.upkeep(words).run()
    }

    /// Runs `upkeep`, which must exit with 0.
    #[track_caller]
    pub fn ok(&self, words: &str) -> Output {
        self.run(words).exits(0)
    }

    /// Runs `upkeep --json`, which must exit with 0 and print one value.
    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.ok(&format!("--json {words}")).json()
    }

    #[track_caller]
    pub fn spawn(&self, words: &str) -> Running {
        self.upkeep(words).spawn()
    }
}
