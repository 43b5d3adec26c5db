//! A QEMU virtual machine with its own disk, controlled through a root shell on a serial port.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};

use crate::support::{self, command, guard};

const QEMU: &str = "qemu-system-x86_64";
const RECIPE: &str = include_str!("image.sh");

/// Long enough for an emulated CPU on a busy host.
const TIMEOUT: Duration = Duration::from_secs(10 * 60);
const POLL: Duration = Duration::from_secs(1);

/// The prefix of the line on which the guest's shell prints each exit code.
const PROMPT: &str = "@@ ";

/// The disk images of a virtual machine.
pub struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    /// Creates a fresh Debian disk, and a second disk with the files under `payload` as a tar
    /// archive.
    pub fn new(payload: &Path) -> Result<Self> {
        command::output(Command::new(QEMU).arg("--version"))
            .context("install `qemu-system-x86`")?;
        let (image, folder) = (image()?, guard::scratch()?);
        let mut copy = Command::new("cp");
        command::run(copy.arg("--sparse=always").arg(image.join("disk")).arg(&folder))?;
        let mut tar = Command::new("tar");
        command::run(tar.arg("-cf").arg(folder.join("payload")).arg("-C").arg(payload).arg("."))?;
        Ok(Self { image, folder })
    }

    /// Returns once the shell answers, which is before the boot has finished.
    pub fn boot(&self) -> Result<Machine> {
        let mut qemu = Command::new(QEMU);
        qemu.current_dir(&self.folder).args(["-accel", "tcg", "-m", "768", "-no-reboot"]);
        qemu.args(["-nodefaults", "-display", "none", "-nic", "none"]);
        qemu.arg("-kernel").arg(self.image.join("kernel"));
        qemu.arg("-initrd").arg(self.image.join("initrd"));
        qemu.args(["-append", "root=/dev/vda ro console=ttyS0 quiet panic=-1 no_timer_check"]);
        qemu.args(["-drive", "file=disk,if=virtio,format=raw"]);
        qemu.args(["-drive", "file=payload,if=virtio,format=raw,readonly=on"]);
        qemu.args(["-serial", "file:console", "-serial", "stdio"]);
        let mut qemu = qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;

        let output = BufReader::new(qemu.stdout.take().context("no pipe")?);
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut lines = output.split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        });
        let machine = Machine { qemu, lines };
        machine.answer().with_context(|| {
            let console = fs::read_to_string(self.folder.join("console")).unwrap_or_default();
            format!("the guest did not boot:\n{console}")
        })?;
        Ok(machine)
    }
}

/// Builds the base image. It is cached in the target folder until `image.sh` changes.
fn image() -> Result<PathBuf> {
    let this = std::env::current_exe()?;
    let folder = this.ancestors().nth(2).context("no target folder")?.join("guest");
    if fs::read_to_string(folder.join("recipe")).is_ok_and(|recipe| recipe == RECIPE) {
        return Ok(folder);
    }
    ensure!(upkeep_os::account::is_root(), "building the guest's image needs root");
    command::output(Command::new("mmdebstrap").arg("--version")).context("install `mmdebstrap`")?;
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::create_dir(&folder)?;
    command::run(Command::new("sh").args(["-c", RECIPE]).current_dir(&folder))?;
    fs::write(folder.join("recipe"), RECIPE)?;
    Ok(folder)
}

/// A running virtual machine.
pub struct Machine {
    qemu: Child,
    lines: Receiver<String>,
}

impl Machine {
    /// Runs one line of shell as root, which must succeed, and returns its output.
    pub fn run(&self, script: &str) -> Result<String> {
        self.send(script)?;
        let (code, output) = self.answer().with_context(|| format!("`{script}` hangs"))?;
        ensure!(code == "0", "`{script}` exited with {code}:\n{output}");
        Ok(output)
    }

    /// Repeats `attempt` until it succeeds, at a pace that leaves the guest time to work.
    pub fn eventually<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt() {
                Err(_) if started.elapsed() < TIMEOUT / 4 => thread::sleep(POLL),
                outcome => return outcome,
            }
        }
    }

    pub fn shut_down(mut self) -> Result<()> {
        self.send("systemctl poweroff")?;
        while self.lines.recv_timeout(TIMEOUT).is_ok() {}
        support::eventually(|| self.qemu.try_wait()?.context("the guest has not shut down"))?;
        Ok(())
    }

    /// Kills QEMU, which loses whatever the guest has not synced to disk.
    pub fn cut_power(mut self) -> Result<()> {
        self.qemu.kill()?;
        Ok(self.qemu.wait().map(drop)?)
    }

    fn send(&self, script: &str) -> Result<()> {
        Ok(writeln!(self.qemu.stdin.as_ref().context("no pipe")?, "{script}")?)
    }

    /// Reads the output of the last command, and returns its exit code and that output.
    fn answer(&self) -> Result<(String, String)> {
        let mut output = Vec::new();
        loop {
            let line = self.lines.recv_timeout(TIMEOUT).context("the guest does not answer")?;
            match line.strip_prefix(PROMPT) {
                Some(code) => return Ok((code.trim().into(), output.join("\n").trim().into())),
                None => output.push(line),
            }
        }
    }
}
