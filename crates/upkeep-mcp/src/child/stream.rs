//! Talking to a child that is a part of upkeep, and so makes no noise and does not stop reading.

use std::future;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use upkeep_core::json_size;

use super::pipes::READ_SIZE;
use crate::{
    driver::ChildLink,
    protocol::{
        Message, Payload,
        lines::{Line, LineSplitter, too_long_reason},
        spec::code,
    },
    relay::ChildExit,
};

/// Carries messages until the stream ends, which is the loss `ended`. `aside` gets each line that
/// starts with `#`.
pub async fn run(
    link: &ChildLink,
    stream: impl AsyncRead + AsyncWrite,
    control: impl Fn(&[u8]),
    ended: &str,
) -> ChildExit {
    run_filtered(link, stream, control, ended, |_| true).await
}

/// As [`carry`], for a peer that parses each message into a tree. One with too many values is refused.
pub async fn run_with_size_limit(
    link: &ChildLink,
    stream: impl AsyncRead + AsyncWrite,
    ended: &str,
) -> ChildExit {
    run_filtered(link, stream, |_| (), ended, json_size::is_within_limit).await
}

async fn run_filtered(
    link: &ChildLink,
    stream: impl AsyncRead + AsyncWrite,
    control: impl Fn(&[u8]),
    ended: &str,
    fits: fn(&[u8]) -> bool,
) -> ChildExit {
    link.started(None);
    let (reader, writer) = io::split(stream);
    tokio::select! {
        biased;
        _ = link.stop_requested() => ChildExit { was_requested: true, ..ChildExit::new("it was stopped") },
        never = send(link, writer, fits) => never,
        () = receive(link, reader, control) => ChildExit::new(ended),
    }
}

/// A failure is left for the reader to notice, which may have answers to pass on first.
async fn send(
    link: &ChildLink,
    mut writer: impl AsyncWrite + Unpin,
    fits: fn(&[u8]) -> bool,
) -> ChildExit {
    while let Some(outbound) = link.next().await {
        if !fits(outbound.message.text().as_bytes()) {
            let why = format!("a message may hold at most {} JSON values", json_size::MAX_VALUES);
            if let Some(id) = outbound.message.request_id() {
                link.on_message(Message::error(Some(id), code::INVALID_PARAMS, why));
            }
        } else if writer.write_all(outbound.message.into_line().as_bytes()).await.is_err() {
            break;
        }
    }
    future::pending().await
}

async fn receive(link: &ChildLink, mut reader: impl AsyncRead + Unpin, control: impl Fn(&[u8])) {
    let (mut lines, mut buffer) = (LineSplitter::default(), vec![0; READ_SIZE]);
    while let Ok(length @ 1..) = reader.read(&mut buffer).await {
        for line in lines.push(&buffer[..length]) {
            match line {
                Line::Complete(bytes) if bytes.starts_with(b"#") => control(&bytes),
                Line::Complete(bytes) => {
                    let messages = Payload::parse(bytes).into_iter().flat_map(|it| it.messages);
                    messages.flatten().for_each(|message| link.on_message(message));
                }
                Line::TooLong(head) => link.on_invalid(&head, &too_long_reason()),
            }
        }
        link.wait_for_room().await;
    }
}
