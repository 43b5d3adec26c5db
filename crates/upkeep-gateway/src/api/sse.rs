//! Server-sent events, from a thread that blocks.

use std::{
    fmt::Display,
    io::{self, PipeReader},
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use hyper::body::Bytes;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use upkeep_client::Run;
use upkeep_client_core::RunExt;
use upkeep_mcp::http::{Body, Response};
use upkeep_os::poll::{Interest, wait_for};

use super::Fault;

/// How many messages may wait for a slow reader, before its feed waits too.
const BACKLOG: usize = 4;

/// Fills a stream until its reader goes. A fault is the stream's last message.
pub type Feed = Box<dyn FnOnce(&Sink) -> Result<(), Fault> + Send>;

/// The writing end of a stream. Its descriptor is readable once the reader has gone.
pub struct Sink {
    messages: mpsc::Sender<Bytes>,
    hangup: PipeReader,
}

pub(super) fn open(feed: Feed, place: OwnedSemaphorePermit) -> Result<Response, Fault> {
    let ((hangup, presence), (messages, mut backlog)) = (io::pipe()?, mpsc::channel(BACKLOG));
    std::thread::Builder::new().spawn(move || {
        let sink = Sink { messages, hangup };
        if let Err(fault) = feed(&sink) {
            // The fault may be that nobody reads.
            let _ = sink.named("failure", &fault.body());
        }
        drop(place);
    })?;
    Ok(Body::stream(move |context| {
        let _held = &presence;
        backlog.poll_recv(context)
    }))
}

impl Sink {
    /// A message, with the cursor that resumes after it.
    pub fn message(&self, data: &impl Serialize, cursor: impl Display) -> Result<(), Fault> {
        self.send(format!("id: {cursor}\ndata: {}\n\n", serde_json::to_string(data)?))
    }

    /// Moves the reader's cursor, with no message.
    pub fn cursor(&self, cursor: impl Display) -> Result<(), Fault> {
        self.send(format!("id: {cursor}\n\n"))
    }

    /// A message of another type than `message`.
    pub fn named(&self, name: &str, data: &impl Serialize) -> Result<(), Fault> {
        self.send(format!("event: {name}\ndata: {}\n\n", serde_json::to_string(data)?))
    }

    /// Lets news gather, so that a flood comes in few messages. Ends early if the reader goes.
    pub fn rest(&self, time: Duration) -> Result<(), Fault> {
        wait_for(Interest::read(self), time).map(drop).map_err(Fault::from)
    }

    fn send(&self, text: String) -> Result<(), Fault> {
        self.messages.blocking_send(text.into()).map_err(|_| Fault::failed("the reader has gone"))
    }
}

impl AsFd for Sink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.hangup.as_fd()
    }
}

/// Ends the stream of a run that has been pruned, which would otherwise stay quiet for ever.
pub(super) fn require_kept(run: &Run) -> Result<(), Fault> {
    let gone = || Fault::missing(format!("the run {} has been removed", run.id()));
    run.dir().journal().is_dir().then_some(()).ok_or_else(gone)
}
