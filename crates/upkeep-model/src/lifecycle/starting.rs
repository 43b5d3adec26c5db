//! A service that has been spawned and is not ready yet.

use std::time::Duration;

use upkeep_core::{Instance, Readiness, SelfReport};

use super::{
    Context,
    poll::{NotRun, Poll},
};
use crate::{Action, Moment, Notification, ProbeId, ProbeKind, ProbeResult};

/// Probes come a tenth of the time so far apart, within these bounds: a quick service is seen
/// to be ready at once, and a slow one is not pestered.
const GAP: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));

/// How long the first probe may take. Each that takes too long doubles it, so neither a slow
/// probe nor one that got stuck in a half-started service can fail the start.
const FIRST_PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// The most that one `EXTEND_TIMEOUT_USEC` can add.
const MAX_EXTENSION: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug)]
pub(super) struct Starting {
    since: Moment,
    timeout: Moment,
    wait: Wait,
    not_run: NotRun,
}

#[derive(Debug)]
enum Wait {
    Until(Moment),
    Probing {
        poll: Poll,
        patience: Duration,
    },
    For(Notification),
    /// It would be ready, but its `pidfile` does not say yet which process is the main one.
    Pidfile(Option<SelfReport>),
}

pub(super) enum Progress {
    Waiting,
    Ready(Option<SelfReport>),
    /// A probe did not pass, for this reason.
    NotYet(String),
    TimedOut,
}

impl Starting {
    pub fn new(cx: &mut Context<'_>) -> Self {
        let wait = match cx.policy.ready {
            Readiness::After(duration) => Wait::Until(cx.after(duration)),
            Readiness::Polled => {
                let poll = Poll::send(cx, ProbeKind::Ready, FIRST_PROBE_TIMEOUT);
                Wait::Probing { poll, patience: FIRST_PROBE_TIMEOUT }
            }
            Readiness::Output => Wait::For(Notification::OutputMatched),
            Readiness::Notify => Wait::For(Notification::Ready),
        };
        let (since, timeout) = (cx.now.moment, cx.after(cx.policy.start_timeout));
        let starting = Self { since, timeout, wait, not_run: NotRun::default() };
        starting.repeat(cx);
        starting
    }

    /// Says again what a new keeper has not heard.
    pub fn repeat(&self, cx: &mut Context<'_>) {
        if let Wait::For(Notification::OutputMatched) = self.wait {
            cx.act(Action::WatchOutput(cx.incarnation));
        }
    }

    pub fn impairment(&self) -> Option<&str> {
        self.not_run.lasting_cause()
    }

    pub fn deadline(&self) -> Moment {
        match &self.wait {
            Wait::Until(ready) => self.timeout.min(*ready),
            Wait::Probing { poll, .. } => self.timeout.min(poll.deadline()),
            Wait::For(_) | Wait::Pidfile(_) => self.timeout,
        }
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) -> Progress {
        match &mut self.wait {
            Wait::Until(ready) if cx.has_passed(*ready) => Progress::Ready(None),
            _ if cx.has_passed(self.timeout) => Progress::TimedOut,
            Wait::Probing { poll, patience } => match poll.tick(cx, ProbeKind::Ready, *patience) {
                Some((probe, verdict)) => self.probed(cx, probe, verdict),
                None => Progress::Waiting,
            },
            Wait::Until(_) | Wait::For(_) | Wait::Pidfile(_) => Progress::Waiting,
        }
    }

    pub fn probed(&mut self, cx: &Context<'_>, probe: ProbeId, verdict: ProbeResult) -> Progress {
        let Wait::Probing { poll, patience } = &mut self.wait else { return Progress::Waiting };
        let gap = (cx.now.moment.since(self.since) / 10).clamp(GAP.0, GAP.1);
        if !poll.accept(cx, probe, gap) {
            return Progress::Waiting;
        }
        // A service that has worked is not ended for a probe that upkeep cannot run. For any other, a
        // probe that cannot be run is most likely set up wrong, and the start fails with that cause.
        if cx.instance().is_some_and(Instance::has_been_ready) && !cx.is_on_trial() {
            self.not_run.update(&verdict);
            if matches!(verdict, ProbeResult::NotRun(_)) {
                self.timeout = self.timeout.max(cx.after(cx.policy.start_timeout.max(GAP.1 * 2)));
            }
        }
        match verdict {
            ProbeResult::Passed(Some(status)) if status.draining => {
                Progress::NotYet("its control socket says that it is draining".into())
            }
            ProbeResult::Passed(status) => Progress::Ready(status.map(|status| status.report)),
            ProbeResult::TimedOut(why) => {
                *patience = patience.saturating_mul(2);
                Progress::NotYet(why)
            }
            ProbeResult::Failed(why)
            | ProbeResult::Refused(why)
            | ProbeResult::NotRun(why)
            | ProbeResult::PortTaken(why) => Progress::NotYet(why),
        }
    }

    /// Holds back its readiness until [`Self::pidfile_read`].
    pub fn await_pidfile(&mut self, report: Option<SelfReport>) {
        self.wait = Wait::Pidfile(report);
    }

    pub fn pidfile_read(&mut self) -> Progress {
        match &mut self.wait {
            Wait::Pidfile(report) => Progress::Ready(report.take()),
            _ => Progress::Waiting,
        }
    }

    pub fn noticed(&mut self, cx: &Context<'_>, notice: Notification) -> Progress {
        match (&self.wait, notice) {
            (Wait::For(awaited), _) if *awaited == notice => return Progress::Ready(None),
            (_, Notification::ExtendTimeout(more)) => {
                self.timeout = self.timeout.max(cx.after(more.min(MAX_EXTENSION)));
            }
            _ => {}
        }
        Progress::Waiting
    }
}
