//! The life of one incarnation.
//!
//! ```text
//! Locating ─▶ Checking ─▶ Launching ─▶ Starting ─▶ Serving ─▶ Stopping ─▶ its end is reported
//!    │           └── its control socket answers ──▶ ┘ (or Working, for a task)
//!    └── the keeper has it already: on to whatever the journal says that it was doing
//! ```
//!
//! A phase holds timers and open questions. Whatever must outlive the daemon is in the journal.

mod context;
mod end;
mod health;
mod impairment;
mod keeper;
mod poll;
mod resource_monitor;
mod starting;
mod stopping;

use std::time::Duration;

use upkeep_core::{
    EventData, STABLE_AFTER, SelfReport, ServiceCondition, StartFailure, StopReason,
};

pub(crate) use self::context::Context;
use self::{
    end::{ExitInfo, Memory},
    health::{Finding, HealthChecks},
    impairment::KeeperLoss,
    poll::Poll,
    resource_monitor::ResourceMonitor,
    starting::{Progress, Starting},
    stopping::{KILL_TIMEOUT, Stopping},
};
use crate::{Action, Input, Moment, Notification, ProbeId, ProbeKind, ProbeResult};

/// How long something that holds the control socket has to answer, before it counts as silent.
const CHECK_TIMEOUT: Duration = Duration::from_secs(2);

/// The least time that upkeep gives itself to get a keeper, and again to launch. A short
/// `start_timeout` is about the program, and must not fail a start on a busy machine.
const MIN_LAUNCH_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(crate) struct Lifecycle {
    phase: Phase,
    /// When it became ready, and for how long it had been by then under an earlier daemon.
    ready: Option<(Moment, Duration)>,
    /// Why the last ready probe did not pass.
    last_probe: Option<String>,
    /// As in the last [`Sighting`](crate::Sighting).
    awaits_pidfile: bool,
    /// It counts only while the service is serving.
    gauge: Option<ResourceMonitor>,
    /// When a service that kept crashing will have stayed up for long enough.
    stable_at: Option<Moment>,
    /// How many are attached. They may hold it in a debugger, so it owes no answers meanwhile.
    attendants: u32,
    /// Set while it has no keeper. It may then block on its output, and its notifications do not arrive.
    keeper_loss: Option<KeeperLoss>,
}

#[derive(Debug)]
enum Phase {
    /// Waiting to hear what the keeper has. A stop can wait only until `patience`, and a new
    /// incarnation until `deadline`.
    Locating {
        inherited: bool,
        patience: Option<Moment>,
        deadline: Option<Moment>,
    },
    /// Asking whether the service runs already, or another program answers in its place.
    Checking(Poll),
    /// The keeper has been told to launch it, and must have done so by then.
    Launching(Moment),
    Starting(Starting),
    Serving(Option<HealthChecks>),
    /// A task runs, until its `timeout` at the latest.
    Working(Option<Moment>),
    Stopping(Stopping),
}

impl Lifecycle {
    /// Takes on an incarnation: a new one, or one `inherited` from an earlier daemon.
    pub fn new(cx: &mut Context<'_>, inherited: bool) -> Self {
        let ready_at = cx.current().and_then(|current| current.ready_at);
        let ready = ready_at.map(|at| (cx.now.moment, cx.now.wall.since(at)));
        let deadline = (!inherited).then(|| launch_deadline(cx));
        let phase = Phase::Locating { inherited, patience: None, deadline };
        let mut life = Self {
            phase,
            ready,
            last_probe: None,
            awaits_pidfile: false,
            gauge: ResourceMonitor::new(cx),
            stable_at: None,
            attendants: 0,
            keeper_loss: None,
        };
        if cx.is_adopted() {
            life.carry_on(cx);
            if let Phase::Serving(Some(checks)) = &mut life.phase {
                checks.confirm(cx);
            }
        } else {
            cx.act(Action::ConnectKeeper);
        }
        life
    }

    pub fn deadline(&self) -> Option<Moment> {
        let serving = self.gauge.iter().map(ResourceMonitor::deadline).chain(self.stable_at);
        serving.filter(|_| self.is_serving()).chain(self.phase_deadline()).min()
    }

    fn phase_deadline(&self) -> Option<Moment> {
        match &self.phase {
            Phase::Locating { patience, deadline, .. } => {
                patience.iter().chain(deadline).min().copied()
            }
            Phase::Checking(poll) => Some(poll.deadline()),
            Phase::Starting(starting) => Some(starting.deadline()),
            Phase::Serving(checks) => checks.as_ref().map(HealthChecks::deadline),
            Phase::Stopping(stopping) => stopping.deadline(),
            Phase::Working(deadline) => *deadline,
            Phase::Launching(deadline) => Some(*deadline),
        }
    }

    pub fn is_unconfirmed(&self) -> bool {
        match &self.phase {
            Phase::Locating { inherited, .. } => *inherited,
            Phase::Serving(Some(checks)) => checks.is_unconfirmed(),
            _ => false,
        }
    }

    /// Whether no daemon can have launched it yet.
    pub fn is_new(&self) -> bool {
        matches!(self.phase, Phase::Locating { inherited: false, .. })
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving(_))
    }

    /// How its last health check failed, if it did and the config asks for those checks.
    pub fn miss(&self) -> Option<&str> {
        if let Phase::Serving(Some(checks)) = &self.phase { checks.miss() } else { None }
    }

    /// Whether it has a health probe that has had no result since then.
    pub fn owes_answer(&self, since: Moment) -> bool {
        matches!(&self.phase, Phase::Serving(Some(checks)) if checks.owes_answer(since))
    }

    pub fn check_now(&mut self, cx: &mut Context<'_>) {
        if let Phase::Serving(Some(checks)) = &mut self.phase {
            checks.hasten(cx);
        }
    }

    /// Its policy or its probes have been changed in place.
    pub fn reconfigure(&mut self, cx: &mut Context<'_>) {
        match self.phase {
            Phase::Starting(_) => {
                cx.act(Action::CancelPending);
                self.phase = Phase::Starting(Starting::new(cx));
            }
            Phase::Serving(_) => {
                let is_unconfirmed = self.is_unconfirmed();
                cx.act(Action::CancelPending);
                self.serve(cx);
                if let (Phase::Serving(Some(checks)), true) = (&mut self.phase, is_unconfirmed) {
                    checks.confirm(cx);
                }
                // The command that mended the probe waits for its result.
                if cx.is(|current| current.condition == ServiceCondition::Silent) {
                    self.check_now(cx);
                }
            }
            Phase::Working(_) => self.phase = keeper::working(cx, cx.current().map(|it| it.since)),
            _ => {}
        }
        self.gauge = ResourceMonitor::new(cx);
    }

    /// Its deadline has come.
    pub fn tick(&mut self, cx: &mut Context<'_>) {
        if let (Phase::Serving(_), Some(gauge)) = (&self.phase, &mut self.gauge)
            && cx.has_passed(gauge.deadline())
        {
            return gauge.tick(cx);
        }
        if self.is_serving() && self.stable_at.take_if(|at| cx.has_passed(*at)).is_some() {
            return cx.record(EventData::ServiceStable { incarnation: cx.incarnation });
        }
        match &mut self.phase {
            Phase::Locating { deadline: Some(deadline), .. } if cx.has_passed(*deadline) => {
                self.no_keeper(cx, "no keeper answered for it in time".into());
            }
            Phase::Locating { patience, .. } => {
                *patience = None;
                if cx.is_due_to_stop() {
                    // The stop is on record first, so that it is seen through once there is a keeper.
                    if cx.is(|current| current.stopping.is_none()) {
                        let reason = StopReason::Requested;
                        cx.record(EventData::NodeStopping { incarnation: cx.incarnation, reason });
                    }
                    stopping::record_stop_failure(cx, Vec::new());
                }
            }
            // Only a probe's own timeout shows that something holds the socket. No result at all
            // shows nothing.
            Phase::Checking(_) => self.check(cx),
            Phase::Starting(starting) => {
                if self.attendants > 0 || self.keeper_loss.is_some() {
                    starting.noticed(cx, Notification::ExtendTimeout(cx.policy.start_timeout));
                }
                let progress = starting.tick(cx);
                self.on_progress(cx, progress);
            }
            Phase::Serving(Some(checks)) => {
                if checks.is_implied_probe_due(cx)
                    && self.gauge.as_mut().is_some_and(|it| !it.may_probe(cx))
                {
                    return checks.postpone(cx);
                }
                let finding = checks.tick(cx);
                self.on_finding(cx, finding);
            }
            Phase::Stopping(stopping) => {
                let remains = stopping.tick(cx);
                self.end_with(cx, remains);
            }
            Phase::Working(_) => self.begin_stop(cx, StopReason::Timeout),
            Phase::Launching(deadline) if self.keeper_loss.is_some() => {
                *deadline = launch_deadline(cx)
            }
            Phase::Launching(_) => self.begin_stop(cx, StopReason::StartTimeout),
            Phase::Serving(None) => {}
        }
    }

    pub fn handle(&mut self, cx: &mut Context<'_>, input: Input) {
        match (&mut self.phase, input) {
            (
                _,
                Input::LaunchFailed { incarnation, .. }
                | Input::Notified { incarnation, .. }
                | Input::StopRequestFinished { incarnation, .. },
            ) if incarnation != cx.incarnation => {}
            (_, Input::KeeperConnected(sighting)) => self.attached(cx, sighting),
            (_, Input::Report(sighting)) => self.seen(cx, sighting),
            (_, Input::Notified { notification: notice, .. }) => self.noticed(cx, notice),
            (_, Input::ProbeFinished { probe, result: verdict }) => self.probed(cx, probe, verdict),
            // A repeated launch may find the port taken by its own process.
            (_, Input::LaunchFailed { .. }) if cx.is(|current| current.process.is_some()) => {}
            (_, Input::LaunchFailed { failure, .. }) => self.end(cx, ExitInfo::never_ran(failure)),
            (Phase::Stopping(stopping), Input::StopRequestFinished { delivered, .. }) => {
                let remains = stopping.requested(cx, delivered);
                self.end_with(cx, remains);
            }
            (_, Input::KeeperLost) => self.lose_keeper(cx, None),
            (_, Input::KeeperUnavailable(reason)) => self.no_keeper(cx, reason),
            (_, Input::StopRequestFinished { .. }) => {}
            (_, Input::Listening(_) | Input::ConnectionPending) => {}
        }
    }

    /// It is no longer wanted, and its turn to stop has come.
    pub fn stop(&mut self, cx: &mut Context<'_>) {
        match &mut self.phase {
            // What is there must be seen first: it may have crashed while no daemon looked.
            Phase::Locating { patience, .. } => {
                if cx.is(|current| current.survivors.is_none()) {
                    patience.get_or_insert(cx.after(cx.policy.stop.grace + KILL_TIMEOUT));
                }
            }
            Phase::Checking(_) | Phase::Stopping(_) => {}
            _ => self.begin_stop(cx, StopReason::Requested),
        }
    }

    /// Someone will not wait for a stop that is under way.
    pub fn hurry(&mut self, cx: &mut Context<'_>) {
        if let Phase::Stopping(stopping) = &mut self.phase {
            stopping.hurry(cx);
        }
    }

    /// Someone asks again for the end of what could not be ended.
    pub fn retry_stop(&mut self, cx: &mut Context<'_>) {
        let reason = cx.current().and_then(|current| current.stopping);
        if let (Phase::Stopping(stopping), Some(reason)) = (&self.phase, reason)
            && !stopping.is_tree_gone()
        {
            self.begin_stop(cx, reason);
        }
    }

    fn begin_stop(&mut self, cx: &mut Context<'_>, reason: StopReason) {
        cx.record(EventData::NodeStopping { incarnation: cx.incarnation, reason });
        cx.act(Action::CancelPending);
        self.phase = Phase::Stopping(Stopping::ask(cx));
    }

    fn noticed(&mut self, cx: &mut Context<'_>, notice: Notification) {
        match (&mut self.phase, notice) {
            (_, Notification::OutputDropped(bytes)) => {
                cx.record(EventData::OutputDropped { bytes })
            }
            (_, Notification::ClientAttached(is_there)) => self.attended(cx, is_there),
            (Phase::Serving(_), Notification::SocketUsed(_) | Notification::MemoryUsage(_)) => {
                if let Some(reason) = self.gauge.as_mut().and_then(|it| it.noticed(cx, notice)) {
                    self.begin_stop(cx, reason);
                } else if self.gauge.as_ref().is_some_and(ResourceMonitor::awaits_probe) {
                    self.check_now(cx);
                }
            }
            (Phase::Starting(starting), _) => {
                let progress = starting.noticed(cx, notice);
                self.on_progress(cx, progress);
            }
            (Phase::Serving(Some(checks)), _) => {
                let finding = checks.noticed(cx, notice);
                self.on_finding(cx, finding);
            }
            (Phase::Stopping(stopping), _) => stopping.noticed(cx, notice),
            _ => {}
        }
    }

    fn attended(&mut self, cx: &mut Context<'_>, is_there: bool) {
        self.attendants = self.attendants.saturating_add_signed(if is_there { 1 } else { -1 });
        match &mut self.phase {
            Phase::Serving(_) => self.serve(cx),
            Phase::Starting(starting) => {
                starting.noticed(cx, Notification::ExtendTimeout(cx.policy.start_timeout));
            }
            _ => {}
        }
    }

    fn serve(&mut self, cx: &Context<'_>) {
        let checks = HealthChecks::new(cx, self.keeper_loss.is_none());
        self.phase = Phase::Serving(checks.filter(|_| self.attendants == 0));
        self.gauge.iter_mut().for_each(|gauge| gauge.probe_ended(cx));
        let ready = self.ready.filter(|_| cx.instance().is_some_and(|it| it.is_crash_looping()));
        self.stable_at = ready.map(|(since, before)| since + STABLE_AFTER.saturating_sub(before));
    }

    fn probed(&mut self, cx: &mut Context<'_>, probe: ProbeId, verdict: ProbeResult) {
        match &mut self.phase {
            Phase::Checking(poll) => {
                let is_awaited = poll.accept(cx, probe, CHECK_TIMEOUT);
                if is_awaited {
                    self.checked(cx, verdict);
                }
            }
            Phase::Starting(starting) => {
                let progress = starting.probed(cx, probe, verdict);
                self.on_progress(cx, progress);
            }
            Phase::Serving(Some(checks)) => {
                let finding = checks.probed(cx, probe, verdict);
                self.on_finding(cx, finding);
            }
            Phase::Stopping(stopping) => {
                let remains = stopping.probed(cx, probe, verdict);
                self.end_with(cx, remains);
            }
            _ => {}
        }
    }

    /// Acts on the answer to the question before the launch.
    fn checked(&mut self, cx: &mut Context<'_>, verdict: ProbeResult) {
        let incarnation = cx.incarnation;
        match verdict {
            ProbeResult::PortTaken(message) if !cx.is_due_to_stop() => {
                let failure = StartFailure { reason: "port-taken".into(), message };
                self.end(cx, ExitInfo::never_ran(failure));
            }
            _ if keeper::question_before_launch(cx) == ProbeKind::PortConflict => self.launch(cx),
            // The service may be there, so it is neither reported as gone nor launched a second time.
            ProbeResult::NotRun(_) if cx.is_adopted() => {}
            ProbeResult::NotRun(message) if !cx.is_due_to_stop() => {
                self.end(cx, ExitInfo::never_ran(StartFailure::resource_shortage(message)));
            }
            ProbeResult::Refused(_)
            | ProbeResult::Failed(_)
            | ProbeResult::NotRun(_)
            | ProbeResult::PortTaken(_) => self.launch(cx),
            ProbeResult::Passed(status) => {
                cx.record(EventData::NodeAdopted { incarnation });
                self.become_ready(cx, status.map(|status| status.report));
            }
            // Something holds the socket, so a launch could make a second copy.
            ProbeResult::TimedOut(probe) => {
                cx.record(EventData::NodeAdopted { incarnation });
                cx.record(EventData::ServiceUnresponsive { incarnation, misses: 1, probe });
                self.serve(cx);
            }
        }
    }

    fn on_progress(&mut self, cx: &mut Context<'_>, progress: Progress) {
        match progress {
            Progress::Waiting => {}
            Progress::NotYet(why) => self.last_probe = Some(why),
            Progress::Ready(report) => match &mut self.phase {
                Phase::Starting(starting) if self.awaits_pidfile => {
                    starting.await_pidfile(report);
                    self.last_probe = Some("its `pidfile` names none of its processes".into());
                }
                _ => self.become_ready(cx, report),
            },
            Progress::TimedOut => self.begin_stop(cx, StopReason::StartTimeout),
        }
    }

    fn on_finding(&mut self, cx: &mut Context<'_>, finding: Finding) {
        if matches!(&self.phase, Phase::Serving(Some(checks)) if !checks.is_probing()) {
            self.gauge.iter_mut().for_each(|gauge| gauge.probe_ended(cx));
        }
        match finding {
            Finding::Nothing => {}
            Finding::Replace => self.begin_stop(cx, StopReason::Silent),
            Finding::Gone => self.end(cx, ExitInfo::default()),
        }
    }

    fn become_ready(&mut self, cx: &mut Context<'_>, instance: Option<SelfReport>) {
        let pid = cx.current().and_then(|current| Some(current.process.as_ref()?.pid));
        cx.record(EventData::ServiceStarted { incarnation: cx.incarnation, pid, instance });
        self.ready = Some((cx.now.moment, Duration::ZERO));
        self.gauge = ResourceMonitor::new(cx);
        self.serve(cx);
    }

    fn end_with(&mut self, cx: &mut Context<'_>, remains: Option<ExitInfo>) {
        if let Some(remains) = remains {
            self.end(cx, remains);
        }
    }

    /// Reports the end. The journal then has no incarnation, and the run drops this machine.
    fn end(&mut self, cx: &mut Context<'_>, remains: ExitInfo) {
        let ready_for = self.ready.map(|(since, before)| before + cx.now.moment.since(since));
        let memory = Memory {
            killed: matches!(&self.phase, Phase::Stopping(stopping) if stopping.has_killed()),
            ready_for: ready_for.unwrap_or_default(),
            last_probe: self.last_probe.as_deref(),
        };
        end::report(cx, remains, &memory);
    }
}

fn launch_deadline(cx: &Context<'_>) -> Moment {
    cx.after(cx.policy.start_timeout.max(MIN_LAUNCH_TIMEOUT))
}
