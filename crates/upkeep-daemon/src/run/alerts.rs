//! A run's alerts: storing what a config says of them, and doing their couriers' chores.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use upkeep_core::{
    Assignment, Environment, EnvironmentUpdate, EventData, Plan, RunState,
    alert::{AlertEnv, AlertId, AlertSpec, DeliveryProgress, PendingRange, StoredAlerts},
};
use upkeep_model::{
    Moment, Now,
    alerts::{AlertDispatcher, AttemptId, DeliveryOp, Heartbeats, assign_ids},
    plan::stored_variables,
};
use upkeep_store::{FileError, RunDir, alerts, side_files::SideFileDir};

use super::{RunDriver, journal_writer::Waiter};
use crate::{
    alert, alert::AlertResult, alert::DeliveryAttempt, blocking, message::AbortOnDrop,
    message::RunMessage,
};

pub(crate) struct Alerts {
    pub couriers: AlertDispatcher,
    /// The latest chore of each alert. Dropping a delivery kills its sender.
    chores: BTreeMap<AlertId, AbortOnDrop>,
    heartbeats: Heartbeats,
    /// The latest request of each heartbeat.
    pings: BTreeMap<AlertId, AbortOnDrop>,
    /// When the next report on an incident may be due.
    next_report: Option<Moment>,
}

impl Alerts {
    pub fn new(dir: &RunDir, state: &RunState) -> Self {
        alerts::remove_temp_files(dir);
        alerts::prune(dir, state).unwrap_or_else(|error| tracing::warn!("{error}"));
        let couriers =
            AlertDispatcher::new(state, |id| alerts::progress(dir, id), fastrand::u64(..));
        let (chores, pings, next_report) = Default::default();
        Self {
            couriers,
            chores,
            heartbeats: Heartbeats::new(fastrand::u64(..)),
            pings,
            next_report,
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        let deadlines = [self.couriers.deadline(), self.heartbeats.deadline(), self.next_report];
        deadlines.into_iter().flatten().min()
    }

    pub fn has_work(&self) -> bool {
        self.couriers.has_work() || self.heartbeats.has_work() || self.next_report.is_some()
    }
}

impl RunDriver {
    /// Puts a plan's alerts in a side file, and gives the fact that applies them, if they differ.
    /// Those of a task run are `temporary`.
    pub(crate) fn store_alerts(
        &mut self,
        plan: &Plan,
        caller: &Environment,
        update: EnvironmentUpdate,
        temporary: bool,
    ) -> Result<Option<EventData>, FileError> {
        // A project that is up has its own alerts, which are not a task run's to change.
        if temporary && self.state().has_wanted_nodes() {
            return Ok(None);
        }
        let (private, known) = (SideFileDir::of(&self.dir), &self.model.state().alerts);
        if plan.alerts.is_empty() {
            self.files.request_sweep();
            let differs = known.file.is_some() || known.saved.is_some() && !temporary;
            let (alerts, file) = (Vec::new(), None);
            return Ok(differs.then_some(EventData::AlertsApplied { alerts, file, temporary }));
        }
        let old: Option<StoredAlerts> = known.file.and_then(|file| private.get(file).ok());
        let forerunners = match &old {
            Some(old) => old.alerts.clone(),
            // With the side file damaged, only the names are left to go by.
            None => (plan.alerts.iter())
                .filter_map(|new| Some((known.all.iter().find(|it| it.name == new.name)?.id, new)))
                .map(|(id, new)| (id, new.clone()))
                .collect(),
        };
        let alerts = assign_ids(&forerunners, plan.alerts.clone(), known.last_id);
        let is_up = self.state().nodes.values().any(|node| node.pinned);
        let keeps_values = update != EnvironmentUpdate::All;
        // Alerts that are to last must not inherit from those of a task run.
        let saved = known.saved.as_ref().filter(|_| !temporary);
        let old = saved.map_or(old, |saved| private.get(saved.file?).ok());
        let old = old.filter(|_| is_up && keeps_values);
        // A failing alert may well lack something that this caller's environment has.
        if old.as_ref().is_some_and(|old| is_current(old, plan, &alerts, caller))
            && !self.alerts.couriers.is_failing()
            && saved.is_none()
        {
            return Ok(None);
        }

        // The config's templates were allowed to use what the nodes have stored.
        let state = self.model.state();
        let stored = keeps_values.then(|| stored_variables(state, self.files.all(state)));
        let mut inherited = stored.unwrap_or_default();
        if saved.is_some() {
            // Borrowed nodes have stored the environment of the task run's caller.
            let named = named_variables(&plan.env, &alerts);
            inherited = named.filter_map(|name| Some((name, inherited.get(name)?))).collect();
        }
        old.iter().for_each(|old| inherited.overlay(&old.env.inherited));
        inherited.overlay(caller);
        let surroundings = AlertEnv { dir: plan.dir.clone(), env: plan.env.clone(), inherited };
        let subscribers = alerts.iter().map(|(id, alert)| alert.definition(*id)).collect();
        let file = self.files.put(&StoredAlerts { env: surroundings, alerts })?;
        Ok(Some(EventData::AlertsApplied { alerts: subscribers, file: Some(file), temporary }))
    }

    pub(crate) fn tend_alerts(&mut self, now: Now) {
        self.alerts.next_report = self.model.report_incidents(now);
        // A report must be in the journal before its delivery begins.
        if self.model.has_effects() {
            return self.advance(now);
        }
        let (state, Alerts { couriers, chores, .. }) = (self.model.state(), &mut self.alerts);
        chores.retain(|id, _| state.alerts.get(*id).is_some());
        for (id, chore) in couriers.advance(now, state, self.is_active, self.recorder.end()) {
            let task = match chore {
                DeliveryOp::Deliver(ticket, claim) => self.deliver(now, ticket, claim),
                DeliveryOp::Save(progress) => self.save(id, progress),
            };
            self.alerts.chores.insert(id, task);
        }
        self.send_heartbeats(now);
        self.model.restore_alerts(now, &self.alerts.couriers);
        if self.model.has_effects() {
            self.advance(now);
            self.sweep_after_sync(now);
        }
    }

    fn send_heartbeats(&mut self, now: Now) {
        let state = self.model.state();
        self.alerts.pings.retain(|id, _| state.alerts.get(*id).is_some());
        for (id, ticket) in self.alerts.heartbeats.advance(now, state, &self.alerts.couriers) {
            let own = upkeep_alert::own_variables(&self.home, self.dir.id(), state.ports());
            let alert = (state.alerts.file.unwrap_or_default(), id);
            let ping = alert::send_heartbeat(self.dir.clone(), alert, own, self.forge.clone());
            let task = self.report(id, async move { AlertResult::Heartbeat(ticket, ping.await) });
            self.alerts.pings.insert(id, task);
        }
    }

    pub(crate) fn sweep_after_sync(&mut self, now: Now) {
        self.files.request_sweep();
        self.once_durable(now, Waiter::Task(oneshot::channel().0));
    }

    pub(crate) fn on_alert(&mut self, now: Now, id: AlertId, report: AlertResult) {
        match report {
            AlertResult::Saved(worked) => {
                // Side files were kept for what has now been delivered.
                self.sweep_after_sync(now);
                self.alerts.couriers.on_saved(now, id, worked);
            }
            AlertResult::Heartbeat(ticket, result) => {
                let fact =
                    self.alerts.heartbeats.on_sent(now, self.model.state(), (id, ticket), result);
                fact.into_iter().for_each(|fact| self.model.record(now, fact));
            }
            AlertResult::Attempted(ticket, attempt) => {
                for fact in self.alerts.couriers.on_delivered(now, id, ticket, attempt) {
                    self.model.record(now, fact);
                }
            }
        }
    }

    fn deliver(&mut self, now: Now, ticket: AttemptId, claim: PendingRange) -> AbortOnDrop {
        let (go_on, recorded) = oneshot::channel();
        self.once_durable(now, Waiter::Task(go_on));
        let (id, forge) = (claim.subscription().id, self.forge.clone());
        let round = DeliveryAttempt {
            dir: self.dir.clone(),
            alerts_file: self.state().alerts.file.unwrap_or_default(),
            own_variables: upkeep_alert::own_variables(
                &self.home,
                self.dir.id(),
                self.state().ports(),
            ),
            claim,
        };
        self.report(
            id,
            async move { AlertResult::Attempted(ticket, round.run(recorded, forge).await) },
        )
    }

    fn save(&self, id: AlertId, progress: DeliveryProgress) -> AbortOnDrop {
        let dir = self.dir.clone();
        self.report(id, async move {
            let saved = blocking::run(move || alerts::save(&dir, id, &progress));
            AlertResult::Saved(saved.await.is_ok())
        })
    }

    fn report(
        &self,
        id: AlertId,
        chore: impl Future<Output = AlertResult> + 'static,
    ) -> AbortOnDrop {
        let postbox = self.postbox.clone();
        AbortOnDrop::spawn(async move { postbox.send(RunMessage::Alert(id, chore.await)).await })
    }
}

/// Whether a book says what the plan does, and has the caller's value of each variable named.
fn is_current(
    book: &StoredAlerts,
    plan: &Plan,
    alerts: &[(AlertId, AlertSpec)],
    caller: &Environment,
) -> bool {
    let AlertEnv { dir, env, inherited } = &book.env;
    let mut names = named_variables(env, alerts);
    (dir, env, book.alerts.as_slice()) == (&plan.dir, &plan.env, alerts)
        && names.all(|name| caller.get(name).is_none_or(|new| inherited.get(name) == Some(new)))
}

/// The variables that the templates of alerts, or of the project's `env`, refer to.
fn named_variables<'a>(
    env: &'a [Assignment],
    alerts: &'a [(AlertId, AlertSpec)],
) -> impl Iterator<Item = &'a str> {
    let of_alerts = alerts.iter().flat_map(|(_, alert)| alert.templates());
    let templates = of_alerts.chain(env.iter().map(|assignment| &assignment.value));
    templates.flat_map(|it| it.references()).map(|reference| reference.name)
}
