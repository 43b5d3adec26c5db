//! The keeper's end of its link. It never waits for the daemon: it remembers what is owed, and
//! words each report only when there is room for it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use upkeep_os::socket;
use upkeep_store::log::Position;

use super::{holding::Held, output::Output};
use crate::frame::{self, Inbox};
use crate::protocol::{Report, Request, Spare, State, VERSION};
use crate::unix::watchdog::Contact;

pub(super) struct Link {
    stream: UnixStream,
    inbox: Inbox,
    /// The rest of a report that did not fit.
    unsent: Vec<u8>,
    is_blocked: bool,
    told: Told,
    awaited: Option<Position>,
    usage: Option<bool>,
    refusal: Option<String>,
    /// How many states have been sent, and how many acknowledged. Both wrap around.
    reports: u32,
    acks: u32,
}

/// What the daemon has been sent on this link.
#[derive(Default)]
struct Told {
    pid: Option<u32>,
    state: Option<State>,
    spares_of: Option<u64>,
}

impl Link {
    pub fn new(stream: UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            inbox: Inbox::default(),
            unsent: Vec::new(),
            is_blocked: false,
            told: Told::default(),
            awaited: None,
            usage: None,
            refusal: None,
            reports: 0,
            acks: 0,
        })
    }

    /// Reads what has arrived, and says whether the link is still open.
    pub fn fill(&mut self) -> bool {
        self.inbox
            .fill(&self.stream)
            .map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |bytes| bytes > 0)
    }

    pub fn next_request(&mut self) -> Option<Request> {
        loop {
            match self.inbox.pop() {
                Ok(request) => return request,
                Err(error) => self.refusal = Some(error.to_string()),
            }
        }
    }

    /// The handle that came with the last request.
    pub fn take_handle(&mut self) -> Option<OwnedFd> {
        self.inbox.take_handles(1).pop()
    }

    pub fn owe_use(&mut self, is_used: bool) {
        self.usage = Some(is_used || self.usage == Some(true));
    }

    pub fn refuse_unknown(&mut self) {
        self.refusal = Some(format!("a keeper of version {VERSION} does not know this request"));
    }

    /// Has the state sent again, even if it has not changed.
    pub fn owe_state(&mut self) {
        self.told.state = None;
    }

    pub fn await_output(&mut self, past: Position) {
        self.awaited = Some(past);
    }

    pub fn count_ack(&mut self) {
        if self.acks != self.reports {
            self.acks = self.acks.wrapping_add(1);
        }
    }

    pub fn contact(&self) -> Contact {
        if self.acks == self.reports { Contact::Current } else { Contact::Behind(self.acks) }
    }

    /// Whether something is owed that did not fit.
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Sends all that is owed, or as much as fits. An error means that the link is dead.
    pub fn flush(
        &mut self,
        state: &State,
        spares: &[(Spare, BorrowedFd<'_>)],
        output: &Output,
        held: Option<&Held>,
    ) -> io::Result<()> {
        let sent = self.send_owed(state, spares, output, held);
        self.is_blocked = sent.is_err();
        sent.or_else(
            |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(()) } else { Err(error) },
        )
    }

    fn send_owed(
        &mut self,
        state: &State,
        spares: &[(Spare, BorrowedFd<'_>)],
        output: &Output,
        held: Option<&Held>,
    ) -> io::Result<()> {
        self.send_rest()?;
        self.send_state(state, held)?;
        match state.incarnation.as_ref().filter(|it| it.phase.is_alive()) {
            Some(live) => self.send_spares(live.number, spares)?,
            None => self.told.spares_of = None,
        }
        if let Some(past) = self.awaited
            && let position = output.position()
            && (position.out > past.out || position.err > past.err)
        {
            self.begin(&Report::Output { position }, &[])?;
            self.awaited = None;
        }
        if let Some(is_used) = self.usage {
            self.begin(&Report::Use { is_used }, &[])?;
            self.usage = None;
        }
        if let Some(reason) = self.refusal.clone() {
            self.begin(&Report::Refused { reason }, &[])?;
            self.refusal = None;
        }
        self.send_rest()
    }

    fn send_state(&mut self, state: &State, held: Option<&Held>) -> io::Result<()> {
        let pid = std::process::id();
        let held = held.filter(|_| self.told.pid != Some(pid));
        let report = if self.told.pid != Some(pid) {
            let holds = held.map(|held| held.address.clone());
            Report::Hello { version: VERSION, pid, state: state.clone(), holds }
        } else if self.told.state.as_ref() != Some(state) {
            Report::State { state: state.clone() }
        } else {
            return Ok(());
        };
        self.begin(&report, held.map(|held| held.socket.as_fd()).as_slice())?;
        (self.told.pid, self.told.state) = (Some(pid), Some(state.clone()));
        self.reports = self.reports.wrapping_add(1);
        Ok(())
    }

    /// Does nothing if that incarnation's have been sent.
    pub fn send_spares(
        &mut self,
        incarnation: u64,
        spares: &[(Spare, BorrowedFd<'_>)],
    ) -> io::Result<()> {
        if self.told.spares_of == Some(incarnation) {
            return Ok(());
        }
        let (kinds, handles): (Vec<_>, Vec<_>) = spares.iter().copied().unzip();
        match self.begin(&Report::Spares { incarnation, handles: kinds }, &handles) {
            // A user may have only so many handles in flight. The link matters more than they do.
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                self.begin(&Report::Spares { incarnation, handles: Vec::new() }, &[])?;
            }
            begun => begun?,
        }
        self.told.spares_of = Some(incarnation);
        Ok(())
    }

    /// On success the report's first byte is sent, with its handles, and the rest will follow.
    fn begin(&mut self, report: &Report, handles: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_rest()?;
        let line = frame::encode(report)?;
        let sent = socket::send(&self.stream, &line, handles)?;
        self.unsent = line[sent..].to_vec();
        Ok(())
    }

    fn send_rest(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let sent = socket::send(&self.stream, &self.unsent, &[])?;
            self.unsent.drain(..sent);
        }
        Ok(())
    }

    /// Sends a last report if it fits. If not, the daemon still sees the link end.
    pub fn close_with(mut self, report: &Report) {
        let _ = self.begin(report, &[]).and_then(|()| self.send_rest());
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
