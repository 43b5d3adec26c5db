use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use crate::signal::Signal;
use crate::sys;

/// The start time of a process that the system hides from us.
pub(crate) const UNKNOWN_START: u64 = 0;

/// Whether two start times may be those of one process.
pub(super) fn may_be_same_start(one: u64, other: u64) -> bool {
    one == other || one == UNKNOWN_START || other == UNKNOWN_START
}

/// What the process table said of one process at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    /// Its PID.
    pub pid: u32,
    /// The PID of its parent, or 0 if the system hides that.
    pub parent: u32,
    /// Its process group.
    pub group: u32,
    /// Its session.
    pub session: u32,
    /// The short name of its program.
    pub name: String,
    /// False for a zombie.
    pub alive: bool,
    /// Whether it is computing or waiting for the disk, and not asleep. macOS does not say.
    pub is_busy: bool,
    pub(crate) started: u64,
    /// False if it has ended, or is ending, while still a copy of its parent.
    pub(crate) has_execed: bool,
}

impl Snapshot {
    /// Looks at the process that has this PID now.
    pub fn of(pid: u32) -> Option<Self> {
        sys::snapshot(pid).ok()
    }

    /// Whether both are of one process.
    pub fn is_same_process(&self, other: &Self) -> bool {
        self.pid == other.pid && may_be_same_start(self.started, other.started)
    }

    /// A newer look at the same process, if it still runs.
    pub fn refresh(&self) -> Option<Self> {
        Self::of(self.pid).filter(|now| now.alive && now.is_same_process(self))
    }

    /// Signals the process, unless it has ended since.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        match (sys::ProcessHandle::open(self.pid), self.refresh()) {
            (Ok(None), _) | (_, None) => Ok(()),
            (Ok(Some(handle)), Some(_)) => handle.signal(signal),
            // Some sandboxes deny handles, and the PID was checked an instant ago.
            (Err(_), Some(_)) => kill(self.pid, 1, signal),
        }
    }

    /// Signals its whole process group, unless that is our own, or the process has been reaped
    /// and so no longer vouches for the group's number.
    pub fn signal_group(&self, signal: Signal) -> io::Result<()> {
        let ours = rustix::process::getpgrp().as_raw_pid().unsigned_abs();
        Self::of(self.pid)
            .filter(|now| now.is_same_process(self) && now.group != ours)
            .map_or(Ok(()), |now| kill(now.group, -1, signal))
    }

    /// Whether it was started with this variable, as far as we may read its environment.
    pub fn has_variable(&self, name: &str, value: &str) -> bool {
        let entry = format!("{name}={value}");
        sys::environment(self.pid).split(|byte| *byte == 0).any(|found| found == entry.as_bytes())
    }

    /// The path of its program, and whether the file there is still the one that it runs.
    pub fn program(&self) -> Option<(PathBuf, bool)> {
        sys::program(self.pid)
    }

    /// The paths of its stdin, stdout and stderr, as far as we may read them.
    pub fn stdio_paths(&self) -> Vec<PathBuf> {
        sys::stdio_paths(self.pid)
    }
}

fn kill(id: u32, sign: i32, signal: Signal) -> io::Result<()> {
    // 0 would mean our own group, and -1 every process that we may signal.
    let id = i32::try_from(id).ok().filter(|id| *id > 1).ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: `kill` takes no pointers.
    match crate::errno::check(unsafe { libc::kill(sign * id, signal.number()) }) {
        Ok(_) | Err(rustix::io::Errno::SRCH) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Every process that we can see.
pub fn all() -> impl Iterator<Item = Snapshot> {
    sys::snapshots()
}

/// The short name of a process's program.
pub fn name(pid: u32) -> Option<String> {
    Snapshot::of(pid).map(|process| process.name)
}

/// The children of a process, their children and so on, parents first. Zombies are included.
pub fn descendants(pid: u32) -> Vec<u32> {
    if sys::can_list_children() { walk(pid, sys::children) } else { descendants_by_scan(pid) }
}

fn descendants_by_scan(pid: u32) -> Vec<u32> {
    let mut children = BTreeMap::<u32, Vec<u32>>::new();
    for process in all() {
        children.entry(process.parent).or_default().push(process.pid);
    }
    walk(pid, |parent| children.remove(&parent).unwrap_or_default())
}

fn walk(root: u32, mut children: impl FnMut(u32) -> Vec<u32>) -> Vec<u32> {
    // A process that is reparented during the walk can be listed twice.
    let mut seen = BTreeSet::from([root]);
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|child| seen.insert(*child)));
        next += 1;
    }
    found.remove(0);
    found
}

/// A process, then its descendants, with the orphans among them that went to its keeper.
pub fn tree_pids(pid: u32, keeper: u32) -> Vec<u32> {
    // A keeper that does not have it took over from another, or has ended and lost its PID.
    let kept = Some(descendants(keeper)).filter(|tree| tree.contains(&pid));
    let others = kept.unwrap_or_else(|| descendants(pid)).into_iter().filter(|it| *it != pid);
    std::iter::once(pid).chain(others).collect()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn both_ways_of_listing_find_a_child_of_any_thread() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(descendants(std::process::id()).contains(&child.id()));
        assert!(descendants_by_scan(std::process::id()).contains(&child.id()));
        child.wait().unwrap();
    }
}
