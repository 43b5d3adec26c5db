//! A link to a keeper or an errand, for async code.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::UnixStream,
};
use upkeep_keeper::frame::{self, Inbox};
use upkeep_os::socket;

pub(crate) struct Framed {
    stream: UnixStream,
    inbox: Inbox,
}

impl Framed {
    pub fn new(stream: std::os::unix::net::UnixStream) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        Ok(Self { stream: UnixStream::from_std(stream)?, inbox: Inbox::default() })
    }

    pub async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.stream.write_all(&frame::encode(message)?).await
    }

    pub async fn send_with(
        &mut self,
        message: &impl Serialize,
        handle: &OwnedFd,
    ) -> io::Result<()> {
        let line = frame::encode(message)?;
        let send = || socket::send(&self.stream, &line, &[handle.as_fd()]);
        let sent = self.stream.async_io(Interest::WRITABLE, send).await?;
        self.stream.write_all(&line[sent..]).await
    }

    /// The next message. The end of the link is an error. Cancelling this loses nothing.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = self.inbox.pop()? {
                return Ok(message);
            }
            let fill = || self.inbox.fill(&self.stream);
            if self.stream.async_io(Interest::READABLE, fill).await? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ended unexpectedly"));
            }
        }
    }

    /// The handles that came with the last message.
    pub fn take_handles(&mut self, count: usize) -> Vec<OwnedFd> {
        self.inbox.take_handles(count)
    }
}
