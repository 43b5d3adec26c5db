//! Inspecting a process whose entry in `/proc` cannot be read.
//!
//! With `hidepid`, that applies to the user's own processes if they have file capabilities or are
//! not dumpable. It applies to every process while the caller has no file descriptor left. System
//! calls still show that such a process exists.

use std::time::Duration;

use rustix::process::{Pid, getpgid, getsid, test_kill_process};

use super::pidfd::ProcessHandle;
use crate::poll::{self, Interest};
use crate::process::{Snapshot, UNKNOWN_START};

/// Builds a snapshot without `/proc`. Returns `None` for another user's process.
pub(super) fn snapshot(pid: u32) -> Option<Snapshot> {
    let id = Pid::from_raw(pid.try_into().ok()?)?;
    test_kill_process(id).ok()?;
    let has_ended = match ProcessHandle::open(pid) {
        Ok(handle) => poll::wait_for(Interest::read(&handle?), Duration::ZERO).unwrap_or(false),
        Err(_) => false,
    };
    let number = |id: Pid| id.as_raw_pid().unsigned_abs();
    Some(Snapshot {
        pid,
        parent: 0,
        group: number(getpgid(Some(id)).ok()?),
        session: number(getsid(Some(id)).ok()?),
        name: "(hidden)".into(),
        alive: !has_ended,
        is_busy: false,
        started: UNKNOWN_START,
        has_execed: true,
    })
}
