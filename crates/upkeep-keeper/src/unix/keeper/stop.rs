//! Signalling an incarnation: asking it to end, and killing it.

use std::time::{Duration, Instant};

use upkeep_os::process::{Snapshot, WrappedProgram};
use upkeep_os::signal::Signal;

use super::{Keeper, Main};
use crate::protocol::TreeMember;
use crate::record::{MAX_DEFERRED, StopRequest};
use crate::unix::tree::PollTimer;

/// A process that has been killed for this long, and lives, is worth naming.
const SURVIVAL: Duration = Duration::from_secs(1);

pub(super) struct Killing {
    since: Instant,
    pub main_only: bool,
}

// Signals that fail are not reported. What counts is whether the process ends, and that is seen.
impl Keeper {
    /// The main process while it runs. It is our unreaped child or is watched, so its PID is its own.
    fn main_process(&self) -> Option<Snapshot> {
        let identity = self.incarnation()?.identity?;
        Snapshot::of(self.running_pid()?).filter(|process| identity.describes(process))
    }

    pub(super) fn signal_main(&self, signal: Signal) {
        let _ = match self.live.as_ref().map(|live| &live.main) {
            Some(Main::Watched(process)) => process.signal(signal),
            _ => self.main_process().map_or(Ok(()), |process| process.signal(signal)),
        };
    }

    pub(super) fn ask(&mut self, signal: Signal, main_only: bool) {
        if self.record.recovery.as_ref().is_some_and(|traces| traces.stop_request.is_some()) {
            return;
        }
        let leader = self.main_process();
        let (wrappers, deferred) =
            leader.as_ref().and_then(|it| self.unwrap_main(it, signal)).unwrap_or_default();
        let main = self.main_process();
        let (Some(live), Some(traces)) = (&mut self.live, &mut self.record.recovery) else {
            return;
        };
        let group = leader.as_ref().filter(|_| !main_only).map(|process| process.group);
        let mut asked = live.tree.members();
        asked.retain(|it| Some(it.group) == group && !deferred.contains(&it.pid));
        if let Some(main) = main {
            let programs = if main_only { main.signal_targets(signal) } else { Vec::new() };
            asked.extend(programs.into_iter().chain([main]));
            asked.sort_by_key(|it| it.pid);
            asked.dedup_by_key(|it| it.pid);
        }
        let whole_group = leader.filter(|_| !main_only && deferred.is_empty());
        traces.stop_request =
            Some(StopRequest { signal, group, is_rest_pending: !main_only, deferred });
        live.asked = Some(asked.clone());
        // Recorded first: many programs take a second request as an order to drop everything.
        self.save();
        // Frozen, a script cannot go on to its next command when the program ends.
        wrappers.iter().for_each(|wrapper| _ = wrapper.signal(Signal::STOP));
        for signal in [signal, Signal::CONT] {
            match &whole_group {
                Some(leader) => _ = leader.signal_group(signal),
                None => asked.iter().for_each(|process| _ = process.signal(signal)),
            }
        }
        if self.running_pid().is_none() {
            self.ask_the_rest();
        }
    }

    /// Makes the program behind a wrapper the main process. Gives its wrappers, and the PIDs of all that
    /// are to be signalled only after its end.
    fn unwrap_main(
        &mut self,
        main: &Snapshot,
        signal: Signal,
    ) -> Option<(Vec<Snapshot>, Vec<u32>)> {
        let WrappedProgram { program, mut wrappers, stages } = main.wrapped(signal)?;
        self.change_main(program.pid)?;
        wrappers.truncate(MAX_DEFERRED);
        let deferred = wrappers.iter().chain(&stages).take(MAX_DEFERRED).map(|it| it.pid).collect();
        Some((wrappers, deferred))
    }

    /// Once the main process has ended, passes its request on to whoever is still to have it.
    pub(super) fn ask_the_rest(&mut self) {
        let asked = self.record.recovery.as_mut().and_then(|traces| traces.stop_request.as_mut());
        let Some(asked) = asked.filter(|it| it.is_rest_pending || !it.deferred.is_empty()) else {
            return;
        };
        let StopRequest { signal, group, is_rest_pending: rest_owed, deferred } = asked.clone();
        (asked.is_rest_pending, asked.deferred) = (false, Vec::new());
        self.save();
        let Some(live) = &mut self.live else { return };
        let has_had_it = |member: &Snapshot| match &live.asked {
            Some(asked) => asked.iter().any(|other| other.is_same_process(member)),
            None => Some(member.group) == group,
        };
        let is_owed = |it: &&Snapshot| deferred.contains(&it.pid) || rest_owed && !has_had_it(it);
        for member in live.tree.members().iter().filter(is_owed) {
            let _ = member.signal(signal).and_then(|()| member.signal(Signal::CONT));
        }
    }

    pub(super) fn kill(&mut self, main_only: bool) {
        let is_running = self.running_pid().is_some();
        let Some(live) = self.live.as_mut().filter(|_| is_running || !main_only) else { return };
        let killing = live.killing.get_or_insert(Killing { since: Instant::now(), main_only });
        killing.main_only &= main_only;
        live.timer = Some(PollTimer::start());
        self.strike();
    }

    /// The timer is due: kill again if that is under way, and see what is left.
    pub(super) fn look_again(&mut self) {
        if let Some(live) = &mut self.live {
            live.timer = live.timer.map(PollTimer::doubled);
        }
        self.strike();
        self.observe();
    }

    fn strike(&mut self) {
        let Some(live) = &mut self.live else { return };
        let Some(Killing { since, main_only }) = live.killing else { return };
        let mut alive = if main_only { Vec::new() } else { live.tree.kill() };
        if main_only {
            let programs = self.main_process().map(|main| main.signal_targets(Signal::KILL));
            self.signal_main(Signal::KILL);
            programs.iter().flatten().for_each(|program| _ = program.signal(Signal::KILL));
            alive.extend(self.main_process().filter(|process| process.alive));
        }
        if since.elapsed() >= SURVIVAL
            && let Some(incarnation) = &mut self.record.state.incarnation
        {
            incarnation.survivors = TreeMember::list(&alive);
        }
    }
}
