//! How the benchmark configures, starts, queries and stops each supervisor. All of them log the
//! services' output.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use upkeep_os::process::Snapshot;
use upkeep_os::signal::Signal;

use crate::migrate::{PM2, SUPERVISOR};
use crate::support::{command, debian, guard};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Peer {
    Upkeep,
    S6,
    Runit,
    Supervisord,
    Pm2,
    /// A loop of `waitpid` and `posix_spawn`, or a pipe into `cat`
    Floor,
}

/// The `PATH` that finds each supervisor, and the workload program.
pub struct Tools {
    path: String,
    workload: PathBuf,
}

/// The services to supervise, and how many lines each prints.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub services: usize,
    pub lines: u64,
    pub has_times: bool,
}

/// One supervisor, configured in its own folder.
pub struct Supervisor<'a> {
    pub folder: PathBuf,
    peer: Peer,
    tools: &'a Tools,
    work: Work,
}

impl Tools {
    pub fn fetch(peers: &[Peer], upkeep: &Path, workload: PathBuf) -> Result<Self> {
        let scratch = guard::scratch()?;
        let mut path = String::new();
        for peer in peers {
            let folder = match peer {
                // Use a copy, so that it shares no memory pages with another upkeep on this
                // machine.
                Peer::Upkeep => {
                    fs::copy(upkeep, scratch.join("upkeep")).map(|_| scratch.clone())?
                }
                // s6 must be installed, because its programs call each other by absolute path.
                Peer::S6 => {
                    ensure!(Path::new("/usr/bin/s6-svscan").exists(), "install Debian's `s6`");
                    continue;
                }
                Peer::Runit => debian::folder_of("runsvdir", "runit")?,
                Peer::Supervisord => {
                    let venv = scratch.join("venv");
                    command::output(Command::new("python3").args(["-m", "venv"]).arg(&venv))?;
                    command::output(
                        Command::new(venv.join("bin/pip")).args(["install", SUPERVISOR]),
                    )?;
                    venv.join("bin")
                }
                Peer::Pm2 => {
                    let mut npm = Command::new("npm");
                    npm.args(["install", "--no-audit", "--no-fund", "--ignore-scripts", PM2]);
                    command::output(npm.arg("--prefix").arg(&scratch))?;
                    scratch.join("node_modules/.bin")
                }
                Peer::Floor => continue,
            };
            path += &format!("{}:", folder.display());
        }
        Ok(Self { path: path + &std::env::var("PATH")?, workload })
    }
}

impl<'a> Supervisor<'a> {
    pub fn new(peer: Peer, tools: &'a Tools, work: Work) -> Result<Self> {
        let folder = guard::scratch()?.join("site");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir_all(folder.join("logs"))?;
        fs::write(folder.join("beacons"), "")?;
        let supervisor = Self { folder, peer, tools, work };
        supervisor.configure()?;
        Ok(supervisor)
    }

    fn configure(&self) -> Result<()> {
        let (workload, Work { services, has_times, .. }) = (&self.tools.workload, self.work);
        let write = |file: &str, text: String| Ok(fs::write(self.folder.join(file), text)?);
        match self.peer {
            Peer::Upkeep => {
                let service = |number| {
                    format!("[service.w{number}]\nrun = [{workload:?}]\nlog.max_size = '1GiB'\n")
                };
                write("upkeep.toml", (0..services).map(service).collect())
            }
            Peer::S6 => self.make_folders(if has_times {
                "s6-log T n9 s268435455"
            } else {
                "s6-log n9 s268435455"
            }),
            Peer::Runit => self.make_folders(if has_times { "svlogd -tt" } else { "svlogd" }),
            Peer::Supervisord => write(
                "supervisord.conf",
                format!(
                    "[supervisord]\nminfds = 8192\n[unix_http_server]\nfile = %(here)s/socket\n\
                     [supervisorctl]\nserverurl = unix://%(here)s/socket\n\
                     [rpcinterface:supervisor]\n\
                     supervisor.rpcinterface_factory = supervisor.rpcinterface:make_main_rpcinterface\n\
                     [program:w]\ncommand = {}\nnumprocs = {services}\nprocess_name = w%(process_num)d\n\
                     autorestart = true\nredirect_stderr = true\nstdout_logfile_maxbytes = 0\n\
                     stdout_logfile = %(here)s/logs/w%(process_num)d\n",
                    workload.display()
                ),
            ),
            Peer::Pm2 => {
                let app = |number| {
                    json!({"name": format!("w{number}"), "script": workload, "interpreter": "none",
                           "out_file": self.folder.join(format!("logs/w{number}"))})
                };
                write(
                    "ecosystem.json",
                    json!({"apps": Vec::from_iter((0..services).map(app))}).to_string(),
                )
            }
            Peer::Floor => Ok(()),
        }
    }

    /// Writes the service directories that both s6 and runit use.
    fn make_folders(&self, logger: &str) -> Result<()> {
        for n in 0..self.work.services {
            let service = self.folder.join(format!("services/w{n}"));
            let log = self.folder.join(format!("logs/w{n}"));
            fs::create_dir_all(service.join("log"))?;
            fs::create_dir(&log)?;
            symlink(&self.tools.workload, service.join("run"))?;
            match self.peer {
                Peer::S6 => fs::write(service.join("notification-fd"), "3\n")?,
                _ => fs::write(log.join("config"), "s0\n")?,
            }
            let script = service.join("log/run");
            fs::write(&script, format!("#!/bin/sh\nexec {logger} {}\n", log.display()))?;
            fs::set_permissions(script, fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    /// Starts the supervisor without waiting for it.
    pub fn start(&self) -> Result<std::process::Child> {
        let workload = self.tools.workload.display();
        let script = match self.peer {
            Peer::Upkeep => "exec upkeep up".into(),
            Peer::S6 => "NOTIFY=1 exec s6-svscan -c 4000 services".into(),
            Peer::Runit => "exec runsvdir services".into(),
            Peer::Supervisord => "exec supervisord --nodaemon -c supervisord.conf".into(),
            Peer::Pm2 => "exec pm2 start ecosystem.json".into(),
            Peer::Floor if self.work.lines > 0 => format!("{workload} | cat >logs/w0"),
            Peer::Floor => {
                format!("for _ in $(seq {}); do {workload} {workload} & done", self.work.services)
            }
        };
        Ok(self.shell(&script).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
    }

    /// Asks the supervisor to stop all services, without waiting. `leader` is the process that
    /// `start` spawned.
    pub fn stop(&self, leader: u32) -> Result<Option<std::process::Child>> {
        let signal = |signal| {
            Snapshot::of(leader).context("it has ended")?.signal(signal).context("cannot signal it")
        };
        let script = match self.peer {
            Peer::Upkeep => "exec upkeep down",
            Peer::Pm2 => "exec pm2 kill",
            Peer::Runit => return signal(Signal::HUP).map(|()| None),
            Peer::S6 | Peer::Supervisord | Peer::Floor => {
                return signal(Signal::TERM).map(|()| None);
            }
        };
        Ok(Some(self.shell(script).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?))
    }

    /// The command that lists every service. The time to start the shell is part of every peer's
    /// figure.
    pub fn status(&self) -> Command {
        self.shell(match self.peer {
            Peer::Upkeep => "exec upkeep status",
            Peer::S6 => "for it in services/*; do s6-svstat $it; done",
            Peer::Runit => "exec sv status ./services/*",
            Peer::Supervisord => "exec supervisorctl -c supervisord.conf status",
            Peer::Pm2 => "exec pm2 list",
            Peer::Floor => "",
        })
    }

    /// The files that hold the first service's output, oldest first.
    pub fn log_files(&self) -> Vec<PathBuf> {
        let (place, is_log): (_, fn(&str) -> bool) = match self.peer {
            Peer::Upkeep => ("home/runs/site/nodes/w0/log", |name| {
                name.starts_with("stdout") && name.ends_with(".log")
            }),
            Peer::S6 | Peer::Runit => {
                ("logs/w0", |name| name.starts_with('@') || name == "current")
            }
            Peer::Supervisord | Peer::Pm2 | Peer::Floor => ("logs", |name| name.starts_with("w0")),
        };
        let entries = fs::read_dir(self.folder.join(place)).into_iter().flatten().flatten();
        let logs = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_log));
        let mut files: Vec<PathBuf> = logs.map(|entry| entry.path()).collect();
        files.sort();
        files
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", script]).current_dir(&self.folder).stdin(Stdio::null()).env_clear();
        shell.env("PATH", &self.tools.path).env("HOME", &self.folder);
        shell.env("UPKEEP_HOME", self.folder.join("home")).env("PM2_HOME", self.folder.join("pm2"));
        shell.env("BEACONS", self.folder.join("beacons")).env("LINES", self.work.lines.to_string());
        shell
    }
}
