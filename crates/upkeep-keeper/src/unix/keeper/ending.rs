//! Noticing that the main process has ended, and then that its whole tree has.

use std::ops::ControlFlow;
use std::time::Duration;

use upkeep_os::process::Exit;
use upkeep_os::unix::fork;
use upkeep_os::unix::reaper::Children;

use super::{Keeper, Leaving, Main};
use crate::protocol::{Leftovers, Phase, TreeMember};
use crate::unix::tree::{PollTimer, ProcessTree};

/// The most children reaped in a turn, so that a stream of orphans cannot keep out a request.
const MAX_REAPS: usize = 256;

impl Keeper {
    /// Brings the phase up to date.
    pub(super) fn observe(&mut self) {
        let children = self.reap();
        self.reaping = matches!(children, Children::Exited(..));
        if self.watched_exit().is_some() {
            // Its last words may name another main process.
            self.read_notifications();
            if let Some(exit) = self.watched_exit() {
                self.main_ended(exit);
            }
        }
        self.follow_pidfile();
        if let Some(exit) = self.lingering() {
            self.judge_tree(exit, children);
        }
    }

    /// Reaps children that have ended, and says what is left.
    fn reap(&mut self) -> Children {
        for _ in 0..MAX_REAPS {
            let children = self.reaper.peek();
            let Children::Exited(pid, exit) = children else { return children };
            if self.running_pid() == Some(pid) {
                self.read_notifications();
            }
            // Recorded before it is reaped, so that its status is always in one place or the other.
            if self.running_pid() == Some(pid) {
                self.main_ended(exit);
            }
            self.reaper.reap(pid);
        }
        self.reaper.peek()
    }

    pub(super) fn running_pid(&self) -> Option<u32> {
        Some(self.incarnation().filter(|it| it.phase == Phase::Running)?.identity?.pid())
    }

    fn lingering(&self) -> Option<Exit> {
        match self.incarnation()?.phase {
            Phase::Lingering { exit } => Some(exit),
            _ => None,
        }
    }

    /// How a main process that need not be our child has just ended.
    fn watched_exit(&self) -> Option<Exit> {
        self.running_pid()?;
        match &self.live.as_ref()?.main {
            Main::Child => None,
            Main::Watched(process) => {
                process.wait_timeout(Duration::ZERO).ok()?.then(|| process.exit())
            }
            Main::Gone => Some(Exit::UNKNOWN),
        }
    }

    fn main_ended(&mut self, exit: Exit) {
        if let Some(live) = &mut self.live {
            live.main = Main::Gone;
            live.killing.take_if(|killing| killing.main_only);
            live.timer = live.killing.as_ref().map(|_| PollTimer::start());
        }
        self.output.drain();
        self.enter(Phase::Lingering { exit });
        self.save();
    }

    fn judge_tree(&mut self, exit: Exit, children: Children) {
        let (Some(live), Some(incarnation)) = (&mut self.live, &mut self.record.state.incarnation)
        else {
            return;
        };
        if let ProcessTree::Scanned(_) = live.tree {
            // They are not our children, so nothing will tell us of their ends.
            live.timer.get_or_insert_with(PollTimer::start);
        }
        if live.tree.is_gone(children) {
            return self.end(exit);
        }
        if let Some(asked) =
            self.record.recovery.as_ref().and_then(|traces| traces.stop_request.as_ref())
        {
            live.not_leftovers.extend(&asked.deferred);
        }
        if incarnation.leftovers.count == 0 {
            let mut members = live.tree.members();
            members.retain(|it| !live.not_leftovers.contains(&it.pid));
            incarnation.leftovers =
                Leftovers { count: members.len(), first: TreeMember::list(&members) };
        }
        self.ask_the_rest();
    }

    fn end(&mut self, exit: Exit) {
        (self.live, self.record.recovery) = (None, None);
        self.output.end_incarnation();
        self.enter(Phase::Ended { exit });
        self.record.state.incarnation.iter_mut().for_each(|it| it.awaits_pidfile = false);
    }

    fn enter(&mut self, phase: Phase) {
        self.count_losses();
        if let Some(incarnation) = &mut self.record.state.incarnation {
            incarnation.phase = phase;
            incarnation.log_end = Some(self.output.position());
            incarnation.survivors = Vec::new();
        }
    }

    pub(super) fn count_losses(&mut self) {
        let losses = self.output.take_dropped();
        if let Some(incarnation) = &mut self.record.state.incarnation {
            incarnation.dropped = incarnation.dropped.saturating_add(losses);
        }
    }

    /// Ends the incarnation and spares what lingers.
    pub(super) fn release(&mut self) -> ControlFlow<Leaving> {
        let Some(exit) = self.lingering() else { return ControlFlow::Continue(()) };
        self.end(exit);
        self.save();
        // As their parent we could not tell their orphans from those of the next incarnation.
        if self.reaper.peek() != Children::None && fork::disown_children().is_err() {
            return ControlFlow::Break(Leaving::Quietly);
        }
        ControlFlow::Continue(())
    }
}
