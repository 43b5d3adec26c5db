//! The daemon's hold on its home, which someone may empty, delete, replace or move.
//!
//! Nothing is watched or polled. The daemon looks when it is awake in any case, and makes a deleted
//! home again only when a command asks with HUP, since it may have been deleted on purpose.

use std::{fs::File, io};

use upkeep_os::{
    fs::{current_path, is_still_at},
    lock::Lock,
    socket::{LocalListener, LocalStream},
};
use upkeep_store::{
    Home, daemon_lock,
    daemon_state::{self, DaemonState, recovery},
    origin, spare_inodes,
};

pub(crate) struct HomeFolder {
    home: Home,
    folder: File,
    state: Option<DaemonState>,
    /// The locks that stand in for those which were deleted.
    locks: [Option<Lock>; 2],
}

impl HomeFolder {
    /// Hold the daemon's lock, and call this once the state file is written.
    pub fn open(home: &Home) -> io::Result<Self> {
        let state = daemon_state::read(home).ok().flatten();
        let state = state.filter(|it| it.pid == std::process::id());
        Ok(Self {
            home: home.clone(),
            folder: File::open(home.path())?,
            state,
            locks: [None, None],
        })
    }

    /// Whether the home has been deleted. If it was moved, or another daemon has a new home at its
    /// path, this exits the process without the usual cleanup: those files are not this daemon's.
    pub fn check_deleted(&self) -> bool {
        if is_still_at(&self.folder, self.home.path()) {
            return false;
        }
        if let Some(moved) = current_path(&self.folder).map(Home::at) {
            // Left as after `daemon stop`, so that the next command there starts a daemon.
            let _ = recovery::remove_restart(&moved).and(recovery::remove_running(&moved));
            let _ = std::fs::remove_file(moved.socket());
        } else if !daemon_lock::is_held(&self.home).unwrap_or(false) {
            return true;
        }
        std::process::exit(0)
    }

    /// Whether a file that only a person or a cleaner removes is gone. `daemon stop` removes the
    /// watchdog's files, so those do not count.
    pub fn lacks_files(&self) -> bool {
        let state = self.state.as_ref().map(|_| self.home.daemon_state());
        [self.home.lock(), self.home.origin()]
            .into_iter()
            .chain(state)
            .any(|path| matches!(path.try_exists(), Ok(false)))
    }

    /// Makes the folder and the daemon's files in it. Gives a new listener if the socket was lost.
    pub fn restore(&mut self) -> io::Result<Option<LocalListener>> {
        let home = &self.home;
        home.create().map_err(io::Error::other)?;
        let is_new = !is_still_at(&self.folder, home.path());
        match spare_inodes::retry_if_full(home, || Lock::try_acquire(home.lock()))? {
            Some(lock) => self.locks[0] = Some(lock),
            None if is_new => return Err(io::Error::other("another daemon has locked the home")),
            None => {}
        }
        if is_new {
            self.folder = File::open(home.path())?;
            self.locks[1] = Lock::share_folder(home.path()).ok();
        }
        // The socket matters most, and the daemon works without these.
        let _ = origin::record(home);
        let recorded = daemon_state::read(home).ok().flatten().map(|it| it.identity);
        if let Some(state) = self.state.as_ref().filter(|it| Some(it.identity) != recorded) {
            let _ = daemon_state::write(home, state);
        }
        let listener = LocalStream::connect(home.socket()).ok().and_then(|it| it.peer_pid());
        let bind = || spare_inodes::retry_if_full(home, || LocalListener::bind(home.socket()));
        (listener != Some(std::process::id())).then(bind).transpose()
    }
}
