//! The daemon's side of the processes in `upkeep-keeper`: keepers, and the runners of short jobs.

pub(crate) mod connection;
pub(crate) mod job;
pub(crate) mod log_expiry;
pub(crate) mod spawner;

use std::io;

use upkeep_ipc::AsyncConnection;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_os::{async_io::AsyncLocalStream, socket::LocalStream};

/// Prepares the stream of a keeper or a job runner for messages.
fn open_connection(stream: LocalStream) -> io::Result<AsyncConnection> {
    Ok(AsyncConnection::new(AsyncLocalStream::new(stream)?, MAX_MESSAGE))
}
