//! Describes journal events for people, as `upkeep monitor` and `upkeep watch` print them.

use std::collections::BTreeSet;

use upkeep_core::nodejs::WorkerOrigin;
use upkeep_core::{
    Edit, Event, EventData, ExitDetails, InstanceId, Lease, Outcome, ReplacementStep, StopReason,
};

use crate::style::{BAD, BOLD, DIM, paint};
use crate::{count, list, local_time, millis, single_line, wrap_if_some};

/// The event's time, kind, node and detail. "emitted" marks an event that is not upkeep's own.
pub fn line(event: &Event) -> String {
    let source = if event.is_own() { "" } else { "emitted " };
    let kind = format!("{:<20}", format!("{source}{}", event.kind));
    let kind = if event.alarm { paint(BAD, kind) } else { kind };
    let node = event.node.as_ref().map_or(String::new(), |node| paint(BOLD, node.primary()) + "  ");
    let line = format!("{}  {kind}  {node}{}", paint(DIM, local_time(event.ts)), detail(event));
    format!("{}{}", line.trim_end(), requester(event))
}

/// A suffix such as ` (by alice)`, or an empty string if nobody requested the event.
pub fn requester(event: &Event) -> String {
    event.by.as_ref().map_or(String::new(), |by| single_line(&format!(" (by {by})")))
}

/// The event's data in words, without its kind or node.
pub fn detail(event: &Event) -> String {
    single_line(&event.parse_data().map_or_else(|| event.data.to_string(), describe))
}

fn describe(data: EventData) -> String {
    use EventData::*;
    match data {
        PlanApplied { nodes, removed, .. } => {
            let defined = list(nodes.iter().map(|node| &node.name));
            let parts = [("defined", defined), ("removed", list(&removed))];
            let parts = parts.iter().filter(|(_, names)| !names.is_empty());
            parts.map(|(verb, names)| format!("{verb} {names}")).collect::<Vec<_>>().join("; ")
        }
        StopRequested { nodes, critical: Some(failed_node), .. } => {
            format!("{}, because {} failed", replicas(&nodes), failed_node.primary())
        }
        StartRequested { nodes, .. } | StopRequested { nodes, .. } => replicas(&nodes),
        RolloutStarted { nodes } | ReplacementsWithdrawn { nodes } => replicas(&nodes),
        ReplacementProgress { step } => replacement_step(step).into(),
        RolloutHalted { node, reason, .. } => format!("{node}: {reason}"),
        StandbyReleased {} => "its old process is no longer needed".into(),
        AlertsApplied { alerts, .. } if alerts.is_empty() => "none".into(),
        AlertsApplied { alerts, .. } => list(alerts.iter().map(|alert| &alert.name)),
        AlertFailing { alert, reason } => format!("{alert}: {reason}"),
        AlertHeartbeatFailing { alert, reason } => format!("{alert}: {reason}"),
        AlertRecovered { alert } | AlertHeartbeatRecovered { alert } => {
            format!("{alert} works again")
        }
        IncidentReminder(report) | IncidentResolved(report) => {
            format!("for {}: {}", report.alert, crate::alert::alarm_count(&report))
        }
        TunnelRevoked { reason } => {
            format!("{reason}; `upkeep tunnel login` with a new token restores it")
        }
        DaemonUpgradeFailed(record) => {
            format!("{}: {}", record.status, record.detail.unwrap_or_default())
        }
        NatsUnreachable { reason } => format!("{reason}; the hosts' states are unknown"),
        NatsRecovered {} => "the fleet can be monitored again".into(),
        HostUnreachable { host, last_report_at: Some(at) } => {
            format!("{host} last reported at {}", local_time(at))
        }
        HostUnreachable { host, .. } => format!("{host} is not reporting"),
        HostRecovered { host } => format!("{host} is reporting again"),
        HostsUnreachable { hosts } | HostsRecovered { hosts } | HostsRemoved { hosts } => {
            format!("{}: {}", count(hosts.len(), "host"), list(&hosts))
        }
        FleetRolloutPaused { project, detail, .. } | FleetRolloutFailed { project, detail, .. } => {
            format!("{project}: {detail}")
        }
        FleetRolloutUnpaused { project } => project.to_string(),
        AlertSkipped { alert, reason: Some(reason), .. } => {
            format!("{alert}: an event was rejected: {reason}")
        }
        AlertSkipped { alert, events, .. } => {
            format!("{alert}: the journal no longer has {}", count(events as usize, "event"))
        }
        DriverAdopted { pid, .. } => format!("daemon pid {pid}"),
        DaemonCrashed { pid, hung } => {
            let cause = if hung { "stopped responding" } else { "ended unexpectedly" };
            format!("pid {pid} {cause}; a new daemon has taken over")
        }
        ProxyCrashed { address, hung, .. } => {
            let cause = if hung { "stopped responding" } else { "ended unexpectedly" };
            format!("the proxy at {address} {cause}, and is being replaced")
        }
        HomeCopied { original } => format!("from {original}; nothing runs in this copy"),
        SupervisionImpaired { reason }
        | FilesUnwatched { reason }
        | SecretsReused { reason, .. } => reason,
        SupervisionRestored {} => "upkeep can check every process again".into(),
        MachineRestarted { resume: true } => "services that were running will start again".into(),
        MachineRestarted { resume: false } => "services will not start again".into(),
        NodeSpawning { incarnation } => format!("incarnation {incarnation}"),
        ServiceSpawned(process) | NodeStarted(process) => format!("pid {}", process.pid),
        NodeTracked(process) => format!("pid {}, keeper pid {}", process.pid, process.keeper_pid),
        NodeAdopted { .. } => "it answers on its control socket".into(),
        ServiceStarted { .. } => "ready".into(),
        ServiceUnresponsive { misses, probe, .. } => {
            format!("missed {}: {probe}", count(misses as usize, "check"))
        }
        EnvironmentsApplied { nodes } => list(nodes.keys()),
        ServiceDaemonized { has_processes: true, .. } => "it runs in the background".into(),
        ServiceDaemonized { .. } => "it has no process that upkeep can see".into(),
        ServiceStable { .. } => "no longer crashing".into(),
        ServiceRecovered { .. } => "responding again".into(),
        NodeStopping { reason, .. } => stop_reason(reason).into(),
        ServiceOverMemory { bytes, limit, .. } => over_limit(bytes, limit),
        WorkerCrashed(end) | WorkerExited(end) => {
            let (exit, uptime) = (crate::exit(end.exit), millis(end.uptime_ms));
            about_worker(end.origin, &format!("ended with {exit} after {uptime}"))
        }
        WorkerGaveUp { origin, exit } => {
            let exit = crate::exit(exit);
            about_worker(origin, &format!("has used up its restarts, and last ended with {exit}"))
        }
        WorkerOverMemory { origin, bytes, limit } => {
            about_worker(origin, &format!("is {}", over_limit(bytes, limit)))
        }
        WorkersChanged { workers, .. } => crate::node::workers(workers),
        RestartDue {} => "by its `restart_schedule`".into(),
        FilesChanged { path, count: 1 } => path,
        FilesChanged { path, count } => format!("{path} and {} more", count.saturating_sub(1)),
        NodeDraining { open_work, .. } => wrap_if_some("", open_work, " open"),
        StopFailed { survivors, error, .. } => error.unwrap_or_else(|| list(&survivors)),
        LeftoversEnded { count, processes, .. } => format!("{count}: {}", list(&processes)),
        OutputDropped { bytes } => format!("{bytes} bytes"),
        ServiceStartFailed { failure, end } => failure.message + &restart_suffix(&end),
        ServiceCrashed(end) | ServiceExited(end) | ServiceStopped(end) => describe_exit(&end),
        ServiceGaveUp { restarts } => format!("after {}", count(restarts as usize, "restart")),
        NodeSettled { outcome, message, end } => {
            let word = match outcome {
                Outcome::Done => "done",
                Outcome::Cancelled => "cancelled",
                Outcome::Skipped => "skipped",
                _ => "failed",
            };
            let message = message.or_else(|| end.cached.then(|| "cached".into()));
            let how = message.or_else(|| end.had_process().then(|| describe_exit(&end)));
            how.map_or(word.into(), |how| format!("{word}: {how}"))
        }
        NodeRetrying { message: Some(message), end } => message + &restart_suffix(&end),
        NodeRetrying { end, .. } => describe_exit(&end),
        RunCreated(config) => list(config.nodes.iter().map(|node| &node.name)),
        EditCommitted { commands } | CommandAccepted { commands } => {
            list(commands.iter().map(edit))
        }
        EditRejected { reason } => reason.lines().take(1).collect(),
        CompletionRequested { reason } | RunStopped { reason } => reason,
        RunFinished { outcome } => if outcome == Outcome::Done { "done" } else { "failed" }.into(),
        LeasesChanged { leases, .. } => list(leases.iter().map(|(name, lease)| match lease {
            Lease::NotRequested => format!("{name} is not in use"),
            Lease::Pending => format!("{name} is starting"),
            Lease::Ready => format!("{name} is ready"),
            Lease::Failed(why) => why.clone(),
        })),
        LeasedServiceCrashed { service, exit } => format!("{} {exit}", service.primary()),
        ServicesLeased { to, nodes } => format!("{} to {to}", replicas(&nodes)),
        ServicesKept { nodes }
        | ServersOffered { nodes, .. }
        | ScheduledRunStopped { nodes }
        | SchedulesArmed { nodes, .. } => replicas(&nodes),
        NodesPruned { nodes } => list(&nodes),
        ServicesReturned { by } => format!("by {by}"),
        ScheduleSet { next, .. } | ScheduleFired { next, .. } => {
            format!("next at {}", local_time(next))
        }
        ScheduleSkipped { next, reason, .. } => {
            let reason = reason.as_deref().unwrap_or("the previous run has not finished");
            format!("{reason}; next at {}", local_time(next))
        }
        SignalSent { name } => name,
        NodeWaiting { run } => format!("waiting for the same task to finish in {run}"),
        ReleasesApplied { releases } => {
            list(releases.iter().map(|release| match &release.current {
                Some(version) => format!("{} at {version}", release.name),
                None => release.name.to_string(),
            }))
        }
        UpgradeRequested { plan, .. } => format!("{} to {}", plan.release, plan.target),
        UpgradeProgress(step) => {
            format!("{}: {}", step.release, step.record.detail.unwrap_or_default())
        }
        UpgradeSucceeded { release, record } | UpgradeFailed { release, record, .. } => {
            format!("{release} {}: {}", record.status, record.detail.unwrap_or_default())
        }
        UpgradeCancelled { release } => release.to_string(),
        EnvFilesReread { release, .. } => {
            format!("{release} keeps its restored settings, with new values from its env files")
        }
        ReleaseConfigChanged { release } => format!("the config applies to {release} again"),
        ReleaseRecovered { release } => format!("{release} is healthy again"),
        SurfaceQueued(surface) => format!("{} {}: {}", surface.id, surface.kind, surface.text),
        SurfaceRead(surface) => surface.id.to_string(),
        DecisionPending(decision) => decision.prompt,
        DecisionCleared { withdrawn: true, .. } => "withdrawn".into(),
        DecisionCleared { answer, .. } => answer.unwrap_or_else(|| "approved".into()),
        _ => String::new(),
    }
}

fn over_limit(bytes: u64, limit: u64) -> String {
    // Round in opposite directions, so that the two figures always differ.
    let (used, limit) = (bytes.div_ceil(1 << 20), limit >> 20);
    format!("using {used} MiB, over its limit of {limit} MiB")
}

fn about_worker(WorkerOrigin { worker, missed, .. }: WorkerOrigin, what: &str) -> String {
    let missed = (missed > 0).then_some(missed);
    let missed = wrap_if_some("; earlier events of workers that were missed: ", missed, "");
    format!("worker {worker} {what}{missed}")
}

/// Lists instances by the names of their replicas.
pub fn replicas(ids: &[InstanceId]) -> String {
    let mut seen = BTreeSet::new();
    list(ids.iter().map(InstanceId::primary).filter(|name| seen.insert(name.clone())))
}

fn replacement_step(step: Option<ReplacementStep>) -> &'static str {
    match step {
        Some(ReplacementStep::Queued) => "waiting for its turn",
        Some(ReplacementStep::BeforeStop) => "running before_stop",
        Some(ReplacementStep::Starting) => "starting its new process",
        Some(ReplacementStep::AfterReady) => "running after_ready",
        None => "replaced",
    }
}

pub fn stop_reason(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Requested => "as requested",
        StopReason::StartTimeout => "it was not ready in time",
        StopReason::Silent => "it was not responding",
        StopReason::Timeout => "it timed out",
        StopReason::Idle => "it was idle",
        StopReason::Memory => "it was over its memory limit",
    }
}

fn edit(edit: &Edit<upkeep_core::Definition>) -> String {
    let about = edit.id().or(edit.node().map(|node| &node.name));
    about.map_or(edit.op().into(), |name| format!("{} {name}", edit.op()))
}

fn describe_exit(end: &ExitDetails) -> String {
    let uptime = millis(end.uptime_ms);
    format!("{} after {uptime}{}", crate::exit(end.exit), restart_suffix(end))
}

/// For example, `; restarts in 1s`. Empty if no restart is due.
pub fn restart_suffix(end: &ExitDetails) -> String {
    match end.restart.and_then(|retry| retry.in_ms) {
        Some(0) => "; restarts now".into(),
        Some(wait) => format!("; restarts in {}", millis(wait)),
        None => String::new(),
    }
}
