//! Translates the state that a keeper reports into the model's inputs.

use std::time::Duration;

use upkeep_core::{InstanceId, ProcessName, RunState, SpawnInfo, StartFailure};
use upkeep_keeper::{Incarnation, KeeperState, Notified, Phase, TreeMember};
use upkeep_model::{Input, Notification, ProcessReport, ProcessStage, observe};
use upkeep_os::launch::LaunchError;

use super::spawn_request;
use crate::launch_context;

/// The keeper's last incarnation, if it has had one. `explain` words a failed launch for the user.
pub(super) fn process_report(
    state: &RunState,
    id: &InstanceId,
    keeper_pid: u32,
    keeper: &KeeperState,
    explain: impl FnOnce(&LaunchError) -> Option<String>,
) -> Option<ProcessReport> {
    let Some(last) = &keeper.incarnation else {
        return observe::report_for_lost_record(state, id).filter(|_| keeper.record_lost);
    };
    let stage = match &last.phase {
        Phase::Running => ProcessStage::Running,
        Phase::Lingering { .. } if last.awaits_pidfile => ProcessStage::Running,
        Phase::Lingering { exit } => ProcessStage::Lingering(launch_context::exit(*exit)),
        Phase::Ended { exit } => ProcessStage::Ended(launch_context::exit(*exit)),
        Phase::Unlaunchable { error } => {
            let message = explain(error).unwrap_or_else(|| error.to_string());
            ProcessStage::SpawnFailed(match error.is_shortage() {
                true => StartFailure::resource_shortage(message),
                false => spawn_request::failure(message),
            })
        }
    };
    let has_run = !matches!(stage, ProcessStage::SpawnFailed(_));
    let process = last.identity.filter(|_| has_run).map(|identity| SpawnInfo {
        incarnation: last.number,
        pid: identity.pid(),
        identity: identity.to_string(),
        keeper_pid,
        best_effort: last.best_effort,
        log_start: last.log_start.into(),
    });
    let others = if last.phase.is_alive() { &last.survivors } else { &last.leftovers.first };
    let name = |member: &TreeMember| ProcessName { pid: member.pid, name: member.name.clone() };
    Some(ProcessReport {
        incarnation: last.number,
        process,
        stage,
        awaits_pidfile: last.awaits_pidfile,
        leftovers: u32::try_from(last.leftovers.count).unwrap_or(u32::MAX),
        others: others.iter().map(name).collect(),
        log_end: last.log_end.unwrap_or(last.log_start).into(),
    })
}

/// The notifications of an incarnation. Those that count each time are sent only if they have
/// changed since `before`.
pub(super) fn notifications(
    state: &RunState,
    id: &InstanceId,
    current: &Incarnation,
    before: &Notified,
) -> Vec<Input> {
    let notified = &current.notified;
    let extension =
        notified.extend_timeout_usec.filter(|_| notified.extensions != before.extensions);
    let recorded = state.current(id).map_or(0, |journalled| journalled.dropped_bytes);
    let dropped =
        observe::dropped_bytes_to_record(recorded, current.dropped, current.phase.is_alive());
    let notifications = [
        notified.ready.then_some(Notification::Ready),
        current.ready_line.filter(|line| line.is_found).map(|_| Notification::OutputMatched),
        (notified.pings != before.pings).then_some(Notification::Watchdog),
        (notified.stopping && !before.stopping).then_some(Notification::Stopping),
        extension.map(|micros| Notification::ExtendTimeout(Duration::from_micros(micros))),
        dropped.map(Notification::OutputDropped),
    ];
    let input = |notification| Input::Notified { incarnation: current.number, notification };
    notifications.into_iter().flatten().map(input).collect()
}
