//! Stopping every service for a shutdown, and starting them again if there is none after all.

use upkeep_core::{Driver, Reply, Request};

use super::{COMMAND_PATIENCE, wake};
use crate::{Client, Error, Pending, Report, Run};

impl Client {
    /// Stops all runs at once, each in order, and leaves their services wanted.
    #[doc(hidden)]
    pub fn halt(&self) -> Result<Vec<Result<Report, Error>>, Error> {
        let mut runs = self.runs()?;
        runs.retain(|run| run.state().map_or(true, |state| state.is_active()));
        if runs.is_empty() {
            return Ok(Vec::new());
        }
        // A manager that is shutting down starts nothing, and replaces no daemon that hangs.
        let client = Self { asks_manager: false, ..self.clone() };
        let had_daemon = client.daemon()?.driver == Driver::Active;
        if !had_daemon && wake(&client).is_err() {
            client.end_daemon(None)?;
        }
        let sent: Vec<_> = runs.iter().map(|run| Run::new(&client, run.id()).halt()).collect();
        let reports = sent.into_iter().map(|pending| pending.and_then(Pending::finish)).collect();
        if !had_daemon {
            client.end_daemon(None)?;
        }
        Ok(reports)
    }

    /// Starts again what a halt stopped. If nothing is halted, it starts no daemon.
    #[doc(hidden)]
    pub fn resume(&self) -> Result<(), Error> {
        if !self.runs()?.iter().any(|run| run.state().is_ok_and(|state| state.halted)) {
            return Ok(());
        }
        let reply = wake(self)?.call(&Request::Resume, COMMAND_PATIENCE);
        match reply.map_err(|trouble| trouble.explain(&self.home))?.body {
            Some(Reply::Refused { message } | Reply::Failed { message }) => {
                Err(Error::failed(message))
            }
            _ => Ok(()),
        }
    }
}
