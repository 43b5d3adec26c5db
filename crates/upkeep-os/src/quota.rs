//! How much is left of what the system rations. `None` means no limit, or no way to tell.

use rustix::process::{Resource, getrlimit, getuid};

use crate::sys;

/// How much of something is used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuotaUsage {
    /// How much is.
    pub used: u64,
    /// How much may be.
    pub limit: u64,
}

/// The descriptors of a process of ours that has raised its limit.
pub fn open_files(pid: u32) -> Option<QuotaUsage> {
    let limit = sys::descriptor_limit(pid).unwrap_or_else(max_open_files);
    Some(QuotaUsage { used: sys::descriptor_count(pid)?, limit })
}

/// How many descriptors a process that we start could come to have.
pub fn max_open_files() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(sys::MAX_DESCRIPTORS)
}

/// This user's processes, as the system counts them against our limit. Root has none.
pub fn processes() -> Option<QuotaUsage> {
    let limit = getrlimit(Resource::Nproc).current.filter(|_| !getuid().is_root())?;
    Some(QuotaUsage { used: sys::process_count(getuid().as_raw()), limit })
}

/// This user's share of each thing that watching files needs, by the name of its setting.
pub fn file_watching() -> Vec<(&'static str, QuotaUsage)> {
    sys::file_watching(getuid().as_raw())
}

/// The name of the setting that limits this user's pipes, if new ones are small because of it.
pub fn exhausted_pipe_quota() -> Option<&'static str> {
    sys::exhausted_pipe_quota()
}
