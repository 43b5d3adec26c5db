//! `restart_on_change`: edits to the files of `worker`, which the watcher reports after a delay.

use std::time::Duration;

use upkeep_core::{EventData, InstanceId, NextAction};
use upkeep_model::FileChange;

use crate::project::{WORKER, id};
use crate::world::World;

#[derive(Default)]
pub struct FileEdits {
    last_edit: Duration,
    report_at: Option<Duration>,
    /// Whether the next event is the restart that a `files-changed` event has announced.
    is_restart_next: bool,
}

impl World {
    /// The watcher is part of the daemon, so an edit is seen only while there is a daemon.
    pub fn edit_files(&mut self) {
        if self.daemon.is_some() {
            self.log("EDIT the files of worker");
            self.files.last_edit = self.time;
            self.files.report_at = Some(self.time + self.random_delay(100));
        }
    }

    pub fn report_file_change(&mut self) {
        if self.files.report_at.take_if(|at| *at <= self.time).is_none() {
            return;
        }
        let (worker, edited) = (id(WORKER), self.files.last_edit);
        let change = FileChange { path: "main.py".into(), count: 1, at: Self::now_at(edited).wall };
        self.call("files_changed", |run, now| run.files_changed(now, worker.node(), change));
        self.settle();
        if self.daemon.is_none() || self.state.halted_for_shutdown {
            return;
        }
        for replica in Vec::from_iter(self.state.select(&worker).cloned()) {
            let instance = self.state.instance(&replica).expect("it was just listed");
            let started = self.processes.get(&replica).map(|process| process.started);
            if !instance.wanted {
                self.cover("change-spares-stopped");
            } else if instance.awaits_turn() || instance.rollout_error.is_some() {
                self.cover("change-waits-its-turn");
            } else if instance.next != NextAction::Start {
                assert!(started >= Some(edited), "{replica} has missed the edit");
                if started < Some(self.time) {
                    self.cover("change-spares-newer");
                }
            }
        }
    }

    pub fn check_file_event(&mut self, event: &EventData) {
        let is_change = matches!(event, EventData::FilesChanged { .. });
        if std::mem::replace(&mut self.files.is_restart_next, is_change) {
            let EventData::StartRequested { nodes, .. } = event else {
                panic!("nothing is restarted")
            };
            nodes.iter().for_each(|replica| self.check_restart(replica));
        }
    }

    fn check_restart(&mut self, replica: &InstanceId) {
        let instance = self.state.instance(replica).expect("it is defined");
        assert!(
            instance.wanted && !self.state.halted_for_shutdown,
            "an edit starts {replica}, which was stopped"
        );
        let process = &self.processes[replica];
        assert!(process.started <= self.files.last_edit, "{replica} started after the edit");
        if process.ended.is_none() {
            self.cover("change-restarts-running");
        } else if !instance.is_start_pending() {
            self.cover("change-retries-failed");
        }
    }
}
