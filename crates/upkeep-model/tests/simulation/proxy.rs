//! The simulated proxy: checks each set of routes that it could be given, and answers drains.

use std::time::Duration;

use upkeep_core::{InstanceId, Order, Route};
use upkeep_model::{Input, routes};

use crate::services::Pid;
use crate::world::{Timer, World};

/// Whether a process may have requests in flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Routing {
    Never,
    Routed,
    Draining { since: Duration },
    Drained,
}

impl World {
    fn routes(&self) -> Vec<Route> {
        routes::of_run(&self.config.project.name, &self.journal.state)
    }

    /// The daemon may die after any event, so the routes must be right after each.
    pub fn check_routes(&mut self) {
        // Until the reboot is recorded, the journal names processes of the last boot.
        if self.journal.state.epoch != Some(self.epoch.to_string()) {
            return;
        }
        let mut routed = Vec::<InstanceId>::new();
        for route in self.routes() {
            for backend in route.backends {
                let pid = self.process_of(backend.incarnation).expect("a backend is a process");
                let process = &mut self.processes[pid];
                let id = process.id.clone();
                assert!(process.is_serving(), "{id}: is in a route, and is not ready");
                assert_eq!(*id.node(), route.node);
                assert_eq!(Some(backend.port), process.definition.port_of(&id), "{id}: its port");
                assert!(!routed.contains(&id.counterpart()), "{id}: both processes are routed");
                process.routing = Routing::Routed;
                routed.push(id);
            }
        }
        for id in &routed {
            let what =
                if self.journal.state.is_superseded(id) { "standby-routed" } else { "routed" };
            if !self.covered.contains(what) {
                self.cover(what);
            }
        }
        self.check_healthy_are_routed(&routed);
    }

    /// A healthy process gets requests, unless its replica has another process that stands for it.
    fn check_healthy_are_routed(&self, routed: &[InstanceId]) {
        let state = &self.journal.state;
        for (id, instance) in state.instances() {
            let Some(process) = self.current(id).map(|pid| &self.processes[pid]) else { continue };
            let policy = &process.definition.policy;
            let is_replacement = policy.order == Order::StartFirst
                && state.instance(&id.counterpart()).is_some_and(|old| old.standby.is_some());
            let is_due = instance.standby.is_some() || instance.wanted && !is_replacement;
            // A process that was adopted while it hung is never recorded as started.
            let is_healthy =
                process.is_serving() && !process.recorded.silent && !process.is_external;
            let must_be_routed = policy.expose.is_some() && is_healthy && is_due;
            assert!(
                !must_be_routed || routed.contains(id),
                "{id}: is healthy, and gets no requests"
            );
        }
    }

    pub fn drain(&mut self, id: &InstanceId, incarnation: u64) {
        let mut backends = self.routes().into_iter().flat_map(|route| route.backends);
        assert!(
            backends.all(|backend| backend.incarnation != incarnation),
            "{id}: is still routed"
        );
        let pid = self.process_of(incarnation).expect("only a process is drained");
        if self.processes[pid].routing == Routing::Routed {
            self.processes[pid].routing = Routing::Draining { since: self.time };
        }
        let longest = if self.has_fault(25) { 6_000 } else { 300 };
        self.within(0..=longest, Timer::Reply(id.clone(), Input::Drained { incarnation }));
    }

    pub fn finish_drain(&mut self, incarnation: u64) {
        self.cover("drained");
        self.process_of(incarnation).inspect(|pid| self.processes[*pid].routing = Routing::Drained);
    }

    /// A process is about to be asked to exit, or to be killed.
    pub fn check_drained(&mut self, pid: Pid) {
        let process = &self.processes[pid];
        match process.routing {
            _ if !process.is_alive() => {}
            Routing::Never | Routing::Drained => {}
            Routing::Routed => panic!("{}: is stopped with no drain", process.id),
            Routing::Draining { since } => {
                let has_timed_out = self.time >= since + Self::least_grace(process);
                assert!(has_timed_out, "{}: is stopped with requests in flight", process.id);
                self.cover("drain-timed-out");
            }
        }
    }
}
