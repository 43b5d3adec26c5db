//! Forwards a connection byte for byte, for `protocol = "tcp"`.

use std::future::pending;
use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;
use tokio::time::{self, Instant};

use crate::client::Stream;
use crate::proxy::Proxy;
use crate::routing::Ticket;

pub async fn forward(mut client: Box<dyn Stream>, proxy: &Proxy) -> io::Result<()> {
    let Some(service) = proxy.table.borrow().find("", "/") else { return Ok(()) };
    let mut ticket = Ticket::new(service);
    let mut read_ahead = Vec::new();
    let (lease, mut backend, connecting_since) = loop {
        let lease = tokio::select! {
            biased;
            lease = ticket.lease(&proxy.limits) => lease,
            () = hang_up(&mut client, &mut read_ahead) => return Ok(()),
        };
        let Ok(lease) = lease else {
            ticket.service().count_unserved();
            return Ok(());
        };
        let now = Instant::now();
        match lease.backend().connect(&proxy.clients).await {
            Some(backend) => break (lease, backend, now),
            None => ticket.avoid(&lease),
        }
    };
    ticket.count_answer(&lease, connecting_since, false);
    let stopped = async {
        proxy.stopping().await;
        time::sleep(ticket.service().grace()).await;
    };
    tokio::select! {
        outcome = splice(&mut client, &read_ahead, &mut backend, &[]) => outcome,
        () = lease.backend().grace_over() => Ok(()),
        () = stopped => Ok(()),
    }
}

/// Completes if the client closes without having sent anything. One that has sent something may
/// have closed only its own direction, and still want an answer.
async fn hang_up(client: &mut Box<dyn Stream>, read_ahead: &mut Vec<u8>) {
    if !read_ahead.is_empty() || matches!(client.read_buf(read_ahead).await, Ok(1..)) {
        pending().await
    }
}

/// Copies in both directions until both have ended, starting with the bytes that were already read
/// from each side.
pub async fn splice(
    client: &mut Box<dyn Stream>,
    from_client: &[u8],
    backend: &mut TcpStream,
    from_backend: &[u8],
) -> io::Result<()> {
    backend.write_all(from_client).await?;
    client.write_all(from_backend).await?;
    client.flush().await?;
    copy_bidirectional(client, backend).await.map(drop)
}
