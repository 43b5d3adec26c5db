//! The socket that clients talk to: one JSON line in, one out, as often as they like.

pub(crate) mod keepalive;
pub(crate) mod queue;

use std::{io, time::Duration};

use serde::de::IgnoredAny;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
};
use upkeep_core::{
    Envelope, InstanceId, MAX_REQUEST_BYTES, PROTOCOL_VERSION, Reply, Request, Requester, RunId,
    SpawnChildRequest,
};
use upkeep_os::socket;

use self::keepalive::ClientCountRef;
use crate::message::Message;

/// How long to leave the listener alone when there is no descriptor to accept with.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn accept(
    listener: UnixListener,
    mail: mpsc::Sender<Message>,
    door: ClientCountRef,
) {
    let mut was_failing = false;
    loop {
        let accepted = listener.accept().await;
        let is_repeated = std::mem::replace(&mut was_failing, accepted.is_err());
        match accepted {
            Ok((stream, _)) if socket::peer_is_owner(&stream) => {
                tokio::task::spawn_local(serve_client(stream, mail.clone(), door.clone()));
            }
            Ok(_) => tracing::warn!("refused a connection from another user"),
            Err(error) => {
                if !is_repeated {
                    tracing::warn!("cannot accept a connection: {error}");
                }
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

async fn serve_client(
    stream: UnixStream,
    mail: mpsc::Sender<Message>,
    door: ClientCountRef,
) -> io::Result<()> {
    let (mut stream, mut attendee) = (BufReader::new(stream), None);
    loop {
        let mut line = Vec::new();
        (&mut stream).take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await?;
        let is_too_long = line.len() > MAX_REQUEST_BYTES;
        let reply = match parse(&line) {
            _ if !is_too_long && !line.ends_with(b"\n") => return Ok(()),
            Err(message) => Reply::Refused { message },
            Ok((Request::Attach { run, instance, incarnation, .. }, _)) => {
                let _attendee = door.enter(&mail);
                return serve_attached(stream.into_inner(), &mail, run, instance, incarnation)
                    .await;
            }
            Ok((request, by)) => {
                drop(line);
                if matches!(request, Request::Hold) {
                    attendee.get_or_insert_with(|| door.enter(&mail));
                }
                let run = if let Request::SpawnChild(it) = &request {
                    Some(it.run.clone())
                } else {
                    None
                };
                match (forward_from(&mail, request, by).await.await.map_err(io::Error::other)?, run)
                {
                    (Reply::ChildSpawned { instance, incarnation, pid }, Some(run)) => {
                        let child = McpChild { run, instance, incarnation, pid };
                        return serve_mcp_client(stream.into_inner(), &mail, child).await;
                    }
                    (reply, _) => reply,
                }
            }
        };
        write_reply(stream.get_mut(), reply).await?;
        if is_too_long {
            return Ok(());
        }
    }
}

/// Passes a request to the main loop, and gives what its answer will come through.
async fn forward(mail: &mpsc::Sender<Message>, request: Request) -> oneshot::Receiver<Reply> {
    forward_from(mail, request, None).await
}

async fn forward_from(
    mail: &mpsc::Sender<Message>,
    request: Request,
    by: Option<Requester>,
) -> oneshot::Receiver<Reply> {
    let (answer, answered) = oneshot::channel();
    let _ = mail.send(Message::Request(request, by, answer)).await;
    answered
}

async fn write_reply(stream: &mut UnixStream, reply: Reply) -> io::Result<()> {
    let mut line = serde_json::to_vec(&Envelope::new(reply))?;
    line.push(b'\n');
    stream.write_all(&line).await
}

/// Counts a client as attached for as long as it is connected.
async fn serve_attached(
    mut stream: UnixStream,
    mail: &mpsc::Sender<Message>,
    run: RunId,
    instance: InstanceId,
    incarnation: u64,
) -> io::Result<()> {
    let request = |is_there| Request::Attach {
        run: run.clone(),
        instance: instance.clone(),
        incarnation,
        is_attached: is_there,
    };
    let reply = forward(mail, request(true)).await.await.map_err(io::Error::other)?;
    if write_reply(&mut stream, reply).await.is_ok() {
        let _ = stream.read_u8().await;
    }
    forward(mail, request(false)).await;
    Ok(())
}

/// A process of an MCP server.
struct McpChild {
    run: RunId,
    instance: InstanceId,
    incarnation: u64,
    pid: u32,
}

/// Keeps a child for as long as its client is connected, and tells the client of its end.
async fn serve_mcp_client(
    mut stream: UnixStream,
    mail: &mpsc::Sender<Message>,
    child: McpChild,
) -> io::Result<()> {
    let McpChild { run, instance, incarnation, pid } = child;
    // A client that is gone already is found out by the first read.
    let _ = write_reply(
        &mut stream,
        Reply::ChildSpawned { instance: instance.clone(), incarnation, pid },
    )
    .await;
    let wish = Request::AwaitExit { run: run.clone(), instance: instance.clone(), incarnation };
    let mut parting = forward(mail, wish).await;
    loop {
        let order = tokio::select! {
            biased;
            reply = &mut parting => return write_reply(&mut stream, reply.map_err(io::Error::other)?).await,
            order = stream.read_u8() => order.ok(),
        };
        let (run, instance, kill) =
            (run.clone(), instance.clone(), order == Some(SpawnChildRequest::KILL));
        forward(mail, Request::StopChild { run, instance, incarnation, kill }).await;
        if order.is_none() {
            return Ok(());
        }
    }
}

/// An error never quotes the request, which holds the caller's environment.
fn parse(line: &[u8]) -> Result<(Request, Option<Requester>), String> {
    if line.len() > MAX_REQUEST_BYTES {
        return Err(format!(
            "the request is longer than the limit of {} MiB",
            MAX_REQUEST_BYTES >> 20
        ));
    }
    match serde_json::from_slice::<Envelope<Request>>(line) {
        Ok(message) if message.v == PROTOCOL_VERSION => Ok((message.body, message.by)),
        _ => {
            let theirs = serde_json::from_slice::<Envelope<IgnoredAny>>(line);
            Err(format!(
                "the daemon is upkeep {}, and does not understand this request from {}\n\
                 help: `upkeep daemon stop` makes way for this version; services keep running",
                env!("CARGO_PKG_VERSION"),
                theirs.map_or("an unknown client".into(), |it| format!("upkeep {}", it.version)),
            ))
        }
    }
}
