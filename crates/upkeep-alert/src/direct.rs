//! Runs senders without a daemon, for `upkeep alert test`.

use std::{io, thread};

use upkeep_core::alert::SendRequest;
use upkeep_ipc::Connection;
use upkeep_keeper::{ForkServer, protocol::MAX_MESSAGE};
use upkeep_os::{
    poll::{Interest, wait_for},
    socket::LocalStream,
};

use crate::job::{DeliveryFailure, job, parse_outcome};

/// All at once, each by an errand, so that nothing of one outlasts its timeout or a Ctrl-C.
pub fn send_all(orders: &[SendRequest]) -> io::Result<Vec<Option<DeliveryFailure>>> {
    let mut template = ForkServer::start(upkeep_os::daemon::own_executable())?;
    let links =
        orders.iter().map(|_| template.fork_job_runner()).collect::<io::Result<Vec<_>>>()?;
    thread::scope(|threads| {
        let start = |(order, link): (_, LocalStream)| threads.spawn(move || send(order, link));
        let sendings: Vec<_> = orders.iter().zip(links).map(start).collect();
        let finish = |it: thread::ScopedJoinHandle<'_, _>| it.join().or(Err(io::ErrorKind::Other));
        Ok(sendings.into_iter().map(finish).collect::<Result<_, _>>()?)
    })
}

fn send(order: &SendRequest, link: LocalStream) -> Option<DeliveryFailure> {
    let timeout = order.alert.timeout;
    let mut connection = Connection::new(link, MAX_MESSAGE);
    let mut exchange = || -> io::Result<_> {
        connection.send(&job(order)?)?;
        if !wait_for(Interest::read(&connection), timeout)? {
            return Ok(None);
        }
        Ok(Some(connection.receive()?))
    };
    parse_outcome(exchange().transpose(), timeout).err()
}
