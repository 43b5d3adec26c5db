//! Runs senders without a daemon, for `upkeep alert test`.

use std::{io, thread};

use upkeep_core::alert::SendRequest;
use upkeep_ipc::Connection;
use upkeep_keeper::ForkServer;
use upkeep_keeper::protocol::MAX_MESSAGE;
use upkeep_os::poll::{Interest, wait_for};
use upkeep_os::socket::LocalStream;

use crate::job::{DeliveryFailure, job, parse_outcome};

/// Sends every request in parallel. Each runs under a job runner, which kills the sender's whole
/// process tree on a timeout or Ctrl-C.
pub fn send_all(requests: &[SendRequest]) -> io::Result<Vec<Option<DeliveryFailure>>> {
    let mut fork_server = ForkServer::start(upkeep_os::daemon::own_executable(), None)?;
    let sockets =
        requests.iter().map(|_| fork_server.fork_job_runner()).collect::<io::Result<Vec<_>>>()?;
    thread::scope(|threads| {
        let start =
            |(request, socket): (_, LocalStream)| threads.spawn(move || send(request, socket));
        let handles: Vec<_> = requests.iter().zip(sockets).map(start).collect();
        let finish =
            |handle: thread::ScopedJoinHandle<'_, _>| handle.join().or(Err(io::ErrorKind::Other));
        Ok(handles.into_iter().map(finish).collect::<Result<_, _>>()?)
    })
}

fn send(request: &SendRequest, socket: LocalStream) -> Option<DeliveryFailure> {
    let timeout = request.alert.timeout;
    let mut connection = Connection::new(socket, MAX_MESSAGE);
    let mut exchange = || -> io::Result<_> {
        connection.send(&job(request)?)?;
        if !wait_for(Interest::read(&connection), timeout)? {
            return Ok(None);
        }
        Ok(Some(connection.receive()?))
    };
    parse_outcome(exchange().transpose(), timeout).err()
}
