//! Alert delivery, in a seeded simulation of failing alerts, full disks, trimmed journals and
//! daemon crashes.

#![cfg(test)]

use std::collections::BTreeMap;
use std::time::Duration;

use upkeep_core::alert::{AlertDefinition, AlertId, DeliveryProgress, PendingRange};
use upkeep_core::{Event, EventData, ExitDetails, FileId, RunState};
use upkeep_model::alerts::{AlertDispatcher, BACKOFF, DeliveryOp, DeliveryReport, DeliveryResult};
use upkeep_model::{Moment, Now};

/// Offsets in this journal count events, and not bytes.
struct World {
    rng: fastrand::Rng,
    now: Now,
    journal: Vec<Event>,
    trimmed: u64,
    state: RunState,
    dispatcher: AlertDispatcher,
    ops: Vec<(AlertId, DeliveryOp)>,
    alerts: BTreeMap<AlertId, Alert>,
}

#[derive(Default)]
struct Alert {
    wants_recoveries: bool,
    expected: Vec<u64>,
    delivered: Vec<u64>,
    stored: DeliveryProgress,
}

impl World {
    fn new(seed: u64) -> Self {
        let state = RunState::default();
        Self {
            rng: fastrand::Rng::with_seed(seed),
            now: Now { moment: Moment::default(), wall: Default::default() },
            dispatcher: AlertDispatcher::new(&state, |_| DeliveryProgress::default(), seed),
            journal: Vec::new(),
            trimmed: 0,
            state,
            ops: Vec::new(),
            alerts: BTreeMap::new(),
        }
    }

    fn record(&mut self, data: &EventData) {
        let run = "shop".parse().unwrap();
        let event = Event::new(self.state.seq + 1, self.now.wall, run, None, data);
        let is_recovery = matches!(data, EventData::ServiceRecovered { .. });
        for alert in self.alerts.values_mut() {
            if event.alarm || is_recovery && alert.wants_recoveries {
                alert.expected.push(event.seq);
            }
        }
        self.state.apply(&event);
        self.journal.push(event);
    }

    /// Adds an alert, or subscribes an existing alert to recoveries too.
    fn reconfigure(&mut self, id: u64) {
        self.alerts
            .entry(AlertId(id))
            .and_modify(|alert| alert.wants_recoveries = true)
            .or_default();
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
        // A replaced operation stays in the list, to act as a late report.
        self.ops.extend(self.dispatcher.advance(self.now, &self.state, true, self.state.seq));
        if let Some(deadline) = self.dispatcher.deadline() {
            assert!(deadline > self.now.moment && deadline <= self.now.moment + BACKOFF.max);
        }
    }

    fn attempt(&mut self, id: AlertId, range: &PendingRange, works: bool) -> DeliveryReport {
        let from = range.from.max(self.trimmed);
        let kept = self.journal[from as usize..].iter().filter(|event| range.covers(event));
        let kept: Vec<u64> = kept.map(|event| event.seq).collect();
        let (offset, result) = match kept.first() {
            Some(seq) if works => {
                self.alerts.get_mut(&id).unwrap().delivered.push(*seq);
                (*seq, DeliveryResult::Delivered(*seq))
            }
            Some(seq) => (seq - 1, DeliveryResult::Failed("it is down".into())),
            None => (from, DeliveryResult::NoEvent),
        };
        DeliveryReport { lost: range.count - kept.len() as u64, offset, result }
    }

    /// Finishes the oldest operation of one alert.
    fn finish(&mut self, id: AlertId, alert_works: bool, disk_works: bool) {
        let Some(place) = self.ops.iter().position(|(of, _)| *of == id) else { return };
        match self.ops.remove(place).1 {
            DeliveryOp::Deliver(attempt, range) => {
                let report = self.attempt(id, &range, alert_works);
                for data in self.dispatcher.on_delivered(self.now, id, attempt, report) {
                    self.record(&data);
                }
            }
            DeliveryOp::Save(progress) => {
                if disk_works {
                    self.alerts.get_mut(&id).unwrap().stored = progress;
                }
                self.dispatcher.on_saved(self.now, id, disk_works);
            }
        }
        self.advance();
    }

    fn jump_to_the_deadline(&mut self) {
        self.now.moment = self.dispatcher.deadline().unwrap_or(self.now.moment);
        self.advance();
    }

    fn storm(&mut self, trims: bool) {
        for _ in 0..300 {
            let (id, coin, other) = (self.rng.u64(1..=3), self.rng.bool(), self.rng.bool());
            match self.rng.u32(0..40) {
                0 => self.reconfigure(id),
                1 => {
                    let stored = |id| self.alerts[&id].stored.clone();
                    self.dispatcher = AlertDispatcher::new(&self.state, stored, 0);
                    self.ops.clear();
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

    /// Lets these alerts deliver, while the operations of the others hang.
    fn calm(&mut self, ids: &[u64]) {
        for _ in 0..200 {
            ids.iter().for_each(|id| self.finish(AlertId(*id), true, true));
            self.jump_to_the_deadline();
        }
    }

    fn count_events(&self, kind: &str) -> usize {
        self.journal.iter().filter(|event| event.kind == kind).count()
    }
}

impl Alert {
    /// The events that were delivered, without duplicates.
    fn first_deliveries(&self) -> Vec<u64> {
        let is_new = |(place, seq): &(usize, &u64)| !self.delivered[..*place].contains(seq);
        self.delivered.iter().enumerate().filter(is_new).map(|(_, seq)| *seq).collect()
    }
}

#[test]
fn each_alert_gets_exactly_its_events_in_order_while_another_hangs() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        world.storm(false);
        world.calm(&[1, 2]);
        for (_, alert) in world.alerts.range(..AlertId(3)) {
            assert_eq!(alert.first_deliveries(), alert.expected, "seed {seed}");
        }
        world.calm(&[3]);
        assert!(!world.dispatcher.has_work(), "seed {seed}");
        assert_eq!(world.dispatcher.deadline(), None, "seed {seed}");
    }
}

#[test]
fn what_a_trim_takes_is_counted_and_all_else_arrives() {
    for seed in 0..100 {
        let mut world = World::new(seed);
        world.storm(true);
        world.calm(&[1, 2, 3]);
        for alert in world.alerts.values() {
            let missed: Vec<_> =
                alert.expected.iter().filter(|seq| !alert.delivered.contains(seq)).collect();
            assert!(missed.iter().all(|seq| **seq <= world.trimmed), "seed {seed}");
            assert!(alert.stored.lost >= missed.len() as u64, "seed {seed}");
            assert!(
                alert.stored.lost == 0 || world.count_events("alert-skipped") > 0,
                "seed {seed}"
            );
            assert!(alert.first_deliveries().is_sorted(), "seed {seed}");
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
        assert!(matches!(world.ops[..], [(_, DeliveryOp::Deliver(..))]));
        (0..2).for_each(|_| world.finish(AlertId(1), false, false));
        waits.push(world.dispatcher.deadline().unwrap().since(world.now.moment));
        world.jump_to_the_deadline();
    }
    assert!(waits[..6].is_sorted() && waits[0] < Duration::from_secs(2), "{waits:?}");
    assert!(waits[7..].iter().all(|wait| *wait > BACKOFF.max / 2), "{waits:?}");
    assert_eq!(world.count_events("alert-failing"), 1);
}

#[test]
fn progress_that_is_ahead_of_a_damaged_journal_hides_no_alarm() {
    let mut world = World::new(0);
    world.reconfigure(1);
    world.dispatcher = AlertDispatcher::new(
        &world.state,
        |_| DeliveryProgress { seq: 9, ..DeliveryProgress::default() },
        0,
    );
    world.record(&EventData::ServiceCrashed(ExitDetails::default()));
    world.calm(&[1]);
    assert_eq!(world.alerts[&AlertId(1)].delivered, [2]);
}
