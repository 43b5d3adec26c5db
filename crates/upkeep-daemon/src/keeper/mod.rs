//! The daemon's side of the processes in `upkeep-keeper`: keepers, which are the parents of
//! services, and job runners, which run short commands such as probes.

pub(crate) mod connection;
pub(crate) mod log_expiry;
pub(crate) mod spawner;

use std::io;

use upkeep_core::{InstanceId, RunState};
use upkeep_ipc::AsyncConnection;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_os::async_io::AsyncLocalStream;
use upkeep_os::socket::LocalStream;
use upkeep_store::RunDir;

pub(crate) fn open_connection(stream: LocalStream) -> io::Result<AsyncConnection> {
    Ok(AsyncConnection::new(AsyncLocalStream::new(stream)?, MAX_MESSAGE))
}

/// Whether an instance has a keeper or a live process, whatever the journal says.
pub(crate) fn is_alive(dir: &RunDir, id: &InstanceId) -> bool {
    upkeep_keeper::is_in_use(&dir.instance(id))
}

/// Whether a run is down, and none of its instances has a keeper or a live process.
pub(crate) fn is_abandoned(dir: &RunDir, state: &RunState) -> bool {
    state.is_down() && dir.instances().is_ok_and(|ids| !ids.iter().any(|id| is_alive(dir, id)))
}
