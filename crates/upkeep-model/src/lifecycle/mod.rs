//! The state machine of one incarnation, from the intent to spawn it until its exit is recorded. An
//! incarnation is one process of an instance, and its keeper is its parent. An adopted service was
//! found running, and has no keeper.
//!
//! ```text
//! Connecting ─▶ Precheck ─▶ Launching ─▶ Starting ─▶ Serving ─▶ Stopping ─▶ the exit is recorded
//!    │             └── its control socket answers ──▶ ┘ (or RunningTask, for a task)
//!    └── the keeper has the process already: resume the phase that the journal implies
//! ```
//!
//! A task with `inputs` has `CheckingCache` in place of `Precheck`, and ends with `StoringResult`.
//!
//! Each phase is a type with its own timers and probes, which asks for a [`Transition`]. This file
//! makes those, and follows the keeper's reports. What must outlive the daemon is in the journal.

mod caching;
mod context;
mod daemonized;
mod exit;
mod health;
mod launch;
mod phase;
mod poll;
mod resource_monitor;
mod secrets;
mod serving;
mod starting;
mod stopping;
mod transition;
mod watchdog_requests;
mod workers;

use std::time::Duration;

use upkeep_core::{
    EventData, Kind, Readiness, STABLE_AFTER, SelfReport, ServiceCondition, StartFailure,
    StopReason,
};

pub(crate) use self::context::Context;
use self::exit::{ExitInfo, History};
use self::health::HealthChecks;
use self::launch::Connecting;
use self::phase::Phase;
use self::poll::FinishedProbe;
use self::serving::Serving;
use self::starting::Starting;
use self::stopping::Stopping;
use self::transition::Transition;
use self::watchdog_requests::WatchdogRequests;
use crate::{Action, Input, Moment, Notification, ProcessReport, ProcessStage};

#[derive(Debug)]
pub(crate) struct Lifecycle {
    phase: Phase,
    /// When this daemon learnt that the service is ready, and how long it had been ready by then.
    ready: Option<(Moment, Duration)>,
    /// Why the latest ready probe failed.
    ready_error: Option<String>,
    /// The number of `upkeep attach` clients. A client may pause the process in a debugger, so
    /// health checks and the start timeout are suspended while there is one.
    attached_clients: u32,
    keeper: KeeperStatus,
    /// The exit of the command of a service that has daemonized, once none of its processes is left.
    absorbed_exit: Option<ExitInfo>,
    /// What the process has asked of its health checks through sd_notify.
    watchdog: WatchdogRequests,
}

/// Without a keeper the process may block on its output, and its notifications are lost. That is
/// upkeep's failure, so it never counts against the process.
#[derive(Debug, PartialEq)]
enum KeeperStatus {
    Present,
    Lost,
    /// No new keeper could be started, for this reason.
    Unavailable(String),
}

impl Lifecycle {
    /// `is_inherited` means that an earlier daemon began the incarnation.
    pub fn new(cx: &mut Context<'_>, is_inherited: bool) -> Self {
        let ready_at = cx.current().and_then(|current| current.ready_at);
        let mut lifecycle = Self {
            phase: Phase::Connecting(Connecting::new(cx, is_inherited)),
            ready: ready_at.map(|at| (cx.now.moment, cx.now.wall.since(at))),
            ready_error: None,
            attached_clients: 0,
            keeper: KeeperStatus::Present,
            absorbed_exit: None,
            watchdog: WatchdogRequests::default(),
        };
        if cx.is_adopted() {
            lifecycle.resume(cx);
            lifecycle.phase.update_checks(|checks| checks.confirm(cx));
        } else {
            cx.act(Action::ConnectKeeper);
        }
        lifecycle
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.phase.deadline()
    }

    /// Whether only an earlier daemon has seen the process.
    pub fn is_unconfirmed(&self) -> bool {
        matches!(&self.phase, Phase::Connecting(connecting) if connecting.is_inherited())
            || self.phase.checks().is_some_and(|checks| checks.is_unconfirmed)
    }

    /// Whether no daemon can have launched the process yet.
    pub fn is_new(&self) -> bool {
        matches!(&self.phase, Phase::Connecting(connecting) if !connecting.is_inherited())
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.phase, Phase::Serving(_))
    }

    /// Why the latest check failed, if the config has `health`. Repeated ready probes do not count.
    pub fn health_error(&self) -> Option<&str> {
        self.phase.checks()?.configured_error()
    }

    /// Whether the service has a health probe that has not passed since `since`.
    pub fn awaits_health_check(&self, since: Moment) -> bool {
        self.phase.checks().is_some_and(|checks| checks.awaits_pass(since))
    }

    /// Why upkeep cannot supervise the process: it has no keeper, or its probes cannot be run.
    pub fn impairment(&self) -> Option<&str> {
        match (&self.keeper, &self.phase) {
            (KeeperStatus::Unavailable(reason), _) => Some(reason),
            (_, Phase::Starting(starting)) => starting.unrun.lasting_cause(),
            (_, phase) => phase.checks()?.unrun.lasting_cause(),
        }
    }

    /// Whether this daemon has had a report from the keeper, and a result of any health probe.
    pub fn has_been_checked(&self) -> bool {
        !matches!(self.phase, Phase::Connecting(_))
            && self.phase.checks().is_none_or(HealthChecks::has_result)
    }

    pub fn tick(&mut self, cx: &mut Context<'_>) {
        let has_keeper = self.keeper == KeeperStatus::Present;
        match &mut self.phase {
            Phase::Starting(starting) if self.attached_clients > 0 || !has_keeper => {
                starting.reset_timeout(cx);
            }
            Phase::Launching(deadline) if !has_keeper => {
                *deadline = launch::deadline(cx);
                return;
            }
            _ => {}
        }
        let transition = self.phase.tick(cx);
        self.apply(cx, transition);
    }

    pub fn handle(&mut self, cx: &mut Context<'_>, input: Input) {
        let transition = match input {
            Input::LaunchFailed { incarnation, .. }
            | Input::ReadingSecrets { incarnation, .. }
            | Input::SecretUnread { incarnation, .. }
            | Input::Notified { incarnation, .. }
            | Input::Cluster { incarnation, .. }
            | Input::Drained { incarnation }
            | Input::CacheChecked { incarnation, .. }
            | Input::ResultStored { incarnation, .. }
            | Input::StopRequestFinished { incarnation, .. }
                if incarnation != cx.incarnation =>
            {
                return;
            }
            // The exit is known already, and a new keeper may know less.
            Input::KeeperConnected(_) | Input::Report(_)
                if matches!(self.phase, Phase::StoringResult(_)) =>
            {
                return;
            }
            Input::KeeperConnected(report) => self.on_keeper_connected(cx, report),
            Input::KeeperLost => return self.on_keeper_lost(cx, KeeperStatus::Lost),
            Input::KeeperUnavailable(reason) if self.is_new() => {
                Transition::start_failed(StartFailure::resource_shortage(reason))
            }
            // Only a keeper can tell whether a process has exited, so the incarnation stays open.
            Input::KeeperUnavailable(reason) => {
                return self.on_keeper_lost(cx, KeeperStatus::Unavailable(reason));
            }
            Input::Report(report) => self.on_report(cx, report),
            // A repeated launch may find the port taken by the process of the first launch.
            Input::LaunchFailed { .. } | Input::SecretUnread { .. } if cx.has_process() => return,
            Input::LaunchFailed { failure, .. } => Transition::start_failed(failure),
            Input::ReadingSecrets { timeout, .. } => {
                if let Phase::Launching(deadline) = &mut self.phase {
                    *deadline = launch::deadline(cx) + timeout;
                }
                return;
            }
            Input::SecretUnread { failure, has_last_values, .. } => {
                secrets::on_unread(&self.phase, cx, failure, has_last_values)
            }
            Input::Notified { notification, .. } => match notification {
                Notification::OutputDropped(bytes) => {
                    return cx.record(EventData::OutputDropped { bytes });
                }
                Notification::ClientAttached(is_attached) => {
                    return self.on_attach_changed(cx, is_attached);
                }
                Notification::WatchdogInterval(interval) => {
                    let interval = Some(interval);
                    self.change_watchdog(cx, WatchdogRequests { interval, ..self.watchdog })
                }
                Notification::WatchdogTriggered => self
                    .change_watchdog(cx, WatchdogRequests { is_triggered: true, ..self.watchdog }),
                _ => self.phase.on_notification(cx, notification),
            },
            Input::Cluster { report, .. } => return workers::record(cx, &report),
            Input::ProbeFinished { probe: id, result } => {
                self.phase.on_probe(cx, FinishedProbe { id, result })
            }
            Input::StopRequestFinished { result, .. } => match &mut self.phase {
                Phase::Stopping(stopping) => stopping.on_request_finished(cx, result),
                _ => return,
            },
            Input::Drained { .. } => match &mut self.phase {
                Phase::Stopping(stopping) => return stopping.end_drain(cx),
                _ => return,
            },
            Input::CacheChecked { is_hit, .. } => match self.phase {
                Phase::CheckingCache => caching::on_checked(cx, is_hit),
                _ => return,
            },
            Input::ResultStored { result, .. } => match &self.phase {
                Phase::StoringResult(info) => caching::on_stored(info.clone(), result),
                _ => return,
            },
            Input::Listening(_) | Input::ConnectionPending | Input::HookFinished { .. } => return,
        };
        self.apply(cx, transition);
    }

    /// Begins a graceful stop. The caller has checked that the dependents have stopped.
    pub fn stop(&mut self, cx: &mut Context<'_>) {
        match &mut self.phase {
            Phase::Connecting(connecting) => connecting.defer_stop(cx),
            Phase::Precheck(_) | Phase::Stopping(_) => {}
            Phase::CheckingCache => {
                let transition = launch::launch_or_end(cx);
                self.apply(cx, transition);
            }
            Phase::StoringResult(info) => {
                let transition = Transition::Exit(info.clone());
                self.apply(cx, transition);
            }
            _ => self.apply(cx, Transition::Stop(StopReason::Requested)),
        }
    }

    pub fn force_stop(&mut self, cx: &mut Context<'_>) {
        if let Phase::Stopping(stopping) = &mut self.phase {
            stopping.end_grace(cx);
        }
    }

    /// Begins again a stop that has failed, if any process is left.
    pub fn retry_stop(&mut self, cx: &mut Context<'_>) {
        let reason = cx.current().and_then(|current| current.stopping);
        if let (Phase::Stopping(stopping), Some(reason)) = (&self.phase, reason)
            && !stopping.is_tree_gone()
        {
            self.apply(cx, Transition::Stop(reason));
        }
    }

    pub fn probe_now(&mut self, cx: &mut Context<'_>) {
        self.phase.update_checks(|checks| checks.reschedule(cx.now.moment));
    }

    /// Applies a policy or probes that were changed without a restart.
    pub fn reconfigure(&mut self, cx: &mut Context<'_>) {
        match &mut self.phase {
            Phase::Starting(starting) => {
                cx.act(Action::CancelPending);
                let awaits_pidfile = starting.awaits_pidfile;
                *starting = Starting::new(cx);
                starting.awaits_pidfile = awaits_pidfile;
            }
            Phase::Serving(_) => {
                let is_unconfirmed = self.is_unconfirmed();
                cx.act(Action::CancelPending);
                self.apply(cx, Transition::BeginMonitoring);
                if is_unconfirmed {
                    self.phase.update_checks(|checks| checks.confirm(cx));
                }
                // The command may have fixed the probe, and waits for its result.
                if cx.is_in(ServiceCondition::Silent) {
                    self.probe_now(cx);
                }
            }
            Phase::RunningTask(_) => self.phase = Phase::running_task(cx, cx.uptime()),
            _ => {}
        }
    }

    fn apply(&mut self, cx: &mut Context<'_>, transition: Transition) {
        match transition {
            Transition::None => {}
            Transition::Precheck => self.phase = Phase::Precheck(launch::send_precheck(cx)),
            Transition::CheckCache => {
                caching::check(cx);
                self.phase = Phase::CheckingCache;
            }
            Transition::Launch => {
                // Sync the journal first, so that a task is not run twice even after a power cut.
                let durably = cx.kind == Kind::Task;
                cx.act(Action::Launch { incarnation: cx.incarnation, durably });
                self.phase = Phase::Launching(launch::deadline(cx));
            }
            Transition::NotReady(error) => self.ready_error = Some(error),
            Transition::RecordReady(report) => self.become_ready(cx, report),
            Transition::BeginMonitoring => {
                let stable_at =
                    self.ready.map(|(at, before)| at + STABLE_AFTER.saturating_sub(before));
                self.phase = Phase::Serving(Serving::new(cx, self.new_checks(cx), stable_at));
                let transition = self.watchdog.enforce(cx);
                self.apply(cx, transition);
            }
            Transition::Stop(reason) => {
                cx.record(EventData::NodeStopping { incarnation: cx.incarnation, reason });
                cx.act(Action::CancelPending);
                self.phase = Phase::Stopping(Stopping::begin(cx));
                if let Some(transition) = self.release_absorbed_exit() {
                    self.apply(cx, transition);
                }
            }
            Transition::Exit(info) if self.may_store_result() && caching::has_result(cx, &info) => {
                cx.act(Action::StoreResult(cx.incarnation));
                self.phase = Phase::StoringResult(info);
            }
            // The journal then has no current incarnation, so the caller drops this lifecycle.
            Transition::Exit(info) => {
                let ready_for = self.ready.map(|(at, before)| before + cx.now.moment.since(at));
                let history = History {
                    was_killed: matches!(&self.phase, Phase::Stopping(stop) if stop.has_killed()),
                    ready_for: ready_for.unwrap_or_default(),
                    ready_error: self.ready_error.as_deref(),
                };
                exit::record(cx, info, &history);
            }
        }
    }

    /// A task that ended while no daemon ran is not cached: its outputs may have been edited since.
    fn may_store_result(&self) -> bool {
        !matches!(self.phase, Phase::Connecting(_) | Phase::StoringResult(_))
    }

    fn become_ready(&mut self, cx: &mut Context<'_>, instance: Option<SelfReport>) {
        let pid = cx.current().and_then(|current| Some(current.process.as_ref()?.pid));
        cx.record(EventData::ServiceStarted { incarnation: cx.incarnation, pid, instance });
        self.ready = Some((cx.now.moment, Duration::ZERO));
        self.apply(cx, Transition::BeginMonitoring);
    }

    fn new_checks(&self, cx: &Context<'_>) -> Option<HealthChecks> {
        let has_keeper = self.keeper == KeeperStatus::Present;
        let config = self.watchdog.health(cx.policy.health);
        HealthChecks::new(cx, config, has_keeper).filter(|_| self.attached_clients == 0)
    }

    /// Requests that come during the start take effect once the service is ready.
    fn change_watchdog(&mut self, cx: &mut Context<'_>, requests: WatchdogRequests) -> Transition {
        let old = std::mem::replace(&mut self.watchdog, requests);
        let checks = self.new_checks(cx);
        let Phase::Serving(serving) = &mut self.phase else { return Transition::None };
        if requests.health(cx.policy.health) != old.health(cx.policy.health) {
            serving.checks = checks;
            serving.sync_monitor(cx);
        }
        requests.enforce(cx)
    }

    /// Enters the phase that the journal implies for a process that exists.
    fn resume(&mut self, cx: &mut Context<'_>) {
        if cx.is_stopping() {
            self.phase = Phase::Stopping(Stopping::begin(cx));
        } else if cx.kind == Kind::Task {
            let elapsed = if self.is_unconfirmed() { cx.uptime() } else { Duration::ZERO };
            self.phase = Phase::running_task(cx, elapsed);
        } else if !cx.is_in(ServiceCondition::Starting) {
            self.apply(cx, Transition::BeginMonitoring);
        } else if cx.is_adopted() {
            self.apply(cx, Transition::Precheck);
        } else {
            self.phase = Phase::Starting(Starting::new(cx));
        }
    }

    fn on_attach_changed(&mut self, cx: &Context<'_>, is_attached: bool) {
        let change = if is_attached { 1 } else { -1 };
        self.attached_clients = self.attached_clients.saturating_add_signed(change);
        let checks = self.new_checks(cx);
        match &mut self.phase {
            Phase::Serving(serving) => {
                serving.checks = checks;
                serving.sync_monitor(cx);
            }
            Phase::Starting(starting) => starting.reset_timeout(cx),
            _ => {}
        }
    }

    fn on_keeper_lost(&mut self, cx: &Context<'_>, status: KeeperStatus) {
        if !cx.is_adopted() {
            self.keeper = status;
            self.phase.update_checks(|checks| checks.set_has_keeper(cx, false));
        }
    }

    fn on_keeper_connected(
        &mut self,
        cx: &mut Context<'_>,
        report: Option<ProcessReport>,
    ) -> Transition {
        if cx.is_adopted() {
            return Transition::None;
        }
        if std::mem::replace(&mut self.keeper, KeeperStatus::Present) != KeeperStatus::Present {
            // Restart the timers that were suspended while there was no keeper.
            match &mut self.phase {
                Phase::Starting(starting) => starting.reset_timeout(cx),
                phase => phase.update_checks(|checks| checks.set_has_keeper(cx, true)),
            }
        }
        let Some(report) = report.filter(|report| report.incarnation == cx.incarnation) else {
            return self.phase.on_process_missing(cx);
        };
        // The main process has exited, and the `leftovers` setting lets its descendants run on.
        let has_only_kept_processes =
            report.stage.exit().is_some_and(|exit| cx.keeps_leftovers(exit));
        // A new keeper may have missed earlier actions.
        match &self.phase {
            Phase::Stopping(_) if has_only_kept_processes => {}
            Phase::Starting(starting) if report.stage.is_alive() => starting.repeat_actions(cx),
            Phase::Stopping(stopping) if report.stage.is_alive() => stopping.repeat_actions(cx),
            _ => {}
        }
        self.on_report(cx, report)
    }

    fn on_report(&mut self, cx: &mut Context<'_>, mut report: ProcessReport) -> Transition {
        if report.incarnation != cx.incarnation {
            return Transition::None;
        }
        launch::record_process(cx, &report);
        self.absorbed_exit = daemonized::absorb_exit(cx, &mut report);
        let is_first_report = matches!(self.phase, Phase::Connecting(_) | Phase::Launching(_));
        // With no ready delay, a successful exit is a start however soon, unless it daemonized.
        let has_daemonized =
            report.leftovers > 0 && !cx.keeps_leftovers(report.stage.exit().unwrap_or_default());
        let has_succeeded = report.stage.exit().is_some_and(|exit| cx.policy.is_success(exit));
        let has_no_delay = cx.policy.ready == Readiness::After(Duration::ZERO);
        let is_starting = cx.is_in(ServiceCondition::Starting) && !cx.is_stopping();
        if cx.kind == Kind::Service
            && is_starting
            && has_no_delay
            && has_succeeded
            && !has_daemonized
        {
            self.become_ready(cx, None);
        }
        match report.stage {
            ProcessStage::Running if is_first_report => self.resume(cx),
            // `Lingering`: the main process has exited, and other processes remain.
            ProcessStage::Lingering(_) if is_first_report && cx.is_stopping() => self.resume(cx),
            ProcessStage::Lingering(exit) if !matches!(self.phase, Phase::Stopping(_)) => {
                cx.act(Action::CancelPending);
                self.phase = Phase::Stopping(Stopping::after_exit(cx, exit));
            }
            _ => {}
        }
        self.release_absorbed_exit().unwrap_or_else(|| self.phase.on_report(cx, report))
    }

    /// Tells a stop that a daemonized service has no process to wait for, only its stop command.
    fn release_absorbed_exit(&mut self) -> Option<Transition> {
        let Phase::Stopping(stopping) = &mut self.phase else { return None };
        Some(stopping.on_tree_exited(self.absorbed_exit.clone()?))
    }
}
