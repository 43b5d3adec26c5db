//! The keeper: one loop that sleeps until something happens, acts, records, and then reports.
//!
//! Handlers only change the record in memory. Each turn ends by saving it if it differs from the
//! disk and sending it if it differs from the last report, so no change can go untold.

mod daemon_connection;
mod ending;
mod listen_socket;
mod notify;
mod output;
mod pidfile;
mod ready_line;
mod restore;
mod spawn;
mod stop;
mod takeover;
mod terminal;

use std::fs;
use std::io::{self, IsTerminal};
use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use upkeep_os::fs::private_dir;
use upkeep_os::lock::Lock;
use upkeep_os::poll::{self, Interest};
use upkeep_os::process::{Process, Snapshot};
use upkeep_os::socket::LocalListener;
use upkeep_os::socket::LocalStream;
use upkeep_os::unix::hangup::HangupSignal;
use upkeep_os::unix::notify_socket::NotifySocket;
use upkeep_os::unix::reaper::Reaper;
use upkeep_store::projects::SavedRecord;

use crate::protocol::{BackupHandle, Incarnation, Report, Request};
use crate::record::{Record, RecordFile};
use crate::unix::fork_server::KeeperArgs;
use crate::unix::tree::{PollTimer, ProcessTree};
use crate::unix::watchdog::{DaemonContact, DaemonMonitor};
use crate::{LOCK, SOCKET};
use daemon_connection::DaemonConnection;
use output::Output;

/// Long enough for a crashed process to have been replaced, which deleting files would delay.
const SWEEP_DELAY: Duration = Duration::from_millis(50);

struct Keeper {
    dir: PathBuf,
    lock: Lock,
    /// Missing if it could not be made, as on a full disk.
    listener: Option<LocalListener>,
    link: Option<DaemonConnection>,
    file: RecordFile,
    record: Record,
    output: Output,
    reaper: Reaper,
    /// More children had ended than one turn reaps.
    reaping: bool,
    live: Option<Live>,
    held: Option<listen_socket::HeldSocket>,
    /// When to delete the named pipes that are no longer used.
    sweep_at: Option<Instant>,
    monitor: DaemonMonitor,
    /// Requests to make the folder's files again.
    hangups: Option<HangupSignal>,
    project: SavedRecord,
}

/// What is held, rather than recorded, of a live incarnation. Its timer ends with it.
struct Live {
    main: Main,
    tree: ProcessTree,
    notify: Option<NotifySocket>,
    hatch: Option<terminal::TerminalSocket>,
    pidfile: Option<pidfile::PidfileReader>,
    /// Who has had the request to end, if it was this keeper that delivered it.
    asked: Option<Vec<Snapshot>>,
    /// The PIDs of those that outlived the main process only because their stop signal was put off.
    not_leftovers: Vec<u32>,
    killing: Option<stop::Killing>,
    timer: Option<PollTimer>,
}

/// How the end of the main process will be noticed.
enum Main {
    Child,
    Watched(Process),
    Gone,
}

impl Live {
    fn new(main: Main, tree: ProcessTree, notify: Option<NotifySocket>) -> Self {
        Self {
            main,
            tree,
            notify,
            hatch: None,
            pidfile: None,
            asked: None,

            not_leftovers: Vec::new(),
            killing: None,
            timer: None,
        }
    }
}

enum Wake {
    Pipe(usize),
    Notify,
    Hatch,
    Process,
    Listener,
    Link,
    Room,
    Hangup,
}

/// Why the loop ends.
enum Leaving {
    Retired,
    /// Nothing is left to do, or another keeper would do it better.
    Quietly,
}

/// `handles` are the link, and the spares that are handed down.
pub(crate) fn main(order: &[u8], handles: Vec<OwnedFd>) {
    let mut handles = handles.into_iter();
    let Some(Ok(link)) = handles.next().map(LocalStream::from).map(DaemonConnection::new) else {
        return;
    };
    match Keeper::start(order, handles.collect()) {
        Ok(Some(mut keeper)) => {
            keeper.link = Some(link);
            let leaving = keeper.run();
            keeper.leave(leaving);
        }
        Ok(None) => link.close_with(&Report::Busy),
        Err(error) => link.close_with(&Report::Failed { reason: error.to_string() }),
    }
}

/// What the daemon holds of a live incarnation.
fn spares<'a>(
    output: &'a Output,
    notify: Option<&'a NotifySocket>,
) -> Vec<(BackupHandle, BorrowedFd<'a>)> {
    output.backups().chain(notify.map(|socket| (BackupHandle::Notify, socket.as_fd()))).collect()
}

impl Keeper {
    /// Gives `None` if the folder has a keeper.
    fn start(order: &[u8], spares: Vec<OwnedFd>) -> io::Result<Option<Self>> {
        let KeeperArgs { dir, hint } = serde_json::from_slice(order)?;
        let in_folder = |error| io::Error::other(format!("cannot use {}: {error}", dir.display()));
        private_dir().recursive(true).create(&dir).map_err(in_folder)?;
        let Some(lock) = Lock::try_acquire(dir.join(LOCK)).map_err(in_folder)? else {
            return Ok(None);
        };
        let file = RecordFile::open(&dir).map_err(in_folder)?;
        let listener = LocalListener::bind(dir.join(SOCKET)).ok();
        listener.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
        let (mut terminal, mut notify): (Vec<_>, Vec<_>) =
            spares.into_iter().partition(OwnedFd::is_terminal);
        let notify_spare = notify.pop().map(NotifySocket::from_backup);
        let record = takeover::load_record(&dir, hint, notify_spare.as_ref());
        let mark = record.recovery.as_ref().map(|traces| traces.mark.as_str());
        let reached =
            record.state.incarnation.as_ref().map(|it| it.log_end.unwrap_or(it.log_start));
        let output =
            Output::open(&dir, record.log, reached.unwrap_or_default(), mark, terminal.pop())
                .map_err(in_folder)?;
        let (reaper, link, live) = (Reaper::new()?, None, None);
        let mut keeper = Self {
            hangups: HangupSignal::catch().ok(),
            project: SavedRecord::read(&dir),
            dir,
            lock,
            listener,
            link,
            file,
            record,
            output,
            reaper,
            reaping: false,
            held: None,
            sweep_at: None,
            monitor: DaemonMonitor::new(),
            live,
        };
        keeper.take_over(notify_spare)?;
        keeper.open_terminal_socket();
        Ok(Some(keeper))
    }

    fn run(&mut self) -> Leaving {
        loop {
            self.publish();
            let is_idle = self.live.is_none() && self.output.is_finished() && self.held.is_none();
            self.monitor
                .update(self.link.as_ref().map_or(DaemonContact::Lost, DaemonConnection::contact));
            // With no listener it would only keep the next daemon from having a keeper.
            let is_done = is_idle && !self.monitor.is_first_check_pending();
            if self.link.is_none() && (is_done || self.listener.is_none()) {
                return Leaving::Quietly;
            }
            if self.sweep_at.take_if(|at| *at <= Instant::now()).is_some() {
                self.output.sweep();
            } else if self.output.needs_sweep() {
                self.sweep_at.get_or_insert_with(|| Instant::now() + SWEEP_DELAY);
            }
            let Ok(wakes) = self.wait() else { return Leaving::Quietly };
            if let ControlFlow::Break(leaving) = self.turn(wakes) {
                return leaving;
            }
        }
    }

    /// Pipes come first, since they are named by position and the other handlers add and remove
    /// them. The listener comes before the link, whose requests a newer link makes void.
    fn wait(&self) -> io::Result<Vec<Wake>> {
        let (live, link) = (self.live.as_ref(), self.link.as_ref());
        let pipes = self.output.open_pipes().map(|(n, pipe)| (Wake::Pipe(n), Interest::read(pipe)));
        let others = [
            live.and_then(|live| live.notify.as_ref()).map(|it| (Wake::Notify, Interest::read(it))),
            live.and_then(|live| live.hatch.as_ref()).map(|it| (Wake::Hatch, Interest::read(it))),
            Some((Wake::Process, Interest::read(&self.reaper))),
            live.and_then(|live| match &live.main {
                Main::Watched(process) => Some((Wake::Process, Interest::read(process))),
                Main::Child | Main::Gone => None,
            }),
            self.hangups.as_ref().map(|hangups| (Wake::Hangup, Interest::read(hangups))),
            self.listener.as_ref().map(|listener| (Wake::Listener, Interest::read(listener))),
            link.map(|link| (Wake::Link, Interest::read(link))),
            link.filter(|link| link.is_blocked()).map(|link| (Wake::Room, Interest::write(link))),
        ];
        let deadlines = [
            self.reaping.then(Instant::now),
            live.and_then(|live| live.timer).map(|timer| timer.due),
            self.output.drop_report_due(),
            self.output.expiry_due(),
            self.sweep_at,
            self.monitor.due(),
        ];
        poll::wait(pipes.chain(others.into_iter().flatten()), deadlines.into_iter().flatten().min())
    }

    fn turn(&mut self, wakes: Vec<Wake>) -> ControlFlow<Leaving> {
        for wake in wakes {
            match wake {
                Wake::Pipe(index) => self.output.pump(index),
                Wake::Notify => self.read_notifications(),
                Wake::Hatch => self.pass_terminal(),
                Wake::Process => self.observe(),
                Wake::Listener => self.accept(),
                Wake::Link => self.read_requests()?,
                Wake::Hangup => self.on_hangup(),
                Wake::Room => {}
            }
        }
        let now = Instant::now();
        if self.reaping {
            self.observe();
        }
        if self.live.as_ref().and_then(|live| live.timer).is_some_and(|timer| timer.due <= now) {
            self.look_again();
        }
        if self.output.drop_report_due().is_some_and(|due| due <= now) {
            self.count_losses();
        }
        if self.output.expiry_due().is_some_and(|due| due <= now) {
            self.output.expire();
        }
        self.output.forget_finished();
        ControlFlow::Continue(())
    }

    fn note_ready_line(&mut self) {
        if self.output.take_ready_line() {
            let lines = self.record.state.incarnation.iter_mut().flat_map(|it| &mut it.ready_line);
            lines.for_each(|line| line.is_found = true);
        }
    }

    fn accept(&mut self) {
        if let Some(Ok(stream)) = self.listener.as_ref().map(LocalListener::accept)
            && stream.peer_is_owner()
            && let Ok(link) = DaemonConnection::new(stream)
        {
            self.follow_folder();
            self.link = Some(link);
            // Its greeting must come before the answer to anything that it has asked already.
            self.publish();
        }
    }

    fn read_requests(&mut self) -> ControlFlow<Leaving> {
        self.link.take_if(|link| !link.fill());
        while let Some(request) = self.link.as_mut().and_then(DaemonConnection::next_request) {
            self.obey(request)?;
        }
        ControlFlow::Continue(())
    }

    fn obey(&mut self, request: Request) -> ControlFlow<Leaving> {
        if !matches!(request, Request::Ack) {
            self.observe();
        }
        let live = self.live.as_ref().and(self.incarnation()).map(|it| it.number);
        let is_live = |number| live == Some(number);
        match request {
            Request::Spawn(spawn) => {
                self.restore_missing_files();
                self.spawn(*spawn);
                self.link.iter_mut().for_each(DaemonConnection::queue_state);
            }
            Request::Terminate { incarnation, signal, main_only } if is_live(incarnation) => {
                self.ask(signal, main_only);
            }
            Request::Signal { incarnation, signal } if is_live(incarnation) => {
                self.signal_main(signal)
            }
            Request::Kill { incarnation, main_only } if is_live(incarnation) => {
                self.kill(main_only)
            }
            Request::Release { incarnation } if is_live(incarnation) => self.release()?,
            Request::Terminate { .. }
            | Request::Signal { .. }
            | Request::Kill { .. }
            | Request::Release { .. } => {}
            Request::AwaitOutput { past } => {
                self.link.iter_mut().for_each(|link| link.await_output(past))
            }
            Request::HoldSocket { address, tracks_activity: is_gauged } => {
                self.hold(address, is_gauged)
            }
            Request::QueryActivity => self.report_use(),
            Request::Retire if live.is_some() => {
                self.link.iter_mut().for_each(DaemonConnection::queue_state)
            }
            Request::Retire => self.retire()?,
            Request::Ack => self.link.iter_mut().for_each(DaemonConnection::count_ack),
            Request::Unknown => self.link.iter_mut().for_each(DaemonConnection::refuse_unknown),
        }
        ControlFlow::Continue(())
    }

    fn retire(&mut self) -> ControlFlow<Leaving> {
        self.held = None;
        self.record.clear();
        self.save();
        self.output.drain();
        if self.output.is_finished() {
            return ControlFlow::Break(Leaving::Retired);
        }
        // Spared processes still write, and a log has one writer. So keep the lock, and keep
        // listening in case the instance is wanted again.
        if let Some(link) = self.link.take() {
            link.close_with(&Report::Retired);
        }
        ControlFlow::Continue(())
    }

    /// Unlocks before the link ends, so that the daemon can have a new keeper at once.
    fn leave(mut self, leaving: Leaving) {
        self.output.remove_unused(0);
        if self.owns_folder() {
            let _ = fs::remove_file(self.dir.join(SOCKET));
        }
        drop((self.listener, self.lock));
        if let (Leaving::Retired, Some(link)) = (leaving, self.link) {
            link.close_with(&Report::Retired);
        }
    }

    fn incarnation(&self) -> Option<&Incarnation> {
        self.record.state.incarnation.as_ref()
    }

    /// A write that fails is tried again each turn; meanwhile reports still tell the truth.
    fn save(&mut self) {
        let _ = self.file.save(&self.record);
    }

    fn publish(&mut self) {
        self.note_ready_line();
        self.save();
        let notify = self.live.as_ref().and_then(|live| live.notify.as_ref());
        let spares = spares(&self.output, notify);
        let (state, held) = (&self.record.state, self.held.as_ref());
        self.link.take_if(|link| link.flush(state, &spares, &self.output, held).is_err());
    }
}
