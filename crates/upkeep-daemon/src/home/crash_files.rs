//! The daemon's part in its own replacement: the files that tell the watchdog how to restart it,
//! and tell the next daemon that it crashed.

use std::{
    env,
    time::{Duration, SystemTime},
};

use upkeep_model::{Moment, Now};
use upkeep_os::{
    daemon::own_executable,
    fs::FileIdentity,
    launch::InheritedLimits,
    process::{self, Identity, Process, Snapshot},
};
use upkeep_store::{
    Home,
    daemon_state::{
        self,
        recovery::{self, RestartRecord, RunningRecord},
    },
};

use crate::{clock::QUIET_PERIOD, options::Options};

/// The variables that a daemon, or an upgrade of upkeep that it resumes, reads. Services and
/// alerts get theirs from the commands that start them.
const KEPT_VARIABLES: [&str; 10] = [
    "UPKEEP_IDLE_EXIT",
    "TZ",
    "TZDIR",
    "HOME",
    "PATH",
    "XDG_CONFIG_HOME",
    "XDG_RUNTIME_DIR",
    "HOSTALIASES",
    "LOCALDOMAIN",
    "RES_OPTIONS",
];

/// How long a process that has released its lock may take to finish dying.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct CrashFiles {
    home: Home,
    running: RunningRecord,
    /// `None` under a service manager, which does the restarting.
    restart: Option<RestartRecord>,
    is_shutting_down: bool,
    /// Whether the last write failed, as on a full disk.
    has_write_failed: bool,
    retry_at: Option<Moment>,
    is_removed: bool,
    /// The previous daemon, if it crashed.
    previous_crash: Option<RunningRecord>,
}

impl CrashFiles {
    /// Hold the daemon's lock, and call this before the state file is replaced.
    pub fn create(options: &Options, identity: Identity, inherited: InheritedLimits) -> Self {
        let running = RunningRecord { identity, epoch: process::epoch(), hung: false };
        let mut watch = Self {
            home: options.home.clone(),
            previous_crash: previous_crash(&options.home, &running.epoch),
            running,
            restart: options.manager.is_none().then(|| restart(options, identity, inherited)),
            is_shutting_down: false,
            has_write_failed: false,
            retry_at: None,
            is_removed: false,
        };
        watch.write();
        watch
    }

    /// Keeps the watchdog from starting a daemon while a shutdown lasts.
    pub fn set_shutting_down(&mut self, is_shutting_down: bool) {
        if self.is_shutting_down != is_shutting_down && self.restart.is_some() {
            self.is_shutting_down = is_shutting_down;
            self.write();
        }
    }

    pub fn take_previous_crash(&mut self) -> Option<RunningRecord> {
        self.previous_crash.take()
    }

    /// Call this after work that may have freed the disk space that the last write lacked.
    pub fn schedule_retry(&mut self, now: Now) {
        self.retry_at = self.has_write_failed.then(|| now.moment + QUIET_PERIOD);
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.retry_at
    }

    pub fn retry_if_due(&mut self, now: Now) {
        if self.retry_at.take_if(|at| *at <= now.moment).is_some() && self.has_write_failed {
            self.write();
        }
    }

    /// For files that someone has removed.
    pub fn write_again(&mut self) {
        // The daemon may still be answering its last commands after `end`.
        if !self.is_removed {
            self.write();
        }
    }

    /// Says that the daemon is ending on purpose, even if it is killed before it is done.
    pub fn remove(&mut self) {
        (self.restart, self.has_write_failed, self.is_removed) = (None, false, true);
        let removed = [recovery::remove_restart(&self.home), recovery::remove_running(&self.home)];
        removed.into_iter().filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
    }

    /// For a daemon that cannot start, which is no crash. One before it is still to be repaired
    /// and reported.
    pub fn roll_back(&mut self) {
        match self.previous_crash.take() {
            Some(previous) => {
                self.running = previous;
                self.write();
            }
            None => self.remove(),
        }
    }

    fn write(&mut self) {
        let restart = match self.restart.as_ref().filter(|_| !self.is_shutting_down) {
            Some(restart) => recovery::write_restart(&self.home, restart),
            None => recovery::remove_restart(&self.home),
        };
        let written = restart.and(recovery::write_running(&self.home, &self.running));
        if let (Err(error), false) = (&written, self.has_write_failed) {
            tracing::warn!("a crash of this daemon may go unnoticed: {error}");
        }
        self.has_write_failed = written.is_err();
    }
}

fn restart(options: &Options, identity: Identity, inherited: InheritedLimits) -> RestartRecord {
    let path = Snapshot::of(identity.pid()).and_then(|process| process.program());
    let variable = |name: &&str| Some((name.to_string(), env::var(name).ok()?));
    RestartRecord {
        identity,
        started_at: SystemTime::now().into(),
        restarts: options.restarts,
        boots: options.boots,
        is_under_init: options.is_under_init,
        program: path.map_or_else(own_executable, |(path, _)| path),
        program_id: FileIdentity::of(own_executable()),
        env: KEPT_VARIABLES.iter().filter_map(variable).collect(),
        inherited,
    }
}

/// A daemon that went with the machine has not crashed. Nor has one that is alive, whose home this
/// is a copy of.
fn previous_crash(home: &Home, epoch: &str) -> Option<RunningRecord> {
    let previous = recovery::read_running(home).filter(|it| it.epoch == epoch)?;
    let process = Process::open(&previous.identity).ok().flatten();
    let is_dead = process.is_none_or(|it| it.wait_timeout(EXIT_TIMEOUT).unwrap_or(true));
    (is_dead && !daemon_state::was_asked_to_stop(home, &previous.identity)).then_some(previous)
}
