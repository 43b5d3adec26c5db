//! Whether the daemon answers.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use upkeep_client_core::{
    Client,
    daemon::{self, ConnectError, Connection, READER_TIMEOUT},
};
use upkeep_core::{Driver, RunId, Unrecorded};

/// How often the daemon must show that it is alive. Its end is noticed at once.
const PING_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct DaemonPinger {
    driver: Option<Driver>,
    connection: Option<Connection>,
    last_ping: Instant,
}

impl DaemonPinger {
    pub fn new(client: &Client) -> Self {
        let (driver, connection) = daemon::probe(client);
        Self { driver, connection, last_ping: Instant::now() }
    }

    /// Looks again, and says whether that made a difference.
    pub fn ping(&mut self, client: &Client) -> bool {
        let before = self.driver;
        match self.connection.as_mut().map(|it| it.ping(READER_TIMEOUT)) {
            Some(Ok(_)) => {}
            Some(Err(ConnectError::Silent)) => {
                (self.driver, self.connection) = (Some(Driver::Silent), None);
            }
            Some(Err(_)) | None => *self = Self::new(client),
        }
        self.last_ping = Instant::now();
        self.driver != before
    }

    /// A run's state, if the daemon cannot write it to the journal.
    pub fn unrecorded(&mut self, run: &RunId) -> Option<Unrecorded> {
        let answer = self.connection.as_mut()?.unrecorded(run, READER_TIMEOUT);
        // An answer that comes late would pass for that of the next call.
        answer.inspect_err(|_| self.connection = None).ok()?
    }

    pub fn driver(&self) -> Option<Driver> {
        self.driver
    }

    pub fn next_ping(&self) -> Instant {
        self.last_ping + PING_INTERVAL
    }

    /// Readable once the daemon has ended.
    pub fn handle(&self) -> Option<BorrowedFd<'_>> {
        self.connection.as_ref().map(AsFd::as_fd)
    }
}
