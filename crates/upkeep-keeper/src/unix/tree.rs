//! Which processes belong to an incarnation or an errand, and ending them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use upkeep_os::process::{self, Identity, Snapshot};
use upkeep_os::signal::Signal;
use upkeep_os::unix::reaper::{ADOPTS_ORPHANS, Children};

use crate::names::MARK_VARIABLE;

const RESCAN: upkeep_core::Backoff = upkeep_core::Backoff::millis(2, 250);

/// Every process that one launch has led to.
pub(crate) enum ProcessTree {
    /// We started it and adopt its orphans, so it is exactly our descendants.
    Descendants,
    /// A keeper that died started it, or its orphans go elsewhere, so it has to be recognised.
    Scanned(Box<TreeScanner>),
}

impl ProcessTree {
    /// The tree of a child that still waits at its gate.
    pub fn of_child(child: Identity, mark: &str) -> Self {
        if ADOPTS_ORPHANS { Self::Descendants } else { Self::scanned(child, None, mark) }
    }

    pub fn scanned(leader: Identity, main: Option<Identity>, mark: &str) -> Self {
        Self::Scanned(Box::new(TreeScanner::new(leader, main, mark.to_owned())))
    }

    /// `children` is what the reaper found last.
    pub fn is_gone(&mut self, children: Children) -> bool {
        match self {
            Self::Descendants => children == Children::None,
            Self::Scanned(search) => search.is_gone(),
        }
    }

    /// Its live processes.
    pub fn members(&mut self) -> Vec<Snapshot> {
        match self {
            Self::Descendants => {
                descendants(std::process::id()).filter(|member| member.alive).collect()
            }
            Self::Scanned(search) => search.scan().to_vec(),
        }
    }

    /// Kills each member once, and gives those that it found alive.
    pub fn kill(&mut self) -> Vec<Snapshot> {
        if let Self::Descendants = self {
            // A signal to a group also reaches a process that forks faster than we can list it.
            let mut groups = BTreeSet::new();
            for member in descendants(std::process::id()).filter(|it| groups.insert(it.group)) {
                let _ = member.signal_group(Signal::KILL);
            }
        }
        let members = self.members();
        for member in &members {
            // One that we may not signal stays a member, and is reported as such.
            let _ = member.signal(Signal::KILL);
        }
        members
    }
}

fn descendants(pid: u32) -> impl Iterator<Item = Snapshot> {
    process::descendants(pid).into_iter().filter_map(Snapshot::of)
}

/// The signs by which a tree is recognised, and the members found so far.
pub(crate) struct TreeScanner {
    leader: Identity,
    mark: String,
    /// Set only while the number is known not to have passed to another session.
    session: Option<u32>,
    known: Vec<Snapshot>,
}

impl TreeScanner {
    fn new(leader: Identity, main: Option<Identity>, mark: String) -> Self {
        let mut known = Vec::new();
        for root in [Some(leader), main].into_iter().flatten().filter(Identity::is_alive) {
            known.extend(Snapshot::of(root.pid()).into_iter().chain(descendants(root.pid())));
        }
        Self { leader, mark, session: leader.is_alive().then(|| leader.pid()), known }
    }

    fn is_gone(&mut self) -> bool {
        // One scan can miss both a parent that ends and the child that it starts meanwhile.
        self.known.iter().all(|member| member.refresh().is_none())
            && self.scan().is_empty()
            && self.scan().is_empty()
    }

    fn scan(&mut self) -> &[Snapshot] {
        let own = std::process::id();
        let candidates =
            process::all().filter(|it| it.pid != own && !self.leader.started_after(it));
        let mut candidates: Vec<_> = candidates.collect();
        // The system may hide a process from the listing, and still answer for it by its PID.
        let is_unlisted = |member: &&Snapshot| !candidates.iter().any(|it| it.pid == member.pid);
        let hidden =
            Vec::from_iter(self.known.iter().filter(is_unlisted).filter_map(Snapshot::refresh));
        candidates.extend(hidden);
        self.session = self.session.filter(|session| {
            let is_reused = |it: &Snapshot| it.pid == *session && !self.leader.describes(it);
            candidates.iter().any(|it| it.session == *session) && !candidates.iter().any(is_reused)
        });
        let live = candidates.into_iter().filter(|process| process.alive);
        let (mut members, mut others): (Vec<_>, Vec<_>) = live.partition(|it| self.recognises(it));
        let mut next = 0;
        while let Some(parent) = members.get(next).map(|member| member.pid) {
            members.extend(others.extract_if(.., |process| process.parent == parent));
            next += 1;
        }
        self.known = members;
        &self.known
    }

    fn recognises(&self, process: &Snapshot) -> bool {
        let is_our_pipe = |path: &std::path::PathBuf| path.file_stem() == Some(self.mark.as_ref());
        Some(process.session) == self.session
            || self.known.iter().any(|member| member.is_same_process(process))
            || process.has_variable(MARK_VARIABLE, &self.mark)
            || process.stdio_paths().iter().any(is_our_pipe)
    }
}

/// When to look at a tree again: soon at first, and then less and less often.
#[derive(Clone, Copy)]
pub(crate) struct PollTimer {
    pub due: Instant,
    delay: Duration,
}

impl PollTimer {
    pub fn start() -> Self {
        Self::after(RESCAN.min)
    }

    pub fn doubled(self) -> Self {
        Self::after(RESCAN.after(self.delay))
    }

    fn after(delay: Duration) -> Self {
        Self { due: Instant::now() + delay, delay }
    }
}
