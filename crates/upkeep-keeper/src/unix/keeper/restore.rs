//! Keeping the instance folder usable after its files were deleted, replaced or moved.

use std::io;

use upkeep_os::{
    fs::{current_path, is_still_at, private_dir},
    lock::Lock,
    socket::LocalListener,
    unix::hangup::HangupSignal,
};

use super::Keeper;
use crate::record::{self, RecordFile};
use crate::{LOCK, SOCKET};

impl Keeper {
    /// Whether the lock in the folder is the one that this keeper holds.
    pub(super) fn owns_folder(&self) -> bool {
        is_still_at(&self.lock, &self.dir.join(LOCK))
    }

    /// For a new link, whose daemon may have found the socket in a home that was moved.
    pub(super) fn follow_folder(&mut self) {
        if !self.owns_folder()
            && let Some(lock) = current_path(&self.lock).filter(|it| it.ends_with(LOCK))
            && let Some(dir) = lock.parent()
        {
            self.dir = dir.to_owned();
            self.output.move_to(dir);
        }
        // A backup that was unpacked over the home has left an older record.
        if self.owns_folder() {
            let _ = self.rewrite_record();
        }
    }

    /// Before a launch, so that the new process is on a record that others can read.
    pub(super) fn restore_missing_files(&mut self) {
        if !self.owns_folder() || !self.dir.join(record::FILE).exists() {
            let _ = self.restore_files();
        }
    }

    /// A daemon or a command has found the folder's files missing.
    pub(super) fn on_hangup(&mut self) {
        self.hangups.iter().for_each(HangupSignal::clear);
        let _ = self.restore_files();
    }

    /// Makes the folder, lock, record and socket again, unless another keeper has the folder now.
    fn restore_files(&mut self) -> io::Result<()> {
        private_dir().recursive(true).create(&self.dir)?;
        self.project.restore(&self.dir);
        if !self.owns_folder() {
            let Some(lock) = Lock::try_acquire(self.dir.join(LOCK))? else { return Ok(()) };
            self.lock = lock;
        }
        self.rewrite_record()?;
        let listener = LocalListener::bind(self.dir.join(SOCKET))?;
        listener.set_nonblocking(true)?;
        self.listener = Some(listener);
        // The old terminal socket removes its path when dropped, so it goes first.
        self.live.iter_mut().for_each(|live| live.hatch = None);
        self.open_terminal_socket();
        Ok(())
    }

    fn rewrite_record(&mut self) -> io::Result<()> {
        self.file = RecordFile::open(&self.dir)?;
        self.file.save(&self.record)
    }
}
