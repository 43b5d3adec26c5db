//! A keeper's state, in the model's words.

use upkeep_core::{Exit, InstanceId, Kind, ProcessName, SpawnInfo, StartFailure};
use upkeep_keeper::{KeeperState, Phase, TreeMember};
use upkeep_model::{ProcessReport, ProcessStage};

use crate::{launch_context, run::RunDriver};

impl RunDriver {
    pub(crate) fn sighting(
        &mut self,
        id: &InstanceId,
        keeper_pid: u32,
        state: &KeeperState,
    ) -> Option<ProcessReport> {
        let Some(seen) = &state.incarnation else {
            return self.untraceable_task(id).filter(|_| state.record_lost);
        };
        let stage = match &seen.phase {
            Phase::Running => ProcessStage::Running,
            Phase::Lingering { .. } if seen.awaits_pidfile => ProcessStage::Running,
            Phase::Lingering { exit } => ProcessStage::Lingering(launch_context::exit(*exit)),
            Phase::Ended { exit } => ProcessStage::Ended(launch_context::exit(*exit)),
            Phase::Unlaunchable { error } => {
                let message = self.site(id).map(|site| site.explain(error, &site.spec.run));
                let message = message.unwrap_or_else(|_| error.to_string());
                ProcessStage::SpawnFailed(if error.is_shortage() {
                    StartFailure::resource_shortage(message)
                } else {
                    StartFailure { reason: "launch".into(), message }
                })
            }
        };
        let has_run = !matches!(stage, ProcessStage::SpawnFailed(_));
        let process = seen.identity.filter(|_| has_run).map(|identity| SpawnInfo {
            incarnation: seen.number,
            pid: identity.pid(),
            identity: identity.to_string(),
            keeper_pid,
            best_effort: seen.best_effort,
            log_start: seen.log_start.into(),
        });
        let others = if seen.phase.is_alive() { &seen.survivors } else { &seen.leftovers.first };
        let name = |member: &TreeMember| ProcessName { pid: member.pid, name: member.name.clone() };
        Some(ProcessReport {
            incarnation: seen.number,
            process,
            stage,
            awaits_pidfile: seen.awaits_pidfile,
            leftovers: u32::try_from(seen.leftovers.count).unwrap_or(u32::MAX),
            others: others.iter().map(name).collect(),
            log_end: seen.log_end.unwrap_or(seen.log_start).into(),
        })
    }

    /// With the keeper's record lost, a task may have run. So it counts as ended, in a way that
    /// is not known, and is not launched again.
    fn untraceable_task(&self, id: &InstanceId) -> Option<ProcessReport> {
        self.state().definition(id).filter(|definition| definition.kind == Kind::Task)?;
        Some(ProcessReport {
            incarnation: self.state().current(id)?.number,
            process: None,
            stage: ProcessStage::Ended(Exit::default()),
            leftovers: 0,
            awaits_pidfile: false,
            others: Vec::new(),
            log_end: Default::default(),
        })
    }
}
