use std::time::Duration;

use crate::sys;

/// What one process had used at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessUsage {
    /// Its PID.
    pub pid: u32,
    /// The PID of its parent.
    pub parent: u32,
    /// The time that it has spent on a CPU.
    pub cpu: Duration,
    /// The same for the children that it has reaped, and theirs.
    pub reaped_cpu: Duration,
    /// Its resident bytes.
    pub memory: u64,
}

/// The meter of every process that we can see, from one pass over the table. The figures of one
/// that we may not inspect are zero.
pub fn usages() -> impl Iterator<Item = ProcessUsage> {
    sys::usages()
}
