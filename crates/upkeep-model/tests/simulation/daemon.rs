//! The loop around the model, its journal, and the ways in which both are cut short.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use upkeep_core::{Event, EventData, InstanceId, RunState};
use upkeep_model::{Action, Adoption, Effect, Input, Moment, Run};

use crate::{
    keeper::Link,
    services::OpenProbe,
    shortages::Shortage,
    world::{Happening, World},
};

pub struct Daemon {
    pub run: Run,
    pub links: BTreeMap<InstanceId, Link>,
    pub probes: BTreeMap<InstanceId, OpenProbe>,
    /// What it can answer by itself. The model hears this before anything else.
    pub answers: Vec<(InstanceId, Input)>,
    /// How many more effects it carries out before it dies.
    fuse: Option<(u32, Death)>,
}

#[derive(Debug, Clone, Copy)]
pub enum Death {
    Killed,
    PowerCut,
}

#[derive(Default)]
pub struct Journal {
    lines: Vec<String>,
    synced: usize,
    /// How many of the lines are in the file. The others are held in the daemon's memory.
    written: usize,
    /// The fold of the lines, as read back from their text.
    pub state: RunState,
    pub last_written: Duration,
    /// When each instance's last incarnation was decided on.
    pub decided: BTreeMap<InstanceId, Duration>,
    /// Why each of those could not be launched, if it could not.
    pub obstacles: BTreeMap<InstanceId, Vec<&'static str>>,
}

impl Journal {
    pub fn sync(&mut self) {
        (self.synced, self.written) = (self.lines.len(), self.lines.len());
    }

    fn cut(&mut self, length: usize) {
        self.lines.truncate(length);
        self.sync();
        self.state = RunState::default();
        self.lines.iter().for_each(|line| self.state.apply(&parse(line)));
    }
}

fn parse(line: &str) -> Event {
    serde_json::from_str(line).expect("an event can be read back")
}

impl World {
    /// Starts a daemon, unless there is one. Says whether it did.
    pub fn wake_daemon(&mut self) -> bool {
        if self.daemon.is_some() {
            return false;
        }
        let snapshot = serde_json::to_string(&self.journal.state).expect("a state can be written");
        let state: RunState = serde_json::from_str(&snapshot).expect("and read back");
        assert_eq!(state, self.journal.state, "a snapshot lost something");

        let (epoch, boots) = (self.epoch.to_string(), self.rng.u32(0..4) > 0);
        if boots && state.epoch.as_ref() != Some(&epoch) {
            self.wishes.ask_for_tasks();
        }
        let adoption = Adoption { pid: 1, epoch, is_boot: boots, alive: self.kept() };
        self.note(format_args!("{adoption:?}"));
        let mut run = Run::new(self.config.project.name.clone(), state, self.rng.u64(..));
        run.adopt(self.now(), adoption);
        let (links, probes, answers) = Default::default();
        self.daemon = Some(Daemon { run, links, probes, answers, fuse: None });
        if self.mishap(10) {
            self.light_fuse();
        }
        true
    }

    pub fn deadline(&self) -> Option<Duration> {
        Some(self.daemon.as_ref()?.run.deadline()?.since(Moment::default()))
    }

    pub fn tell(&mut self, id: &InstanceId, input: Input) {
        // Once all answers come, they would only crowd the cause of a failure out of the trace.
        if !self.is_calm || !matches!(input, Input::ProbeFinished { .. } | Input::Notified { .. }) {
            self.note(format_args!("{id} -> {input:?}"));
        }
        let now = self.now();
        if let Some(daemon) = &mut self.daemon {
            daemon.run.handle(now, id, input);
        }
    }

    /// Carries out effects until there are no more, or the daemon is dead.
    pub fn advance(&mut self) {
        let (now, seq) = (self.now(), self.journal.state.seq);
        while let Some(daemon) = &mut self.daemon {
            let answers = std::mem::take(&mut daemon.answers);
            answers.into_iter().for_each(|(id, input)| self.tell(&id, input));
            let effects = self.daemon.as_mut().map(|it| it.run.advance(now)).unwrap_or_default();
            assert!(self.deadline().is_none_or(|it| it > self.time), "a deadline is in the past");
            if effects.is_empty() {
                break;
            }
            for effect in effects {
                if self.burn_fuse() {
                    return;
                }
                match effect {
                    Effect::Record(event) => self.append(&event),
                    Effect::Act { instance, action } => self.act(&instance, action),
                    Effect::ReleaseOp(deed) => panic!("there is no release, and yet {deed:?}"),
                }
            }
        }
        if let Some(daemon) = self.daemon.as_ref().filter(|it| it.run.state().seq != seq) {
            assert_eq!(*daemon.run.state(), self.journal.state, "the state is not the fold");
        }
    }

    fn append(&mut self, event: &Event) {
        let line = serde_json::to_string(event).expect("an event can be written");
        let event = parse(&line);
        let fact = event.parse_data().expect("an event holds its fact");
        let about = event.node.as_ref().map_or(&event.run as &dyn Display, |id| id);
        self.cover(&event.kind);
        self.note(format_args!("JOURNAL {about}: {}", event.data));
        assert_eq!(event.seq, self.journal.state.seq + 1);
        self.audit_plan(event.node.as_ref(), &fact);
        if let Some(id) = &event.node {
            self.audit(id, &fact);
        }
        if matches!(fact, EventData::SupervisionImpaired { .. }) {
            self.audit_impairment();
        }
        if matches!(fact, EventData::StopRequested { critical: Some(_), .. }) {
            self.cover("critical-failure");
        }
        self.journal.state.apply(&event);
        self.journal.lines.push(line);
        if self.fails(Shortage::Writes) {
            self.cover("failed-write");
        } else {
            self.journal.written = self.journal.lines.len();
        }
        self.journal.last_written = self.time;
        if matches!(fact, EventData::PlanApplied { .. }) {
            self.check_for_cycles();
        }
    }

    fn act(&mut self, id: &InstanceId, action: Action) {
        if !self.is_calm || !matches!(action, Action::Probe { .. }) {
            self.note(format_args!("{id} <- {action:?}"));
        }
        match action {
            Action::Probe { probe, kind: question, timeout } => {
                self.probe(id, probe, question, timeout)
            }
            Action::RequestStop(incarnation) => self.request_stop(id, incarnation),
            // What was under way may still be answered, and the model must see that it is stale.
            Action::CancelPending => {}
            Action::ConnectKeeper => self.attach(id),
            _ => self.send_to_keeper(id, action),
        }
    }

    /// Dooms the daemon to die a few effects from now.
    pub fn light_fuse(&mut self) {
        let death = if self.mishap(15) { Death::PowerCut } else { Death::Killed };
        if let Some(daemon) = &mut self.daemon {
            daemon.fuse = Some((self.rng.u32(0..12), death));
        }
    }

    fn burn_fuse(&mut self) -> bool {
        match self.daemon.as_mut().and_then(|it| it.fuse.as_mut()).filter(|_| !self.is_calm) {
            Some(&mut (0, death)) => {
                self.cover("killed-between-effects");
                self.die(death);
                return true;
            }
            Some((left, _)) => *left -= 1,
            None => {}
        }
        false
    }

    pub fn die(&mut self, death: Death) {
        self.cover("daemon-killed");
        self.daemon = None;
        self.agenda.retain(|_, it| !matches!(it, Happening::Reply(..) | Happening::Connect(_)));
        for process in &mut self.processes {
            (process.unanswered, process.is_watched) = (0, false);
        }
        if !self.fails(Shortage::Writes) {
            self.journal.written = self.journal.lines.len();
        }
        // Events that die with the daemon while its processes live are the subject of `rules::surviving`.
        if matches!(death, Death::PowerCut) || self.journal.written < self.journal.lines.len() {
            self.cut_power();
        }
    }

    fn cut_power(&mut self) {
        self.cover("power-cut");
        self.epoch += 1;
        self.agenda.clear();
        self.keepers.clear();
        self.processes.clear();
        self.wishes.halted = false;
        let length = self.rng.usize(self.journal.synced..=self.journal.written);
        if length < self.journal.lines.len() {
            self.cover("lost-tail");
        }
        self.journal.cut(length);
        // The events that carried out a plan may be lost.
        self.permit_wanted();
    }
}
