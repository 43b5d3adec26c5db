//! What the main loop does about files of the home that have been removed.

use std::{io, time::Duration};

use upkeep_ipc::daemon::Request;
use upkeep_model::Now;
use upkeep_os::{async_io::AsyncLocalListener, socket::LocalListener};

use super::Daemon;
use crate::{
    home::folder::{self, FolderStatus},
    message::{AbortOnDrop, Message},
    server,
};

/// With more runs than this in hand, their files are looked over at most once per interval.
const MANY_RUNS: usize = 32;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

impl Daemon {
    /// Finds out whether the daemon may act on this batch of mail. With its home deleted it starts and
    /// probes nothing, and stays only to be found for as long as a process runs.
    pub(super) fn check_home(&mut self, now: Now, batch: &mut Vec<Message>) {
        self.is_home_missing = self.is_home_deleted();
        if self.is_home_missing {
            // A client whose command is dropped connects anew, which has the home restored.
            batch.retain(|mail| !matches!(mail, Message::Request(it, ..) if !only_reads(it)));
        } else if batch.iter().any(|mail| matches!(mail, Message::Request(Request::Ping, ..)))
            && (self.drivers.len() <= MANY_RUNS || self.next_file_check <= now.moment)
        {
            // Each command starts with a ping, and then reads the files.
            self.next_file_check = now.moment + CHECK_INTERVAL;
            if self.folder.lacks_files() {
                let _ = self.restore_own_files();
            }
            self.restore_runs(now);
        }
    }

    pub(super) fn exit_unless_anything_runs(&self) {
        let mut instances = self.drivers.values().flat_map(|it| it.state().instances());
        if !instances.any(|(_, it)| it.current.as_ref().is_some_and(|it| it.process.is_some())) {
            exit();
        }
    }

    /// A command that found no socket has sent HUP.
    pub(super) fn on_hangup(&mut self, now: Now) {
        let was_deleted = self.is_home_deleted();
        if let Err(error) = self.restore_own_files() {
            return tracing::error!("cannot restore the home: {error}");
        }
        if was_deleted {
            tracing::warn!("the home was deleted; it has been written again from memory");
        }
        self.is_home_missing = false;
        self.restore_runs(now);
        self.stay_awake(now);
    }

    /// Ends the daemon if its home is now for another to look after.
    fn is_home_deleted(&self) -> bool {
        match self.folder.status() {
            FolderStatus::InPlace => false,
            FolderStatus::Deleted => true,
            FolderStatus::Moved(home) => {
                folder::clean_up_moved(&home);
                exit()
            }
            FolderStatus::Replaced => exit(),
        }
    }

    fn restore_own_files(&mut self) -> io::Result<()> {
        if let Some(listener) = self.folder.restore()? {
            self.listen(listener)?;
        }
        self.crash_watch.write_again();
        Ok(())
    }

    fn listen(&mut self, listener: LocalListener) -> io::Result<()> {
        let listener = AsyncLocalListener::new(listener)?;
        let accept = server::accept(listener, self.mail.clone(), self.attendees.downgrade());
        self.server = Some(AbortOnDrop::spawn(accept));
        Ok(())
    }

    fn restore_runs(&mut self, now: Now) {
        self.drivers.retain(|_, driver| self.queue.is_busy() || !driver.is_forgotten());
        self.drivers.values_mut().for_each(|driver| driver.restore_files(now));
    }
}

fn only_reads(request: &Request) -> bool {
    matches!(
        request,
        Request::Ping | Request::Hold | Request::WaitForEvents(_) | Request::Unrecorded { .. }
    )
}

/// Skips the usual tidying up, since the files at the home's path are no longer this daemon's.
fn exit() -> ! {
    std::process::exit(0)
}
