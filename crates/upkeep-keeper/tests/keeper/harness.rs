//! A stand-in for the daemon, which drives the keeper of one instance.

use std::io::{ErrorKind, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use tempfile::TempDir;
use upkeep_core::LogOffsets;
use upkeep_ipc::Connection;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_keeper::{
    BackupHandle, ForkServer, Incarnation, KeeperState, Phase, RecoveryHint, Report, Request,
    Spawn, Stdin,
};
use upkeep_os::launch::Launch;
use upkeep_os::process::{Exit, Identity, Process};
use upkeep_os::signal::Signal;
use upkeep_os::socket::LocalStream;
use upkeep_store::log::{self, Retention};

pub const DEADLINE: Duration = Duration::from_secs(60);
pub const RETENTION: Retention = Retention { max_size: 1 << 20, keep: 4, max_age: None };

pub fn code(code: i32) -> Exit {
    Exit { code: Some(code), signal: None }
}

pub fn killed_by(signal: Signal) -> Exit {
    Exit { code: None, signal: Some(signal.number()) }
}

#[track_caller]
pub fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "the condition was never met");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn signal(identity: Identity, signal: Signal) {
    if let Some(process) = Process::open(&identity).unwrap() {
        process.signal(signal).unwrap();
    }
}

#[track_caller]
pub fn await_end(identity: Identity) {
    eventually(|| (!identity.is_alive()).then_some(()));
}

pub fn kill(identity: Identity) {
    signal(identity, Signal::KILL);
    await_end(identity);
}

pub fn fork_server() -> ForkServer {
    ForkServer::start(upkeep_os::daemon::own_executable(), None).unwrap()
}

pub fn connection(stream: LocalStream) -> Connection {
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    Connection::new(stream, MAX_MESSAGE)
}

pub fn shell(script: &str, dir: &Path) -> Launch {
    let mut launch = Launch::new(["sh", "-c", &script.replace("$TOOL", "\"$EXE\" __program")], dir);
    launch.env.insert("EXE".into(), std::env::current_exe().unwrap().into());
    launch
}

/// The process whose PID a script has written to `file`.
#[track_caller]
pub fn process_in(file: &Path) -> Identity {
    let pid = eventually(|| fs::read_to_string(file).ok()?.strip_suffix('\n')?.parse().ok());
    Identity::of(pid).unwrap()
}

pub struct Instance {
    pub dir: PathBuf,
    pub fork_server: ForkServer,
    pub keeper: Option<Identity>,
    pub state: KeeperState,
    pub backups: Vec<(BackupHandle, OwnedFd)>,
    pub hint: Option<RecoveryHint>,
    pub link: Option<Connection>,
    root: TempDir,
}

impl Instance {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        // Longer than a socket's address can be.
        let dir = root.path().join("instance".repeat(20));

        let mut instance = Self {
            dir,
            fork_server: fork_server(),
            keeper: None,
            state: KeeperState::default(),
            backups: Vec::new(),
            hint: None,
            link: None,
            root,
        };
        instance.connect();
        instance
    }

    pub fn running(script: &str) -> Self {
        let mut instance = Self::new();
        instance.start(1, script);
        instance
    }

    /// A file in the working folder of scripts.
    pub fn file(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    /// Connects to the folder's keeper, starting one if there is none, as the daemon does.
    pub fn connect(&mut self) {
        eventually(|| self.try_connect());
    }

    fn try_connect(&mut self) -> Option<()> {
        let backups = self.backups.iter().filter(|(kind, _)| kind.must_be_passed_on());
        let backups: Vec<_> = backups.map(|(_, handle)| handle.as_fd()).collect();
        let link = self.fork_server.fork_keeper(&self.dir, &backups, self.hint);
        let link = link.inspect_err(|_| self.fork_server = fork_server()).ok()?;
        let mut first = self.greeting(link)?;
        if first == Report::Busy {
            first = self.greeting(upkeep_keeper::connect(&self.dir).ok()?)?;
        }
        assert!(matches!(first, Report::Hello { .. }), "{first:?}");
        Some(())
    }

    fn greeting(&mut self, link: LocalStream) -> Option<Report> {
        self.link = Some(connection(link));
        self.next()
    }

    /// The next report, or `None` once the connection has closed.
    pub fn next(&mut self) -> Option<Report> {
        let link = self.link.as_mut()?;
        let report = match link.receive().map_err(io::Error::from) {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof
                ) =>
            {
                return None;
            }
            received => received.unwrap_or_else(|error| panic!("{error} in {:?}", self.state)),
        };
        match &report {
            Report::Hello { pid, state, .. } => {
                (self.keeper, self.state) = (Identity::of(*pid).ok(), state.clone())
            }
            Report::State { state } => self.state = state.clone(),
            Report::BackupHandles { handles, .. } => {
                self.backups =
                    handles.iter().copied().zip(link.take_handles(handles.len())).collect();
            }
            _ => {}
        }
        Some(report)
    }

    pub fn await_report(&mut self, wanted: impl Fn(&Report) -> bool) -> Report {
        std::iter::from_fn(|| self.next()).find(wanted).unwrap()
    }

    pub fn send(&mut self, request: &Request) {
        self.send_bytes(&upkeep_ipc::encode(request, MAX_MESSAGE).unwrap());
    }

    /// Errors are ignored, because a dead keeper shows at the next read.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        let _ = self.link.as_ref().unwrap().stream().write_all(bytes);
    }

    /// Waits until the keeper has dealt with all that was sent.
    pub fn sync(&mut self) {
        self.send(&Request::Unknown);
        self.await_report(|report| matches!(report, Report::Refused { .. }));
    }

    pub fn spawn_of(&self, incarnation: u64, script: &str) -> Spawn {
        let launch = shell(script, self.root.path());
        Spawn {
            incarnation,
            launch,
            stdin: Stdin::Open,
            terminal_size: None,
            relay: None,
            pidfile: None,
            ready_pattern: None,
            report_file: false,
            secrets: upkeep_core::SecretValues::default(),
            notify: true,
            log: RETENTION,
        }
    }

    pub fn spawn(&mut self, spawn: Spawn) -> Incarnation {
        self.send(&Request::Spawn(Box::new(spawn)));
        self.sync();
        self.until(|_| true)
    }

    pub fn start(&mut self, incarnation: u64, script: &str) -> Incarnation {
        self.spawn(self.spawn_of(incarnation, script))
    }

    #[track_caller]
    pub fn until(&mut self, wanted: impl Fn(&Incarnation) -> bool) -> Incarnation {
        loop {
            if let Some(found) = self.state.incarnation.as_ref().filter(|current| wanted(current)) {
                return found.clone();
            }
            assert!(self.next().is_some(), "the link ended in {:?}", self.state);
        }
    }

    #[track_caller]
    pub fn ended(&mut self) -> Exit {
        match self.until(|current| !current.phase.is_alive()).phase {
            Phase::Ended { exit } => exit,
            other => panic!("{other:?}"),
        }
    }

    pub fn lingering(&mut self) -> Incarnation {
        self.until(|current| {
            matches!(current.phase, Phase::Lingering { .. }) && current.leftovers.count > 0
        })
    }

    pub fn main(&mut self) -> Identity {
        self.until(|_| true).identity.unwrap()
    }

    pub fn kill_keeper(&mut self) {
        kill(self.keeper.unwrap());
    }

    /// The pipes of the last incarnation stay for the next, in case the disk has no room for new ones.
    pub fn wait_for_one_set_of_pipes(&self) {
        eventually(|| {
            ["in", "out", "err"]
                .iter()
                .all(|extension| self.files(extension).len() == 1)
                .then_some(())
        });
    }

    pub fn files(&self, extension: &str) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(&self.dir).into_iter().flatten().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension() == Some(extension.as_ref())).collect()
    }

    /// Lets a script get past one `read`.
    pub fn send_newline(&self) {
        fs::write(&self.files("in")[0], "\n").unwrap();
    }

    /// The lines of both streams.
    pub fn log(&self) -> Vec<String> {
        let lines = log::tail(&self.dir.join("log"), LogOffsets::default(), None, 10_000);
        lines.into_iter().map(|line| String::from_utf8(line.bytes).unwrap()).collect()
    }

    #[track_caller]
    pub fn await_line(&self, line: &str) {
        eventually(|| self.log().iter().any(|found| found == line).then_some(()));
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.connect();
        if let Some(Incarnation { number, .. }) = self.state.incarnation {
            self.send(&Request::Kill { incarnation: number, main_only: false });
            self.until(|current| !current.phase.is_alive());
        }
        self.kill_keeper();
    }
}
