//! What a starting instance has done so far, to show the user why a start is slow.

use upkeep_core::InstanceId;
use upkeep_os::port;

use super::pending::Pending;
use crate::follower::Follower;
use crate::{liveness, logs};

const LATEST_LINES: usize = 5;

/// The latest output and the open ports of an instance's current process.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StartProgress {
    /// The last few lines, oldest first. Lines from earlier processes are left out.
    pub output: Vec<String>,
    /// The TCP ports that the process tree listens on, sorted, as far as this user may see them.
    pub ports: Vec<u16>,
}

impl StartProgress {
    /// Empty if the instance has no process.
    pub fn read(pending: &Pending, id: &InstanceId) -> Self {
        let Follower { state, dir, .. } = &pending.follower;
        let Some(current) = state.current(id) else { return Self::default() };
        let Some(process) = &current.process else { return Self::default() };
        // The PID of a process that has exited may have been reused.
        let is_alive = liveness::identity_of(current).is_some_and(|identity| identity.is_alive());
        let ports = is_alive.then(|| port::listening_ports(process.pid, process.keeper_pid));
        let output = logs::tail(&dir.log(id), process.log_start.into(), None, LATEST_LINES);
        Self { output, ports: ports.unwrap_or_default() }
    }
}
