//! Getting back in touch with a home's processes after its files were removed.

use std::time::Duration;

use upkeep_core::{Request, RunId};
use upkeep_keeper::{
    copies,
    discovery::{self, HomeProcesses},
};
use upkeep_store::{daemon_lock, journal};

use crate::{
    Client, Error, Run, RunExt,
    daemon::{ConnectError, Connection, connect_or_start, has_no_socket, unlink_from_original},
};

/// How long the daemon has to look its files over. Whether it hangs is for the command to find out.
const PING_TIMEOUT: Duration = Duration::from_millis(300);

/// The same for one that has a whole home to write.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(5);

/// Has the daemon, or else the keepers, write again the files that someone removed. A command
/// calls this before it reads any. Where nothing of the home runs, nothing is made.
pub fn restore_removed_files(client: &Client) -> Result<(), Error> {
    let Some(processes) = find_processes_with_no_daemon(client)? else { return Ok(()) };
    processes.restore_keepers();
    let is_lost = |id: &RunId| {
        let run = Run::new(client, id);
        journal::end(&run.dir).is_ok_and(|end| end == 0) && has_unknown_process(&run)
    };
    if processes.runs().iter().any(is_lost) {
        // Only a daemon can write a journal, and it answers this once it has heard the keepers.
        // If none starts, the command goes on.
        let _ = connect_or_start(client).map(|mut it| it.call(&Request::Hold, RESTORE_TIMEOUT));
    }
    Ok(())
}

/// As [`restore_removed_files`], for a command that is only about the daemon.
pub fn reach_daemon(client: &Client) -> Result<(), Error> {
    find_processes_with_no_daemon(client).map(drop)
}

/// `None` if there is a daemon, which has been asked to restore its files, or no telling.
fn find_processes_with_no_daemon(client: &Client) -> Result<Option<HomeProcesses>, Error> {
    unlink_from_original(&client.home)?;
    let ping = |timeout| Connection::connect_and_ping(&client.home, timeout).map(drop);
    let may_answer =
        !has_no_socket(&client.home) && daemon_lock::is_held(&client.home).unwrap_or(true);
    if may_answer && !matches!(ping(PING_TIMEOUT), Err(ConnectError::Absent)) {
        return Ok(None);
    }
    let processes = HomeProcesses::find(&client.home);
    if processes.restore_daemon() {
        let _ = ping(RESTORE_TIMEOUT);
        return Ok(None);
    }
    Ok(Some(processes))
}

/// Whether a keeper has a process that the journal lacks, as after its deletion.
pub fn has_unknown_process(run: &Run) -> bool {
    let running = discovery::running_instances(&run.dir);
    run.state().is_ok_and(|state| running.iter().any(|id| state.current(id).is_none()))
}

/// Whether the home is a copy whose journals still name the original's processes.
pub(crate) fn is_unopened_copy(client: &Client) -> bool {
    copies::original_of(&client.home).is_some()
}
