//! Ending an incarnation: ask, wait, kill, and admit it if even that fails.

use std::time::Duration;

use upkeep_core::{Draining, EventData, Incarnation, ProcessName};

use super::{Context, end::ExitInfo, poll::Poll};
use crate::{Action, Moment, Notification, ProbeId, ProbeKind, ProbeResult};

/// How long a killed tree may take to go before that is an alarm. The killing goes on regardless.
pub(super) const KILL_TIMEOUT: Duration = Duration::from_secs(5);

/// How often the control socket of a stopping service is asked, and of one that will not stop.
const CONTROL_INTERVAL: Duration = Duration::from_millis(100);
const STUCK_INTERVAL: Duration = Duration::from_secs(1);
const CONTROL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) struct Stopping {
    step: Step,
    /// Shows whether it drains and, if it was adopted, whether it is gone.
    control: Option<Poll>,
    survivors: Vec<ProcessName>,
}

#[derive(Debug)]
enum Step {
    Asked {
        by: Asking,
        deadline: Moment,
        limit: Moment,
    },
    /// Its tree is gone, and its stop command, which may have tidying to do, is not.
    Tidying {
        remains: ExitInfo,
        deadline: Moment,
    },
    Killing {
        deadline: Moment,
    },
    Stuck,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Asking {
    RequestOpen,
    RequestDelivered,
    Signal,
}

impl Stopping {
    /// Starts by asking.
    pub fn ask(cx: &mut Context<'_>) -> Self {
        let stop = cx.policy.stop;
        let silent = cx.is(Incarnation::is_silent_by_config);
        let grace = if silent { stop.silent_grace.min(stop.grace) } else { stop.grace };
        let (deadline, limit) = (cx.after(grace), cx.after(stop.max_drain.max(grace)));
        cx.act(Action::RequestStop(cx.incarnation));
        Self {
            step: Step::Asked { by: Asking::RequestOpen, deadline, limit },
            control: cx
                .policy
                .control
                .then(|| Poll::Due(cx.after(CONTROL_INTERVAL.min(grace / 2)))),
            survivors: Vec::new(),
        }
    }

    /// Starts by killing, for what a process that ended unasked has left behind.
    pub fn sweep(cx: &mut Context<'_>) -> Self {
        let step = Step::Killing { deadline: cx.after(KILL_TIMEOUT) };
        let stopping = Self { step, control: None, survivors: Vec::new() };
        stopping.repeat(cx);
        stopping
    }

    pub fn hurry(&mut self, cx: &Context<'_>) {
        if let Step::Asked { deadline, limit, .. } = &mut self.step {
            (*deadline, *limit) = (cx.now.moment, cx.now.moment);
        } else if let Step::Tidying { deadline, .. } = &mut self.step {
            *deadline = cx.now.moment;
        }
    }

    pub fn is_tree_gone(&self) -> bool {
        matches!(self.step, Step::Tidying { .. })
    }

    pub fn has_killed(&self) -> bool {
        matches!(self.step, Step::Killing { .. } | Step::Stuck)
    }

    pub fn deadline(&self) -> Option<Moment> {
        let own = match self.step {
            Step::Asked { deadline, .. }
            | Step::Tidying { deadline, .. }
            | Step::Killing { deadline } => Some(deadline),
            Step::Stuck => None,
        };
        own.into_iter().chain(self.control.map(|poll| poll.deadline())).min()
    }

    /// Tells the keeper what this step needs of it. Saying so twice does no harm.
    pub fn repeat(&self, cx: &mut Context<'_>) {
        let incarnation = cx.incarnation;
        match self.step {
            _ if cx.is_adopted() => {}
            Step::Asked { by: Asking::Signal, .. } => signal(cx),
            Step::Killing { .. } | Step::Stuck => {
                cx.act(Action::Kill { incarnation, main_only: cx.spares_leftovers() })
            }
            Step::Asked { .. } | Step::Tidying { .. } => {}
        }
    }

    /// Each of the transitions below returns the remains once there is nothing left to wait for.
    pub fn tick(&mut self, cx: &mut Context<'_>) -> Option<ExitInfo> {
        match &self.step {
            Step::Asked { deadline, .. } if cx.has_passed(*deadline) && !cx.is_adopted() => {
                cx.act(Action::CancelPending);
                *self = Self::sweep(cx);
            }
            Step::Asked { deadline, .. } | Step::Killing { deadline }
                if cx.has_passed(*deadline) =>
            {
                self.step = Step::Stuck;
                record_stop_failure(cx, self.survivors.clone());
            }
            Step::Tidying { remains, deadline } if cx.has_passed(*deadline) => {
                return Some(remains.clone());
            }
            _ => {}
        }
        let (probe, verdict) =
            self.control.as_mut()?.tick(cx, ProbeKind::Control, CONTROL_TIMEOUT)?;
        self.probed(cx, probe, verdict)
    }

    pub fn requested(&mut self, cx: &mut Context<'_>, delivered: bool) -> Option<ExitInfo> {
        match &mut self.step {
            Step::Asked { by: by @ Asking::RequestOpen, .. } => {
                *by = if delivered { Asking::RequestDelivered } else { Asking::Signal };
                self.repeat(cx);
                None
            }
            Step::Tidying { remains, .. } => Some(remains.clone()),
            _ => None,
        }
    }

    pub fn probed(
        &mut self,
        cx: &mut Context<'_>,
        probe: ProbeId,
        verdict: ProbeResult,
    ) -> Option<ExitInfo> {
        let every =
            if matches!(self.step, Step::Stuck) { STUCK_INTERVAL } else { CONTROL_INTERVAL };
        if !self.control.as_mut()?.accept(cx, probe, every) {
            return None;
        }
        match verdict {
            ProbeResult::Passed(Some(status)) if status.draining => {
                // A grace shorter than the gap between probes must not cut a drain short.
                self.extend(cx, cx.policy.stop.grace.max(every * 5), status.open_work);
                None
            }
            ProbeResult::Refused(_) if cx.is_adopted() => self.ended(ExitInfo::default()),
            _ => None,
        }
    }

    pub fn noticed(&mut self, cx: &mut Context<'_>, notice: Notification) {
        if let Notification::ExtendTimeout(more) = notice {
            self.extend(cx, more, None);
        }
    }

    /// The main process has ended, and these others have not.
    pub fn lingers(&mut self, cx: &mut Context<'_>, others: Vec<ProcessName>) {
        self.survivors = others;
        self.control = None;
        if let Step::Asked { by: by @ Asking::RequestDelivered, .. } = &mut self.step {
            *by = Asking::Signal;
            self.repeat(cx);
        } else if let Step::Asked { by: Asking::RequestOpen, .. } = self.step {
            signal(cx);
        }
    }

    /// These processes are still alive, the main one among them.
    pub fn resists(&mut self, survivors: Vec<ProcessName>) {
        self.survivors = survivors;
    }

    pub fn ended(&mut self, remains: ExitInfo) -> Option<ExitInfo> {
        match self.step {
            Step::Asked { by: Asking::RequestOpen, deadline, .. }
            | Step::Tidying { deadline, .. } => {
                (self.step, self.control) = (Step::Tidying { remains, deadline }, None);
                None
            }
            _ => Some(remains),
        }
    }

    fn extend(&mut self, cx: &mut Context<'_>, more: Duration, open_work: Option<u64>) {
        let Step::Asked { deadline, limit, .. } = &mut self.step else { return };
        *deadline = cx.after(more).min(*limit).max(*deadline);
        if !cx.is(|current| current.draining == Some(Draining { open_work })) {
            cx.record(EventData::NodeDraining { incarnation: cx.incarnation, open_work });
        }
    }
}

fn signal(cx: &mut Context<'_>) {
    cx.act(Action::SignalStop { incarnation: cx.incarnation, main_only: cx.signals_main_only() });
}

/// Raises the alarm that something could not be ended.
pub(super) fn record_stop_failure(cx: &mut Context<'_>, survivors: Vec<ProcessName>) {
    if cx.is(|current| current.survivors.is_none()) {
        cx.record(EventData::StopFailed { incarnation: cx.incarnation, survivors });
    }
}
