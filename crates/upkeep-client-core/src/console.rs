//! Typing to a service or task and reading its output as it is written, for `upkeep attach`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use upkeep_core::{Definition, InstanceId, Kind, LogOffsets};
use upkeep_ipc::daemon::Request;
use upkeep_keeper::{Incarnation, Phase};
use upkeep_os::handle::{AsHandle, BorrowedHandle};
use upkeep_os::process::{Identity, Process};
use upkeep_os::socket::LocalStream;
use upkeep_os::watch::Watcher;
use upkeep_store::Home;
use upkeep_store::log::{self, Reader, Start, Unfinished};

use crate::daemon::{ConnectError, Connection};
use crate::{Error, ErrorExt, Result, Run, RunExt};

/// How many earlier lines are shown, so that a waiting prompt is seen in its context.
const REPLAYED_LINES: usize = 20;

const LINES_PER_READ: usize = 4096;

/// The timeout for the daemon and the keeper, and the interval for retrying a missing daemon.
const TIMEOUT: Duration = Duration::from_millis(500);

/// How long to leave a daemon that does not respond, since each call to it delays the typing.
const UNRESPONSIVE_DAEMON_BACKOFF: Duration = Duration::from_secs(10);

/// A connection to one process of a service. The daemon pauses health probes while this lives.
#[derive(Debug)]
pub struct Console {
    pub instance: InstanceId,
    pub is_terminal: bool,
    /// The process's input. Writes never block.
    pub input: File,
    process: Process,
    /// The number of the attached process among all that the instance has had.
    incarnation: u64,
    folder: PathBuf,
    log: Reader,
    watcher: Watcher,
    home: Home,
    attach_request: Request,
    daemon: Option<LocalStream>,
    next_connect: Instant,
}

/// Where the last few lines of the process that began at `first` start.
fn replay_start(dir: &Path, first: LogOffsets) -> LogOffsets {
    let mut start = log::end(dir);
    for line in log::tail(dir, first, Some(start), REPLAYED_LINES).iter().rev() {
        start[line.stream] = line.start();
    }
    start
}

impl Console {
    /// Attaches to a node that has a process. This works without a daemon, and starts none.
    pub fn attach(run: &Run, name: &InstanceId) -> Result<Self> {
        let state = run.state()?;
        let mut selected = state.resolve(std::slice::from_ref(name))?;
        // Leave out the old process of a replica that is being replaced, unless it was named.
        selected.retain(|id| name.is_alternate() || !state.is_superseded(id));
        let Ok([instance]) = <[_; 1]>::try_from(selected) else {
            let help = format!("name one, as in `upkeep attach '{name}#1'`");
            return Err(Error::refused(format!("{name} has replicas")).with_help(help));
        };
        let reads_input = |node: &&Definition| node.kind == Kind::Service || node.policy.tty;
        let Some(definition) = state.definition(&instance).filter(reads_input) else {
            let message = format!("{name} is not a service and has no `tty`, so it reads no input");
            return Err(Error::refused(message));
        };
        let not_running = || Error::failed(format!("{name} has no process to attach to"));
        let spawned = state.current(&instance).and_then(|current| current.process.as_ref());
        let spawned = spawned.ok_or_else(not_running)?;
        let identity: Identity = spawned.identity.parse().map_err(|_| not_running())?;
        let failed = |cause: io::Error| Error::failed(format!("cannot attach to {name}: {cause}"));
        let process = Process::open(&identity).map_err(failed)?.ok_or_else(not_running)?;

        let (is_terminal, folder) = (definition.policy.tty, run.dir.instance(&instance));
        let open =
            if is_terminal { upkeep_keeper::open_terminal } else { upkeep_keeper::open_stdin };
        let (dir, mut watcher) = (run.dir.log(&instance), Watcher::new());
        // A process that has printed nothing has no log yet.
        std::fs::create_dir_all(&dir).and_then(|()| watcher.add(&dir)).map_err(failed)?;
        let from = replay_start(&dir, spawned.log_start);
        let attach_request = Request::Attach {
            run: run.dir.id().clone(),
            instance: instance.clone(),
            incarnation: spawned.incarnation,
            is_attached: true,
        };
        let mut console = Self {
            instance: instance.primary(),
            is_terminal,
            input: open(&folder).map_err(failed)?,
            process,
            incarnation: spawned.incarnation,
            folder,
            log: Reader::open(&dir, Start::At(from)).map_err(Error::failed)?,
            watcher,
            home: run.client.home.clone(),
            attach_request,
            daemon: None,
            next_connect: Instant::now(),
        };
        console.notify_daemon();
        Ok(console)
    }

    /// The next part of the output. Empty once everything written so far has been read.
    pub fn read(&mut self) -> Result<Vec<u8>> {
        let batch = self.log.read(LINES_PER_READ, Unfinished::Yield).map_err(Error::failed)?;
        let mut bytes = Vec::new();
        for line in batch.lines {
            bytes.extend(line.bytes);
            bytes.extend(line.terminated.then_some(b'\n'));
        }
        Ok(bytes)
    }

    /// Whether the process has exited, and all of its output is in the log.
    pub fn has_ended(&self) -> bool {
        if !self.process.wait_timeout(Duration::ZERO).unwrap_or(true) {
            return false;
        }
        // The keeper, the process's parent, logs the last output before it records the exit.
        let is_still_running =
            |last: &Incarnation| last.number == self.incarnation && last.phase == Phase::Running;
        let is_unrecorded = || {
            let state = upkeep_keeper::read_record(&self.folder).unwrap_or_default();
            state.incarnation.as_ref().is_some_and(is_still_running)
                && upkeep_keeper::has_keeper(&self.folder)
        };
        let give_up = Instant::now() + TIMEOUT;
        while is_unrecorded() && Instant::now() < give_up {
            std::thread::sleep(TIMEOUT / 100);
        }
        true
    }

    /// Sleeps until there may be output, the process exits, `timeout` passes, or one of
    /// `extra_handles` is readable. Returns the indexes of the readable handles.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        extra_handles: &[BorrowedHandle<'_>],
    ) -> io::Result<Vec<usize>> {
        let own = [Some(self.process.as_handle()), self.daemon.as_ref().map(AsHandle::as_handle)];
        let handles: Vec<_> =
            extra_handles.iter().copied().chain(own.into_iter().flatten()).collect();
        let timeout = timeout.or(self.daemon.is_none().then_some(TIMEOUT));
        let mut ready = self.watcher.wait(timeout, &handles)?.ready;
        // The daemon sends nothing more, so its socket is readable only once it has exited.
        self.daemon.take_if(|_| ready.contains(&(extra_handles.len() + 1)));
        if self.daemon.is_none() && self.next_connect <= Instant::now() {
            self.notify_daemon();
        }
        ready.retain(|index| *index < extra_handles.len());
        Ok(ready)
    }

    /// Asks the daemon to pause health probes. With no daemon, there are no probes to pause.
    fn notify_daemon(&mut self) {
        let connected = Connection::connect_and_ping(&self.home, TIMEOUT);
        if let Err(ConnectError::Silent) = connected {
            self.next_connect = Instant::now() + UNRESPONSIVE_DAEMON_BACKOFF;
        }
        let attached = connected.and_then(|(daemon, _)| daemon.into_stream(&self.attach_request));
        self.daemon = attached.ok().map(|(stream, _)| stream);
    }
}
