//! Talking to a child through its stdin and stdout.

use std::{
    fs::File,
    future,
    io::{self, Read},
    mem,
    time::Duration,
};

use tokio::time::{self, Instant};
use upkeep_os::{
    async_io::{AsyncPipeReader, AsyncPipeWriter},
    handle::AsHandle,
    pipe,
};

use crate::{
    driver::ChildLink,
    protocol::{
        Message,
        lines::{Line, LineSplitter, MessageHead, too_long_reason},
        noise::{self, Piece},
    },
};

/// How long a child may leave its input unread, if the pipe is full or the child has no work.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How long noise may wait for its line break before it is logged without one.
const NOISE_FLUSH_DELAY: Duration = Duration::from_millis(200);

/// How much is read at a time.
pub const READ_SIZE: usize = 64 << 10;

/// Why a child can be sent nothing more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteError {
    /// It has closed its stdin, most likely by ending.
    Closed,
    /// It has stopped reading.
    Stalled,
}

/// Writes what the link has for the child. This goes on waiting when the link has no more.
pub async fn write_messages(link: &ChildLink, stdin: &AsyncPipeWriter) -> WriteError {
    // When the child was last given something while idle, and how much it has been given since.
    let mut watch: Option<(Instant, usize)> = None;
    loop {
        let outbound = match watch {
            None => link.next().await,
            Some((since, sent)) => {
                match time::timeout_at(since + STALL_TIMEOUT, link.next()).await {
                    Ok(outbound) => outbound,
                    Err(_) if pipe::unread_bytes(stdin) >= sent && !link.is_client_behind() => {
                        return WriteError::Stalled;
                    }
                    Err(_) => {
                        watch = None;
                        continue;
                    }
                }
            }
        };
        let Some(outbound) = outbound else { return future::pending().await };
        let line = outbound.message.into_line();
        // A call that the client gave up on must not start the wait afresh for a child that is deaf.
        if outbound.is_idle && watch.is_none_or(|(_, sent)| pipe::unread_bytes(stdin) < sent) {
            watch = Some((Instant::now(), 0));
        }
        watch = watch.map(|(since, sent)| (since, sent + line.len()));
        if let Err(error) = write(link, stdin, line.as_bytes()).await {
            return error;
        }
    }
}

async fn write(
    link: &ChildLink,
    stdin: &AsyncPipeWriter,
    mut bytes: &[u8],
) -> Result<(), WriteError> {
    while !bytes.is_empty() {
        match stdin.try_write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                return Err(WriteError::Closed);
            }
            Err(_) => {
                let is_late = time::timeout(STALL_TIMEOUT, stdin.writable()).await.is_err();
                // A child that waits for its client to read cannot be expected to read.
                if is_late && !link.is_client_behind() {
                    return Err(WriteError::Stalled);
                }
            }
        }
    }
    Ok(())
}

/// Whoever is told what a child says.
#[expect(async_fn_in_trait, reason = "the runtime has one thread, so no future needs to be `Send`")]
pub trait MessageSink {
    /// It said something.
    fn on_message(&self, message: Message);

    /// It said something that cannot be passed on, for the reason given.
    fn on_invalid(&self, head: &MessageHead, why: &str);

    /// Waits until it may say more.
    async fn wait_for_room(&self);
}

impl MessageSink for ChildLink {
    fn on_message(&self, message: Message) {
        Self::on_message(self, message);
    }

    fn on_invalid(&self, head: &MessageHead, why: &str) {
        Self::on_invalid(self, head, why);
    }

    async fn wait_for_room(&self) {
        Self::wait_for_room(self).await;
    }
}

/// Reads a child's stdout, and tells its hearer.
pub struct StdoutReader {
    stdout: AsyncPipeReader,
    lines: LineSplitter,
    buffer: Vec<u8>,
    /// What is still to be logged.
    noise: Vec<u8>,
}

impl StdoutReader {
    pub fn new(stdout: AsyncPipeReader) -> Self {
        Self {
            stdout,
            lines: LineSplitter::default(),
            buffer: vec![0; READ_SIZE],
            noise: Vec::new(),
        }
    }

    /// Listens until there is noise, and gives that in whole lines. `None` at the end of the output.
    /// Nothing is lost if this is cancelled.
    pub async fn next_noise(&mut self, link: &impl MessageSink) -> Option<Vec<u8>> {
        while self.noise.is_empty() {
            link.wait_for_room().await;
            if self.lines.starts_with_noise() {
                if time::timeout(NOISE_FLUSH_DELAY, self.stdout.readable()).await.is_err() {
                    let noise = self.lines.take_noise();
                    self.push_noise(&noise);
                    continue;
                }
            } else {
                self.stdout.readable().await.ok()?;
            }
            match self.stdout.try_read(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return None,
                Ok(length) => self.process(link, length),
            }
            if self.lines.noise_length() > READ_SIZE && self.lines.starts_with_noise() {
                let noise = self.lines.take_noise();
                self.push_noise(&noise);
            }
            // Waiting for a pipe that is never empty would never let another task run.
            tokio::task::coop::consume_budget().await;
        }
        Some(mem::take(&mut self.noise))
    }

    /// Takes what a child that has ended left in the pipe, and gives the noise in that.
    pub fn drain(&mut self, link: &impl MessageSink) -> Vec<u8> {
        let mut left = pipe::unread_bytes(&self.stdout);
        // The runtime may not know yet that there is something to read.
        while left > 0 {
            let Ok(length @ 1..) = read_now(&self.stdout, &mut self.buffer) else { break };
            self.process(link, length);
            left = left.saturating_sub(length);
        }
        self.lines.finish().into_iter().for_each(|line| self.process_line(link, line));
        mem::take(&mut self.noise)
    }

    fn process(&mut self, link: &impl MessageSink, length: usize) {
        for line in self.lines.push(&self.buffer[..length]) {
            self.process_line(link, line);
        }
    }

    fn process_line(&mut self, link: &impl MessageSink, line: Line) {
        let bytes = match line {
            Line::Complete(bytes) => bytes,
            Line::TooLong(head) => {
                self.push_noise(
                    format!("[upkeep] a line was dropped: {}", too_long_reason()).as_bytes(),
                );
                return link.on_invalid(&head, &too_long_reason());
            }
        };
        for piece in noise::split_line(bytes) {
            match piece {
                Piece::Message(message) => link.on_message(message),
                Piece::Invalid(head) => link.on_invalid(&head, noise::INVALID_REASON),
                Piece::Noise(text) => self.push_noise(text.as_bytes()),
            }
        }
    }

    fn push_noise(&mut self, noise: &[u8]) {
        self.noise.extend_from_slice(noise);
        self.noise.push(b'\n');
    }
}

fn read_now(pipe: &AsyncPipeReader, buffer: &mut [u8]) -> io::Result<usize> {
    File::from(pipe.duplicate()?).read(buffer)
}
