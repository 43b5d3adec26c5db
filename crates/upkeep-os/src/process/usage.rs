//! The CPU time and memory of every process, for `upkeep top` and the metrics.

use std::time::Duration;

/// The CPU time and memory of one process, at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessUsage {
    pub pid: u32,
    pub parent: u32,
    pub cpu: Duration,
    /// The CPU time of the descendants that the process has reaped.
    pub reaped_cpu: Duration,
    /// Resident bytes.
    pub memory: u64,
}

/// The usage of every visible process, from one pass over the process table. The figures are zero
/// for a process that cannot be inspected.
pub use crate::sys::usages;
