//! Staying with a run: following its state, and seeing to it that it has a daemon.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use upkeep_core::{Request, RunState};

use crate::{
    Error, Run,
    daemon::{self, ConnectError, Connection},
    follower::Follower,
};

/// How long the daemon has to answer.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// How often a daemon is tried for while there is none.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// While this lasts, the daemon does not exit for idleness.
pub struct RunGuard {
    run: Run,
    follower: Follower,
    connection: Option<Connection>,
}

impl RunGuard {
    /// Starts to stay with the run. Call [`Vigil::secure_daemon`] next.
    pub fn new(run: &Run) -> Result<Self, Error> {
        Ok(Self { run: run.clone(), follower: Follower::load(&run.dir)?, connection: None })
    }

    /// The run, as of the last look.
    pub fn state(&self) -> &RunState {
        &self.follower.state
    }

    /// Starts a daemon, unless the last look found one.
    pub fn ensure_daemon(&mut self) -> Result<(), Error> {
        if self.connection.is_none() {
            self.connection = Some(daemon::connect_or_start(&self.run.client)?);
            self.call(&Request::Hold);
        }
        Ok(())
    }

    /// Looks again, once the daemon has journalled all that follows from what has been seen so far.
    /// Says whether there was a daemon to do that.
    pub fn sync(&mut self) -> Result<bool, Error> {
        let is_driven = self.call(&Request::Ping);
        self.catch_up().map(|()| is_driven)
    }

    /// Has the daemon kill what is stopping, without waiting out its grace.
    pub fn force_stop(&mut self) {
        self.call(&Request::ForceStop { run: self.run.id().clone() });
    }

    /// Sleeps until the journal grows, the daemon ends, one of `also` is readable or the time is
    /// up, and looks again. Gives the places of those in `also` that are readable.
    pub fn wait(
        &mut self,
        timeout: Option<Duration>,
        also: &[BorrowedFd<'_>],
    ) -> Result<Vec<usize>, Error> {
        let timeout =
            timeout.into_iter().chain(self.connection.is_none().then_some(RETRY_INTERVAL)).min();
        let all = also.iter().copied().chain(self.connection.as_ref().map(AsFd::as_fd));
        let mut ready = self.follower.sleep(timeout, &all.collect::<Vec<_>>())?.ready;
        if ready.pop_if(|place| *place == also.len()).is_some() {
            self.connection = None;
        }
        self.catch_up().map(|()| ready)
    }

    fn call(&mut self, request: &Request) -> bool {
        let answer = self
            .connection
            .as_mut()
            .map_or(Err(ConnectError::Absent), |it| it.call(request, CALL_TIMEOUT));
        answer.inspect_err(|_| self.connection = None).is_ok()
    }

    fn catch_up(&mut self) -> Result<(), Error> {
        loop {
            match self.follower.next() {
                Ok(Some(_)) => {}
                Ok(None) => return Ok(()),
                // This process was suspended for so long that the journal has moved on.
                Err(_) => {
                    return Follower::load(&self.run.dir).map(|follower| self.follower = follower);
                }
            }
        }
    }
}
