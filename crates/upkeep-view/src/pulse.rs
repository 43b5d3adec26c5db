//! Whether the daemon answers.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use upkeep_client_core::{
    Client,
    daemon::{self, Connection, READER_PATIENCE, Trouble},
};
use upkeep_core::{Driver, RunId, Unrecorded};

/// How often the daemon must show that it is alive. Its end is noticed at once.
const EVERY: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Pulse {
    driver: Option<Driver>,
    connection: Option<Connection>,
    taken: Instant,
}

impl Pulse {
    pub fn take(client: &Client) -> Self {
        let (driver, connection) = daemon::probe(client);
        Self { driver, connection, taken: Instant::now() }
    }

    /// Looks again, and says whether that made a difference.
    pub fn retake(&mut self, client: &Client) -> bool {
        let before = self.driver;
        match self.connection.as_mut().map(|it| it.ping(READER_PATIENCE)) {
            Some(Ok(_)) => {}
            Some(Err(Trouble::Silent)) => {
                (self.driver, self.connection) = (Some(Driver::Silent), None);
            }
            Some(Err(_)) | None => *self = Self::take(client),
        }
        self.taken = Instant::now();
        self.driver != before
    }

    /// A run's state, if the daemon cannot write it to the journal.
    pub fn unrecorded(&mut self, run: &RunId) -> Option<Unrecorded> {
        let answer = self.connection.as_mut()?.unrecorded(run, READER_PATIENCE);
        // An answer that comes late would pass for that of the next call.
        answer.inspect_err(|_| self.connection = None).ok()?
    }

    pub fn driver(&self) -> Option<Driver> {
        self.driver
    }

    pub fn due(&self) -> Instant {
        self.taken + EVERY
    }

    /// Readable once the daemon has ended.
    pub fn handle(&self) -> Option<BorrowedFd<'_>> {
        self.connection.as_ref().map(AsFd::as_fd)
    }
}
