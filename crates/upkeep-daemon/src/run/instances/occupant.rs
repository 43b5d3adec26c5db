//! Finding out, before a launch, whether another program would pass the service's ready probe.

use std::{collections::BTreeSet, iter, time::Duration};

use upkeep_core::{InstanceId, SpawnInfo};
use upkeep_model::{Input, Now, ProbeId, ProbeKind, ProbeResult};
use upkeep_os::{port, process::Snapshot};

use super::port_owner;
use crate::{blocking, run::RunDriver};

/// How far up from a listener its keeper is looked for.
const MAX_ANCESTORS: usize = 64;

impl RunDriver {
    /// The probe is run only if something else than this project listens where it connects.
    pub(crate) fn look_for_occupant(
        &mut self,
        now: Now,
        id: &InstanceId,
        probe: ProbeId,
        timeout: Duration,
    ) {
        let check = self.check(id, ProbeKind::PortConflict).ok();
        let port = check.as_ref().and_then(|check| check.loopback_port());
        let port = port.filter(|port| !port::is_free(*port) && !self.is_own_port(*port));
        let nobody = || ProbeResult::Refused("no other program listens there".into());
        let Some((check, port)) = check.zip(port) else {
            return self.model.handle(now, id, Input::ProbeFinished { probe, result: nobody() });
        };
        let (forge, own) = (self.forge.clone(), self.own_processes());
        let task = self.answer_with(id, async move {
            let Some(owner) = blocking::run(move || other_listener(port, &own)).await else {
                return Some(Input::ProbeFinished { probe, result: nobody() });
            };
            let verdict = match check.run(&forge, timeout).await {
                ProbeResult::Passed(_) => ProbeResult::PortTaken(format!(
                    "{owner}, which would pass its ready probe in its place"
                )),
                other => other,
            };
            Some(Input::ProbeFinished { probe, result: verdict })
        });
        self.helpers.entry(id.clone()).or_default().probe = Some(task);
    }

    /// Whether a port is that of a node with a process, or is held for one by upkeep. A declared port
    /// counts even if its listener is outside the node's tree, as that of a container is.
    fn is_own_port(&self, port: u16) -> bool {
        let state = self.state();
        let is_declared =
            |id: &InstanceId| state.definition(id).and_then(|it| it.port_of(id)) == Some(port);
        self.processes().any(|(id, _)| is_declared(id)) || self.holds_port(port)
    }

    /// The run's main processes and their keepers.
    fn own_processes(&self) -> BTreeSet<u32> {
        self.processes().flat_map(|(_, process)| [process.pid, process.keeper_pid]).collect()
    }

    fn processes(&self) -> impl Iterator<Item = (&InstanceId, &SpawnInfo)> {
        self.state()
            .instances()
            .filter_map(|(id, it)| Some((id, it.current.as_ref()?.process.as_ref()?)))
    }
}

/// Says who listens on a port, unless that is nobody, or one of `own` or a descendant of one.
fn other_listener(port: u16, own: &BTreeSet<u32>) -> Option<String> {
    let owner = port::listener(port)?;
    let ancestors = iter::successors(owner.pid, |pid| Some(Snapshot::of(*pid)?.parent));
    let is_own = ancestors.take(MAX_ANCESTORS).any(|pid| own.contains(&pid));
    (!is_own).then(|| port_owner::describe(port, owner))
}
