//! The daemon's part in its own replacement: the files that tell the watchdog how to restart it,
//! and tell the next daemon that it crashed.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    time::{Duration, SystemTime},
};

use upkeep_os::{
    daemon::own_executable,
    launch::Inherited,
    process::{self, Identity, Process, Snapshot},
};
use upkeep_store::{
    Home,
    daemon_state::{
        self,
        recovery::{self, Restart, Running},
    },
};

use crate::Options;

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

pub(crate) struct CrashWatch {
    home: Home,
    running: Running,
    /// `None` under a service manager, which does the restarting.
    restart: Option<Restart>,
    is_shutting_down: bool,
    /// Whether the last write failed, as on a full disk.
    is_stale: bool,
    has_ended: bool,
    /// The previous daemon, if it crashed.
    pub crashed: Option<Running>,
}

impl CrashWatch {
    /// Hold the daemon's lock, and call this before the state file is replaced.
    pub fn begin(options: &Options, identity: Identity, inherited: Inherited) -> Self {
        let running = Running { identity, epoch: process::epoch(), hung: false };
        let mut watch = Self {
            home: options.home.clone(),
            crashed: previous_crash(&options.home, &running.epoch),
            running,
            restart: options.manager.is_none().then(|| restart(options, identity, inherited)),
            is_shutting_down: false,
            is_stale: false,
            has_ended: false,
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

    pub fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub fn retry_failed_write(&mut self) {
        if self.is_stale {
            self.write();
        }
    }

    /// For files that someone has removed.
    pub fn write_again(&mut self) {
        // The daemon may still be answering its last commands after `end`.
        if !self.has_ended {
            self.write();
        }
    }

    /// Says that the daemon is ending on purpose, even if it is killed before it is done.
    pub fn end(&mut self) {
        (self.restart, self.is_stale, self.has_ended) = (None, false, true);
        let removed = [recovery::remove_restart(&self.home), recovery::remove_running(&self.home)];
        removed.into_iter().filter_map(Result::err).for_each(|error| tracing::warn!("{error}"));
    }

    /// For a daemon that cannot start, which is no crash. One before it is still to be repaired
    /// and reported.
    pub fn undo(&mut self) {
        match self.crashed.take() {
            Some(previous) => {
                self.running = previous;
                self.write();
            }
            None => self.end(),
        }
    }

    fn write(&mut self) {
        let restart = match self.restart.as_ref().filter(|_| !self.is_shutting_down) {
            Some(restart) => recovery::write_restart(&self.home, restart),
            None => recovery::remove_restart(&self.home),
        };
        let written = restart.and(recovery::write_running(&self.home, &self.running));
        if let (Err(error), false) = (&written, self.is_stale) {
            tracing::warn!("a crash of this daemon may go unnoticed: {error}");
        }
        self.is_stale = written.is_err();
    }
}

fn restart(options: &Options, identity: Identity, inherited: Inherited) -> Restart {
    let path = Snapshot::of(identity.pid()).and_then(|process| process.program());
    let variable = |name: &&str| Some((name.to_string(), env::var(name).ok()?));
    Restart {
        identity,
        started_at: SystemTime::now().into(),
        restarts: options.restarts,
        boots: options.boots,
        is_under_init: options.is_under_init,
        program: path.map_or_else(own_executable, |(path, _)| path),
        program_id: fs::metadata(own_executable()).ok().map(|file| (file.dev(), file.ino())),
        env: KEPT_VARIABLES.iter().filter_map(variable).collect(),
        inherited,
    }
}

/// A daemon that went with the machine has not crashed. Nor has one that is alive, whose home this
/// is a copy of.
fn previous_crash(home: &Home, epoch: &str) -> Option<Running> {
    let previous = recovery::read_running(home).filter(|it| it.epoch == epoch)?;
    let process = Process::open(&previous.identity).ok().flatten();
    let is_dead = process.is_none_or(|it| it.wait_timeout(EXIT_TIMEOUT).unwrap_or(true));
    (is_dead && !daemon_state::was_asked_to_stop(home, &previous.identity)).then_some(previous)
}
