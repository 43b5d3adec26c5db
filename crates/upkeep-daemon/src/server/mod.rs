//! The socket that clients talk to: one JSON line in, one out, as often as they like.

pub(crate) mod keepalive;
pub(crate) mod queue;

use std::{io, time::Duration};

use serde::de::IgnoredAny;
use tokio::{
    io::AsyncReadExt,
    sync::{mpsc, oneshot},
};
use upkeep_core::{InstanceId, Requester, RunId};
use upkeep_ipc::{
    AsyncConnection,
    daemon::{Envelope, MAX_REQUEST_BYTES, PROTOCOL_VERSION, Reply, Request, SpawnChildRequest},
};
use upkeep_os::async_io::{AsyncLocalListener, AsyncLocalStream};

use self::keepalive::ClientCountRef;
use crate::message::Message;

/// How long to leave the listener alone when there is no descriptor to accept with.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) async fn accept(
    listener: AsyncLocalListener,
    mail: mpsc::Sender<Message>,
    door: ClientCountRef,
) {
    let mut was_failing = false;
    loop {
        let accepted = listener.accept().await;
        let is_repeated = std::mem::replace(&mut was_failing, accepted.is_err());
        match accepted {
            Ok(stream) if stream.peer_is_owner() => {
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
    stream: AsyncLocalStream,
    mail: mpsc::Sender<Message>,
    door: ClientCountRef,
) -> io::Result<()> {
    let (mut stream, mut attendee) = (AsyncConnection::new(stream, MAX_REQUEST_BYTES), None);
    loop {
        let line = match stream.receive_line().await {
            Err(upkeep_ipc::Error::TooLong { limit }) => {
                let message =
                    format!("the request is longer than the limit of {} MiB", limit >> 20);
                return write_reply(&stream, Reply::Refused { message }).await;
            }
            line => line?,
        };
        let reply = match parse(&line) {
            Err(error) => Reply::Refused { message: error.to_string() },
            Ok((Request::Attach { run, instance, incarnation, .. }, _)) => {
                let _attendee = door.enter(&mail);
                return serve_attached(stream, &mail, run, instance, incarnation).await;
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
                        return serve_mcp_client(stream, &mail, child).await;
                    }
                    (reply, _) => reply,
                }
            }
        };
        write_reply(&stream, reply).await?;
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

async fn write_reply(stream: &AsyncConnection, reply: Reply) -> io::Result<()> {
    Ok(stream.send(&Envelope::new(reply)).await?)
}

/// Counts a client as attached for as long as it is connected.
async fn serve_attached(
    mut stream: AsyncConnection,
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
    if write_reply(&stream, reply).await.is_ok() {
        let _ = stream.stream_mut().read_u8().await;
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
    mut stream: AsyncConnection,
    mail: &mpsc::Sender<Message>,
    child: McpChild,
) -> io::Result<()> {
    let McpChild { run, instance, incarnation, pid } = child;
    // A client that is gone already is found out by the first read.
    let _ =
        write_reply(&stream, Reply::ChildSpawned { instance: instance.clone(), incarnation, pid })
            .await;
    let wish = Request::AwaitExit { run: run.clone(), instance: instance.clone(), incarnation };
    let mut parting = forward(mail, wish).await;
    loop {
        let order = tokio::select! {
            biased;
            reply = &mut parting => return write_reply(&stream, reply.map_err(io::Error::other)?).await,
            order = stream.stream_mut().read_u8() => order.ok(),
        };
        let (run, instance, kill) =
            (run.clone(), instance.clone(), order == Some(SpawnChildRequest::KILL));
        forward(mail, Request::StopChild { run, instance, incarnation, kill }).await;
        if order.is_none() {
            return Ok(());
        }
    }
}

/// A request of another protocol version. It is never quoted, since it holds an environment.
#[derive(Debug, thiserror::Error)]
#[error(
    "the daemon is upkeep {}, and does not understand this request from {client}\n\
     help: `upkeep daemon stop` makes way for this version; services keep running",
    env!("CARGO_PKG_VERSION")
)]
struct UnknownRequest {
    client: String,
}

fn parse(line: &[u8]) -> Result<(Request, Option<Requester>), UnknownRequest> {
    match upkeep_ipc::decode::<Envelope<Request>>(line) {
        Ok(message) if message.v == PROTOCOL_VERSION => Ok((message.body, message.by)),
        _ => {
            let theirs = upkeep_ipc::decode::<Envelope<IgnoredAny>>(line);
            let client = theirs.map(|message| format!("upkeep {}", message.version));
            Err(UnknownRequest { client: client.unwrap_or_else(|_| "an unknown client".into()) })
        }
    }
}
