//! Where in their logs processes ended and why, going by the journal.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use upkeep_core::{
    Event, EventData, ExitDetails, InstanceId, Outcome, RunState, StopReason, Timestamp,
};
use upkeep_store::{
    RunDir,
    journal::{self, Reader},
    log::Position,
};

use super::{cursor::Positions, selection::is_selected};
use crate::Error;

/// The end of a process, or of a start that led to none.
#[derive(Debug, Clone, PartialEq)]
pub struct ProcessEnd {
    /// Whose it was.
    pub node: InstanceId,
    /// When it was recorded.
    pub ts: Timestamp,
    /// The event that records it: [an ending](Fact::ending), a restart of the machine, or the
    /// copying of the home.
    pub fact: EventData,
    /// Why upkeep stopped it, if upkeep did.
    pub stop_reason: Option<StopReason>,
    /// The file whose change led to that.
    pub changed_file: Option<String>,
    /// Where its output starts and ends.
    pub(super) output: (Position, Position),
}

impl ProcessEnd {
    pub(super) fn printed_nothing(&self) -> bool {
        self.output.0 == self.output.1
    }
}

/// What the journal has said so far of one instance.
#[derive(Default)]
struct History {
    /// The ends that have yet to be shown, oldest first.
    ends: VecDeque<ProcessEnd>,
    /// Where the output of the first process that was read about starts.
    first_start: Option<Position>,
    /// The start of its process's output, or the end of its last one's.
    position: Position,
    has_process: bool,
    stop_reason: Option<StopReason>,
    changed_file: Option<String>,
    /// A reboot records no end. The next spawn shows where the output of its process ended.
    reboot: Option<(Timestamp, EventData)>,
}

/// The ends of a run's processes.
pub(super) struct ProcessEnds {
    reader: Reader,
    names: Vec<InstanceId>,
    instances: BTreeMap<InstanceId, History>,
}

impl ProcessEnds {
    /// Reads back far enough to have each end after `starts`, for the nodes in `names` or for all.
    pub fn open(dir: &RunDir, names: &[InstanceId], starts: &Positions) -> Result<Self, Error> {
        let read = |reader| {
            let mut ends = Self { reader, names: names.to_vec(), instances: BTreeMap::new() };
            ends.catch_up().map(|_| ends)
        };
        // A journal can be eight segments long, and the newest is nearly always enough.
        if let [_, .., (newest, _)] = journal::segments(dir)?[..]
            && let Ok(reader) = Reader::at(dir, newest)
        {
            let (state, recent) = (journal::load(dir)?.0, read(reader)?);
            if starts.iter().all(|(id, start)| recent.has_all_after(&state, id, *start)) {
                return Ok(recent);
            }
        }
        read(Reader::from_start(dir)?)
    }

    fn has_all_after(&self, state: &RunState, id: &InstanceId, start: Position) -> bool {
        let first_start = self.instances.get(id).and_then(|history| history.first_start);
        let process = state.current(id).and_then(|current| current.process.as_ref());
        if let Some(first) = first_start.or(process.map(|it| it.log_start.into())) {
            return !is_past(first, start);
        }
        // The end of a process that printed nothing is shown even where the reading begins.
        state.instance(id).and_then(|it| it.last.as_ref()).is_none_or(|last| {
            last.details.log.is_some_and(|(from, to)| from != to && !is_past(to.into(), start))
        })
    }

    /// Takes in the new events, and names the instances that they are about.
    pub fn catch_up(&mut self) -> Result<BTreeSet<InstanceId>, Error> {
        let mut changed = BTreeSet::new();
        while let Some(event) = self.reader.next()? {
            match &event.node {
                Some(id) if is_selected(&self.names, id) => {
                    self.instances.entry(id.clone()).or_default().apply(id, &event);
                    changed.insert(id.clone());
                }
                None if ["machine-restarted", "home-copied"].contains(&event.kind.as_str()) => {
                    for history in self.instances.values_mut().filter(|it| it.has_process) {
                        history.has_process = false;
                        history.reboot = event.parse_data().map(|fact| (event.ts, fact));
                    }
                }
                _ => {}
            }
        }
        Ok(changed)
    }

    pub fn retain(&mut self, is_shown: impl Fn(&ProcessEnd) -> bool) {
        self.instances.values_mut().for_each(|history| history.ends.retain(&is_shown));
    }

    pub fn peek(&self, id: &InstanceId) -> Option<&ProcessEnd> {
        self.instances.get(id)?.ends.front()
    }

    pub fn pop(&mut self, id: &InstanceId) -> Option<ProcessEnd> {
        self.instances.get_mut(id)?.ends.pop_front()
    }
}

impl History {
    fn apply(&mut self, id: &InstanceId, event: &Event) {
        match event.parse_data() {
            Some(EventData::ServiceSpawned(it) | EventData::NodeStarted(it)) => {
                let start = it.log_start.into();
                if is_past(self.position, start) {
                    // The log was deleted, and its offsets began again.
                    *self = Self::default();
                }
                if let Some((ts, fact)) = self.reboot.take() {
                    self.push(id, ts, fact, (self.position, start));
                }
                self.first_start.get_or_insert(start);
                (self.position, self.has_process) = (start, true);
                (self.stop_reason, self.changed_file) = (None, None);
            }
            Some(EventData::NodeStopping { reason, .. }) => self.stop_reason = Some(reason),
            Some(EventData::FilesChanged { path, .. }) => self.changed_file = Some(path),
            // A gate that is opened has had no process, and explains no missing output.
            Some(EventData::NodeSettled {
                outcome: Outcome::Done,
                end: ExitDetails { incarnation: 0, .. },
                ..
            })
            | None => {}
            Some(fact) => {
                let Some((_, end)) = fact.exit_details() else { return };
                let output = end.log.map(|(from, to)| (from.into(), to.into()));
                self.push(id, event.ts, fact, output.unwrap_or((self.position, self.position)));
            }
        }
    }

    fn push(
        &mut self,
        id: &InstanceId,
        ts: Timestamp,
        fact: EventData,
        output: (Position, Position),
    ) {
        let (stop_reason, changed_file) = (self.stop_reason.take(), self.changed_file.take());
        let end = ProcessEnd { node: id.clone(), ts, fact, stop_reason, changed_file, output };
        (self.position, self.has_process) = (output.1, false);
        // Thousands of crashes with no output would bury the lines that were asked for.
        if end.printed_nothing() && self.ends.back().is_some_and(ProcessEnd::printed_nothing) {
            self.ends.pop_back();
        }
        self.ends.push_back(end);
    }
}

/// Whether `position` is further than `other` in either stream.
pub(super) fn is_past(position: Position, other: Position) -> bool {
    position.out > other.out || position.err > other.err
}
