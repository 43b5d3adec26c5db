//! A new daemon taking charge of a run.

use upkeep_core::{
    DependencyGraph, EventData, ExitDetails, ExitRecord, InstanceId, Kind, NodeState, Outcome,
};

use crate::{Action, Now, Run, instances::recovery::RecoveryState};

/// What a new daemon has found out for itself.
#[derive(Debug, Clone)]
pub struct Adoption {
    /// Its process.
    pub pid: u32,
    /// Names this boot of the machine or container.
    pub epoch: String,
    /// Whether it was started to bring services back, and not just to serve a command.
    pub is_boot: bool,
    /// The instances whose keeper, or whose recorded process, is alive.
    pub alive: Vec<InstanceId>,
}

impl Run {
    /// Picks up where the journal ends.
    pub fn adopt(&mut self, now: Now, adoption: Adoption) {
        let Adoption { pid, epoch, is_boot: boots, alive: kept } = adoption;
        // A live keeper outweighs the epoch, which also differs inside a sandbox.
        let differs = self.state().epoch.as_ref().is_some_and(|last| *last != epoch);
        if differs && kept.is_empty() {
            self.reboot(now, boots);
        }
        // This comes after the reboot's events, so that dying among them only repeats them.
        self.ledger.record(now, None, EventData::DriverAdopted { pid, epoch });

        let all: Vec<InstanceId> = self.state().instances().map(|(id, _)| id.clone()).collect();
        for id in &all {
            self.back_off(now, id);
            self.take_on(now, id, true);
        }
        // Whoever held these was connected to the last daemon.
        all.iter().for_each(|id| self.stop_mcp_server(now, id, None));
        self.mark_all_dirty();
        for id in &kept {
            // No incarnation has asked for this keeper. It may hold one that the journal has lost,
            // and if not it must be let go in the end.
            if self.state().current(id).is_none_or(|current| current.adopted) {
                self.ledger.act(id, Action::ConnectKeeper);
            }
        }
        let (incarnations, unheard) = (self.state().incarnations, kept.into_iter().collect());
        self.inheritance = RecoveryState { incarnations, unheard };
    }

    /// Raises the alarm for a previous daemon that crashed, unless this run had nothing to lose.
    pub fn record_daemon_crash(&mut self, now: Now, pid: u32, hung: bool) {
        if !self.state().is_down() {
            self.ledger.record(now, None, EventData::DaemonCrashed { pid, hung });
        }
    }

    fn reboot(&mut self, now: Now, boots: bool) {
        let state = self.state();
        let interrupted: Vec<(InstanceId, u64)> = state
            .instances()
            .filter(|(id, _)| state.definition(id).is_some_and(|it| it.kind == Kind::Task))
            .filter_map(|(id, instance)| Some((id.clone(), instance.current.as_ref()?.number)))
            .collect();
        let resume = boots && state.project.as_ref().is_some_and(|project| project.boot);

        for (id, incarnation) in interrupted {
            let message = Some(ExitRecord::REBOOT_MESSAGE.into());
            let end = ExitDetails { incarnation, ..ExitDetails::default() };
            self.ledger.record(
                now,
                Some(&id),
                EventData::NodeSettled { outcome: Outcome::Failed, message, end },
            );
        }
        self.ledger.record(now, None, EventData::MachineRestarted { resume });

        let state = self.state();
        // What a service needs runs again at boot. In a task run, nothing does.
        if state.task_run.is_some() {
            return;
        }
        let owed = state
            .nodes
            .values()
            .filter(|node| node.declared_instances().any(|(_, it)| it.is_start_pending()));
        let needs: Vec<_> = owed.flat_map(|node| node.definition.needs.clone()).collect();
        let is_task = |node: &NodeState| node.definition.kind == Kind::Task;
        let tasks =
            DependencyGraph::walk_needs(state, &needs, is_task).filter(|node| is_task(node));
        let wanted =
            tasks.flat_map(NodeState::declared_instances).filter(|(_, instance)| instance.wanted);
        let nodes: Vec<InstanceId> = wanted.map(|(id, _)| id.clone()).collect();
        if !nodes.is_empty() {
            let fact = EventData::StartRequested { nodes, replace: Vec::new(), environment: None };
            self.ledger.record(now, None, fact);
        }
    }
}
