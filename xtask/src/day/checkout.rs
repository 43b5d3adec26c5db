//! Makes git worktrees of `examples/monorepo`, and uses each one's app as a browser would.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_os::account;
use upkeep_testkit::Site;

use crate::mcp::kit;
use crate::support::{self, Upkeep, command, debian, guard};

/// The local override that the example's comments ask of root, as whom PostgreSQL will not run.
/// An unpacked PostgreSQL needs `LD_LIBRARY_PATH`, which another user would not inherit.
const AS_NOBODY: &str =
    "[service.db]\nuser = 'nobody'\nenv.LD_LIBRARY_PATH = '${LD_LIBRARY_PATH:-}'\n";

/// One worktree of the example. All of them share the lane's home.
pub struct Checkout {
    pub upkeep: Upkeep,
    folder: PathBuf,
    /// The variables with which commands find Node.js and the servers, which may not be installed.
    variables: [(&'static str, OsString); 3],
}

impl Checkout {
    /// Commits the example to a new repository, and returns its main worktree and a second one.
    pub fn pair(binary: &Path) -> Result<[Self; 2]> {
        let [main, feature] = [guard::scratch()?.join("main"), guard::scratch()?.join("feature")];
        let example = support::workspace().join("examples/monorepo");
        command::run(Command::new("cp").arg("-R").arg(example).arg(&main))?;
        git(&main, &["init"])?;
        git(&main, &["add", "."])?;
        git(&main, &["commit", "--message", "Start"])?;
        git(&main, &["worktree", "add", "../feature"])?;
        // The copy may hold installed packages and overrides, from somebody who tried the example.
        git(&main, &["clean", "-dXf"])?;

        let servers = [
            debian::folder_of("postgres", "postgresql")?,
            debian::folder_of("redis-server", "redis-server")?,
        ];
        let programs = kit::node()?.into_iter().chain(servers);
        // The system's Python goes first, because its `venv` is the one that CI installs.
        let inherited = env::var_os("PATH").unwrap_or_default();
        let programs = programs.chain(["/usr/bin".into()]).chain(env::split_paths(&inherited));
        let path = env::join_paths(programs)?;
        let variables =
            [("PATH", path), ("LD_LIBRARY_PATH", debian::libraries()?), ("LC_ALL", "C".into())];
        let open = |folder: PathBuf| -> Result<Self> {
            let upkeep = Upkeep::new(binary.into(), &folder)?;
            let checkout = Self { upkeep, folder, variables: variables.clone() };
            checkout.override_locally("")?;
            Ok(checkout)
        };
        Ok([open(main)?, open(feature)?])
    }

    /// An upkeep command, as it is typed in `subfolder` of this worktree.
    pub fn command(&self, subfolder: &str, args: &[&str]) -> Command {
        let mut command = self.upkeep.command(args);
        command.current_dir(self.folder.join(subfolder)).envs(self.variables.clone());
        command
    }

    /// A shell in `subfolder` that runs `script`, which can call `upkeep` by that name.
    pub fn shell(&self, subfolder: &str, script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("upkeep() {{ \"$0\" \"$@\"; }}\n{script}")]);
        shell.arg(self.upkeep.command(&[]).get_program()).env("UPKEEP_HOME", self.upkeep.home());
        shell.current_dir(self.folder.join(subfolder)).envs(self.variables.clone());
        shell
    }

    /// Runs a command that must succeed, with `--json`, and returns its result.
    pub fn json(&self, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&command::output(self.command(".", &["--json"]).args(args))?)?)
    }

    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.folder.join(path), text)?)
    }

    pub fn override_locally(&self, tables: &str) -> Result<()> {
        let user = if account::is_root() { AS_NOBODY } else { "" };
        self.write("upkeep.local.toml", &format!("{user}{tables}"))
    }

    /// The files that differ from the commit, and that git does not ignore.
    pub fn uncommitted(&self) -> Result<String> {
        git(&self.folder, &["status", "--porcelain"])
    }

    /// Calls the API through upkeep's proxy and Vite's.
    pub fn call(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let url = self.upkeep.node("web")?.url.context("web has no URL")?;
        Ok(serde_json::from_str(&request(&Site::at(&url), method, path, body)?)?)
    }
}

/// Returns the body of an answer, which must have status 200.
pub fn request(site: &Site, method: &str, path: &str, body: &str) -> Result<String> {
    let mut connection = site.connect()?;
    connection.send(method, path, body)?;
    let answer = connection.receive()?;
    ensure!(answer.status == 200, "{method} {path}: {answer:?}");
    Ok(answer.body)
}

/// Runs git without the user's own settings, such as hooks or signing.
fn git(folder: &Path, args: &[&str]) -> Result<String> {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=Developer", "-c", "user.email=developer@example.com"]);
    command::output(git.args(args).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null"))
}
