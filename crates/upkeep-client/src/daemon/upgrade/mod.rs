//! Replacing upkeep's own binary, and its daemon.
//!
//! The daemon cannot judge its own successor, and the command may lose its terminal. So the command
//! only writes a plan, hands its lock to a detached `driver`, and follows the record. The driver
//! moves the binaries at their `site`, and puts each daemon to the `trial`.
//!
//! A record that is in flight with nobody holding the lock has been abandoned. Whoever sees that
//! starts another driver, which learns from the site's files how far the last one got.

mod driver;
mod site;
mod trial;

use std::{
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use upkeep_core::{
    Timestamp,
    upgrade::{Fault, Record, Version},
};
use upkeep_os::{
    daemon::spawn_detached,
    lock::{self, Lock},
    process::Snapshot,
};
pub use upkeep_store::daemon_upgrade::UpgradeIntent;
use upkeep_store::daemon_upgrade::{read_record, write_plan};

use self::site::Site;
use super::background::{in_background, is_inside_a_node, open_private};
use crate::{Client, Error};

/// How often the record is read while it is followed.
const PAUSE: Duration = Duration::from_millis(50);

/// How many drivers may end with the upgrade still in flight before the command gives up.
const ATTEMPTS: u32 = 3;

/// What runs a container's one command, and ends the container when that ends.
const CONTAINER_INITS: [&str; 3] = ["tini", "docker-init", "catatonit"];

/// Puts the plan's source at `binary`, using the folder `scratch`, and says what it is doing.
pub type Fetch = fn(
    plan: &UpgradeIntent,
    binary: &Path,
    scratch: &Path,
    doing: &mut dyn FnMut(String),
) -> Result<(), Fault>;

/// Hears of each change to the record of an upgrade that is in flight.
pub type Listener<'a> = &'a mut dyn FnMut(&Record);

impl Client {
    /// Upgrades upkeep itself, and gives the final record.
    #[doc(hidden)]
    pub fn upgrade_daemon(
        &self,
        source: String,
        sha256: Option<String>,
        version: Option<Version>,
        listener: Listener<'_>,
    ) -> Result<Record, Error> {
        self.refuse_inside_a_node()?;
        self.home.create()?;
        self.finish_daemon_upgrade(listener)?;
        let lock = self.lock_upgrades()?.ok_or_else(|| {
            Error::refused(
                "another upgrade of upkeep is running\n\
                 help: `upkeep daemon upgrade --status` shows how far it is",
            )
        })?;
        let (program, started_at) = (self.program_to_replace()?, crate::now());
        Site::of(&program).check()?;
        let plan = UpgradeIntent { source, sha256, version, program, started_at, launched: None };
        write_plan(&self.home, &plan).map_err(Error::refused)?;
        self.hand_to_driver(lock)?;
        self.follow(started_at, listener)
    }

    /// The record of the latest upgrade of upkeep itself.
    #[doc(hidden)]
    pub fn daemon_upgrade(&self) -> Result<Option<Record>, Error> {
        Ok(read_record(&self.home)?)
    }

    /// Finishes or undoes an upgrade that was abandoned, if there is one.
    #[doc(hidden)]
    pub fn finish_daemon_upgrade(&self, listener: Listener<'_>) -> Result<(), Error> {
        match self.resume_daemon_upgrade()? {
            Some(started_at) => self.follow(started_at, listener).map(drop),
            None => Ok(()),
        }
    }

    /// The same without waiting. Gives the time at which that upgrade began.
    #[doc(hidden)]
    pub fn resume_daemon_upgrade(&self) -> Result<Option<Timestamp>, Error> {
        if !self.has_abandoned_upgrade() {
            return Ok(None);
        }
        self.refuse_inside_a_node()?;
        let (Some(lock), Some(record)) = (self.lock_upgrades()?, self.upgrade_in_flight()) else {
            return Ok(None);
        };
        self.hand_to_driver(lock).map(|()| Some(record.started_at))
    }

    /// The driver's side. The lock is this process's stdin.
    #[doc(hidden)]
    pub fn drive_daemon_upgrade(&self, fetch: Fetch) -> Result<(), Error> {
        driver::drive(self, fetch)
    }

    pub(crate) fn has_abandoned_upgrade(&self) -> bool {
        // Read on both sides of the look at the lock, since a driver may begin or end meanwhile.
        self.upgrade_in_flight().is_some()
            && !self.has_driver()
            && self.upgrade_in_flight().is_some()
    }

    fn upgrade_in_flight(&self) -> Option<Record> {
        read_record(&self.home).ok()?.filter(|record| record.status.exit_code().is_none())
    }

    fn has_driver(&self) -> bool {
        lock::is_held(self.home.upgrade_lock()).unwrap_or(false)
    }

    fn lock_upgrades(&self) -> Result<Option<Lock>, Error> {
        let path = self.home.upgrade_lock();
        Lock::try_acquire(&path)
            .map_err(|cause| Error::refused(format!("cannot lock {}: {cause}", path.display())))
    }

    /// A lock belongs to its open file, so it is never free on the way.
    fn hand_to_driver(&self, lock: Lock) -> Result<(), Error> {
        let spawn = || -> io::Result<()> {
            let mut command = in_background(&self.program, &self.home);
            command
                .args(["daemon", "upgrade", "--drive"])
                .stdin(lock.as_fd().try_clone_to_owned()?);
            spawn_detached(command.stderr(open_private(&self.home.daemon_log())?))
        };
        spawn().map_err(|cause| Error::failed(format!("cannot start the upgrade: {cause}")))
    }

    fn follow(&self, started_at: Timestamp, listener: Listener<'_>) -> Result<Record, Error> {
        let (mut seen, mut drivers) = (None::<Record>, 1);
        loop {
            let has_driver = self.has_driver();
            let record = read_record(&self.home).ok().flatten();
            match record.filter(|record| record.started_at == started_at) {
                Some(ended) if ended.status.exit_code().is_some() && !has_driver => {
                    return Ok(ended);
                }
                Some(record) if seen.as_ref() != Some(&record) => {
                    if record.status.exit_code().is_none() {
                        listener(&record);
                    }
                    seen = Some(record);
                }
                _ if has_driver => thread::sleep(PAUSE),
                Some(_) if drivers < ATTEMPTS => {
                    drivers += 1;
                    self.resume_daemon_upgrade()?;
                }
                _ => {
                    return Err(Error::failed(
                        "the upgrade has ended without recording how\n\
                         help: `upkeep daemon logs` may say why, and `upkeep daemon status` what runs",
                    ));
                }
            }
        }
    }

    fn refuse_inside_a_node(&self) -> Result<(), Error> {
        if !is_inside_a_node(&self.home) {
            return Ok(());
        }
        Err(Error::refused(
            "upkeep cannot be upgraded from inside a node, whose end would cut the upgrade short\n\
             help: run `upkeep daemon upgrade` outside it",
        ))
    }

    /// The binary that the units name, or else the daemon's, or else this one.
    fn program_to_replace(&self) -> Result<PathBuf, Error> {
        let daemon = self.daemon()?.pid.and_then(Snapshot::of);
        if daemon.as_ref().is_some_and(holds_up_a_container) {
            return Err(Error::refused(
                "upkeep is this container's main process, and the services would end with it\n\
                 help: put the new binary in the container's image",
            ));
        }
        let installed = self.installation()?.map(|it| it.program.as_ref().to_owned());
        let path = installed.or_else(|| Some(daemon?.program()?.0).filter(|path| path.exists()));
        let path = path.unwrap_or_else(|| self.program.clone());
        path.canonicalize().map_err(|cause| {
            Error::refused(format!("cannot find the binary {}: {cause}", path.display()))
        })
    }
}

/// A daemon that a command started is an orphan too, but it has a session of its own.
fn holds_up_a_container(daemon: &Snapshot) -> bool {
    let init = Snapshot::of(1).filter(|_| daemon.parent == 1).map(|init| init.name);
    init.is_some_and(|name| {
        name == "upkeep" || (CONTAINER_INITS.contains(&&*name) && daemon.session != daemon.pid)
    })
}
