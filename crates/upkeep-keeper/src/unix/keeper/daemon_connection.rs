//! The end of the daemon's connection in a keeper, the parent process of one service. Besides its
//! state, a keeper sends backups: copies of the output pipes of its incarnation (the current launch
//! of the service), which the daemon holds open in case the keeper dies.
//!
//! A keeper never waits for the daemon. It remembers which reports are due, and builds each one
//! only when the socket has room, so a frozen daemon costs a bounded amount of memory.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use upkeep_core::{LogOffsets, SecretValues};
use upkeep_ipc::Connection;
use upkeep_os::socket::LocalStream;

use crate::protocol::{
    BackupHandle, Capability, KeeperState, MAX_MESSAGE, Report, Request, VERSION,
};
use crate::unix::watchdog::DaemonContact;

/// A socket that the keeper keeps open for its service, from one incarnation to the next.
pub(super) struct HeldSocket {
    pub address: String,
    pub socket: OwnedFd,
}

pub(super) struct DaemonConnection {
    connection: Connection,
    /// The rest of a report that did not fit in the socket.
    unsent: Vec<u8>,
    /// Whether the last flush stopped because the socket was full.
    pub is_blocked: bool,
    sent: Sent,
    queued: Queued,
    /// How many states have been sent, and how many acknowledged. Both wrap around.
    reports: u32,
    acks: u32,
}

/// What the daemon has been told on this connection.
#[derive(Default)]
struct Sent {
    pid: Option<u32>,
    state: Option<KeeperState>,
    /// The incarnation whose backup handles were sent.
    backups_of: Option<u64>,
}

#[derive(Default)]
struct Queued {
    /// Sent once the log has grown past this position.
    output: Option<LogOffsets>,
    activity: Option<bool>,
    refusal: Option<String>,
}

impl DaemonConnection {
    pub fn new(stream: LocalStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let connection = Connection::new(stream, MAX_MESSAGE);
        let (unsent, sent, queued) = Default::default();
        Ok(Self { connection, unsent, is_blocked: false, sent, queued, reports: 0, acks: 0 })
    }

    /// Reads what has arrived, and returns whether the connection is still open.
    pub fn read_available(&mut self) -> bool {
        self.connection.read_available().err().is_none_or(|error| error.would_block())
    }

    pub fn next_request(&mut self) -> Option<Request> {
        loop {
            match self.connection.next_buffered() {
                Ok(request) => return request,
                Err(error) => self.queued.refusal = Some(error.to_string()),
            }
        }
    }

    /// Takes the socket that came with the last request.
    pub fn take_socket(&mut self, address: String) -> Option<HeldSocket> {
        Some(HeldSocket { address, socket: self.connection.take_handles(1).pop()? })
    }

    /// Answers whether the held socket was used. A use that is still unsent is not forgotten.
    pub fn queue_activity(&mut self, is_used: bool) {
        self.queued.activity = Some(is_used || self.queued.activity == Some(true));
    }

    pub fn refuse_unknown(&mut self) {
        self.queued.refusal =
            Some(format!("a keeper of version {VERSION} does not know this request"));
    }

    /// Makes the next flush send the state, even if that has not changed.
    pub fn queue_state(&mut self) {
        self.sent.state = None;
    }

    pub fn await_output(&mut self, past: LogOffsets) {
        self.queued.output = Some(past);
    }

    pub fn count_ack(&mut self) {
        if self.acks != self.reports {
            self.acks = self.acks.wrapping_add(1);
        }
    }

    pub fn contact(&self) -> DaemonContact {
        let is_behind = self.acks != self.reports;
        if is_behind { DaemonContact::Behind(self.acks) } else { DaemonContact::Current }
    }

    /// Sends as many of the due reports as fit. An error means that the connection is dead.
    pub fn flush(
        &mut self,
        state: &KeeperState,
        backups: &[(BackupHandle, BorrowedFd<'_>)],
        log_end: LogOffsets,
        held: Option<&HeldSocket>,
        secrets: &SecretValues,
    ) -> io::Result<()> {
        let mut send_all = || {
            self.send_rest()?;
            self.send_state(state, held, secrets)?;
            match state.incarnation.as_ref().filter(|current| current.phase.is_alive()) {
                Some(live) => self.send_backups(live.number, backups)?,
                None => self.sent.backups_of = None,
            }
            self.send_replies(log_end)
        };
        let sent = send_all();
        self.is_blocked = sent.is_err();
        match sent {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            sent => sent,
        }
    }

    fn send_replies(&mut self, position: LogOffsets) -> io::Result<()> {
        let has_grown = |past: LogOffsets| position.out > past.out || position.err > past.err;
        if self.queued.output.is_some_and(has_grown) {
            self.start_send(&Report::Output { position }, &[])?;
            self.queued.output = None;
        }
        if let Some(is_used) = self.queued.activity {
            self.start_send(&Report::Activity { is_used }, &[])?;
            self.queued.activity = None;
        }
        if let Some(reason) = self.queued.refusal.clone() {
            self.start_send(&Report::Refused { reason }, &[])?;
            self.queued.refusal = None;
        }
        self.send_rest()
    }

    /// Sends a hello on a new connection or from a new process, and otherwise a changed state.
    fn send_state(
        &mut self,
        state: &KeeperState,
        held: Option<&HeldSocket>,
        secrets: &SecretValues,
    ) -> io::Result<()> {
        let pid = std::process::id();
        if self.sent.pid != Some(pid) {
            let hello = Report::Hello {
                version: VERSION,
                pid,
                state: state.clone(),
                holds: held.map(|held| held.address.clone()),
                capabilities: Some(Capability::ALL.into()),
                secrets: secrets.clone(),
            };
            self.start_send(&hello, held.map(|held| held.socket.as_fd()).as_slice())?;
        } else if self.sent.state.as_ref() != Some(state) {
            self.start_send(&Report::State { state: state.clone() }, &[])?;
        } else {
            return Ok(());
        }
        (self.sent.pid, self.sent.state) = (Some(pid), Some(state.clone()));
        self.reports = self.reports.wrapping_add(1);
        Ok(())
    }

    pub fn send_backups(
        &mut self,
        incarnation: u64,
        backups: &[(BackupHandle, BorrowedFd<'_>)],
    ) -> io::Result<()> {
        if self.sent.backups_of == Some(incarnation) {
            return Ok(());
        }
        let (kinds, fds): (Vec<_>, Vec<_>) = backups.iter().copied().unzip();
        match self.start_send(&Report::BackupHandles { incarnation, handles: kinds }, &fds) {
            // The OS limits a user's descriptors in flight. Better no backups than no connection.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                self.start_send(&Report::BackupHandles { incarnation, handles: Vec::new() }, &[])?;
            }
            started => started?,
        }
        self.sent.backups_of = Some(incarnation);
        Ok(())
    }

    /// On success the report's first byte has been sent, with `fds`, and the rest is in `unsent`.
    fn start_send(&mut self, report: &Report, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_rest()?;
        let line = upkeep_ipc::encode(report, MAX_MESSAGE)?;
        let sent = self.connection.stream().send(&line, fds)?;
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

    /// Sends a last report if it fits. Otherwise the daemon only sees the connection close.
    pub fn close_with(mut self, report: &Report) {
        let _ = self.start_send(report, &[]).and_then(|()| self.send_rest());
    }
}

upkeep_os::delegate_handle!(DaemonConnection, connection);
