//! Usage of the resources that the OS limits, for `upkeep doctor`. `None` means that there is no
//! limit, or that the OS does not say.

use rustix::process::{Resource, getrlimit, getuid};

use crate::sys;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct QuotaUsage {
    pub used: u64,
    pub limit: u64,
}

/// The open files of one of upkeep's processes, which has raised its limit as far as allowed.
pub fn open_files(pid: u32) -> Option<QuotaUsage> {
    let limit = sys::descriptor_limit(pid).unwrap_or_else(max_open_files);
    Some(QuotaUsage { used: sys::descriptor_count(pid)?, limit })
}

/// The highest open file limit that a child of this process could reach.
pub fn max_open_files() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(sys::MAX_DESCRIPTORS)
}

/// This user's processes, against this process's limit on them. Root has no limit.
pub fn processes() -> Option<QuotaUsage> {
    let limit = getrlimit(Resource::Nproc).current.filter(|_| !getuid().is_root())?;
    Some(QuotaUsage { used: sys::process_count(getuid().as_raw()), limit })
}

/// This user's usage of each resource that file watching needs, by the name of its kernel setting.
pub fn file_watching() -> Vec<(&'static str, QuotaUsage)> {
    sys::file_watching(getuid().as_raw())
}

/// The kernel setting that limits this user's pipe buffers, if it is making new pipes small.
pub use crate::sys::exhausted_pipe_quota;
