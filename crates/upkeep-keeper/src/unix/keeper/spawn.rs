//! How a keeper (a service's parent) starts an incarnation (one launch): it sets up stdio, forks,
//! saves the child's identity in its record file, and only then lets the child run the program.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use upkeep_os::account::Account;
use upkeep_os::fs::private_file;
use upkeep_os::launch::{LaunchError, LaunchStep};
use upkeep_os::unix::notify_socket::NotifySocket;
use upkeep_os::unix::paused::{ChildFds, ResumeOutcome};
use upkeep_os::unix::{fifo, pty, reaper};
use upkeep_os::{pipe, random};
use upkeep_store::files;

use super::daemon_connection::DaemonConnection;
use super::live::{LiveIncarnation, MainProcess, PidfileReader, Processes};
use super::output::Output;
use super::record_file::RecordFile;
use crate::names::{MARK_VARIABLE, REPORT_FILE, REPORT_VARIABLE};
use crate::protocol::{
    BackupHandle, Incarnation, KeeperState, Phase, ReadyLine, RelayPipes, Spawn,
};
use crate::record::RecoveryInfo;
use crate::unix::tree::ProcessTree;

/// How often a launch is tried when its child keeps being killed before it can run the program.
const MAX_ATTEMPTS: usize = 5;

pub(super) struct Spawner<'a> {
    pub record: &'a mut RecordFile,
    pub output: &'a mut Output,
    pub daemon: Option<&'a mut DaemonConnection>,
    /// The lock on the instance folder.
    pub lock: BorrowedFd<'a>,
    /// The listening socket to pass to the service.
    pub listener: Option<BorrowedFd<'a>>,
}

impl Spawner<'_> {
    /// Returns `None` if the program could not be started. The record then says why.
    pub fn spawn(mut self, mut spawn: Spawn) -> Option<LiveIncarnation> {
        self.record.data.log = spawn.log;
        self.output.set_retention(spawn.log);
        let initial = Incarnation {
            ready_line: spawn.ready_pattern.as_deref().map(ReadyLine::searching),
            ..Incarnation::running(spawn.incarnation, None, self.output.position())
        };
        self.output.set_ready_pattern(spawn.ready_pattern.take());
        let pidfile = spawn.pidfile.take().map(PidfileReader::before_launch);
        match self.launch(&mut spawn, &initial) {
            Ok((tree, notify)) => {
                self.record.set_awaits_pidfile(pidfile.is_some());
                let processes = Processes { main: MainProcess::Child, tree };
                let mut live = LiveIncarnation::new(processes, notify, pidfile);
                live.follow_pidfile(self.record);
                Some(live)
            }
            Err(error) => {
                self.output.end_incarnation();
                let (phase, log_end) = (Phase::Unlaunchable { error }, Some(initial.log_start));
                self.record.data.clear();
                self.record.data.state.incarnation =
                    Some(Incarnation { phase, log_end, ..initial });
                None
            }
        }
    }

    fn launch(
        &mut self,
        spawn: &mut Spawn,
        initial: &Incarnation,
    ) -> Result<(ProcessTree, Option<NotifySocket>), LaunchError> {
        let failed = |error| LaunchError::new(LaunchStep::Stdio, error);
        // The mark names the pipes, and identifies the launch's processes by their environment.
        let mark = format!("{}-{}", spawn.incarnation, random::token().map_err(failed)?);
        // The report file and the listening socket would both be descriptor 3.
        let wants_report = spawn.report_file && self.listener.is_none();
        let report_file = renew_report_file(self.output.dir(), wants_report).map_err(failed)?;
        let launch = &mut spawn.launch;
        let uid = launch.account.as_ref().map(|account| account.uid);
        let notify = spawn.notify.then(|| bind_notify(uid)).transpose().map_err(failed)?;
        let (notify_address, notify) = notify.unzip();
        launch.env.insert(MARK_VARIABLE.into(), mark.clone().into());
        if report_file.is_some() {
            launch.env.insert(REPORT_VARIABLE.into(), "3".into());
        }
        if let Some(address) = &notify_address {
            launch.env.insert("NOTIFY_SOCKET".into(), address.into());
        }

        let account = launch.account.as_ref();
        let mut stdio = self.output.create(&mark, spawn.stdin, account).map_err(failed)?;
        if let Some((size, master)) = spawn.terminal_size.zip(self.output.terminal()) {
            pty::resize(master, size.columns, size.rows).map_err(failed)?;
        }
        if let Some(relay) = &spawn.relay {
            [stdio[0], stdio[1]] = open_relay(relay, account).map_err(failed)?;
        }
        if let Some(daemon) = &mut self.daemon {
            // The daemon holds copies of the pipes in case this keeper dies, so send them before
            // the process can write. If the socket is full, they are sent after the next state.
            let _ = daemon.send_backups(initial.number, &self.output.backups(notify.as_ref()));
        }
        // The child holds readers of its own pipes too, so its output survives the keeper. With its
        // terminal's master, though, it would outlive keeper and daemon, and hang with no reader.
        let backups = self.output.backups(None).into_iter();
        let backups = backups.filter(|(kind, _)| *kind != BackupHandle::Terminal);
        let backups: Vec<_> = backups.map(|(_, reader)| reader).collect();

        for _ in 0..MAX_ATTEMPTS {
            let child = launch.spawn_paused(ChildFds {
                stdio: stdio.each_ref().map(AsFd::as_fd),
                backups: &backups,
                listener: self.listener,
                file: report_file.as_ref().map(AsFd::as_fd),
                marker: Some(self.record.exec_marker(self.lock)),
                dies_with_parent: false,
            })?;
            let leader = child.identity();
            let (tree, best_effort) =
                (ProcessTree::of_child(leader, &mark), !reaper::ADOPTS_ORPHANS);
            let incarnation =
                Incarnation { identity: Some(leader), best_effort, ..initial.clone() };
            let (mark, notify_address) = (mark.clone(), notify_address.clone());
            let data = &mut self.record.data;
            // The child clears this in the file, through `marker`, to show that it may have run.
            data.paused = 1;
            data.state = KeeperState { incarnation: Some(incarnation), record_lost: false };
            data.recovery =
                Some(RecoveryInfo { mark, leader, uid, notify_address, stop_request: None });
            self.record.try_save().map_err(|error| LaunchError::new(LaunchStep::Record, error))?;
            if child.resume()? == ResumeOutcome::Running {
                self.record.data.paused = 0;
                return Ok((tree, notify));
            }
        }
        Err(LaunchError::new(LaunchStep::Spawn, io::ErrorKind::Interrupted))
    }
}

/// Opens the stdin and stdout of an MCP server. The keeper closes both after the launch, so that
/// the server and its client each notice when the other has gone.
fn open_relay(relay: &RelayPipes, account: Option<&Account>) -> io::Result<[OwnedFd; 2]> {
    let ends = [pipe::open_reader(&relay.input)?, pipe::open_nonblocking_writer(&relay.output)?];
    for end in &ends {
        fifo::set_blocking(end)?;
        fifo::chown(end, account)?;
    }
    Ok(ends)
}

/// Removes the last incarnation's report, and creates an empty file if the next one wants it. The
/// process gets the file open, because it may run as a user who cannot enter `dir`.
fn renew_report_file(dir: &Path, is_wanted: bool) -> io::Result<Option<File>> {
    let path = dir.join(REPORT_FILE);
    if path.exists() {
        files::remove(&path)?;
    }
    is_wanted.then(|| private_file().write(true).create_new(true).open(path)).transpose()
}

fn bind_notify(uid: Option<u32>) -> io::Result<(String, NotifySocket)> {
    // Any user can list socket addresses, so the address must not reveal the incarnation's mark.
    let address = NotifySocket::address(&random::token()?);
    NotifySocket::bind(&address, uid).map(|socket| (address, socket))
}
