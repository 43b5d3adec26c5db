//! Running a standing run's tasks by their `schedule`.
//!
//! The next time of each is in the journal, and a task runs once the wall clock has reached it. So
//! any number of times that pass while no daemon looks come to one run, as soon as one does.

pub mod copies;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::tz::TimeZone;
use upkeep_core::{
    DependencyGraph, EventData, Instance, InstanceId, Kind, NextAction, NodeName, NodeState,
    RunState, Timestamp,
};

use crate::{Moment, Now, Run};

/// The longest sleep towards a time. The wall clock may be set, or the machine suspended, meanwhile.
const LOOK_EVERY: Duration = Duration::from_secs(60);

/// A clock that was set back by more than this was wrong before, and times are worked out anew.
/// After a smaller step, no time comes twice.
const CORRECTION: Duration = Duration::from_secs(3 * 60 * 60);

/// The rules of the time zones that a run's schedules go by.
#[derive(Debug, Clone)]
pub struct TimeZones {
    /// The machine's.
    pub machine: TimeZone,
    /// Those that tasks name. A task whose zone is missing goes by the machine's.
    pub named: BTreeMap<String, TimeZone>,
}

impl Default for TimeZones {
    fn default() -> Self {
        Self { machine: TimeZone::UTC, named: BTreeMap::new() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Scheduler {
    zones: TimeZones,
    /// The tasks whose schedule is active.
    armed: Vec<InstanceId>,
    pub deadline: Option<Moment>,
}

impl Scheduler {
    pub fn update(&mut self, state: &RunState) {
        let armed = state.instances().filter(|(_, it)| it.schedule.is_some() && !state.halted);
        self.armed = armed.map(|(id, _)| id.clone()).collect();
    }
}

impl Run {
    /// Whether any schedule is active.
    pub fn has_schedules(&self) -> bool {
        !self.timetables.armed.is_empty()
    }

    /// The time zones that its active schedules name.
    pub fn time_zone_names(&self) -> impl Iterator<Item = &str> {
        let nodes = self.timetables.armed.iter().filter_map(|it| self.state().nodes.get(it.node()));
        nodes.filter_map(|node| node.definition.timezone.as_deref())
    }

    /// Sets the time zones for schedules. A run that is already due keeps its time.
    pub fn set_time_zones(&mut self, zones: TimeZones) {
        self.timetables.zones = zones;
    }

    /// Acts on each time that has come, and says whether any had.
    pub(crate) fn keep_timetables(&mut self, now: Now) -> bool {
        let (seq, mut wait) = (self.state().seq, LOOK_EVERY);
        for id in &self.timetables.armed.clone() {
            wait = wait.min(self.keep_timetable(now, id).map_or(wait, |next| next.since(now.wall)));
        }
        self.timetables.deadline = self.has_schedules().then(|| now.moment + wait);
        let has_acted = self.state().seq != seq;
        if has_acted {
            self.mark_all_dirty();
        }
        has_acted
    }

    /// Gives the task's next time.
    fn keep_timetable(&mut self, now: Now, id: &InstanceId) -> Option<Timestamp> {
        let (state, zones) = (self.state(), &self.timetables.zones);
        let timetable = state.instance(id)?.schedule.as_ref()?;
        let definition = &state.nodes.get(id.node())?.definition;
        let zone = definition.timezone.as_ref().and_then(|name| zones.named.get(name));
        let zone = zone.unwrap_or(&zones.machine);
        // An `/etc/localtime` that is a copy, and not a link, has no name.
        let zone_name = zone.iana_name().unwrap_or("localtime");

        let stored = timetable.next.filter(|_| timetable.computed_at.since(now.wall) <= CORRECTION);
        let due = stored.filter(|next| *next <= now.wall);
        if stored.is_some() && due.is_none() && timetable.timezone.as_deref() == Some(zone_name) {
            return stored;
        }
        let next = definition.schedule.as_ref()?.next_after(now.wall, zone, self.seed_of(id))?;
        let Some(due) = due else {
            let timezone = Some(zone_name.into());
            self.ledger.record(now, Some(id), EventData::ScheduleSet { next, timezone });
            return Some(next);
        };
        let (round, copy) = (round(state, id.node()), self.copies.elsewhere(id.node()));
        let elsewhere = copy.map(|copy| format!("a copy of it is running in {}", copy.run));
        let fact = match why_busy(state, id, &round).or(elsewhere) {
            None => {
                let nodes = round.into_iter().map(|(id, _)| id.clone()).collect();
                EventData::ScheduleFired { due, next, nodes }
            }
            // What seems to be under way may have ended while no daemon looked.
            Some(_) if !self.is_recovered() || copy.is_some_and(|it| !it.is_confirmed) => {
                return None;
            }
            reason => {
                let count = timetable.skipped.saturating_add(1);
                EventData::ScheduleSkipped { due, next, count, reason }
            }
        };
        self.ledger.record(now, Some(id), fact);
        Some(next)
    }

    /// What picks the random values of a task's schedule. It is an FNV-1a hash of the names, and not
    /// a random number, so that a new daemon does not pick a second time for the same day.
    fn seed_of(&self, id: &InstanceId) -> u64 {
        let names = format!("{}/{id}", self.ledger.run());
        let add = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        names.bytes().fold(0xcbf2_9ce4_8422_2325, add)
    }
}

/// What runs when a task's time comes.
///
/// The tasks and gates that it needs run with it, but for those that are done for a service.
pub(crate) fn round<'a>(
    state: &'a RunState,
    task: &NodeName,
) -> Vec<(&'a InstanceId, &'a Instance)> {
    let services = state.nodes.values().filter(|node| node.definition.kind == Kind::Service);
    let needs: Vec<_> = services.flat_map(|node| node.definition.needs.clone()).collect();
    let shared =
        DependencyGraph::walk_needs(state, &needs, |_| true).filter(|it| it.satisfies_dependents());
    let shared: BTreeSet<_> = shared.map(|node| &node.definition.name).collect();

    let is_own =
        |it: &NodeState| it.definition.kind.settles() && !shared.contains(&it.definition.name);
    let Some(task) = state.nodes.get(task) else { return Vec::new() };
    let own =
        DependencyGraph::walk_needs(state, &task.definition.needs, is_own).filter(|it| is_own(it));
    own.chain([task]).flat_map(NodeState::declared_instances).collect()
}

/// Why a task's last round is not over, if it is not.
fn why_busy(
    state: &RunState,
    task: &InstanceId,
    round: &[(&InstanceId, &Instance)],
) -> Option<String> {
    let under_way = round.iter().find(|(id, instance)| {
        instance.current.is_some()
            || instance.next == NextAction::Retry
            || state.inbox.gates.contains_key(id.node())
    });
    match under_way {
        Some((id, _)) if *id == task => return Some("its last run is still under way".into()),
        Some((id, _)) => return Some(format!("its last run is still waiting for {id}")),
        None => {}
    }
    // A need of its own that failed gets another try. A service that is down does not.
    let is_blocked = state.instance(task)?.is_start_pending()
        && round.iter().all(|(_, instance)| instance.is_start_pending() || instance.is_done());
    let mut needs =
        round.iter().filter(|(_, it)| it.is_start_pending()).flat_map(|it| state.unmet_needs(it.0));
    let service = needs.find(|need| round.iter().all(|(id, _)| id.node() != *need));
    service.filter(|_| is_blocked).map(|need| format!("its last run is still waiting for {need}"))
}
