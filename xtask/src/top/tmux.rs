//! Controls a shell in a private tmux server.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::support::{self, command, debian, guard};

pub struct Tmux {
    program: PathBuf,
    socket: PathBuf,
}

impl Tmux {
    /// Starts an 80×24 session in which `$UPKEEP` is the binary.
    pub fn start(binary: &Path, home: &Path) -> Result<Self> {
        let program = debian::folder_of("tmux", "tmux")?.join("tmux");
        let tmux = Self { program, socket: guard::scratch()?.join("tmux") };
        let mut server = tmux.command(&["new-session", "-d", "-x80", "-y24", "/bin/sh", "-i"])?;
        server.env("UPKEEP", binary).env("UPKEEP_HOME", home).env_remove("NO_COLOR");
        command::output(server.current_dir(guard::scratch()?))?;
        Ok(tmux)
    }

    pub fn run(&self, args: &[&str]) -> Result<String> {
        command::output(&mut self.command(args)?)
    }

    /// Sends keys by their tmux names. Any other word is typed as text.
    pub fn keys(&self, keys: &[&str]) -> Result<()> {
        self.run(&[&["send-keys"], keys].concat()).map(drop)
    }

    pub fn screen(&self) -> Result<String> {
        self.run(&["capture-pane", "-p"])
    }

    /// Waits until the screen has all of `shown` and none of `hidden`.
    pub fn expect(&self, shown: &[&str], hidden: &[&str]) -> Result<String> {
        support::eventually(|| {
            let screen = self.screen()?;
            let is_right = shown.iter().all(|text| screen.contains(text))
                && !hidden.iter().any(|text| screen.contains(text));
            ensure!(is_right, "expected {shown:?} without {hidden:?}:\n{screen}");
            Ok(screen)
        })
    }

    /// The value of one of tmux's variables.
    pub fn variable(&self, name: &str) -> Result<String> {
        Ok(self.run(&["display-message", "-p", &format!("#{{{name}}}")])?.trim().into())
    }

    fn command(&self, args: &[&str]) -> Result<Command> {
        let mut tmux = Command::new(&self.program);
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.socket).args(args);
        tmux.env("LD_LIBRARY_PATH", debian::libraries()?).env("LC_ALL", "C.UTF-8");
        tmux.env_remove("TMUX");
        Ok(tmux)
    }
}
