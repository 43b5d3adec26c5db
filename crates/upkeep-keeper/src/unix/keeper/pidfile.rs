//! Following a program that daemonizes, by the PID that it writes to a file.

use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::time::SystemTime;

use super::Keeper;
use crate::protocol::{Leftovers, Phase, Pidfile};
use crate::unix::tree::PollTimer;

/// The PID is the first word. Some programs, such as PostgreSQL, write more after it.
const MAX_READ: u64 = 64;

pub(super) struct PidfileReader {
    path: PathBuf,
    /// When the file was written, if it was there before the launch.
    stale: Option<SystemTime>,
}

impl PidfileReader {
    pub fn before_launch(Pidfile { path }: Pidfile) -> Self {
        Self { stale: fs::metadata(&path).and_then(|file| file.modified()).ok(), path }
    }

    fn pid(&self) -> Option<u32> {
        // Opening a named pipe would block.
        let metadata = fs::metadata(&self.path).ok().filter(fs::Metadata::is_file)?;
        metadata.modified().ok().filter(|time| Some(*time) != self.stale)?;
        let mut bytes = Vec::new();
        File::open(&self.path).ok()?.take(MAX_READ).read_to_end(&mut bytes).ok()?;
        String::from_utf8_lossy(&bytes).split_whitespace().next()?.parse().ok()
    }
}

impl Keeper {
    /// Makes the process that the pidfile names the main one, if it is of the tree. The file is read
    /// until it has done so once, and again whenever the main process exits with 0.
    pub(super) fn follow_pidfile(&mut self) {
        let Some(incarnation) = self.incarnation() else { return };
        let is_awaited = incarnation.awaits_pidfile;
        let is_asked =
            self.record.recovery.as_ref().is_some_and(|traces| traces.stop_request.is_some());
        let is_stopping = is_asked || self.live.as_ref().is_some_and(|live| live.killing.is_some());
        let may_follow = !is_stopping
            && match incarnation.phase {
                Phase::Running => is_awaited,
                Phase::Lingering { exit } => exit.code == Some(0),
                _ => false,
            };
        let follower = self.live.as_ref().and_then(|live| live.pidfile.as_ref());
        let Some(follower) = follower.filter(|_| may_follow) else {
            return self
                .record
                .state
                .incarnation
                .iter_mut()
                .for_each(|it| it.awaits_pidfile = false);
        };
        let is_found = follower
            .pid()
            .is_some_and(|pid| self.running_pid() == Some(pid) || self.change_main(pid).is_some());
        let (Some(live), Some(incarnation)) = (&mut self.live, &mut self.record.state.incarnation)
        else {
            return;
        };
        if is_found {
            (incarnation.phase, incarnation.awaits_pidfile) = (Phase::Running, false);
            (incarnation.leftovers, incarnation.log_end, live.timer) =
                (Leftovers::default(), None, None);
        } else if is_awaited {
            live.timer.get_or_insert_with(PollTimer::start);
        }
    }
}
