//! Carrying frames over a WebSocket. Neither direction ever waits for the other.

use std::{cell::Cell, future, io::ErrorKind, rc::Rc, time::Duration};

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::Notify,
    task, time,
};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Error, Message,
        protocol::{CloseFrame, WebSocketConfig, frame::coding::CloseCode},
    },
};
use upkeep_mcp::runtime::Queue;

use super::frame::{Frame, FrameError, MAX_FRAME, sanitize};

/// How long the last frames have to get through, once a link is to be closed.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// How much may wait for the other end. Messages wait for room long before, so this is replies to
/// an end that talks and does not listen.
const MAX_UNSENT: usize = 4 * MAX_FRAME;

/// Each link has a buffer of this size, and a hub has thousands.
const READ_BUFFER: usize = 8 << 10;

const DROPPED: &str = "it was broken off";

pub fn config() -> WebSocketConfig {
    WebSocketConfig::default()
        .read_buffer_size(READ_BUFFER)
        .max_frame_size(Some(MAX_FRAME))
        .max_message_size(Some(MAX_FRAME))
}

/// Why a link ended, or never began.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LinkError {
    /// The upgrade was answered with this HTTP status.
    Refused(u16),
    /// The other end closed it with code 1008, and this reason.
    Policy(String),
    /// A clause for people.
    Other(String),
}

/// Why this end closes a link.
#[derive(Debug, Clone, Copy)]
pub enum CloseReason {
    Normal(&'static str),
    /// With code 1008.
    Policy(&'static str),
}

/// The frames that wait for one link, in order. They are lost with it, so that none is ever late.
pub struct FrameSender {
    frames: Queue<String>,
    close_reason: Cell<Option<CloseReason>>,
    closing: Notify,
}

impl FrameSender {
    pub fn new() -> Rc<Self> {
        let frames = Queue::new(Rc::default());
        Rc::new(Self { frames, close_reason: Cell::default(), closing: Notify::new() })
    }

    /// Never waits.
    pub fn send(&self, frame: &Frame) {
        let text = frame.to_json();
        let bytes = text.len();
        self.frames.push(text, bytes);
        if self.frames.backlog().bytes() > MAX_UNSENT {
            self.abort(CloseReason::Normal("too much was left unread"));
        }
    }

    /// Waits until the link is not far behind.
    pub async fn wait_for_room(&self) {
        self.frames.backlog().wait_for_room().await;
    }

    /// Ends the link after the frames that wait, or else after a while.
    pub fn close(&self, close_reason: CloseReason) {
        self.close_reason.update(|first| first.or(Some(close_reason)));
        self.frames.close();
        self.closing.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.close_reason.get().is_some()
    }

    /// Ends it without them.
    pub fn abort(&self, close_reason: CloseReason) {
        self.close(close_reason);
        self.frames.discard();
    }
}

/// Runs a link to its end. `hear` gets each frame, or `None` for a mere sign of life, and the next
/// is not read until it is done.
pub async fn run(
    socket: WebSocketStream<impl AsyncRead + AsyncWrite + Unpin>,
    sender: &FrameSender,
    hear: impl AsyncFnMut(Result<Option<Frame>, FrameError>),
) -> LinkError {
    let (sink, stream) = socket.split();
    let closed = async {
        sender.closing.notified().await;
        time::sleep(CLOSE_TIMEOUT).await;
    };
    let error = tokio::select! {
        error = receive(stream, hear) => error,
        never = send(sink, sender) => never,
        () = closed => LinkError::Other("it was closed from this end".into()),
    };
    sender.frames.discard();
    error
}

/// A failure is left for the reader to notice, which may yet find the other end's reason.
async fn send(
    mut sink: impl Sink<Message, Error = Error> + Unpin,
    sender: &FrameSender,
) -> LinkError {
    let _: Result<(), Error> = async {
        while let Some(first) = sender.frames.pop().await {
            sink.feed(Message::text(first)).await?;
            while let Some(next) = sender.frames.try_pop() {
                sink.feed(Message::text(next)).await?;
            }
            sink.flush().await?;
        }
        let frame = sender.close_reason.get().map(|close_reason| match close_reason {
            CloseReason::Normal(why) => CloseFrame { code: CloseCode::Normal, reason: why.into() },
            CloseReason::Policy(why) => CloseFrame { code: CloseCode::Policy, reason: why.into() },
        });
        sink.send(Message::Close(frame)).await
    }
    .await;
    future::pending().await
}

async fn receive(
    mut stream: impl Stream<Item = Result<Message, Error>> + Unpin,
    mut hear: impl AsyncFnMut(Result<Option<Frame>, FrameError>),
) -> LinkError {
    loop {
        let heard = match stream.next().await {
            Some(Ok(Message::Text(text))) => Frame::parse(&text).map(Some),
            Some(Ok(Message::Binary(_))) => Err(FrameError::NotAnObject),
            Some(Ok(Message::Close(Some(CloseFrame { code, reason })))) => {
                return match code {
                    CloseCode::Policy => LinkError::Policy(sanitize(&reason)),
                    _ => LinkError::Other(format!(
                        "it was closed with {code}: {}",
                        sanitize(&reason)
                    )),
                };
            }
            None | Some(Ok(Message::Close(None))) => {
                return LinkError::Other("it was closed".into());
            }
            Some(Ok(_)) => Ok(None),
            Some(Err(Error::Protocol(_) | Error::Utf8(_))) => {
                return LinkError::Other(DROPPED.into());
            }
            // This is how a link ends over TLS, if the other end is killed.
            Some(Err(Error::Io(cause))) if cause.kind() == ErrorKind::UnexpectedEof => {
                return LinkError::Other(DROPPED.into());
            }
            Some(Err(cause)) => return LinkError::Other(cause.to_string()),
        };
        hear(heard).await;
        // A buffer that is full of small frames would otherwise keep every other task waiting.
        task::coop::consume_budget().await;
    }
}

/// Counts the frames that one link has dropped, so that a flood of them does not fill the log.
#[derive(Debug, Default)]
pub struct DroppedFrames(u64);

impl DroppedFrames {
    /// The line to log for one more, if any.
    pub fn note(&mut self, error: FrameError) -> Option<String> {
        self.0 += 1;
        let count = self.0;
        (count <= 8 || count.is_power_of_two())
            .then(|| format!("dropped a frame ({count} on this link): {error}"))
    }
}
