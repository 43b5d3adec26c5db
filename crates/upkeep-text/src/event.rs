//! An event as a line for people.

use std::time::Duration;

use upkeep_core::{Edit, Event, EventData, ExitDetails, Lease, Outcome, StopReason, duration};

use crate::{
    count, list, local_time, single_line,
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
    event.by.as_ref().map_or(String::new(), |by| single_line(&format!(" (by {by})")))
}

/// What an event says beyond its kind.
pub fn detail(event: &Event) -> String {
    single_line(&event.parse_data().map_or_else(|| event.data.to_string(), describe))
}

fn describe(fact: EventData) -> String {
    match fact {
        EventData::PlanApplied { nodes, removed, .. } => {
            let defined = list(nodes.iter().map(|node| &node.name));
            let parts = [("defined", defined), ("removed", list(&removed))];
            let parts = parts.iter().filter(|(_, names)| !names.is_empty());
            parts.map(|(verb, names)| format!("{verb} {names}")).collect::<Vec<_>>().join("; ")
        }
        EventData::StopRequested { nodes, critical: Some(culprit), .. } => {
            format!("{}, because {culprit} failed", list(&nodes))
        }
        EventData::StartRequested { nodes, .. } | EventData::StopRequested { nodes, .. } => {
            list(&nodes)
        }
        EventData::AlertsApplied { alerts, .. } if alerts.is_empty() => "none".into(),
        EventData::AlertsApplied { alerts, .. } => list(alerts.iter().map(|alert| &alert.name)),
        EventData::AlertFailing { alert, reason } => format!("{alert}: {reason}"),
        EventData::AlertRecovered { alert } => format!("{alert} works again"),
        EventData::AlertHeartbeatFailing { alert, reason } => format!("{alert}: {reason}"),
        EventData::AlertHeartbeatRecovered { alert } => format!("{alert} works again"),
        EventData::IncidentReminder(report) | EventData::IncidentResolved(report) => {
            format!("for {}: {}", report.alert, crate::incident::alarm_count(&report))
        }
        EventData::TunnelRevoked { reason } => {
            format!("{reason}; `upkeep tunnel login` with a new token restores it")
        }
        EventData::DaemonUpgradeFailed(record) => {
            format!("{}: {}", record.status, record.detail.unwrap_or_default())
        }
        EventData::AlertSkipped { alert, reason: Some(reason), .. } => {
            format!("{alert}: an event was rejected: {reason}")
        }
        EventData::AlertSkipped { alert, events, .. } => {
            format!("{alert}: the journal no longer has {}", count(events as usize, "event"))
        }
        EventData::DriverAdopted { pid, .. } => format!("daemon pid {pid}"),
        EventData::DaemonCrashed { pid, hung } => {
            let cause = if hung { "stopped answering" } else { "ended unexpectedly" };
            format!("pid {pid} {cause}; a new daemon has taken over")
        }
        EventData::HomeCopied { original } => format!("from {original}; nothing runs in this copy"),
        EventData::SupervisionImpaired { reason } => reason,
        EventData::SupervisionRestored {} => "upkeep can check every process again".into(),
        EventData::MachineRestarted { resume: true } => "what was wanted comes back".into(),
        EventData::MachineRestarted { resume: false } => "nothing comes back".into(),
        EventData::NodeSpawning { incarnation } => format!("incarnation {incarnation}"),
        EventData::ServiceSpawned(process) | EventData::NodeStarted(process) => {
            format!("pid {}", process.pid)
        }
        EventData::NodeTracked(process) => {
            format!("pid {}, keeper pid {}", process.pid, process.keeper_pid)
        }
        EventData::NodeAdopted { .. } => "it answers on its control socket".into(),
        EventData::ServiceStarted { .. } => "ready".into(),
        EventData::ServiceUnresponsive { misses, probe, .. } => {
            format!("missed {}: {probe}", count(misses as usize, "check"))
        }
        EventData::EnvironmentsApplied { nodes } => list(nodes.keys()),
        EventData::ServiceStable { .. } => "it has stayed up".into(),
        EventData::ServiceRecovered { .. } => "it answers again".into(),
        EventData::NodeStopping { reason: StopReason::Requested, .. } => "as requested".into(),
        EventData::NodeStopping { reason: StopReason::StartTimeout, .. } => {
            "not ready in time".into()
        }
        EventData::NodeStopping { reason: StopReason::Silent, .. } => "to be replaced".into(),
        EventData::NodeStopping { reason: StopReason::Timeout, .. } => "out of time".into(),
        EventData::NodeStopping { reason: StopReason::Idle, .. } => "nobody uses it".into(),
        EventData::NodeStopping { reason: StopReason::Memory, .. } => {
            "over its memory limit".into()
        }
        EventData::ServiceOverMemory { bytes, limit, .. } => {
            // Rounded apart, so that the two never read as the same.
            let (used, limit) = (bytes.div_ceil(1 << 20), limit >> 20);
            format!("is using {used} MiB, over its limit of {limit} MiB")
        }
        EventData::FilesChanged { path, count: 1 } => path,
        EventData::FilesChanged { path, count } => {
            format!("{path} and {} more", count.saturating_sub(1))
        }
        EventData::FilesUnwatched { reason } => reason,
        EventData::NodeDraining { open_work, .. } => {
            open_work.map_or(String::new(), |open| format!("{open} open"))
        }
        EventData::StopFailed { survivors, .. } => list(&survivors),
        EventData::LeftoversEnded { count, processes, .. } => {
            format!("{count}: {}", list(&processes))
        }
        EventData::OutputDropped { bytes } => format!("{bytes} bytes"),
        EventData::ServiceStartFailed { failure, end } => failure.message + &restart(&end),
        EventData::ServiceCrashed(end)
        | EventData::ServiceExited(end)
        | EventData::ServiceStopped(end) => ending(&end),
        EventData::ServiceGaveUp { restarts } => {
            format!("after {}", count(restarts as usize, "restart"))
        }
        EventData::NodeSettled { outcome, message, end } => {
            let word = match outcome {
                Outcome::Done => "done",
                Outcome::Cancelled => "cancelled",
                Outcome::Skipped => "skipped",
                _ => "failed",
            };
            let how = message.or_else(|| (end.incarnation > 0).then(|| ending(&end)));
            how.map_or(word.into(), |how| format!("{word}: {how}"))
        }
        EventData::NodeRetrying { message: Some(message), end } => message + &restart(&end),
        EventData::NodeRetrying { end, .. } => ending(&end),
        EventData::RunCreated(charter) => list(charter.nodes.iter().map(|node| &node.name)),
        EventData::EditCommitted { commands } | EventData::CommandAccepted { commands } => {
            list(commands.iter().map(edit))
        }
        EventData::EditRejected { reason } => reason.lines().take(1).collect(),
        EventData::CompletionRequested { reason } | EventData::RunStopped { reason } => reason,
        EventData::RunFinished { outcome } => {
            if outcome == Outcome::Done { "done" } else { "failed" }.into()
        }
        EventData::LoansChanged { loans, .. } => {
            list(loans.iter().map(|(name, loan)| match loan {
                Lease::NotRequested => format!("{name} is not held"),
                Lease::Pending => format!("{name} is on its way"),
                Lease::Ready => format!("{name} is ready"),
                Lease::Failed(why) => why.clone(),
            }))
        }
        EventData::ServicesLent { to, nodes } => format!("{} to {to}", list(&nodes)),
        EventData::ServicesKept { nodes }
        | EventData::ServersOffered { nodes, .. }
        | EventData::ScheduledRunStopped { nodes }
        | EventData::SchedulesArmed { nodes, .. } => list(&nodes),
        EventData::NodesPruned { nodes } => list(&nodes),
        EventData::ServicesReturned { by } => format!("by {by}"),
        EventData::ScheduleSet { next, .. } | EventData::ScheduleFired { next, .. } => {
            format!("next at {}", local_time(next))
        }
        EventData::ScheduleSkipped { next, reason, .. } => {
            let reason = reason.as_deref().unwrap_or("it is still under way");
            format!("{reason}; next at {}", local_time(next))
        }
        EventData::SignalSent { name } => name,
        EventData::NodeWaiting { run } => format!("waits for the copy that is running in {run}"),
        EventData::ReleasesApplied { releases } => {
            list(releases.iter().map(|it| match &it.current {
                Some(version) => format!("{} at {version}", it.name),
                None => it.name.to_string(),
            }))
        }
        EventData::UpgradeRequested { plan: mission, .. } => {
            format!("{} to {}", mission.release, mission.target)
        }
        EventData::UpgradeProgress(stride) => {
            format!("{}: {}", stride.release, stride.record.detail.unwrap_or_default())
        }
        EventData::UpgradeSucceeded { release, record }
        | EventData::UpgradeFailed { release, record, .. } => {
            format!("{release} {}: {}", record.status, record.detail.unwrap_or_default())
        }
        EventData::ReleaseRecovered { release } => format!("{release} is healthy again"),
        EventData::SurfaceQueued(surface) => {
            format!("{} {}: {}", surface.id, surface.kind, surface.text)
        }
        EventData::SurfaceRead(surface) => surface.id.to_string(),
        EventData::DecisionPending(decision) => decision.prompt,
        EventData::DecisionCleared { withdrawn: true, .. } => "withdrawn".into(),
        EventData::DecisionCleared { answer, .. } => answer.unwrap_or_else(|| "attested".into()),
        _ => String::new(),
    }
}

fn edit(edit: &Edit<upkeep_core::Definition>) -> String {
    let about = edit.id().or(edit.node().map(|node| &node.name));
    about.map_or(edit.op().into(), |name| format!("{} {name}", edit.op()))
}

fn ending(end: &ExitDetails) -> String {
    let uptime = duration::format(Duration::from_millis(end.uptime_ms));
    format!("{} after {uptime}{}", crate::exit(end.exit), restart(end))
}

fn restart(end: &ExitDetails) -> String {
    match end.restart.and_then(|retry| retry.in_ms) {
        Some(0) => "; restarts now".into(),
        Some(wait) => format!("; restarts in {}", duration::format(Duration::from_millis(wait))),
        None => String::new(),
    }
}
