//! The keeper's end of its link. It never waits for the daemon: it remembers what is owed, and
//! words each report only when there is room for it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use upkeep_ipc::Connection;
use upkeep_os::{handle::AsHandle, socket::LocalStream};
use upkeep_store::log::Position;

use super::{listen_socket::HeldSocket, output::Output};
use crate::protocol::MAX_MESSAGE;
use crate::protocol::{BackupHandle, KeeperState, Report, Request, VERSION};
use crate::unix::watchdog::DaemonContact;

pub(super) struct DaemonConnection {
    connection: Connection,
    /// The rest of a report that did not fit.
    unsent: Vec<u8>,
    is_blocked: bool,
    sent: Sent,
    awaited: Option<Position>,
    activity: Option<bool>,
    refusal: Option<String>,
    /// How many states have been sent, and how many acknowledged. Both wrap around.
    reports: u32,
    acks: u32,
}

/// What the daemon has been sent on this link.
#[derive(Default)]
struct Sent {
    pid: Option<u32>,
    state: Option<KeeperState>,
    backups_of: Option<u64>,
}

impl DaemonConnection {
    pub fn new(stream: LocalStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            connection: Connection::new(stream, MAX_MESSAGE),
            unsent: Vec::new(),
            is_blocked: false,
            sent: Sent::default(),
            awaited: None,
            activity: None,
            refusal: None,
            reports: 0,
            acks: 0,
        })
    }

    /// Reads what has arrived, and says whether the link is still open.
    pub fn fill(&mut self) -> bool {
        self.connection.read_available().err().is_none_or(|error| error.would_block())
    }

    pub fn next_request(&mut self) -> Option<Request> {
        loop {
            match self.connection.next_buffered() {
                Ok(request) => return request,
                Err(error) => self.refusal = Some(error.to_string()),
            }
        }
    }

    /// The handle that came with the last request.
    pub fn take_handle(&mut self) -> Option<OwnedFd> {
        self.connection.take_handles(1).pop()
    }

    pub fn queue_activity(&mut self, is_used: bool) {
        self.activity = Some(is_used || self.activity == Some(true));
    }

    pub fn refuse_unknown(&mut self) {
        self.refusal = Some(format!("a keeper of version {VERSION} does not know this request"));
    }

    /// Has the state sent again, even if it has not changed.
    pub fn queue_state(&mut self) {
        self.sent.state = None;
    }

    pub fn await_output(&mut self, past: Position) {
        self.awaited = Some(past);
    }

    pub fn count_ack(&mut self) {
        if self.acks != self.reports {
            self.acks = self.acks.wrapping_add(1);
        }
    }

    pub fn contact(&self) -> DaemonContact {
        if self.acks == self.reports {
            DaemonContact::Current
        } else {
            DaemonContact::Behind(self.acks)
        }
    }

    /// Whether something is owed that did not fit.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Sends all that is owed, or as much as fits. An error means that the link is dead.
    pub fn flush(
        &mut self,
        state: &KeeperState,
        spares: &[(BackupHandle, BorrowedFd<'_>)],
        output: &Output,
        held: Option<&HeldSocket>,
    ) -> io::Result<()> {
        let sent = self.send_queued(state, spares, output, held);
        self.is_blocked = sent.is_err();
        sent.or_else(
            |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) },
        )
    }

    fn send_queued(
        &mut self,
        state: &KeeperState,
        spares: &[(BackupHandle, BorrowedFd<'_>)],
        output: &Output,
        held: Option<&HeldSocket>,
    ) -> io::Result<()> {
        self.send_rest()?;
        self.send_state(state, held)?;
        match state.incarnation.as_ref().filter(|it| it.phase.is_alive()) {
            Some(live) => self.send_backups(live.number, spares)?,
            None => self.sent.backups_of = None,
        }
        if let Some(past) = self.awaited
            && let position = output.position()
            && (position.out > past.out || position.err > past.err)
        {
            self.start_send(&Report::Output { position }, &[])?;
            self.awaited = None;
        }
        if let Some(is_used) = self.activity {
            self.start_send(&Report::Activity { is_used }, &[])?;
            self.activity = None;
        }
        if let Some(reason) = self.refusal.clone() {
            self.start_send(&Report::Refused { reason }, &[])?;
            self.refusal = None;
        }
        self.send_rest()
    }

    fn send_state(&mut self, state: &KeeperState, held: Option<&HeldSocket>) -> io::Result<()> {
        let pid = std::process::id();
        let held = held.filter(|_| self.sent.pid != Some(pid));
        let report = if self.sent.pid != Some(pid) {
            let holds = held.map(|held| held.address.clone());
            Report::Hello { version: VERSION, pid, state: state.clone(), holds }
        } else if self.sent.state.as_ref() != Some(state) {
            Report::State { state: state.clone() }
        } else {
            return Ok(());
        };
        self.start_send(&report, held.map(|held| held.socket.as_fd()).as_slice())?;
        (self.sent.pid, self.sent.state) = (Some(pid), Some(state.clone()));
        self.reports = self.reports.wrapping_add(1);
        Ok(())
    }

    /// Does nothing if that incarnation's have been sent.
    pub fn send_backups(
        &mut self,
        incarnation: u64,
        spares: &[(BackupHandle, BorrowedFd<'_>)],
    ) -> io::Result<()> {
        if self.sent.backups_of == Some(incarnation) {
            return Ok(());
        }
        let (kinds, handles): (Vec<_>, Vec<_>) = spares.iter().copied().unzip();
        match self.start_send(&Report::BackupHandles { incarnation, handles: kinds }, &handles) {
            // A user may have only so many handles in flight. The link matters more than they do.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                self.start_send(&Report::BackupHandles { incarnation, handles: Vec::new() }, &[])?;
            }
            begun => begun?,
        }
        self.sent.backups_of = Some(incarnation);
        Ok(())
    }

    /// On success the report's first byte is sent, with its handles, and the rest will follow.
    fn start_send(&mut self, report: &Report, handles: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_rest()?;
        let line = upkeep_ipc::encode(report, MAX_MESSAGE)?;
        let sent = self.connection.stream().send(&line, handles)?;
        self.unsent = line[sent..].to_vec();
        Ok(())
    }

    fn send_rest(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let sent = self.connection.stream().send(&self.unsent, &[])?;
            self.unsent.drain(..sent);
        }
        Ok(())
    }

    /// Sends a last report if it fits. If not, the daemon still sees the link end.
    pub fn close_with(mut self, report: &Report) {
        let _ = self.start_send(report, &[]).and_then(|()| self.send_rest());
    }
}

impl AsFd for DaemonConnection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.connection.as_handle()
    }
}
