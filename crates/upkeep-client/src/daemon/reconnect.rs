//! Getting back in touch with a home's processes after its files were removed.

use std::time::Duration;

use upkeep_core::{Request, RunId};
use upkeep_keeper::{
    copies,
    discovery::{self, HomeProcesses},
};
use upkeep_store::{Home, daemon_lock, journal};

use super::{Connection, Trouble, wake};
use crate::{Client, Error, Run};

/// How long the daemon has to look its files over. Whether it hangs is for the command to find out.
const PING_TIMEOUT: Duration = Duration::from_millis(300);

/// The same for one that has a whole home to write.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(5);

impl Client {
    /// Has the daemon, or else the keepers, write again the files that someone removed. A command
    /// calls this before it reads any. Where nothing of the home runs, nothing is made.
    #[doc(hidden)]
    pub fn restore_removed_files(&self) -> Result<(), Error> {
        let Some(processes) = self.find_processes_with_no_daemon()? else { return Ok(()) };
        processes.restore_keepers();
        let is_lost = |id: &RunId| {
            let run = Run::new(self, id);
            journal::end(&run.dir).is_ok_and(|end| end == 0) && run.has_unknown_process()
        };
        if processes.runs().iter().any(is_lost) {
            // Only a daemon can write a journal, and it answers this once it has heard the keepers.
            // If none starts, the command goes on.
            let _ = wake(self).map(|mut it| it.call(&Request::Hold, RESTORE_TIMEOUT));
        }
        Ok(())
    }

    /// As [`Self::restore_removed_files`], for a command that is only about the daemon.
    #[doc(hidden)]
    pub fn reach_daemon(&self) -> Result<(), Error> {
        self.find_processes_with_no_daemon().map(drop)
    }

    /// `None` if there is a daemon, which has been asked to restore its files, or no telling.
    fn find_processes_with_no_daemon(&self) -> Result<Option<HomeProcesses>, Error> {
        unlink_from_original(&self.home)?;
        let ping = |timeout| Connection::greet(&self.home, timeout).map(drop);
        let may_answer =
            !has_no_socket(&self.home) && daemon_lock::is_held(&self.home).unwrap_or(true);
        if may_answer && !matches!(ping(PING_TIMEOUT), Err(Trouble::Absent)) {
            return Ok(None);
        }
        let processes = HomeProcesses::find(&self.home);
        if processes.restore_daemon() {
            let _ = ping(RESTORE_TIMEOUT);
            return Ok(None);
        }
        Ok(Some(processes))
    }

    /// Whether the home is a copy whose journals still name the original's processes.
    pub(crate) fn is_unopened_copy(&self) -> bool {
        copies::original_of(&self.home).is_some()
    }
}

impl Run {
    /// Whether a keeper has a process that the journal lacks, as after its deletion.
    #[doc(hidden)]
    pub fn has_unknown_process(&self) -> bool {
        let running = discovery::running_instances(&self.dir);
        self.state().is_ok_and(|state| running.iter().any(|id| state.current(id).is_none()))
    }
}

/// False for a home that cannot be read, where the socket may well be.
pub(super) fn has_no_socket(home: &Home) -> bool {
    home.socket().try_exists().is_ok_and(|exists| !exists)
}

pub(super) fn unlink_from_original(home: &Home) -> Result<(), Error> {
    copies::unlink_from_original(home).map_err(|cause| {
        Error::failed(format!(
            "{} is a copy that shares the original's socket by a hard link, which cannot be \
             removed: {cause}",
            home.path().display()
        ))
    })
}
