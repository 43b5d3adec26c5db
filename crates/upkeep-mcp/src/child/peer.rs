//! Talking to a child that is a part of upkeep, and so makes no noise and does not stop reading.

use std::future;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use upkeep_core::json_size;

use super::pipes::CHUNK;
use crate::{
    driver::Link,
    protocol::{
        Message, Packet,
        lines::{Line, Lines, too_long},
        spec::code,
    },
    relay::Loss,
};

/// Carries messages until the stream ends, which is the loss `ended`. `aside` gets each line that
/// starts with `#`.
pub async fn carry(
    link: &Link,
    stream: impl AsyncRead + AsyncWrite,
    aside: impl Fn(&[u8]),
    ended: &str,
) -> Loss {
    carry_if(link, stream, aside, ended, |_| true).await
}

/// As [`carry`], for a peer that parses each message into a tree. One with too many values is refused.
pub async fn carry_to_parser(
    link: &Link,
    stream: impl AsyncRead + AsyncWrite,
    ended: &str,
) -> Loss {
    carry_if(link, stream, |_| (), ended, json_size::is_within_limit).await
}

async fn carry_if(
    link: &Link,
    stream: impl AsyncRead + AsyncWrite,
    aside: impl Fn(&[u8]),
    ended: &str,
    fits: fn(&[u8]) -> bool,
) -> Loss {
    link.started(None);
    let (reader, writer) = io::split(stream);
    tokio::select! {
        biased;
        _ = link.wish() => Loss { was_asked: true, ..Loss::new("it was stopped") },
        never = send(link, writer, fits) => never,
        () = receive(link, reader, aside) => Loss::new(ended),
    }
}

/// A failure is left for the reader to notice, which may have answers to pass on first.
async fn send(link: &Link, mut writer: impl AsyncWrite + Unpin, fits: fn(&[u8]) -> bool) -> Loss {
    while let Some(parcel) = link.next().await {
        if !fits(parcel.message.text().as_bytes()) {
            let why = format!("a message may hold at most {} JSON values", json_size::MAX_VALUES);
            if let Some(id) = parcel.message.request_id() {
                link.hear(Message::error(Some(id), code::INVALID_PARAMS, why));
            }
        } else if writer.write_all(parcel.message.into_line().as_bytes()).await.is_err() {
            break;
        }
    }
    future::pending().await
}

async fn receive(link: &Link, mut reader: impl AsyncRead + Unpin, aside: impl Fn(&[u8])) {
    let (mut lines, mut buffer) = (Lines::default(), vec![0; CHUNK]);
    while let Ok(length @ 1..) = reader.read(&mut buffer).await {
        for line in lines.push(&buffer[..length]) {
            match line {
                Line::Whole(bytes) if bytes.starts_with(b"#") => aside(&bytes),
                Line::Whole(bytes) => {
                    let messages = Packet::parse(bytes).into_iter().flat_map(|it| it.messages);
                    messages.flatten().for_each(|message| link.hear(message));
                }
                Line::TooLong(outline) => link.mishear(&outline, &too_long()),
            }
        }
        link.room().await;
    }
}
