//! Reporting the end of an incarnation, and what its restart policy makes of that.

use std::time::Duration;

use upkeep_core::{
    EventData, Exit, ExitDetails, Kind, LogOffsets, Outcome, ProcessName, Readiness,
    RestartDecision, StartFailure, StopReason, duration,
};

use super::Context;
use crate::{Action, ProcessReport, ProcessStage, restart};

const NOT_LAUNCHED: &str = "upkeep could not launch it in time";

/// What is known of an incarnation that is over. By default, nothing.
#[derive(Debug, Clone, Default)]
pub(super) struct ExitInfo {
    pub exit: Exit,
    pub leftovers: u32,
    pub others: Vec<ProcessName>,
    pub log_end: Option<LogOffsets>,
    /// Why it never ran, if it did not.
    pub failure: Option<StartFailure>,
}

impl ExitInfo {
    pub fn never_ran(failure: StartFailure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

impl From<ProcessReport> for ExitInfo {
    fn from(seen: ProcessReport) -> Self {
        let exit = match seen.stage {
            ProcessStage::SpawnFailed(failure) => return Self::never_ran(failure),
            ProcessStage::Running => Exit::default(),
            ProcessStage::Lingering(exit) | ProcessStage::Ended(exit) => exit,
        };
        let (leftovers, others) = (seen.leftovers, seen.others);
        Self { exit, leftovers, others, log_end: Some(seen.log_end), failure: None }
    }
}

/// What the state machine remembers that the journal does not.
pub(super) struct Memory<'a> {
    pub killed: bool,
    pub ready_for: Duration,
    pub last_probe: Option<&'a str>,
}

pub(super) fn report(cx: &mut Context<'_>, remains: ExitInfo, memory: &Memory<'_>) {
    let Some(current) = cx.current().cloned() else { return };
    let incarnation = cx.incarnation;
    cx.act(Action::CancelPending);
    if remains.leftovers > 0 && !cx.spares_leftovers() && !current.leftovers_ended {
        let (count, processes) = (remains.leftovers, remains.others.clone());
        cx.record(EventData::LeftoversEnded { incarnation, count, processes });
    }

    let has_run = current.process.is_some();
    let uptime = cx.now.wall.since(current.since);
    let mut end = ExitDetails {
        incarnation,
        exit: remains.exit,
        uptime_ms: duration::to_millis(uptime),
        killed: memory.killed && current.stopping.is_some() && !current.adopted,
        log: current.process.map(|process| process.log_start).zip(remains.log_end),
        restart: None,
    };
    let outcome = cx.ledger.state().outcome_of(cx.id, end.exit).unwrap_or(Outcome::Failed);
    if cx.kind == Kind::Task {
        return report_task(cx, outcome, current.stopping, remains.failure, end);
    }
    let is_to_be_replaced =
        matches!(current.stopping, Some(StopReason::Silent | StopReason::Memory));
    if outcome == Outcome::Stopped && !is_to_be_replaced {
        return cx.record(EventData::ServiceStopped(end));
    }
    end.restart = retry(cx, outcome, remains.failure.as_ref(), memory.ready_for);
    let fact = match outcome {
        Outcome::Stopped => EventData::ServiceStopped(end),
        Outcome::Exited => EventData::ServiceExited(end),
        Outcome::Crashed => EventData::ServiceCrashed(end),
        _ => {
            let failure = remains.failure.unwrap_or_else(|| match current.stopping {
                Some(_) if !has_run => {
                    StartFailure { reason: "timeout".into(), message: NOT_LAUNCHED.into() }
                }
                Some(_) => timed_out(cx, &end, memory.last_probe),
                None if end.exit.is_success() && remains.leftovers > 0 => {
                    daemonized(&remains.others)
                }
                None => ended_early(cx, end.exit, uptime, memory.last_probe),
            });
            EventData::ServiceStartFailed { failure, end }
        }
    };
    cx.record(fact);
}

fn report_task(
    cx: &mut Context<'_>,
    outcome: Outcome,
    stopping: Option<StopReason>,
    failure: Option<StartFailure>,
    mut end: ExitDetails,
) {
    let message = match stopping {
        Some(StopReason::Timeout) => {
            let timeout = duration::format(cx.policy.timeout.unwrap_or_default());
            Some(format!("it timed out after {timeout}"))
        }
        Some(StopReason::StartTimeout) => Some(NOT_LAUNCHED.into()),
        _ => failure.map(|failure| failure.message),
    };
    // A task whose status was lost may have succeeded, so `retries` does not cover it.
    let is_sure = message.is_some() || end.exit != Exit::default();
    let is_closing = cx.ledger.state().task_run.as_ref().is_some_and(|run| run.closing.is_some());
    if outcome == Outcome::Failed && is_sure && !is_closing {
        let instance = cx.instance().cloned().unwrap_or_default();
        end.restart = restart::decide_for_task(&cx.policy, &instance, &mut cx.ledger.jitter);
    }
    cx.record(match end.restart {
        Some(_) => EventData::NodeRetrying { message, end },
        None => EventData::NodeSettled { outcome, message, end },
    });
}

fn retry(
    cx: &mut Context<'_>,
    outcome: Outcome,
    failure: Option<&StartFailure>,
    ready_for: Duration,
) -> Option<RestartDecision> {
    let instance = cx.instance().filter(|_| !cx.is_on_trial())?.clone();
    let retry = restart::decide(&cx.policy, &instance, outcome, ready_for, &mut cx.ledger.jitter)?;
    let is_excused =
        failure.is_some_and(StartFailure::is_resource_shortage) && instance.has_been_ready();
    Some(if is_excused { restart::uncounted(&cx.policy, &instance) } else { retry })
}

fn timed_out(cx: &Context<'_>, end: &ExitDetails, last_probe: Option<&str>) -> StartFailure {
    let timeout = duration::format(cx.policy.start_timeout);
    let evidence = match (cx.policy.ready, last_probe) {
        (_, Some(probe)) => format!(": {probe}"),
        (Readiness::Output, _) => ": it printed no match for its ready probe".into(),
        (Readiness::Notify, _) => ": it did not send READY=1".into(),
        (_, None) => String::new(),
    };
    let buffering = match end.log {
        Some((from, to)) if from == to && !cx.policy.tty => {
            ". It printed nothing at all, so it may be buffering its output; with `tty = true` most \
         programs do not"
        }
        _ => "",
    };
    let message = format!("it was not ready within {timeout}{evidence}{buffering}");
    StartFailure { reason: "timeout".into(), message }
}

fn daemonized(left: &[ProcessName]) -> StartFailure {
    let name =
        left.first().map_or("a process".into(), |it| format!("`{}`", it.name.escape_debug()));
    let message = format!(
        "it daemonized, and left {name} in the background. Make it stay in the foreground, or set \
         `pidfile` in upkeep.toml to the file in which it writes its PID"
    );
    StartFailure { reason: "daemonized".into(), message }
}

fn ended_early(
    cx: &Context<'_>,
    exit: Exit,
    after: Duration,
    last_probe: Option<&str>,
) -> StartFailure {
    let before = match (cx.policy.ready, last_probe) {
        (Readiness::After(Duration::ZERO), _) => "it was seen to run".into(),
        (Readiness::After(wait), _) => format!("it had stayed up for {}", duration::format(wait)),
        (Readiness::Output, _) => "it printed a match for its ready probe".into(),
        (Readiness::Notify, _) => "it sent READY=1".into(),
        (Readiness::Polled, Some(probe)) => format!("it was ready ({probe})"),
        (Readiness::Polled, None) => "it was ready".into(),
    };
    let message = format!("it {exit} after {}, before {before}", duration::format(after));
    StartFailure { reason: "exited".into(), message }
}
