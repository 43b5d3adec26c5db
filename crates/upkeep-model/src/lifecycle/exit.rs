//! Records how an incarnation, which is one process, ended, and whether its restart policy starts
//! another. Leftovers are descendants that outlive it. A silent service fails its health checks.

use std::time::Duration;

use upkeep_core::{
    EarlyExit, EventData, Exit, ExitDetails, Kind, LogOffsets, Outcome, Policy, ProcessName,
    Readiness, RestartDecision, ServiceCondition, StartFailure, StopReason, duration,
};

use super::context::Context;
use crate::restart::{self, Ending};
use crate::{Action, ProcessReport, ProcessStage};

const LAUNCH_TIMED_OUT: &str = "upkeep could not launch it in time";

/// What is known of an incarnation that has ended. The default means that nothing is known.
#[derive(Debug, Clone, Default)]
pub(super) struct ExitInfo {
    pub exit: Exit,
    leftovers: u32,
    leftover_names: Vec<ProcessName>,
    log_end: Option<LogOffsets>,
    failure: Option<StartFailure>,
    /// The message for a task that has succeeded.
    pub note: Option<String>,
}

impl ExitInfo {
    pub fn never_ran(failure: StartFailure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl From<ProcessReport> for ExitInfo {
    fn from(report: ProcessReport) -> Self {
        if let ProcessStage::SpawnFailed(failure) = report.stage {
            return Self::never_ran(failure);
        }
        let exit = report.stage.exit().unwrap_or_default();
        let (leftovers, leftover_names) = (report.leftovers, report.others);
        Self { exit, leftovers, leftover_names, log_end: Some(report.log_end), ..Self::default() }
    }
}

/// What the lifecycle has observed that is not in the journal.
pub(super) struct History<'a> {
    pub was_killed: bool,
    pub ready_for: Duration,
    pub ready_error: Option<&'a str>,
}

pub(super) fn record(cx: &mut Context<'_>, info: ExitInfo, history: &History<'_>) {
    let Some(current) = cx.current().cloned() else { return };
    let (incarnation, has_run) = (cx.incarnation, cx.has_process());
    cx.act(Action::CancelPending);
    if info.leftovers > 0 && !cx.keeps_leftovers(info.exit) && !current.leftovers_ended {
        let (count, processes) = (info.leftovers, info.leftover_names.clone());
        cx.record(EventData::LeftoversEnded { incarnation, count, processes });
    }

    let mut details = ExitDetails {
        incarnation,
        exit: info.exit,
        uptime_ms: duration::to_millis(cx.uptime()),
        // An adopted process is one that upkeep did not launch.
        killed: history.was_killed && current.stopping.is_some() && !current.adopted,
        log: current.process.map(|process| process.log_start).zip(info.log_end),
        restart: None,
        completed: false,
        cached: false,
    };
    let outcome = cx.outcome_of(info.exit);
    let is_shortage = info.failure.as_ref().is_some_and(StartFailure::is_resource_shortage);
    let ending = Ending {
        outcome,
        // The restart policy must not judge an exit status that upkeep's own stop caused.
        exit: if current.stopping.is_none() { info.exit } else { Exit::default() },
        is_launch_failure: info.failure.is_some() && !is_shortage,
        began_at: current.since,
        ended_at: cx.now.wall,
        ready_for: history.ready_for,
    };
    if cx.kind == Kind::Task {
        let message = info.failure.map(|failure| failure.message).or(info.note);
        return record_task(cx, ending, current.stopping, message, details);
    }
    let is_replaced = matches!(current.stopping, Some(StopReason::Silent | StopReason::Memory));
    if outcome != Outcome::Stopped || is_replaced {
        details.restart = decide_restart(cx, ending, is_shortage);
    }
    let has_exited_early = outcome == Outcome::Exited && cx.is_in(ServiceCondition::Starting);
    let has_daemonized = info.leftovers > 0 && !cx.keeps_leftovers(info.exit);
    // `completed` lets an exit before readiness count as a successful start. That is wrong if a
    // command awaits a retry (`start_retry`), or the restart limit is reached (no `in_ms`).
    let is_result = details.restart.is_none_or(|next| next.in_ms.is_some() && !next.start_retry);
    details.completed = has_exited_early && !has_daemonized && is_result;
    let event = match outcome {
        Outcome::Stopped => EventData::ServiceStopped(details),
        Outcome::Exited => EventData::ServiceExited(details),
        Outcome::Crashed => EventData::ServiceCrashed(details),
        _ => {
            let failure = info.failure.unwrap_or_else(|| match current.stopping {
                Some(_) if !has_run => {
                    StartFailure { reason: "timeout".into(), message: LAUNCH_TIMED_OUT.into() }
                }
                Some(_) => timed_out(cx, &details, history.ready_error),
                None if info.exit.is_success() && info.leftovers > 0 => {
                    daemonized(&info.leftover_names)
                }
                None => exited_early(cx, info.exit, history.ready_error),
            });
            EventData::ServiceStartFailed { failure, end: details }
        }
    };
    cx.record(event);
}

fn record_task(
    cx: &mut Context<'_>,
    ending: Ending,
    stop_reason: Option<StopReason>,
    message: Option<String>,
    mut end: ExitDetails,
) {
    let outcome = ending.outcome;
    let message = match stop_reason {
        Some(StopReason::Timeout) => {
            let timeout = duration::format(cx.policy.timeout.unwrap_or_default());
            Some(format!("it timed out after {timeout}"))
        }
        Some(StopReason::StartTimeout) => Some(LAUNCH_TIMED_OUT.into()),
        _ => message,
    };
    // A task whose exit status was lost may have succeeded, so `retries` does not apply to it.
    let is_status_known = message.is_some() || end.exit != Exit::default();
    if outcome == Outcome::Failed && is_status_known && !cx.is_run_closing() {
        let (instance, policy) = (cx.instance().cloned().unwrap_or_default(), cx.policy.clone());
        end.restart = restart::decide_for_task(&policy, &instance, ending, cx.jitter());
    }
    cx.record(match end.restart {
        Some(_) => EventData::NodeRetrying { message, end },
        None => EventData::NodeSettled { outcome, message, end },
    });
}

fn decide_restart(
    cx: &mut Context<'_>,
    ending: Ending,
    is_shortage: bool,
) -> Option<RestartDecision> {
    // An upgrade, or the old process that still stands by, takes over from a failed process.
    let instance =
        cx.instance().filter(|_| !cx.is_managed_by_upgrade() && !cx.has_standby())?.clone();
    let policy = cx.policy.clone();
    let is_exempt_from_limit = is_shortage && instance.has_been_ready();
    // A shortage is no early exit, so `start_retries` must not be what ends the tries.
    let early_exit = if is_exempt_from_limit { EarlyExit::Fail } else { policy.early_exit };
    let policy = Policy { early_exit, ..policy };
    let decision = restart::decide(&policy, &instance, ending, cx.jitter())?;
    Some(if is_exempt_from_limit { restart::after_shortage(&policy, &instance) } else { decision })
}

fn timed_out(cx: &Context<'_>, details: &ExitDetails, ready_error: Option<&str>) -> StartFailure {
    let timeout = duration::format(cx.policy.start_timeout);
    let evidence = match (cx.policy.ready, ready_error) {
        (_, Some(error)) => format!(": {error}"),
        (Readiness::Output, _) => ": its output did not match the `ready` pattern".into(),
        (Readiness::Notify, _) => ": it did not send READY=1".into(),
        (_, None) => String::new(),
    };
    let buffering = match details.log {
        Some((from, to))
            if from == to && !cx.policy.tty && cx.policy.ready != Readiness::Nodejs =>
        {
            ". It printed nothing, though it may be buffering its output; to see such output, set \
             `tty = true`"
        }
        _ => "",
    };
    let message = format!("it was not ready within {timeout}{evidence}{buffering}");
    StartFailure { reason: "timeout".into(), message }
}

fn daemonized(leftovers: &[ProcessName]) -> StartFailure {
    let quoted = |process: &ProcessName| format!("`{}`", process.name.escape_debug());
    let name = leftovers.first().map_or("a process".into(), quoted);
    let message = format!(
        "it daemonized, and left {name} in the background. Make it stay in the foreground, or set \
         `pidfile` in upkeep.toml to the file in which it writes its PID"
    );
    StartFailure { reason: "daemonized".into(), message }
}

fn exited_early(cx: &Context<'_>, exit: Exit, ready_error: Option<&str>) -> StartFailure {
    let before = match (cx.policy.ready, ready_error) {
        (Readiness::After(Duration::ZERO), _) => "it had started".into(),
        (Readiness::After(wait), _) => format!("it had stayed up for {}", duration::format(wait)),
        (Readiness::Output, _) => "its output matched the `ready` pattern".into(),
        (Readiness::Notify, _) => "it sent READY=1".into(),
        (Readiness::Polled, Some(error)) => format!("it was ready ({error})"),
        (Readiness::Polled, None) | (Readiness::Nodejs, _) => "it was ready".into(),
    };
    let message = format!("it {exit} after {}, before {before}", duration::format(cx.uptime()));
    StartFailure { reason: "exited".into(), message }
}
