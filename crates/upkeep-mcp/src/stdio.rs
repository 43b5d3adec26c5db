//! The door for a client that speaks in lines: on stdio, or on the gateway's socket.

use std::{cell::RefCell, collections::BTreeSet, io, rc::Rc, time::Duration};

use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::Notify,
    time,
};

use crate::{
    child::pipes::CHUNK,
    driver::{Desk, Guest, Recipient, Source},
    protocol::{
        Answers, Id, Message, Packet,
        lines::{Line, Lines, too_long},
        spec::Era,
    },
    relay::{Role, Settings, Stay},
    runtime::{Gauge, Queue},
};

/// How long calls have to be answered after the end of stdin, as when a script pipes some in.
const GRACE: Duration = Duration::from_secs(5);

/// The lines that a client is yet to be sent.
#[derive(Debug)]
pub struct Outbox {
    lines: Queue<String>,
    batches: RefCell<Vec<Batch>>,
    evicted: Notify,
}

/// The answers to a batch, which go out together.
#[derive(Debug, Default)]
struct Batch {
    awaited: BTreeSet<Id>,
    answers: Answers,
}

impl Outbox {
    pub fn new() -> Rc<Self> {
        let (batches, evicted) = Default::default();
        Rc::new(Self { lines: Queue::new(Rc::default()), batches, evicted })
    }

    pub fn send(&self, line: String) {
        let bytes = line.len();
        self.lines.push(line, bytes);
    }

    /// No longer waits for this answer, and sends each batch that is then complete.
    fn tick_off(&self, id: Option<&Id>) {
        self.batches.borrow_mut().retain_mut(|batch| {
            id.map(|id| batch.awaited.remove(id));
            if batch.awaited.is_empty()
                && let Some(answers) = batch.answers.text()
            {
                self.send(answers + "\n");
            }
            !batch.awaited.is_empty()
        });
    }
}

impl Recipient for Outbox {
    fn deliver(&self, message: Message, _: Option<&Id>) {
        let id = message.id().filter(|_| message.is_response()).cloned();
        let awaits = |batch: &&mut Batch| id.as_ref().is_some_and(|id| batch.awaited.contains(id));
        match self.batches.borrow_mut().iter_mut().find(awaits) {
            Some(batch) => batch.answers.push(message),
            None => return self.send(message.into_line()),
        }
        self.tick_off(id.as_ref());
    }

    fn gauge(&self) -> &Rc<Gauge> {
        self.lines.gauge()
    }

    fn evict(&self) {
        self.lines.discard();
        self.evicted.notify_one();
    }
}

/// Why a client is no longer served.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Farewell {
    Left,
    /// It read so little that its shared child could not wait.
    Evicted,
}

/// Serves the client on this process's stdin and stdout, from a source that speaks both eras.
pub fn serve_own(name: String, source: Rc<dyn Source>) -> io::Result<()> {
    let settings = Settings { name, role: Role::Front, first: Era::New, is_resumed: false };
    crate::runtime::run(async {
        let (stdin, stdout) = (tokio::io::stdin(), tokio::io::stdout());
        serve(&Desk::new(settings, source), Outbox::new(), stdin, stdout, GRACE).await;
    })
}

/// Serves a client until it goes. At the end of its input, its calls have `grace` to be answered.
pub async fn serve(
    desk: &Rc<Desk>,
    outbox: Rc<Outbox>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    grace: Duration,
) -> Farewell {
    let hear = async {
        let guest = desk.join(Stay::Lasting, outbox.clone());
        read(&guest, &outbox, input).await;
        let _ = time::timeout(grace, guest.answered()).await;
        drop(guest);
        outbox.lines.close();
        time::sleep(grace).await;
    };
    tokio::select! {
        biased;
        () = outbox.evicted.notified() => Farewell::Evicted,
        () = hear => Farewell::Left,
        _ = write(&outbox, output) => Farewell::Left,
    }
}

async fn read(guest: &Guest, outbox: &Outbox, mut input: impl AsyncRead + Unpin) {
    let (mut lines, mut buffer) = (Lines::default(), vec![0; CHUNK]);
    while let Ok(length @ 1..) = input.read(&mut buffer).await {
        for line in lines.push(&buffer[..length]) {
            hear(guest, outbox, line);
        }
        outbox.gauge().room().await;
        guest.desk().room().await;
    }
    lines.finish().into_iter().for_each(|line| hear(guest, outbox, line));
}

fn hear(guest: &Guest, outbox: &Outbox, line: Line) {
    let packet = match line {
        Line::Whole(bytes) => Packet::parse(bytes),
        Line::TooLong(outline) => return guest.garble(&outline, &too_long()),
    };
    let Packet { messages, is_batch } = match packet {
        Ok(packet) => packet,
        Err(error) => return outbox.send(error.into_line()),
    };
    if is_batch {
        let awaited = messages.iter().flatten().filter_map(Message::request_id).cloned().collect();
        let mut answers = Answers::default();
        messages.iter().filter_map(|it| it.as_ref().err()).for_each(|it| answers.push(it.clone()));
        outbox.batches.borrow_mut().push(Batch { awaited, answers });
    }
    for message in messages.into_iter().flatten() {
        outbox.tick_off(message.cancels().as_ref());
        guest.say(message);
    }
    outbox.tick_off(None);
}

async fn write(outbox: &Outbox, mut output: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(line) = outbox.lines.pop().await {
        output.write_all(line.as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}
