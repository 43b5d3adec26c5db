//! After the storm everything works, and the run must come to rest where it should.

use std::time::Duration;

use upkeep_core::{Exit, InstanceId, Kind, State};

use crate::world::World;

/// Longer than any fault lasts, and than any wait in any policy.
const QUIET: Duration = Duration::from_secs(35);
const PATIENCE: Duration = Duration::from_secs(600);

impl World {
    pub fn calm(&mut self) {
        self.note(format_args!("CALM"));
        self.is_calm = true;
        self.wake_daemon();
        self.come_to_rest();
        if self.journal.state.halted {
            self.resume();
            self.come_to_rest();
        }

        let starting = self.up().starting;
        self.come_to_rest();
        self.check_up(&starting);
        // Tasks follow the variables of the services that have worked, which may be others by now.
        assert_eq!(self.up().planned.changes, [], "a second `up` started or stopped something");
        let seq = self.journal.state.seq;
        self.up();
        assert_eq!(self.journal.state.seq, seq, "a third `up` changed something");

        self.down();
        self.come_to_rest();
        assert!(!self.journal.state.is_active(), "something is left after `down`");
        assert_eq!((self.kept(), self.deadline()), (Vec::new(), None));
    }

    fn come_to_rest(&mut self) {
        let since = self.time;
        self.advance();
        while self.time < self.journal.last_written.max(since) + QUIET {
            assert!(self.time < since + PATIENCE, "the run never comes to rest");
            self.run_until(self.time + Duration::from_secs(1));
            self.end_stubborn_strangers();
        }
        assert_eq!(self.journal.state.impaired, None, "upkeep's trouble is over");
        let ids: Vec<_> = self.journal.state.instances().map(|(id, _)| id.clone()).collect();
        ids.iter().for_each(|id| self.check_status(id));

        let mut ours = self.processes.iter().filter(|it| it.incarnation.is_some());
        for process in ours.clone() {
            assert_eq!(process.said.ended, !process.has_tree(), "{}: its end", process.id);
        }
        let is_checked = ours.any(|it| it.is_alive() && it.definition.policy.health.is_some());
        assert!(is_checked || self.deadline().is_none(), "a timer outlived its purpose");
        for id in self.kept() {
            let is_wanted = self.journal.state.instance(&id).is_some_and(|it| it.wanted);
            assert!(is_wanted, "{id}: its keeper was left behind");
        }
    }

    /// upkeep cannot kill a stranger, so whoever started it has to.
    fn end_stubborn_strangers(&mut self) {
        for pid in 0..self.processes.len() {
            if self.processes[pid].is_stranger && self.processes[pid].said.stuck {
                self.exit(pid, Exit::default());
            }
        }
    }

    fn status(&self, id: &InstanceId) -> Option<State> {
        let state = &self.journal.state;
        Some(State::of(state.instance(id)?, state.definition(id)?.kind))
    }

    fn check_status(&mut self, id: &InstanceId) {
        let state = &self.journal.state;
        let (Some(instance), Some(status)) = (state.instance(id), self.status(id)) else { return };
        let process = self.current(id).map(|pid| &self.processes[pid]);
        let runs = process.is_some_and(|it| it.is_alive() && it.definition.kind == Kind::Service);
        assert_eq!((status == State::Running, instance.current.is_some()), (runs, runs), "{id}");
        assert_eq!(instance.is_ready(), runs, "{id}: runs, and is not counted on");
        assert!(!instance.is_stuck(), "{id}: still counts as stuck");
        if runs || !instance.wanted || state.halted {
            assert!(!runs || instance.wanted && !state.halted, "{id}: runs unwanted");
        } else if instance.is_start_pending() {
            assert!(state.blockers().contains_key(id.node()), "{id}: waits for nothing");
            self.cover("blocked");
        } else {
            let is_over = [State::Done, State::Exited, State::Crashed, State::Failed];
            assert!(is_over.contains(&status), "{id}: is wanted, and {status}");
        }
    }

    fn check_up(&self, starting: &[InstanceId]) {
        for id in starting {
            let status = self.status(id);
            assert!(matches!(status, Some(State::Running | State::Done)), "{id} is {status:?}");
        }
        for node in self.config.nodes.iter().filter(|it| it.definition.kind == Kind::Service) {
            for id in node.definition.instances().filter(|_| node.autostart) {
                let process = &self.processes[self.current(&id).expect("`up` started it")];
                let stored = &self.context.files.specs[&process.definition.spec].nodes[id.node()];
                let is_as_declared = stored.run == crate::support::node(&node.definition).spec.run;
                assert!(is_as_declared, "{id}: runs as it used to");
            }
        }
        let is_declared = |id: &InstanceId| {
            self.config.nodes.iter().any(|it| it.definition.instances().any(|it| it == *id))
        };
        for process in self.processes.iter().filter(|it| it.has_tree() && !it.is_stranger) {
            assert!(is_declared(&process.id) || process.definition.ad_hoc, "{}", process.id);
        }
    }
}
