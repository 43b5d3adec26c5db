//! Resource usage and limits on macOS, and telling kinds of filesystem apart.

use std::io;
use std::path::Path;

use super::table;
use crate::disk::FsKind;
use crate::quota::QuotaUsage;

pub fn fs_kind(path: &Path) -> io::Result<FsKind> {
    let is_local = rustix::fs::statfs(path)?.f_flags & libc::MNT_LOCAL.cast_unsigned() != 0;
    Ok(if is_local { FsKind::Local } else { FsKind::Network })
}

/// Another process's limits cannot be read.
pub(crate) fn descriptor_limit(_: u32) -> Option<u64> {
    None
}

pub(crate) fn descriptor_count(pid: u32) -> Option<u64> {
    Some(table::descriptors(pid).len() as u64).filter(|count| *count > 0)
}

pub(crate) fn process_count(uid: u32) -> u64 {
    table::pids(table::PROC_RUID_ONLY, uid).len() as u64
}

/// A watch costs a descriptor and nothing else.
pub(crate) fn file_watching(_: u32) -> Vec<(&'static str, QuotaUsage)> {
    Vec::new()
}

/// Named pipes have no quota.
pub fn exhausted_pipe_quota() -> Option<&'static str> {
    None
}
