//! Finding out, before a launch, whether another program would pass the service's ready probe.

use std::{collections::BTreeSet, iter, time::Duration};

use upkeep_model::{Input, Now, ProbeId, Question, Verdict};
use upkeep_os::{port, process::Snapshot};
use upkeep_protocol::InstanceId;

use super::{Driver, launch};

/// How far up from a listener its keeper is looked for.
const MAX_ANCESTORS: usize = 64;

impl Driver {
    /// The probe is run only if something else than this project listens where it connects.
    pub(super) fn look_for_occupant(
        &mut self,
        now: Now,
        id: &InstanceId,
        probe: ProbeId,
        timeout: Duration,
    ) {
        let check = self.check(id, Question::Occupant).ok();
        let port = check.as_ref().and_then(|check| check.loopback_port());
        let port = port.filter(|port| !port::is_free(*port) && !self.is_own_listener(*port));
        let Some((check, owner)) = check.zip(port.and_then(launch::port_owner)) else {
            let verdict = Verdict::Refused("no other program listens there".into());
            return self.model.handle(now, id, Input::Probed { probe, verdict });
        };
        let forge = self.forge.clone();
        let task = self.answer_with(id, async move {
            let verdict = match check.run(&forge, timeout).await {
                Verdict::Passed(_) => Verdict::Occupied(format!(
                    "{owner}, which would pass its ready probe in its place"
                )),
                other => other,
            };
            Some(Input::Probed { probe, verdict })
        });
        self.helpers.entry(id.clone()).or_default().probe = Some(task);
    }

    /// Whether a port is served by one of the run's nodes, or held for one by upkeep. A node's
    /// declared port counts even if its listener is outside its tree, as that of a container is.
    fn is_own_listener(&self, port: u16) -> bool {
        let state = self.state();
        let live = state.instances().filter_map(|(id, it)| Some((id, it.current.as_ref()?)));
        let processes =
            Vec::from_iter(live.filter_map(|(id, it)| Some((id, it.process.as_ref()?))));
        let is_declared =
            |id: &InstanceId| state.definition(id).and_then(|it| it.port_of(id)) == Some(port);
        if processes.iter().any(|(id, _)| is_declared(id)) || self.holds_port(port) {
            return true;
        }
        let own: BTreeSet<u32> =
            processes.iter().flat_map(|(_, it)| [it.pid, it.keeper_pid]).collect();
        let listener = port::listener(port).and_then(|owner| owner.pid);
        let ancestors = iter::successors(listener, |pid| Some(Snapshot::of(*pid)?.parent));
        ancestors.take(MAX_ANCESTORS).any(|pid| own.contains(&pid))
    }
}
