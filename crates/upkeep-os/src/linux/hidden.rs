//! Processes whose entry in `/proc` cannot be read.
//!
//! With `hidepid`, that is so for our own if they have file capabilities or are not dumpable. It is
//! also so for any process while we have no descriptor left. System calls still say that they exist.

use std::time::Duration;

use rustix::process::{Pid, getpgid, getsid, test_kill_process};

use super::ProcessHandle;
use crate::poll::{self, Interest};
use crate::process::{Snapshot, UNKNOWN_START};

/// What can be learnt without `/proc`. A process that we may not signal is another user's, and is left out.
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
