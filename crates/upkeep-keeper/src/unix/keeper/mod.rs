//! The event loop of a keeper: the parent process of one service or task, which outlives the
//! daemon. An incarnation is one launch of its program, and the record is the keeper's saved state.
//!
//! Handlers change the record only in memory. Each iteration then saves the record if it differs
//! from the file, and sends it if it differs from the last report, so no change can go unreported.
//!
//! Backups are copies of the program's pipes and sockets, which the daemon holds in case the keeper
//! dies. The `monitor` starts the watchdog, which replaces a crashed or hung daemon.

mod daemon_connection;
mod folder;
mod live;
mod output;
mod ready_line;
mod record_file;
mod spawn;
mod takeover;

use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use daemon_connection::{DaemonConnection, HeldSocket};
use folder::InstanceFolder;
use live::LiveIncarnation;
use output::Output;
use record_file::RecordFile;
use serde::{Deserialize, Serialize};
use spawn::Spawner;
use upkeep_core::SecretValues;
use upkeep_os::handle::AsHandle;
use upkeep_os::poll::{self, Interest};
use upkeep_os::process::Exit;
use upkeep_os::signal::Signal;
use upkeep_os::unix::notify_socket::NotifySocket;
use upkeep_os::unix::reaper::{Children, Reaper};
use upkeep_os::unix::{SignalEvents, fork, socket_activity};

use super::watchdog::{DaemonContact, DaemonMonitor};
use crate::protocol::{Phase, RecoveryHint, Report, Request, Spawn};

/// Long enough for a crashed process to have been replaced, which deleting files would delay.
const SWEEP_DELAY: Duration = Duration::from_millis(50);

/// What the fork server passes to a new keeper, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct KeeperArgs {
    #[serde(with = "upkeep_os::os_str")]
    pub dir: PathBuf,
    pub hint: Option<RecoveryHint>,
}

struct Keeper {
    folder: InstanceFolder,
    record: RecordFile,
    output: Output,
    daemon: Option<DaemonConnection>,
    monitor: DaemonMonitor,
    live: Option<LiveIncarnation>,
    /// A listening socket that stays open for the service from one incarnation to the next.
    held_socket: Option<HeldSocket>,
    /// The secrets of the last launch, which are in no file. Each new daemon is given them.
    secrets: SecretValues,
    reaper: Reaper,
    /// More children had exited than one iteration reaps.
    has_more_to_reap: bool,
    /// When to delete the named pipes that are no longer used.
    sweep_at: Option<Instant>,
    /// HUP asks the keeper to recreate the files of its folder.
    hangup: Option<SignalEvents>,
}

enum Wake {
    Pipe(usize),
    Notify,
    Terminal,
    Process,
    Hangup,
    Listener,
    DaemonReadable,
    DaemonWritable,
}

enum ExitReason {
    Retired,
    /// Nothing is left to do, or this keeper cannot continue and a new keeper should take over.
    NotNeeded,
}

/// Runs a keeper. `fds` are its connection to the daemon, and then the last keeper's backups.
pub(super) fn main(args: &[u8], fds: Vec<OwnedFd>) {
    let mut fds = fds.into_iter();
    let Some(Ok(daemon)) = fds.next().map(|fd| DaemonConnection::new(fd.into())) else { return };
    match Keeper::start(args, fds.collect()) {
        Ok(Some(mut keeper)) => {
            keeper.daemon = Some(daemon);
            let reason = keeper.run();
            keeper.exit(reason);
        }
        Ok(None) => daemon.close_with(&Report::Busy),
        Err(error) => daemon.close_with(&Report::Failed { reason: error.to_string() }),
    }
}

impl Keeper {
    /// Returns `None` if the folder already has a keeper.
    fn start(args: &[u8], backups: Vec<OwnedFd>) -> io::Result<Option<Self>> {
        let KeeperArgs { dir, hint } = serde_json::from_slice(args)?;
        let in_folder = |error| io::Error::other(format!("cannot use {}: {error}", dir.display()));
        let Some(mut folder) = InstanceFolder::lock(&dir).map_err(in_folder)? else {
            return Ok(None);
        };
        let mut record = RecordFile::open(&dir).map_err(in_folder)?;
        // On a full disk there may be no socket. The keeper still works until its daemon exits.
        let _ = folder.listen();

        let (mut terminal, mut notify): (Vec<_>, Vec<_>) =
            backups.into_iter().partition(OwnedFd::is_terminal);
        let notify = notify.pop().map(NotifySocket::from_backup);
        record.data = takeover::load_record(&dir, hint, notify.as_ref());
        // The token in the names of the running incarnation's pipes.
        let mark = record.data.recovery.as_ref().map(|recovery| recovery.mark.as_str());
        let log_end = record.incarnation().map(|last| last.log_end.unwrap_or(last.log_start));
        let output =
            Output::open(&dir, record.data.log, log_end.unwrap_or_default(), mark, terminal.pop())
                .map_err(in_folder)?;

        let mut keeper = Self {
            reaper: Reaper::new()?,
            hangup: SignalEvents::new(Signal::HUP).ok(),
            live: takeover::take_over(&mut record, notify)?,
            folder,
            record,
            output,
            daemon: None,
            monitor: DaemonMonitor::default(),
            held_socket: None,
            secrets: SecretValues::default(),
            has_more_to_reap: false,
            sweep_at: None,
        };
        if keeper.live.is_some() {
            keeper.observe();
            keeper.open_terminal_socket();
        }
        Ok(Some(keeper))
    }

    fn run(&mut self) -> ExitReason {
        loop {
            self.publish();
            let contact = self.daemon.as_ref().map(DaemonConnection::contact);
            self.monitor.update(contact.unwrap_or(DaemonContact::Lost));
            let is_idle = self.live.is_none()
                && self.output.is_finished()
                && self.held_socket.is_none()
                && !self.monitor.is_first_check_pending();
            // Without a listener, this keeper's lock would only block a reachable keeper.
            if self.daemon.is_none() && (is_idle || self.folder.listener.is_none()) {
                return ExitReason::NotNeeded;
            }
            if self.sweep_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.output.remove_unused(self.output.unused_to_keep());
            } else if self.output.needs_sweep() {
                self.sweep_at.get_or_insert_with(|| Instant::now() + SWEEP_DELAY);
            }
            let Ok(wakes) = self.wait() else { return ExitReason::NotNeeded };
            if let ControlFlow::Break(reason) = self.handle_wakes(wakes) {
                return reason;
            }
        }
    }

    /// The order matters. Pipes come first, because they are named by index and other handlers add
    /// and remove them. The listener comes before the daemon, because a new connection cancels
    /// the requests that wait on the old one.
    fn wait(&self) -> io::Result<Vec<Wake>> {
        let (live, daemon) = (self.live.as_ref(), self.daemon.as_ref());
        let pipes = self.output.open_pipes();
        let pipes = pipes.map(|(index, pipe)| (Wake::Pipe(index), Interest::read(pipe)));
        let others = [
            (Wake::Notify, live.and_then(|live| live.notify.as_ref()).map(Interest::read)),
            (Wake::Terminal, live.and_then(|live| live.terminal.as_ref()).map(Interest::read)),
            (Wake::Process, Some(Interest::read(&self.reaper))),
            (Wake::Process, live.and_then(|live| live.processes.watched()).map(Interest::read)),
            (Wake::Hangup, self.hangup.as_ref().map(Interest::read)),
            (Wake::Listener, self.folder.listener.as_ref().map(Interest::read)),
            (Wake::DaemonReadable, daemon.map(Interest::read)),
            (Wake::DaemonWritable, daemon.filter(|daemon| daemon.is_blocked).map(Interest::write)),
        ];
        let others = others.into_iter().filter_map(|(wake, interest)| Some((wake, interest?)));
        let deadlines = [
            self.has_more_to_reap.then(Instant::now),
            live.and_then(LiveIncarnation::poll_due),
            self.output.drop_report_due(),
            self.output.expiry_due(),
            self.sweep_at,
            self.monitor.due,
        ];
        poll::wait(pipes.chain(others), deadlines.into_iter().flatten().min())
    }

    fn handle_wakes(&mut self, wakes: Vec<Wake>) -> ControlFlow<ExitReason> {
        for wake in wakes {
            match (wake, &mut self.live) {
                (Wake::Pipe(index), _) => _ = self.output.pump(index),
                (Wake::Notify, Some(live)) => live.read_notifications(&mut self.record),
                (Wake::Terminal, Some(LiveIncarnation { terminal: Some(socket), .. })) => {
                    socket.serve(self.output.terminal())
                }
                (Wake::Process, _) => self.observe(),
                (Wake::Hangup, _) => {
                    self.hangup.iter().for_each(SignalEvents::clear);
                    self.restore_files();
                }
                (Wake::Listener, _) => self.accept(),
                (Wake::DaemonReadable, _) => self.read_requests()?,
                (Wake::Notify | Wake::Terminal | Wake::DaemonWritable, _) => {}
            }
        }
        let now = Instant::now();
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now);
        if self.has_more_to_reap {
            self.observe();
        }
        if let Some(live) = self.live.as_mut().filter(|live| is_due(live.poll_due())) {
            live.on_poll_timer(&mut self.record);
            self.observe();
        }
        if is_due(self.output.drop_report_due()) {
            self.record.count_dropped(&mut self.output);
        }
        if is_due(self.output.expiry_due()) {
            self.output.expire();
        }
        self.output.forget_finished();
        ControlFlow::Continue(())
    }

    fn publish(&mut self) {
        if self.output.take_ready_line() {
            let line =
                self.record.incarnation_mut().and_then(|current| current.ready_line.as_mut());
            line.into_iter().for_each(|line| line.is_found = true);
        }
        self.record.save();
        let backups = self.output.backups(self.live.as_ref().and_then(|live| live.notify.as_ref()));
        let (state, held) = (&self.record.data.state, self.held_socket.as_ref());
        let log_end = self.output.position();
        let secrets = &self.secrets;
        self.daemon
            .take_if(|daemon| daemon.flush(state, &backups, log_end, held, secrets).is_err());
    }

    /// Reaps children, and brings the incarnation's phase up to date.
    fn observe(&mut self) {
        let children = self.reaper.reap_exited(|pid, exit| {
            if let Some(live) = &mut self.live {
                live.on_child_exit(pid, exit, &mut self.record, &mut self.output);
            }
        });
        self.has_more_to_reap = matches!(children, Children::Exited(..));
        if let Some(live) = &mut self.live
            && let Some(exit) = live.observe(children, &mut self.record, &mut self.output)
        {
            self.end_incarnation(exit);
        }
    }

    fn end_incarnation(&mut self, exit: Exit) {
        (self.live, self.record.data.recovery) = (None, None);
        self.output.end_incarnation();
        self.record.set_phase(Phase::Ended { exit }, &mut self.output);
        self.record.set_awaits_pidfile(false);
    }

    fn accept(&mut self) {
        let Some(Ok(daemon)) = self.folder.accept().map(DaemonConnection::new) else { return };
        // This daemon may have found the socket in a home that was moved.
        if self.folder.follow_move() {
            self.output.move_to(&self.folder.path);
        }
        // A backup that was unpacked over the home leaves an older record.
        if self.folder.is_ours() {
            let _ = self.record.rewrite(&self.folder.path);
        }
        self.daemon = Some(daemon);
        // The hello must come before the reply to any request that is already waiting.
        self.publish();
    }

    fn read_requests(&mut self) -> ControlFlow<ExitReason> {
        self.daemon.take_if(|daemon| !daemon.read_available());
        while let Some(request) = self.daemon.as_mut().and_then(DaemonConnection::next_request) {
            self.handle(request)?;
        }
        ControlFlow::Continue(())
    }

    fn handle(&mut self, request: Request) -> ControlFlow<ExitReason> {
        if !matches!(request, Request::Ack) {
            self.observe();
        }
        let current = self.record.incarnation().map(|current| current.number);
        let is_current = |incarnation: u64| current == Some(incarnation);
        let Some(daemon) = &mut self.daemon else { return ControlFlow::Continue(()) };
        match (request, &mut self.live) {
            (Request::Spawn(spawn), _) => {
                daemon.queue_state();
                self.spawn(*spawn);
            }
            (Request::Terminate { incarnation, signal, main_only }, Some(live))
                if is_current(incarnation) =>
            {
                live.stopper.terminate(signal, main_only, &mut live.processes, &mut self.record);
            }
            (Request::Kill { incarnation, main_only }, Some(live)) if is_current(incarnation) => {
                live.kill(main_only, &mut self.record);
            }
            (Request::Release { incarnation }, Some(_)) if is_current(incarnation) => {
                self.release()?
            }
            (Request::Terminate { .. } | Request::Kill { .. } | Request::Release { .. }, _) => {}
            (Request::AwaitOutput { past }, _) => daemon.await_output(past),
            (Request::HoldSocket { address, tracks_activity }, _) => {
                self.held_socket = address.and_then(|address| daemon.take_socket(address));
                if let Some(held) = self.held_socket.as_ref().filter(|_| tracks_activity) {
                    // If this fails, only the connections that are open at a query count.
                    let _ = socket_activity::track_connections(&held.socket);
                }
            }
            (Request::QueryActivity, _) => {
                // Without a socket there is no telling, and a service in use must not be stopped.
                let socket = self.held_socket.as_ref().map(|held| &held.socket);
                daemon.queue_activity(socket.is_none_or(socket_activity::take_activity));
            }
            (Request::Retire, Some(_)) => daemon.queue_state(),
            (Request::Retire, None) => self.retire()?,
            (Request::Ack, _) => daemon.count_ack(),
            (Request::Unknown, _) => daemon.refuse_unknown(),
        }
        ControlFlow::Continue(())
    }

    fn spawn(&mut self, mut spawn: Spawn) {
        // The new process must be on a record that others can read.
        if self.folder.has_lost_files() {
            self.restore_files();
        }
        let last = self.record.incarnation();
        if last.is_some_and(|last| last.phase.is_alive() || last.number >= spawn.incarnation) {
            return;
        }
        self.secrets = std::mem::take(&mut spawn.secrets);
        let spawner = Spawner {
            record: &mut self.record,
            output: &mut self.output,
            daemon: self.daemon.as_mut(),
            lock: self.folder.lock.as_handle(),
            listener: self.held_socket.as_ref().map(|held| held.socket.as_fd()),
        };
        self.live = spawner.spawn(spawn);
        self.open_terminal_socket();
    }

    /// Ends the incarnation, and leaves running the processes that outlived its main process.
    fn release(&mut self) -> ControlFlow<ExitReason> {
        let Some(exit) = self.record.lingering_exit() else { return ControlFlow::Continue(()) };
        self.end_incarnation(exit);
        self.record.save();
        // If the keeper stayed the parent of the released processes, it could not tell their
        // orphans from those of the next incarnation.
        if self.reaper.peek() != Children::None && fork::disown_children().is_err() {
            return ControlFlow::Break(ExitReason::NotNeeded);
        }
        ControlFlow::Continue(())
    }

    /// Clears the record and exits, because the daemon has no more use for this keeper.
    fn retire(&mut self) -> ControlFlow<ExitReason> {
        (self.held_socket, self.secrets) = (None, SecretValues::default());
        self.record.data.clear();
        self.record.save();
        self.output.drain();
        if self.output.is_finished() {
            return ControlFlow::Break(ExitReason::Retired);
        }
        // Released processes are still writing, and a log has only one writer. So the keeper keeps
        // the lock, and keeps listening in case the service is started again.
        if let Some(daemon) = self.daemon.take() {
            daemon.close_with(&Report::Retired);
        }
        ControlFlow::Continue(())
    }

    /// Recreates the folder's files, unless another keeper has the folder now.
    fn restore_files(&mut self) {
        if self.folder.reclaim().unwrap_or(false)
            && self.record.rewrite(&self.folder.path).is_ok()
            && self.folder.listen().is_ok()
        {
            self.open_terminal_socket();
        }
    }

    fn open_terminal_socket(&mut self) {
        if let Some(live) = self.live.as_mut().filter(|_| self.output.terminal().is_some()) {
            live.open_terminal_socket(&self.folder.path);
        }
    }

    /// Unlocks before closing the connection, so that the daemon can start a new keeper at once.
    fn exit(mut self, reason: ExitReason) {
        self.output.remove_unused(0);
        self.folder.unlock();
        if let (ExitReason::Retired, Some(daemon)) = (reason, self.daemon) {
            daemon.close_with(&Report::Retired);
        }
    }
}
