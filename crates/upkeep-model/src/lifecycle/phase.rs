//! The phases of one process (an incarnation), and which inputs each phase handles. `Lifecycle`
//! passes the inputs in, and applies the `Transition` that comes back.

use std::time::Duration;

use upkeep_core::{Readiness, StopReason};

use super::context::Context;
use super::exit::ExitInfo;
use super::health::HealthChecks;
use super::launch::{self, Connecting};
use super::poll::{FinishedProbe, Poll};
use super::serving::Serving;
use super::starting::Starting;
use super::stopping::Stopping;
use super::transition::Transition;
use crate::{Action, Moment, Notification, ProcessReport, ProcessStage};

#[derive(Debug)]
pub(super) enum Phase {
    /// Waiting for the first report of the keeper, which is the parent of the process.
    Connecting(Connecting),
    /// Probing before the launch, for a running service to adopt or a program that holds the port.
    Precheck(Poll),
    /// Waiting to hear whether the task's last success still holds.
    CheckingCache,
    /// The keeper must report the new process by this deadline.
    Launching(Moment),
    Starting(Starting),
    Serving(Serving),
    /// The deadline is the task's `timeout`.
    RunningTask(Option<Moment>),
    Stopping(Stopping),
    /// The task has succeeded, and its exit is recorded once its result is stored.
    StoringResult(ExitInfo),
}

impl Phase {
    /// `elapsed` is how much of its `timeout` the task has used.
    pub fn running_task(cx: &Context<'_>, elapsed: Duration) -> Self {
        let remaining = cx.policy.timeout.map(|timeout| timeout.saturating_sub(elapsed));
        Self::RunningTask(remaining.map(|remaining| cx.after(remaining)))
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self {
            Self::Connecting(connecting) => connecting.deadline(),
            Self::Precheck(poll) => Some(poll.deadline()),
            Self::Launching(deadline) => Some(*deadline),
            Self::Starting(starting) => Some(starting.deadline()),
            Self::Serving(serving) => serving.deadline(),
            Self::RunningTask(deadline) => *deadline,
            Self::Stopping(stopping) => stopping.deadline(),
            Self::CheckingCache | Self::StoringResult(_) => None,
        }
    }

    pub fn checks(&self) -> Option<&HealthChecks> {
        if let Self::Serving(serving) = self { serving.checks.as_ref() } else { None }
    }

    pub fn update_checks(&mut self, update: impl FnOnce(&mut HealthChecks)) {
        if let Self::Serving(Serving { checks: Some(checks), .. }) = self {
            update(checks);
        }
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) -> Transition {
        match self {
            Self::Connecting(connecting) => connecting.tick(cx),
            // The daemon gave no result, not even a timeout, so nothing is known. Probe again.
            Self::Precheck(_) => Transition::Precheck,
            Self::Launching(_) => Transition::Stop(StopReason::StartTimeout),
            Self::Starting(starting) => starting.tick(cx),
            Self::Serving(serving) => serving.tick(cx),
            Self::RunningTask(_) => Transition::Stop(StopReason::Timeout),
            Self::Stopping(stopping) => stopping.tick(cx),
            Self::CheckingCache | Self::StoringResult(_) => Transition::None,
        }
    }

    pub fn on_probe(&mut self, cx: &mut Context<'_>, probe: FinishedProbe) -> Transition {
        match self {
            Self::Precheck(poll) => launch::on_precheck(poll, cx, probe),
            Self::Starting(starting) => starting.on_probe(cx, probe),
            Self::Serving(serving) => serving.on_probe(cx, probe),
            Self::Stopping(stopping) => stopping.on_probe(cx, probe),
            Self::Connecting(_)
            | Self::CheckingCache
            | Self::Launching(_)
            | Self::RunningTask(_)
            | Self::StoringResult(_) => Transition::None,
        }
    }

    pub fn on_notification(&mut self, cx: &mut Context<'_>, message: Notification) -> Transition {
        match (self, message) {
            (Self::Starting(starting), _) => return starting.on_notification(cx, message),
            (Self::Serving(serving), _) => return serving.on_notification(cx, message),
            (Self::Stopping(stopping), Notification::ExtendTimeout(more)) => {
                stopping.extend_grace(cx, more, None);
            }
            _ => {}
        }
        Transition::None
    }

    pub fn on_report(&mut self, cx: &mut Context<'_>, report: ProcessReport) -> Transition {
        match (self, &report.stage) {
            (Self::Starting(starting), ProcessStage::Running) => {
                return starting.on_running(cx, report.awaits_pidfile);
            }
            (Self::Stopping(stopping), ProcessStage::Running) => stopping.survivors = report.others,
            // `Lingering`: the main process has exited, and its descendants (leftovers) remain.
            (_, ProcessStage::Lingering(exit)) if cx.keeps_leftovers(*exit) => {
                cx.act(Action::KeepLeftovers(cx.incarnation));
            }
            (Self::Stopping(stopping), ProcessStage::Lingering(_)) => {
                stopping.on_main_exited(cx, report.others);
            }
            (_, ProcessStage::Running | ProcessStage::Lingering(_)) => {}
            (Self::Stopping(stopping), ProcessStage::Ended(_)) => {
                return stopping.on_tree_exited(report.into());
            }
            (_, ProcessStage::Ended(_) | ProcessStage::SpawnFailed(_)) => {
                return Transition::Exit(report.into());
            }
        }
        Transition::None
    }

    /// A keeper has connected that knows nothing of this incarnation.
    pub fn on_process_missing(&self, cx: &mut Context<'_>) -> Transition {
        match self {
            _ if cx.is_stopping() || cx.has_process() => Transition::exit_with_unknown_status(),
            Self::Connecting(_) | Self::CheckingCache if cx.has_cache() && !cx.should_stop() => {
                Transition::CheckCache
            }
            Self::Connecting(_) if cx.policy.control || cx.policy.ready == Readiness::Polled => {
                Transition::Precheck
            }
            Self::Connecting(_) | Self::CheckingCache | Self::Launching(_) => {
                launch::launch_or_end(cx)
            }
            _ => Transition::None,
        }
    }
}
