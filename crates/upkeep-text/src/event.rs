//! An event as a line for people.

use std::time::Duration;

use upkeep_core::{Edit, End, Event, Fact, Loan, Outcome, StopReason, duration};

use crate::{
    count, list, local_time, plain,
    style::{BAD, BOLD, DIM, paint},
};

pub fn line(event: &Event) -> String {
    let source = if event.is_own() { "" } else { "emitted " };
    let kind = format!("{:<20}", format!("{source}{}", event.kind));
    let kind = if event.alarm { paint(BAD, kind) } else { kind };
    let node = event.node.as_ref().map_or(String::new(), |node| paint(BOLD, node) + "  ");
    let line = format!("{}  {kind}  {node}{}", paint(DIM, local_time(event.ts)), detail(event));
    format!("{}{}", line.trim_end(), requester(event))
}

/// Who asked for an event, to follow its line, or nothing.
pub fn requester(event: &Event) -> String {
    event.by.as_ref().map_or(String::new(), |by| plain(&format!(" (by {by})")))
}

/// What an event says beyond its kind.
pub fn detail(event: &Event) -> String {
    plain(&event.fact().map_or_else(|| event.data.to_string(), describe))
}

fn describe(fact: Fact) -> String {
    match fact {
        Fact::PlanApplied { nodes, removed, .. } => {
            let defined = list(nodes.iter().map(|node| &node.name));
            let parts = [("defined", defined), ("removed", list(&removed))];
            let parts = parts.iter().filter(|(_, names)| !names.is_empty());
            parts.map(|(verb, names)| format!("{verb} {names}")).collect::<Vec<_>>().join("; ")
        }
        Fact::StopRequested { nodes, critical: Some(culprit), .. } => {
            format!("{}, because {culprit} failed", list(&nodes))
        }
        Fact::StartRequested { nodes, .. } | Fact::StopRequested { nodes, .. } => list(&nodes),
        Fact::AlertsApplied { alerts, .. } if alerts.is_empty() => "none".into(),
        Fact::AlertsApplied { alerts, .. } => list(alerts.iter().map(|alert| &alert.name)),
        Fact::AlertFailing { alert, reason } => format!("{alert}: {reason}"),
        Fact::AlertRecovered { alert } => format!("{alert} works again"),
        Fact::AlertHeartbeatFailing { alert, reason } => format!("{alert}: {reason}"),
        Fact::AlertHeartbeatRecovered { alert } => format!("{alert} works again"),
        Fact::IncidentReminder(report) | Fact::IncidentResolved(report) => {
            format!("for {}: {}", report.alert, crate::incident::tally(&report))
        }
        Fact::TunnelRevoked { reason } => {
            format!("{reason}; `upkeep tunnel login` with a new token restores it")
        }
        Fact::DaemonUpgradeFailed(record) => {
            format!("{}: {}", record.status, record.detail.unwrap_or_default())
        }
        Fact::AlertSkipped { alert, reason: Some(reason), .. } => {
            format!("{alert}: an event was rejected: {reason}")
        }
        Fact::AlertSkipped { alert, events, .. } => {
            format!("{alert}: the journal no longer has {}", count(events as usize, "event"))
        }
        Fact::DriverAdopted { pid, .. } => format!("daemon pid {pid}"),
        Fact::DaemonCrashed { pid, hung } => {
            let cause = if hung { "stopped answering" } else { "ended unexpectedly" };
            format!("pid {pid} {cause}; a new daemon has taken over")
        }
        Fact::HomeCopied { original } => format!("from {original}; nothing runs in this copy"),
        Fact::SupervisionImpaired { reason } => reason,
        Fact::SupervisionRestored {} => "upkeep can check every process again".into(),
        Fact::MachineRestarted { resume: true } => "what was wanted comes back".into(),
        Fact::MachineRestarted { resume: false } => "nothing comes back".into(),
        Fact::NodeSpawning { incarnation } => format!("incarnation {incarnation}"),
        Fact::ServiceSpawned(process) | Fact::NodeStarted(process) => {
            format!("pid {}", process.pid)
        }
        Fact::NodeTracked(process) => {
            format!("pid {}, keeper pid {}", process.pid, process.keeper_pid)
        }
        Fact::NodeAdopted { .. } => "it answers on its control socket".into(),
        Fact::ServiceStarted { .. } => "ready".into(),
        Fact::ServiceUnresponsive { misses, probe, .. } => {
            format!("missed {}: {probe}", count(misses as usize, "check"))
        }
        Fact::EnvironmentsApplied { nodes } => list(nodes.keys()),
        Fact::ServiceStable { .. } => "it has stayed up".into(),
        Fact::ServiceRecovered { .. } => "it answers again".into(),
        Fact::NodeStopping { reason: StopReason::Requested, .. } => "as requested".into(),
        Fact::NodeStopping { reason: StopReason::StartTimeout, .. } => "not ready in time".into(),
        Fact::NodeStopping { reason: StopReason::Silent, .. } => "to be replaced".into(),
        Fact::NodeStopping { reason: StopReason::Timeout, .. } => "out of time".into(),
        Fact::NodeStopping { reason: StopReason::Idle, .. } => "nobody uses it".into(),
        Fact::NodeStopping { reason: StopReason::Memory, .. } => "over its memory limit".into(),
        Fact::ServiceOverMemory { bytes, limit, .. } => {
            // Rounded apart, so that the two never read as the same.
            let (used, limit) = (bytes.div_ceil(1 << 20), limit >> 20);
            format!("is using {used} MiB, over its limit of {limit} MiB")
        }
        Fact::FilesChanged { path, count: 1 } => path,
        Fact::FilesChanged { path, count } => {
            format!("{path} and {} more", count.saturating_sub(1))
        }
        Fact::FilesUnwatched { reason } => reason,
        Fact::NodeDraining { open_work, .. } => {
            open_work.map_or(String::new(), |open| format!("{open} open"))
        }
        Fact::StopFailed { survivors, .. } => list(&survivors),
        Fact::LeftoversEnded { count, processes, .. } => format!("{count}: {}", list(&processes)),
        Fact::OutputDropped { bytes } => format!("{bytes} bytes"),
        Fact::ServiceStartFailed { failure, end } => failure.message + &restart(&end),
        Fact::ServiceCrashed(end) | Fact::ServiceExited(end) | Fact::ServiceStopped(end) => {
            ending(&end)
        }
        Fact::ServiceGaveUp { restarts } => {
            format!("after {}", count(restarts as usize, "restart"))
        }
        Fact::NodeSettled { outcome, message, end } => {
            let word = match outcome {
                Outcome::Done => "done",
                Outcome::Cancelled => "cancelled",
                Outcome::Skipped => "skipped",
                _ => "failed",
            };
            let how = message.or_else(|| (end.incarnation > 0).then(|| ending(&end)));
            how.map_or(word.into(), |how| format!("{word}: {how}"))
        }
        Fact::NodeRetrying { message: Some(message), end } => message + &restart(&end),
        Fact::NodeRetrying { end, .. } => ending(&end),
        Fact::RunCreated(charter) => list(charter.nodes.iter().map(|node| &node.name)),
        Fact::EditCommitted { commands } | Fact::CommandAccepted { commands } => {
            list(commands.iter().map(edit))
        }
        Fact::EditRejected { reason } => reason.lines().take(1).collect(),
        Fact::CompletionRequested { reason } | Fact::RunStopped { reason } => reason,
        Fact::RunFinished { outcome } => {
            if outcome == Outcome::Done { "done" } else { "failed" }.into()
        }
        Fact::LoansChanged { loans, .. } => list(loans.iter().map(|(name, loan)| match loan {
            Loan::Unasked => format!("{name} is not held"),
            Loan::Awaited => format!("{name} is on its way"),
            Loan::Ready => format!("{name} is ready"),
            Loan::Troubled(why) => why.clone(),
        })),
        Fact::ServicesLent { to, nodes } => format!("{} to {to}", list(&nodes)),
        Fact::ServicesKept { nodes }
        | Fact::ServersOffered { nodes, .. }
        | Fact::ScheduledRunStopped { nodes }
        | Fact::SchedulesArmed { nodes, .. } => list(&nodes),
        Fact::NodesPruned { nodes } => list(&nodes),
        Fact::ServicesReturned { by } => format!("by {by}"),
        Fact::ScheduleSet { next, .. } | Fact::ScheduleFired { next, .. } => {
            format!("next at {}", local_time(next))
        }
        Fact::ScheduleSkipped { next, reason, .. } => {
            let reason = reason.as_deref().unwrap_or("it is still under way");
            format!("{reason}; next at {}", local_time(next))
        }
        Fact::SignalSent { name } => name,
        Fact::NodeWaiting { run } => format!("waits for the copy that is running in {run}"),
        Fact::ReleasesApplied { releases } => list(releases.iter().map(|it| match &it.current {
            Some(version) => format!("{} at {version}", it.name),
            None => it.name.to_string(),
        })),
        Fact::UpgradeRequested { mission, .. } => {
            format!("{} to {}", mission.release, mission.target)
        }
        Fact::UpgradeProgress(stride) => {
            format!("{}: {}", stride.release, stride.record.detail.unwrap_or_default())
        }
        Fact::UpgradeSucceeded { release, record }
        | Fact::UpgradeFailed { release, record, .. } => {
            format!("{release} {}: {}", record.status, record.detail.unwrap_or_default())
        }
        Fact::ReleaseRecovered { release } => format!("{release} is healthy again"),
        Fact::SurfaceQueued(surface) => {
            format!("{} {}: {}", surface.id, surface.kind, surface.text)
        }
        Fact::SurfaceRead(surface) => surface.id.to_string(),
        Fact::DecisionPending(decision) => decision.prompt,
        Fact::DecisionCleared { withdrawn: true, .. } => "withdrawn".into(),
        Fact::DecisionCleared { answer, .. } => answer.unwrap_or_else(|| "attested".into()),
        _ => String::new(),
    }
}

fn edit(edit: &Edit<upkeep_core::Definition>) -> String {
    let about = edit.id().or(edit.node().map(|node| &node.name));
    about.map_or(edit.op().into(), |name| format!("{} {name}", edit.op()))
}

fn ending(end: &End) -> String {
    let uptime = duration::format(Duration::from_millis(end.uptime_ms));
    format!("{} after {uptime}{}", crate::exit(end.exit), restart(end))
}

fn restart(end: &End) -> String {
    match end.restart.and_then(|retry| retry.in_ms) {
        Some(0) => "; restarts now".into(),
        Some(wait) => format!("; restarts in {}", duration::format(Duration::from_millis(wait))),
        None => String::new(),
    }
}
