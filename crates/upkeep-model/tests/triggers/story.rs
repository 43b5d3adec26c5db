//! What happens in one seed: a storm of random actions and faults, and then a calm.

use std::time::Duration;

use upkeep_core::{Exit, InstanceId, StartMode};
use upkeep_model::plan::Request;

use crate::project::{BACKUP, DB, WEB, WORKER, id};
use crate::support;
use crate::world::World;

impl World {
    pub fn play(&mut self) {
        self.start(StartMode::Up, &[]);
        for _ in 0..self.rng.u32(40..100) {
            let longest = [0, 10, 30, 100, 400][self.rng.usize(..5)];
            let pause = self.random_delay(longest);
            self.run_for(pause);
            self.disturb();
        }

        self.is_calm = true;
        self.start(StartMode::Up, &[]);
        self.run_for(Duration::from_secs(8));
        self.connect_to_web();
        self.run_for(Duration::from_secs(2));
        assert!(!self.socket.has_waiting_client(), "a client of a healthy project was not served");
        self.down();
        self.run_for(Duration::from_secs(5));
        assert!(self.keepers.is_empty(), "a keeper is left after `down`");
        assert_eq!(self.wake().run.deadline(), None, "a timer is left after `down`");
    }

    fn disturb(&mut self) {
        match self.rng.u32(0..100) {
            0..14 => self.connect_to_web(),
            14..22 => self.change_memory(),
            22..32 => self.edit_files(),
            32..42 => self.connect_mcp_client(),
            42..49 => self.disconnect_mcp_client(),
            49..58 => self.end_a_process(),
            58..76 => self.give_a_command(),
            76..80 => self.kill_daemon(),
            80..86 => self.wake().effects_until_death = Some(self.rng.u32(..8)),
            86..89 => self.kill_a_keeper(),
            89..90 => self.cut_power(),
            _ => drop(self.wake()),
        }
    }

    fn end_a_process(&mut self) {
        if let Some(id) = self.rng.choice(self.running()) {
            let code = self.rng.choice([0, 1, 1]);
            self.exit(&id, Exit { code, signal: None });
        }
    }

    fn give_a_command(&mut self) {
        let service = [id([DB, WEB, WORKER][self.rng.usize(..3)])];
        match self.rng.u32(0..20) {
            0..9 => self.start(StartMode::Up, &[]),
            9..11 => self.start(StartMode::Restart, &service),
            11..14 => drop(self.submit(Request::Stop(&service))),
            14 => {
                if self.submit(Request::Stop(&[id(BACKUP)])) {
                    assert!(!self.is_schedule_on(), "`stop` left the schedule on");
                }
            }
            15 | 16 => drop(self.submit(Request::StopThisRun(&[id(BACKUP)]))),
            17 => self.down(),
            18 => {
                self.call("halt", |run, now| run.halt(now));
                self.mcp.expect_stops();
            }
            _ => self.call("resume", |run, now| run.resume(now)),
        }
    }

    fn start(&mut self, mode: StartMode, names: &[InstanceId]) {
        self.wake_and_settle();
        self.permit_web_start(mode == StartMode::Restart && names == [id(WEB)]);
        let request = support::start(mode, names.to_vec(), Some(self.config.clone()));
        if self.submit(Request::Start(&request)) && names.is_empty() {
            assert!(self.is_schedule_on(), "`up` left the schedule off");
        }
    }

    fn down(&mut self) {
        self.mcp.expect_stops();
        if self.submit(Request::Down) {
            assert!(!self.is_schedule_on(), "`down` left the schedule on");
        }
    }
}
