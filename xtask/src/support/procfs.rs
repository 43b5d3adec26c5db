//! Reads details of a process from Linux's `/proc` that upkeep itself does not need.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

/// The first number after `name:` in a file such as `status`.
pub fn figure(pid: u32, file: &str, name: &str) -> Result<u64> {
    let path = format!("/proc/{pid}/{file}");
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
    number.with_context(|| format!("{path} has no {name}"))
}

pub fn threads(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// How long the process's present threads have run on a CPU.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let nanoseconds = |thread: u32| -> Option<u64> {
        let text = fs::read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
        text.split_whitespace().next()?.parse().ok()
    };
    let total = threads(pid).into_iter().filter_map(nanoseconds).reduce(|sum, time| sum + time);
    total.map(Duration::from_nanos).with_context(|| format!("process {pid} has no schedstat"))
}

/// Whether every thread of the process is stopped by a signal.
pub fn is_frozen(pid: u32) -> bool {
    threads(pid).iter().all(|thread| {
        let status = fs::read_to_string(format!("/proc/{pid}/task/{thread}/status"));
        status.is_ok_and(|status| status.contains("State:\tT"))
    })
}

/// The children of the process's main thread.
pub fn children(pid: u32) -> Vec<u32> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    text.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn arguments(pid: u32) -> Vec<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    text.split_terminator('\0').map(str::to_owned).collect()
}

/// The `/proc` symlink for each of the process's file descriptors.
pub fn descriptors(pid: u32) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

pub fn open_files(pid: u32) -> impl Iterator<Item = PathBuf> {
    descriptors(pid).filter_map(|link| fs::read_link(link).ok())
}
