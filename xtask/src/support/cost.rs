//! Measures the memory and wake-ups of idle processes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use upkeep_os::process::Snapshot;

use super::procfs;

/// Totals over a supervisor's own processes.
pub struct Cost {
    pub processes: usize,
    /// Anonymous PSS plus page tables: the memory that the kernel cannot reclaim without swap.
    pub memory_kib: u64,
    /// The full PSS, which includes mapped code and excludes page tables.
    pub pss_kib: u64,
    pub wake_ups: u64,
}

impl Cost {
    /// Counts wake-ups for `window`, and then measures the memory.
    pub fn of(processes: &[Snapshot], window: Duration) -> Result<Self> {
        let wake_ups = wake_ups(processes, window)?;
        let total = |file, field| -> Result<u64> {
            processes.iter().map(|process| procfs::figure(process.pid, file, field)).sum()
        };
        let memory_kib = total("smaps_rollup", "Pss_Anon")? + total("status", "VmPTE")?;
        let pss_kib = total("smaps_rollup", "Pss")?;
        Ok(Self { processes: processes.len(), memory_kib, pss_kib, wake_ups })
    }
}

/// Counts the context switches of all threads of `processes` during `window`.
pub fn wake_ups(processes: &[Snapshot], window: Duration) -> Result<u64> {
    let before = switches(processes)?;
    std::thread::sleep(window);
    let after = switches(processes)?;
    let ended = before.keys().filter(|thread| !after.contains_key(thread)).count() as u64;
    let woken = after.iter().map(|(thread, count)| count - before.get(thread).unwrap_or(&0));
    Ok(ended + woken.sum::<u64>())
}

fn switches(processes: &[Snapshot]) -> Result<BTreeMap<u32, u64>> {
    let count = |thread| {
        let of = |name| procfs::figure(thread, "status", name);
        Ok((thread, of("voluntary_ctxt_switches")? + of("nonvoluntary_ctxt_switches")?))
    };
    processes.iter().flat_map(|process| procfs::threads(process.pid)).map(count).collect()
}
