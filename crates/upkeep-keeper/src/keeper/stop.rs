//! Signalling an incarnation: asking it to end, and killing it.

use std::time::{Duration, Instant};

use upkeep_os::process::{Snapshot, Wrapped};
use upkeep_os::signal::Signal;

use super::{Keeper, Main};
use crate::protocol::Member;
use crate::record::Asked;
use crate::tree::Backoff;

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
        if self.record.traces.as_ref().is_some_and(|traces| traces.asked.is_some()) {
            return;
        }
        let leader = self.main_process();
        let deferred =
            leader.as_ref().map(|it| self.pause_wrappers(it, signal)).unwrap_or_default();
        let main = self.main_process();
        let (Some(live), Some(traces)) = (&mut self.live, &mut self.record.traces) else { return };
        let group = leader.as_ref().filter(|_| !main_only).map(|process| process.group);
        traces.asked = Some(Asked { signal, group, rest_owed: !main_only });
        let mut asked = live.tree.members();
        asked.retain(|it| {
            Some(it.group) == group && !deferred.iter().any(|other| other.is_same_process(it))
        });
        if let Some(main) = main {
            let programs = if main_only { main.recipients(signal) } else { Vec::new() };
            asked.extend(programs.into_iter().chain([main]));
            asked.sort_by_key(|it| it.pid);
            asked.dedup_by_key(|it| it.pid);
        }
        let whole_group = leader.filter(|_| !main_only && deferred.is_empty());
        (live.asked, live.deferred) = (Some(asked.clone()), deferred);
        // Recorded first: many programs take a second request as an order to drop everything.
        self.save();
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

    /// Makes the program behind a wrapper the main process, and gives those that are to be signalled only
    /// after its end. The wrappers are frozen until then, so that no script goes on to its next command.
    fn pause_wrappers(&mut self, main: &Snapshot, signal: Signal) -> Vec<Snapshot> {
        let wrapped = main.wrapped(signal).filter(|it| self.change_main(it.program.pid).is_some());
        let Some(Wrapped { wrappers, readers, .. }) = wrapped else { return Vec::new() };
        wrappers.iter().for_each(|wrapper| _ = wrapper.signal(Signal::STOP));
        [wrappers, readers].concat()
    }

    /// Once the main process has ended, passes its request on to whoever has not had it.
    pub(super) fn ask_the_rest(&mut self) {
        let asked = self.record.traces.as_mut().and_then(|traces| traces.asked.as_mut());
        let (Some(asked), Some(live)) = (asked, &mut self.live) else { return };
        let Asked { signal, group, rest_owed } = *asked;
        asked.rest_owed = false;
        if std::mem::replace(&mut live.is_rest_asked, true) {
            return;
        }
        let mut rest = live.deferred.clone();
        if rest_owed {
            let has_had_it = |member: &Snapshot| match &live.asked {
                Some(asked) => asked.iter().any(|other| other.is_same_process(member)),
                None => Some(member.group) == group,
            };
            rest = live.tree.members();
            rest.retain(|member| !has_had_it(member));
        }
        self.save();
        for member in rest {
            let _ = member.signal(signal).and_then(|()| member.signal(Signal::CONT));
        }
    }

    pub(super) fn kill(&mut self, main_only: bool) {
        let is_running = self.running_pid().is_some();
        let Some(live) = self.live.as_mut().filter(|_| is_running || !main_only) else { return };
        let killing = live.killing.get_or_insert(Killing { since: Instant::now(), main_only });
        killing.main_only &= main_only;
        live.timer = Some(Backoff::start());
        self.strike();
    }

    /// The timer is due: kill again if that is under way, and see what is left.
    pub(super) fn look_again(&mut self) {
        if let Some(live) = &mut self.live {
            live.timer = live.timer.map(Backoff::longer);
        }
        self.strike();
        self.observe();
    }

    fn strike(&mut self) {
        let Some(live) = &mut self.live else { return };
        let Some(Killing { since, main_only }) = live.killing else { return };
        let mut alive = if main_only { Vec::new() } else { live.tree.kill() };
        if main_only {
            let programs = self.main_process().map(|main| main.recipients(Signal::KILL));
            self.signal_main(Signal::KILL);
            programs.iter().flatten().for_each(|program| _ = program.signal(Signal::KILL));
            alive.extend(self.main_process().filter(|process| process.alive));
        }
        if since.elapsed() >= SURVIVAL
            && let Some(incarnation) = &mut self.record.state.incarnation
        {
            incarnation.survivors = Member::first_of(&alive);
        }
    }
}
