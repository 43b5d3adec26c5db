//! Talking to a child through its stdin and stdout.

use std::{
    fs::File,
    future,
    io::{self, Read},
    mem,
    os::fd::AsFd,
    time::Duration,
};

use tokio::{
    net::unix::pipe::{Receiver, Sender},
    time::{self, Instant},
};
use upkeep_os::pipe;

use crate::{
    driver::Link,
    protocol::{
        Message,
        lines::{Line, Lines, Outline, too_long},
        noise::{self, Piece},
    },
};

/// How long a child may leave its input unread, if the pipe is full or the child has no work.
pub const READING_PATIENCE: Duration = Duration::from_secs(10);

/// How long noise may wait for its line break before it is logged without one.
const NOISE_PATIENCE: Duration = Duration::from_millis(200);

/// How much is read at a time.
pub const CHUNK: usize = 64 << 10;

/// Why a child can be sent nothing more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blockage {
    /// It has closed its stdin, most likely by ending.
    Closed,
    /// It has stopped reading.
    Stalled,
}

/// Writes what the link has for the child. This goes on waiting when the link has no more.
pub async fn feed(link: &Link, stdin: &Sender) -> Blockage {
    // When the child was last given something while idle, and how much it has been given since.
    let mut watch: Option<(Instant, usize)> = None;
    loop {
        let parcel = match watch {
            None => link.next().await,
            Some((since, sent)) => {
                match time::timeout_at(since + READING_PATIENCE, link.next()).await {
                    Ok(parcel) => parcel,
                    Err(_) if pipe::unread_bytes(stdin) >= sent && !link.is_held_up() => {
                        return Blockage::Stalled;
                    }
                    Err(_) => {
                        watch = None;
                        continue;
                    }
                }
            }
        };
        let Some(parcel) = parcel else { return future::pending().await };
        let line = parcel.message.into_line();
        // A call that the client gave up on must not start the wait afresh for a child that is deaf.
        if parcel.is_idle && watch.is_none_or(|(_, sent)| pipe::unread_bytes(stdin) < sent) {
            watch = Some((Instant::now(), 0));
        }
        watch = watch.map(|(since, sent)| (since, sent + line.len()));
        if let Err(blockage) = write(link, stdin, line.as_bytes()).await {
            return blockage;
        }
    }
}

async fn write(link: &Link, stdin: &Sender, mut bytes: &[u8]) -> Result<(), Blockage> {
    while !bytes.is_empty() {
        match stdin.try_write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                return Err(Blockage::Closed);
            }
            Err(_) => {
                let is_late = time::timeout(READING_PATIENCE, stdin.writable()).await.is_err();
                // A child that waits for its client to read cannot be expected to read.
                if is_late && !link.is_held_up() {
                    return Err(Blockage::Stalled);
                }
            }
        }
    }
    Ok(())
}

/// Whoever is told what a child says.
#[expect(async_fn_in_trait, reason = "the runtime has one thread, so no future needs to be `Send`")]
pub trait Hearer {
    /// It said something.
    fn hear(&self, message: Message);

    /// It said something that cannot be passed on, for the reason given.
    fn mishear(&self, outline: &Outline, why: &str);

    /// Waits until it may say more.
    async fn room(&self);
}

impl Hearer for Link {
    fn hear(&self, message: Message) {
        Self::hear(self, message);
    }

    fn mishear(&self, outline: &Outline, why: &str) {
        Self::mishear(self, outline, why);
    }

    async fn room(&self) {
        Self::room(self).await;
    }
}

/// Reads a child's stdout, and tells its hearer.
pub struct Ear {
    stdout: Receiver,
    lines: Lines,
    buffer: Vec<u8>,
    /// What is still to be logged.
    noise: Vec<u8>,
}

impl Ear {
    pub fn new(stdout: Receiver) -> Self {
        Self { stdout, lines: Lines::default(), buffer: vec![0; CHUNK], noise: Vec::new() }
    }

    /// Listens until there is noise, and gives that in whole lines. `None` at the end of the output.
    /// Nothing is lost if this is cancelled.
    pub async fn listen(&mut self, link: &impl Hearer) -> Option<Vec<u8>> {
        while self.noise.is_empty() {
            link.room().await;
            if self.lines.starts_with_noise() {
                if time::timeout(NOISE_PATIENCE, self.stdout.readable()).await.is_err() {
                    let noise = self.lines.take_noise();
                    self.note(&noise);
                    continue;
                }
            } else {
                self.stdout.readable().await.ok()?;
            }
            match self.stdout.try_read(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Ok(0) | Err(_) => return None,
                Ok(length) => self.take(link, length),
            }
            if self.lines.noise_length() > CHUNK && self.lines.starts_with_noise() {
                let noise = self.lines.take_noise();
                self.note(&noise);
            }
            // Waiting for a pipe that is never empty would never let another task run.
            tokio::task::coop::consume_budget().await;
        }
        Some(mem::take(&mut self.noise))
    }

    /// Takes what a child that has ended left in the pipe, and gives the noise in that.
    pub fn drain(&mut self, link: &impl Hearer) -> Vec<u8> {
        let mut left = pipe::unread_bytes(&self.stdout);
        // The runtime may not know yet that there is something to read.
        while left > 0 {
            let Ok(length @ 1..) = read_now(&self.stdout, &mut self.buffer) else { break };
            self.take(link, length);
            left = left.saturating_sub(length);
        }
        self.lines.finish().into_iter().for_each(|line| self.hear(link, line));
        mem::take(&mut self.noise)
    }

    fn take(&mut self, link: &impl Hearer, length: usize) {
        for line in self.lines.push(&self.buffer[..length]) {
            self.hear(link, line);
        }
    }

    fn hear(&mut self, link: &impl Hearer, line: Line) {
        let bytes = match line {
            Line::Whole(bytes) => bytes,
            Line::TooLong(outline) => {
                self.note(format!("[upkeep] a line was dropped: {}", too_long()).as_bytes());
                return link.mishear(&outline, &too_long());
            }
        };
        for piece in noise::sift(bytes) {
            match piece {
                Piece::Message(message) => link.hear(message),
                Piece::Garbled(outline) => link.mishear(&outline, noise::GARBLED),
                Piece::Noise(text) => self.note(text.as_bytes()),
            }
        }
    }

    fn note(&mut self, noise: &[u8]) {
        self.noise.extend_from_slice(noise);
        self.noise.push(b'\n');
    }
}

fn read_now(pipe: &Receiver, buffer: &mut [u8]) -> io::Result<usize> {
    File::from(pipe.as_fd().try_clone_to_owned()?).read(buffer)
}
