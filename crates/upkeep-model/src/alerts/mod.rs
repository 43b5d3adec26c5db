//! Getting each alert what it is owed: in order, at least once, and without regard to the others.
//!
//! An alert has one thing under way at a time. It tries its oldest event until that is taken, has
//! its progress saved, and only then goes on. So a daemon's death repeats at most one event.

mod heartbeats;
mod incidents;
mod matching;
mod retention;

pub use self::retention::Cleanup;

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use upkeep_core::{
    Backoff, EventData, FileId, RunState, Timestamp,
    alert::{
        AlertId, DeliveryFailure, DeliveryProgress, HomeAlarm, PendingRange, SavedAlerts,
        SendError, Subscription,
    },
};

pub use self::{heartbeats::Heartbeats, matching::assign_ids};
use crate::{Moment, Now, Run, restart};

/// The wait between tries.
pub const BACKOFF: Backoff = Backoff { min: Duration::from_secs(1), max: Duration::from_secs(60) };

/// The longest `Retry-After` that is honoured, so that a wrong one does not silence an alert.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(60 * 60);

/// The wait before a save that failed is tried again.
const SAVE_RETRY: Duration = Duration::from_secs(5);

/// Tells the report of one try from a late report of another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AttemptId(u64);

/// Something to do for an alert, in place of any delivery that is under way for it.
#[derive(Debug, Clone, PartialEq)]
pub enum DeliveryOp {
    /// Once the journal is on disk, try the first event of the claim, and report an [`Attempt`].
    Deliver(AttemptId, PendingRange),
    /// Store this, and say whether that worked.
    Save(DeliveryProgress),
}

/// How a try went.
#[derive(Debug, Clone, PartialEq)]
pub struct DeliveryReport {
    /// How many events of the claim the journal no longer has.
    pub lost: u64,
    /// The byte of the journal before which nothing of the claim is left to deliver.
    pub offset: u64,
    /// What came of it.
    pub result: DeliveryResult,
}

/// What came of a try.
#[derive(Debug, Clone, PartialEq)]
pub enum DeliveryResult {
    /// The event with this number was taken.
    Delivered(u64),
    /// It was not, for this reason.
    Failed(SendError),
    /// It never will be, so it is skipped.
    Rejected {
        /// The event's number.
        seq: u64,
        /// Whether the event is about an alert. Journalling the rejection of such an event would
        /// have two alerts that watch each other reject each other's rejections for ever.
        is_about_alert: bool,
        /// What the server answered.
        reason: String,
    },
    /// The journal has no event of the claim.
    NoEvent,
}

/// The deliveries of one run.
#[derive(Debug)]
pub struct AlertDispatcher {
    all: BTreeMap<AlertId, AlertQueue>,
    /// The side file that the alerts were last seen in.
    file: Option<FileId>,
    was_active: bool,
    tickets: u64,
    jitter: fastrand::Rng,
}

#[derive(Debug, Default)]
struct AlertQueue {
    progress: DeliveryProgress,
    disk: SaveState,
    /// Tries that have failed in a row.
    failures: u32,
    /// Until when its server has asked to be left alone.
    not_before: Moment,
    phase: Phase,
}

/// How the stored progress compares.
#[derive(Debug, Default, PartialEq)]
enum SaveState {
    #[default]
    Current,
    /// It is to be saved before anything else is done.
    Stale,
    /// It could not be saved. That is tried again at this time, or after the next delivery.
    Failed(Moment),
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Free,
    Delivering(AttemptId, PendingRange),
    Saving(DeliveryProgress),
    /// Its server asked the last daemon for no try before this time.
    Resuming(Timestamp),
    Waiting(Moment),
}

impl AlertDispatcher {
    /// Goes on from the progress that is `stored` for each alert. `seed` is for jitter.
    pub fn new(state: &RunState, stored: impl Fn(AlertId) -> DeliveryProgress, seed: u64) -> Self {
        let resume = |progress: DeliveryProgress| match progress.seq > state.seq {
            // A damaged journal will use those numbers again, for events that are owed.
            true => AlertQueue { disk: SaveState::Stale, ..AlertQueue::default() },
            false => {
                let retry_at = progress.failure.as_ref().and_then(|it| it.retry_at);
                let phase = retry_at.map_or(Phase::Free, Phase::Resuming);
                AlertQueue { progress, phase, ..AlertQueue::default() }
            }
        };
        Self {
            all: state.alerts.all.iter().map(|it| (it.id, resume(stored(it.id)))).collect(),
            file: state.alerts.file,
            was_active: false,
            tickets: 0,
            jitter: fastrand::Rng::with_seed(seed),
        }
    }

    /// When [`AlertDispatcher::advance`] must be called next. With nothing to do, that is never.
    pub fn deadline(&self) -> Option<Moment> {
        let due = |courier: &AlertQueue| match (&courier.phase, &courier.disk) {
            (Phase::Waiting(at), _) | (Phase::Free, SaveState::Failed(at)) => Some(*at),
            _ => None,
        };
        self.all.values().filter_map(due).min()
    }

    /// Whether anything was undelivered or unsaved at the last [`AlertDispatcher::advance`].
    pub fn has_work(&self) -> bool {
        self.all
            .values()
            .any(|it| !matches!(it.phase, Phase::Free) || it.disk != SaveState::Current)
    }

    /// Whether some progress is on its way to the disk.
    pub fn is_saving(&self) -> bool {
        self.all.values().any(|courier| matches!(courier.phase, Phase::Saving(_)))
    }

    /// Whether the last try of any alert failed or was rejected.
    pub fn is_failing(&self) -> bool {
        self.all.keys().any(|id| !self.is_delivering(*id))
    }

    /// Whether an alarm would reach this alert, going by its last try.
    fn is_delivering(&self, id: AlertId) -> bool {
        let progress = self.all.get(&id).map(|courier| &courier.progress);
        progress.is_none_or(|it| it.failure.is_none() && it.rejection.is_none())
    }

    /// Says what is to be done now. The journal ends at the byte `end`, and `is_active` is whether
    /// anything of the run is alive or about to be.
    pub fn advance(
        &mut self,
        now: Now,
        state: &RunState,
        is_active: bool,
        end: u64,
    ) -> Vec<(AlertId, DeliveryOp)> {
        let is_redefined = std::mem::replace(&mut self.file, state.alerts.file) != self.file;
        // A container ends soon after its project does, so that is the time for another try.
        let has_ended = std::mem::replace(&mut self.was_active, is_active) && !is_active;
        self.all.retain(|id, _| state.alerts.get(*id).is_some());

        let mut chores = Vec::new();
        for subscription in &state.alerts.all {
            let courier = self.all.entry(subscription.id).or_default();
            if let Phase::Resuming(at) = courier.phase {
                courier.not_before = now.moment + requested_wait(Some(at.since(now.wall)));
                courier.phase = Phase::Waiting(courier.not_before);
            }
            // The cause may have been corrected, and the next alarm may be a long way off.
            if is_redefined && courier.progress.rejection.take().is_some() {
                courier.disk = SaveState::Stale;
            }
            let tries_anew = is_redefined || has_ended && courier.not_before <= now.moment;
            if tries_anew {
                courier.failures = 0;
            }
            let is_free = match courier.phase {
                Phase::Free => true,
                Phase::Delivering(..) => is_redefined,
                Phase::Saving(_) | Phase::Resuming(_) => false,
                Phase::Waiting(at) => at <= now.moment || tries_anew,
            };
            if is_free {
                self.tickets += 1;
                let chore = courier.begin(now, subscription, AttemptId(self.tickets), end);
                chores.extend(chore.map(|chore| (subscription.id, chore)));
            }
        }
        chores
    }

    /// Takes in how a try went, and gives what is to be journalled about it.
    pub fn on_delivered(
        &mut self,
        now: Now,
        id: AlertId,
        ticket: AttemptId,
        it: DeliveryReport,
    ) -> Vec<EventData> {
        let Some(courier) = self.all.get_mut(&id) else { return Vec::new() };
        let subscription = match &courier.phase {
            Phase::Delivering(open, claim) if *open == ticket => claim.subscription().clone(),
            _ => return Vec::new(),
        };
        let facts = courier.conclude(now, &subscription, it);
        courier.phase = match courier.disk {
            SaveState::Stale => Phase::Free,
            _ => courier.rest(now, &mut self.jitter),
        };
        facts
    }

    /// Takes in how a save went. A full disk holds up no delivery.
    pub fn on_saved(&mut self, now: Now, id: AlertId, worked: bool) {
        let Some(courier) = self.all.get_mut(&id) else { return };
        courier.disk = match &courier.phase {
            _ if !worked => SaveState::Failed(now.moment + SAVE_RETRY),
            Phase::Saving(saved) if *saved != courier.progress => SaveState::Stale,
            _ => SaveState::Current,
        };
        courier.phase = courier.rest(now, &mut self.jitter);
    }
}

impl AlertQueue {
    fn begin(
        &mut self,
        now: Now,
        subscription: &Subscription,
        ticket: AttemptId,
        end: u64,
    ) -> Option<DeliveryOp> {
        let claim = PendingRange::new(subscription, &self.progress);
        let is_save_due = match self.disk {
            SaveState::Current => false,
            SaveState::Stale => true,
            SaveState::Failed(retry) => claim.is_none() && retry <= now.moment,
        };
        let (phase, chore) = match claim {
            _ if is_save_due => (
                Phase::Saving(self.progress.clone()),
                Some(DeliveryOp::Save(self.progress.clone())),
            ),
            Some(claim) => {
                (Phase::Delivering(ticket, claim.clone()), Some(DeliveryOp::Deliver(ticket, claim)))
            }
            None => {
                // This spares the next delivery from reading all that came before it.
                self.progress.offset = end;
                (Phase::Free, None)
            }
        };
        self.phase = phase;
        chore
    }

    fn conclude(&mut self, now: Now, of: &Subscription, attempt: DeliveryReport) -> Vec<EventData> {
        let DeliveryReport { lost, offset, result } = attempt;
        let (progress, alert, mut facts) = (&mut self.progress, of.name.clone(), Vec::new());
        progress.offset = offset;
        let before = progress.clone();
        if lost > 0 {
            progress.done = progress.done.saturating_add(lost);
            progress.lost = progress.lost.saturating_add(lost);
            facts.push(EventData::AlertSkipped {
                alert: alert.clone(),
                events: lost,
                reason: None,
            });
        }
        match result {
            // A failure is journalled when it begins and when it ends, and not at each try.
            DeliveryResult::Failed(SendError { reason, retry_after, .. }) => {
                let wait = requested_wait(retry_after);
                self.not_before = now.moment + wait;
                let retry_at = retry_after.map(|_| (SystemTime::from(now.wall) + wait).into());
                self.failures = self.failures.saturating_add(1);
                if before.failure.is_none() {
                    facts.push(EventData::AlertFailing { alert, reason: reason.clone() });
                }
                let since = before.failure.as_ref().map_or(now.wall, |trouble| trouble.since);
                progress.failure = Some(DeliveryFailure { since, reason, retry_at });
            }
            DeliveryResult::Delivered(seq) => {
                (progress.seq, progress.done) = (seq, progress.done.saturating_add(1));
                facts.extend(progress.failure.take().map(|_| EventData::AlertRecovered { alert }));
                (progress.rejection, self.failures) = (None, 0);
            }
            DeliveryResult::Rejected { seq, is_about_alert, reason } => {
                (progress.seq, progress.done) = (seq, progress.done.saturating_add(1));
                progress.lost = progress.lost.saturating_add(1);
                (progress.failure, progress.rejection) = (None, Some(reason.clone()));
                let skipped = EventData::AlertSkipped { alert, events: 1, reason: Some(reason) };
                facts.extend((!is_about_alert).then_some(skipped));
                self.failures = 0;
            }
            DeliveryResult::NoEvent => {
                (progress.seq, progress.failure, self.failures) = (of.last_matched, None, 0)
            }
        }
        if progress.seq == of.last_matched {
            // The count also has events of kinds that `on` has dropped since.
            progress.done = of.matched;
        }
        if *progress != before || self.disk != SaveState::Current {
            self.disk = SaveState::Stale;
        }
        facts
    }

    fn rest(&self, now: Now, jitter: &mut fastrand::Rng) -> Phase {
        match self.failures {
            0 => Phase::Free,
            tries => Phase::Waiting(self.not_before.max(now.moment + retry_wait(tries, jitter))),
        }
    }
}

fn retry_wait(failures: u32, jitter: &mut fastrand::Rng) -> Duration {
    restart::wait(BACKOFF, failures, jitter)
}

fn requested_wait(retry_after: Option<Duration>) -> Duration {
    retry_after.unwrap_or_default().min(MAX_RETRY_AFTER)
}

impl Run {
    /// Journals a fact about the run's alerts.
    pub fn record(&mut self, now: Now, fact: EventData) {
        self.ledger.record(now, None, fact);
    }

    /// Records an alarm about the whole home, if it concerns this run.
    pub fn raise_home_alarm(&mut self, now: Now, alarm: &HomeAlarm) {
        let is_up = self.state().task_run.is_none() && !self.state().is_down();
        if is_up || alarm.runs().contains(self.ledger.run()) {
            self.record(now, alarm.event_data());
        }
    }

    /// Puts back the alerts that a task run replaced, once its own have nothing left to deliver.
    /// Those hold the environment of its caller, which must not outlive it.
    pub fn restore_alerts(&mut self, now: Now, couriers: &AlertDispatcher) {
        let state = self.state();
        let Some(SavedAlerts { alerts, file }) = &state.alerts.saved else { return };
        // With none to put back, what still runs or is still stopping would be left with no alert.
        let is_over = if file.is_some() { state.borrowers.is_empty() } else { state.is_down() };
        if is_over && !couriers.has_work() {
            let fact =
                EventData::AlertsApplied { alerts: alerts.clone(), file: *file, temporary: false };
            self.record(now, fact);
        }
    }
}
