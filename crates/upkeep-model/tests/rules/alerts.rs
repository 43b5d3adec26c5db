//! AlertDispatcher in a seeded world of failing alerts, full disks, trimmed journals and dying daemons.

#![cfg(test)]

use std::{collections::BTreeMap, time::Duration};

use upkeep_core::{
    Event, EventData, ExitDetails, FileId, RunState,
    alert::{AlertDefinition, AlertId, DeliveryProgress, PendingRange},
};
use upkeep_model::{
    Moment, Now,
    alerts::{AlertDispatcher, BACKOFF, DeliveryOp, DeliveryReport, DeliveryResult},
};

/// Its offsets count events.
struct World {
    rng: fastrand::Rng,
    now: Now,
    journal: Vec<Event>,
    trimmed: u64,
    state: RunState,
    couriers: AlertDispatcher,
    chores: Vec<(AlertId, DeliveryOp)>,
    alerts: BTreeMap<AlertId, Alert>,
}

#[derive(Default)]
struct Alert {
    wants_recoveries: bool,
    owed: Vec<u64>,
    got: Vec<u64>,
    stored: DeliveryProgress,
}

impl World {
    fn new(seed: u64) -> Self {
        let state = RunState::default();
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: Now { moment: Moment::default(), wall: Default::default() },
            couriers: AlertDispatcher::new(&state, |_| DeliveryProgress::default(), seed),
            journal: Vec::new(),
            trimmed: 0,
            state,
            chores: Vec::new(),
            alerts: BTreeMap::new(),
        }
    }

    fn record(&mut self, fact: &EventData) {
        let run = "shop".parse().unwrap();
        let event = Event::new(self.state.seq + 1, self.now.wall, run, None, fact);
        let is_recovery = matches!(fact, EventData::ServiceRecovered { .. });
        for alert in self.alerts.values_mut() {
            if event.alarm || is_recovery && alert.wants_recoveries {
                alert.owed.push(event.seq);
            }
        }
        self.state.apply(&event);
        self.journal.push(event);
    }

    /// Adds an alert, or widens the `on` of one.
    fn reconfigure(&mut self, id: u64) {
        self.alerts.entry(AlertId(id)).and_modify(|it| it.wants_recoveries = true).or_default();
        let subscribe = |(id, alert): (&AlertId, &Alert)| AlertDefinition {
            id: *id,
            name: format!("alert-{}", id.0).parse().unwrap(),
            on: alert.wants_recoveries.then(|| "service-recovered".into()).into_iter().collect(),
            policy: Default::default(),
        };
        let alerts = self.alerts.iter().map(subscribe).collect();
        self.record(&EventData::AlertsApplied {
            alerts,
            file: Some(FileId(self.state.seq)),
            temporary: false,
        });
    }

    fn advance(&mut self) {
        // A chore that was replaced stays here, as a late report would in the daemon's mail.
        self.chores.extend(self.couriers.advance(self.now, &self.state, true, self.state.seq));
        if let Some(deadline) = self.couriers.deadline() {
            assert!(deadline > self.now.moment && deadline <= self.now.moment + BACKOFF.max);
        }
    }

    fn attempt(&mut self, id: AlertId, claim: &PendingRange, works: bool) -> DeliveryReport {
        let from = claim.from.max(self.trimmed);
        let kept = self.journal[from as usize..].iter().filter(|event| claim.covers(event));
        let kept: Vec<u64> = kept.map(|event| event.seq).collect();
        let (offset, result) = match kept.first() {
            Some(seq) if works => {
                self.alerts.get_mut(&id).unwrap().got.push(*seq);
                (*seq, DeliveryResult::Delivered(*seq))
            }
            Some(seq) => (seq - 1, DeliveryResult::Failed("it is down".into())),
            None => (from, DeliveryResult::NoEvent),
        };
        DeliveryReport { lost: claim.count - kept.len() as u64, offset, result }
    }

    /// Finishes the oldest chore of one alert.
    fn finish(&mut self, id: AlertId, alert_works: bool, disk_works: bool) {
        let Some(place) = self.chores.iter().position(|(of, _)| *of == id) else { return };
        match self.chores.remove(place).1 {
            DeliveryOp::Deliver(ticket, claim) => {
                let attempt = self.attempt(id, &claim, alert_works);
                for fact in self.couriers.on_delivered(self.now, id, ticket, attempt) {
                    self.record(&fact);
                }
            }
            DeliveryOp::Save(progress) => {
                if disk_works {
                    self.alerts.get_mut(&id).unwrap().stored = progress;
                }
                self.couriers.on_saved(self.now, id, disk_works);
            }
        }
        self.advance();
    }

    fn jump_to_the_deadline(&mut self) {
        self.now.moment = self.couriers.deadline().unwrap_or(self.now.moment);
        self.advance();
    }

    fn storm(&mut self, trims: bool) {
        for _ in 0..300 {
            let (id, coin, other) = (self.rng.u64(1..=3), self.rng.bool(), self.rng.bool());
            match self.rng.u32(0..40) {
                0 => self.reconfigure(id),
                1 => {
                    let stored = |id| self.alerts[&id].stored.clone();
                    self.couriers = AlertDispatcher::new(&self.state, stored, 0);
                    self.chores.clear();
                }
                2 if trims => self.trimmed = self.rng.u64(self.trimmed..=self.state.seq),
                2..6 => self.record(&EventData::ServiceCrashed(ExitDetails::default())),
                6..10 => self.record(&EventData::ServiceRecovered { incarnation: 1 }),
                10..15 => self.jump_to_the_deadline(),
                _ => self.finish(AlertId(id), coin, other || coin),
            }
            self.advance();
        }
    }

    /// Lets these alerts work, while the chores of the others hang.
    fn calm(&mut self, ids: &[u64]) {
        for _ in 0..200 {
            ids.iter().for_each(|id| self.finish(AlertId(*id), true, true));
            self.jump_to_the_deadline();
        }
    }

    fn said(&self, kind: &str) -> usize {
        self.journal.iter().filter(|event| event.kind == kind).count()
    }
}

impl Alert {
    /// What it got, without the events that it had got before.
    fn news(&self) -> Vec<u64> {
        let is_new = |(place, seq): &(usize, &u64)| !self.got[..*place].contains(seq);
        self.got.iter().enumerate().filter(is_new).map(|(_, seq)| *seq).collect()
    }
}

#[test]
fn each_alert_gets_exactly_its_events_in_order_while_another_hangs() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        world.storm(false);
        world.calm(&[1, 2]);
        for (_, alert) in world.alerts.range(..AlertId(3)) {
            assert_eq!(alert.news(), alert.owed, "seed {seed}");
        }
        world.calm(&[3]);
        assert!(!world.couriers.has_work(), "seed {seed}");
        assert_eq!(world.couriers.deadline(), None, "seed {seed}");
    }
}

#[test]
fn what_a_trim_takes_is_counted_and_all_else_arrives() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        world.storm(true);
        world.calm(&[1, 2, 3]);
        for alert in world.alerts.values() {
            let missed: Vec<_> = alert.owed.iter().filter(|it| !alert.got.contains(it)).collect();
            assert!(missed.iter().all(|seq| **seq <= world.trimmed), "seed {seed}");
            assert!(alert.stored.lost >= missed.len() as u64, "seed {seed}");
            assert!(alert.stored.lost == 0 || world.said("alert-skipped") > 0, "seed {seed}");
            assert!(alert.news().is_sorted(), "seed {seed}");
        }
    }
}

#[test]
fn retries_back_off_to_a_cap_and_are_journalled_once_even_on_a_full_disk() {
    let mut world = World::new(0);
    world.reconfigure(1);
    world.record(&EventData::ServiceCrashed(ExitDetails::default()));
    world.advance();
    let mut waits = Vec::new();
    for _ in 0..50 {
        assert!(matches!(world.chores[..], [(_, DeliveryOp::Deliver(..))]));
        (0..2).for_each(|_| world.finish(AlertId(1), false, false));
        waits.push(world.couriers.deadline().unwrap().since(world.now.moment));
        world.jump_to_the_deadline();
    }
    assert!(waits[..6].is_sorted() && waits[0] < Duration::from_secs(2), "{waits:?}");
    assert!(waits[7..].iter().all(|wait| *wait > BACKOFF.max / 2), "{waits:?}");
    assert_eq!(world.said("alert-failing"), 1);
}

#[test]
fn progress_that_is_ahead_of_a_damaged_journal_hides_no_alarm() {
    let mut world = World::new(0);
    world.reconfigure(1);
    world.couriers = AlertDispatcher::new(
        &world.state,
        |_| DeliveryProgress { seq: 9, ..DeliveryProgress::default() },
        0,
    );
    world.record(&EventData::ServiceCrashed(ExitDetails::default()));
    world.calm(&[1]);
    assert_eq!(world.alerts[&AlertId(1)].got, [2]);
}
