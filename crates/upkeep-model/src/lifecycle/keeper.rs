//! Bringing an incarnation's phase into line with what its keeper has seen.

use std::time::Duration;

use upkeep_core::{EventData, Kind, Readiness, ServiceCondition, SpawnInfo, StopReason, Timestamp};

use super::{
    CHECK_TIMEOUT, Context, Lifecycle, Phase, end::ExitInfo, launch_deadline, poll::Poll,
    starting::Starting, stopping::Stopping,
};
use crate::{Action, ProbeKind, ProcessReport, ProcessStage};

impl Lifecycle {
    /// A keeper is listening, and may have missed what was said to the one before.
    pub(super) fn attached(&mut self, cx: &mut Context<'_>, sighting: Option<ProcessReport>) {
        if cx.is_adopted() {
            return;
        }
        self.regain_keeper(cx);
        let Some(sighting) = sighting.filter(|seen| seen.incarnation == cx.incarnation) else {
            return self.not_there(cx);
        };
        match &self.phase {
            _ if !sighting.stage.is_alive() => {}
            Phase::Starting(starting) => starting.repeat(cx),
            Phase::Stopping(stopping) => stopping.repeat(cx),
            _ => {}
        }
        self.seen(cx, sighting);
    }

    pub(super) fn seen(&mut self, cx: &mut Context<'_>, sighting: ProcessReport) {
        if sighting.incarnation != cx.incarnation {
            return;
        }
        if let Some(process) = &sighting.process {
            track(cx, process, sighting.stage.is_alive());
        }
        let is_new = matches!(self.phase, Phase::Locating { .. } | Phase::Launching(_));
        self.awaits_pidfile = sighting.awaits_pidfile;
        // With no wait asked for, an exit with 0 is proof enough that it ran, however soon it comes,
        // unless it has daemonized.
        if let ProcessStage::Lingering(exit) | ProcessStage::Ended(exit) = sighting.stage
            && exit.is_success()
            && (sighting.leftovers == 0 || cx.spares_leftovers())
            && (cx.kind, cx.policy.ready) == (Kind::Service, Readiness::After(Duration::ZERO))
            && cx.is(|it| it.condition == ServiceCondition::Starting && it.stopping.is_none())
        {
            self.become_ready(cx, None);
        }
        match sighting.stage {
            ProcessStage::Running if is_new => self.carry_on(cx),
            ProcessStage::Lingering(_) if is_new && is_stopping(cx) => self.carry_on(cx),
            ProcessStage::Lingering(_) if !matches!(self.phase, Phase::Stopping(_)) => {
                cx.act(Action::CancelPending);
                self.phase = Phase::Stopping(Stopping::sweep(cx));
            }
            _ => {}
        }
        match (&mut self.phase, &sighting.stage) {
            (Phase::Stopping(stopping), ProcessStage::Running) => stopping.resists(sighting.others),
            (Phase::Starting(starting), ProcessStage::Running) if !sighting.awaits_pidfile => {
                let progress = starting.pidfile_read();
                self.on_progress(cx, progress);
            }
            (_, ProcessStage::Lingering(_)) if cx.spares_leftovers() => {
                cx.act(Action::SpareLeftovers(cx.incarnation));
            }
            (Phase::Stopping(stopping), ProcessStage::Lingering(_)) => {
                stopping.lingers(cx, sighting.others)
            }
            (_, ProcessStage::Running | ProcessStage::Lingering(_)) => {}
            (Phase::Stopping(stopping), ProcessStage::Ended(_)) => {
                let remains = stopping.ended(sighting.into());
                self.end_with(cx, remains);
            }
            (_, ProcessStage::Ended(_) | ProcessStage::SpawnFailed(_)) => {
                self.end(cx, sighting.into())
            }
        }
    }

    /// Enters the phase that the journal implies for an incarnation that exists.
    pub(super) fn carry_on(&mut self, cx: &mut Context<'_>) {
        self.phase = if is_stopping(cx) {
            Phase::Stopping(Stopping::ask(cx))
        } else if cx.kind == Kind::Task {
            let since = cx.current().filter(|_| self.is_unconfirmed()).map(|current| current.since);
            working(cx, since)
        } else if !cx.is(|current| current.condition == ServiceCondition::Starting) {
            return self.serve(cx);
        } else if cx.is_adopted() {
            return self.check(cx);
        } else {
            Phase::Starting(Starting::new(cx))
        };
    }

    /// The keeper knows nothing of this incarnation.
    fn not_there(&mut self, cx: &mut Context<'_>) {
        match self.phase {
            _ if is_stopping(cx) || cx.is(|current| current.process.is_some()) => {
                self.end(cx, ExitInfo::default());
            }
            Phase::Locating { .. } if cx.policy.control || cx.policy.ready == Readiness::Polled => {
                self.check(cx)
            }
            Phase::Locating { .. } | Phase::Launching(_) => self.launch(cx),
            _ => {}
        }
    }

    /// Asks whether the service runs already, or whether something else would be taken for it.
    pub(super) fn check(&mut self, cx: &mut Context<'_>) {
        self.phase = Phase::Checking(Poll::send(cx, question_before_launch(cx), CHECK_TIMEOUT));
    }

    pub(super) fn launch(&mut self, cx: &mut Context<'_>) {
        let incarnation = cx.incarnation;
        if cx.is_due_to_stop() {
            cx.record(EventData::NodeStopping { incarnation, reason: StopReason::Requested });
            self.end(cx, ExitInfo::default());
        } else if cx.is_adopted() {
            // It answered an earlier daemon, and is gone now.
            self.end(cx, ExitInfo::default());
        } else {
            cx.act(Action::Launch { incarnation, durably: cx.kind == Kind::Task });
            self.phase = Phase::Launching(launch_deadline(cx));
        }
    }
}

pub(super) fn question_before_launch(cx: &Context<'_>) -> ProbeKind {
    if cx.policy.control || cx.is_adopted() { ProbeKind::Control } else { ProbeKind::PortConflict }
}

fn is_stopping(cx: &Context<'_>) -> bool {
    cx.is(|current| current.stopping.is_some())
}

/// The phase of a task that has been running `since`, or from now.
pub(super) fn working(cx: &Context<'_>, since: Option<Timestamp>) -> Phase {
    let spent = since.map(|since| cx.now.wall.since(since)).unwrap_or_default();
    Phase::Working(cx.policy.timeout.map(|timeout| cx.after(timeout.saturating_sub(spent))))
}

/// Journals where the process is, if that is news.
fn track(cx: &mut Context<'_>, process: &SpawnInfo, is_alive: bool) {
    match (cx.current().and_then(|current| current.process.as_ref()), cx.kind) {
        (None, Kind::Task) => cx.record(EventData::NodeStarted(process.clone())),
        (None, _) => cx.record(EventData::ServiceSpawned(process.clone())),
        (Some(known), _) if is_alive && known != process => {
            cx.record(EventData::NodeTracked(process.clone()));
        }
        (Some(_), _) => {}
    }
}
