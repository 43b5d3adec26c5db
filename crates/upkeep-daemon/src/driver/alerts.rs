//! A run's alerts: storing what a config says of them, and doing their couriers' chores.

use std::collections::BTreeMap;

use tokio::sync::oneshot;
use upkeep_model::{
    Now,
    alerts::{Chore, Couriers, Ticket, identify},
    plan::stored_variables,
};
use upkeep_protocol::{
    Environment, EnvironmentUpdate, Fact, Plan, RunState,
    alert::{AlertBook, AlertId, AlertSpec, Claim, Progress, Subscriber, Surroundings},
};
use upkeep_store::{FileError, RunDir, alerts, private::Private};

use super::{Driver, recorder::Waiter};
use crate::{
    alert::{self, Report, Round},
    mail::{News, Task},
};

pub(super) struct Alerts {
    pub couriers: Couriers,
    /// The latest chore of each alert. Dropping a delivery kills its sender.
    chores: BTreeMap<AlertId, Task>,
}

impl Alerts {
    pub fn new(dir: &RunDir, state: &RunState) -> Self {
        alerts::sweep(dir);
        alerts::prune(dir, state).unwrap_or_else(|error| tracing::warn!("{error}"));
        let couriers = Couriers::new(state, |id| alerts::progress(dir, id), fastrand::u64(..));
        Self { couriers, chores: BTreeMap::new() }
    }
}

impl Driver {
    /// Puts a plan's alerts in a side file, and gives the fact that applies them, if they differ.
    pub(super) fn store_alerts(
        &mut self,
        plan: &Plan,
        caller: &Environment,
        update: EnvironmentUpdate,
    ) -> Result<Option<Fact>, FileError> {
        let (private, known) = (Private::of(&self.dir), &self.model.state().alerts);
        if plan.alerts.is_empty() {
            self.files.mark_untidy();
            return Ok(known.file.map(|_| Fact::AlertsApplied { alerts: Vec::new(), file: None }));
        }
        let old: Option<AlertBook> = known.file.and_then(|file| private.get(file).ok());
        let forerunners = match &old {
            Some(old) => old.alerts.clone(),
            // With the side file damaged, only the names are left to go by.
            None => (plan.alerts.iter())
                .filter_map(|new| Some((known.all.iter().find(|it| it.name == new.name)?.id, new)))
                .map(|(id, new)| (id, new.clone()))
                .collect(),
        };
        let alerts = identify(&forerunners, plan.alerts.clone(), known.last_id);
        let is_up = self.state().nodes.values().any(|node| node.pinned);
        let keeps_values = update != EnvironmentUpdate::All;
        let old = old.filter(|_| is_up && keeps_values);
        // A failing alert may well lack something that this caller's environment has.
        if old.as_ref().is_some_and(|old| is_current(old, plan, &alerts, caller))
            && !self.alerts.couriers.is_failing()
        {
            return Ok(None);
        }

        // The config's templates were allowed to use what the nodes have stored.
        let state = self.model.state();
        let stored = keeps_values.then(|| stored_variables(state, self.files.all(state)));
        let mut inherited = stored.unwrap_or_default();
        old.iter().for_each(|old| inherited.overlay(&old.surroundings.inherited));
        inherited.overlay(caller);
        let surroundings = Surroundings { dir: plan.dir.clone(), env: plan.env.clone(), inherited };
        let subscribe = |(id, it): &(AlertId, AlertSpec)| Subscriber {
            id: *id,
            name: it.name.clone(),
            on: it.on.clone(),
        };
        let subscribers = alerts.iter().map(subscribe).collect();
        self.files.mark_untidy();
        let file = private.put(&AlertBook { surroundings, alerts })?;
        Ok(Some(Fact::AlertsApplied { alerts: subscribers, file: Some(file) }))
    }

    pub(super) fn tend_alerts(&mut self, now: Now) {
        let (state, Alerts { couriers, chores }) = (self.model.state(), &mut self.alerts);
        chores.retain(|id, _| state.alerts.get(*id).is_some());
        for (id, chore) in couriers.advance(now, state, self.is_active, self.recorder.end()) {
            let task = match chore {
                Chore::Deliver(ticket, claim) => self.deliver(now, ticket, claim),
                Chore::Save(progress) => self.save(id, progress),
            };
            self.alerts.chores.insert(id, task);
        }
    }

    pub(super) fn on_alert(&mut self, now: Now, id: AlertId, report: Report) {
        match report {
            Report::Saved(worked) => {
                // Side files were kept for what has now been delivered. They go after a sync.
                self.files.mark_untidy();
                self.once_durable(now, Waiter::Task(oneshot::channel().0));
                self.alerts.couriers.saved(now, id, worked);
            }
            Report::Attempted(ticket, attempt) => {
                for fact in self.alerts.couriers.attempted(now, id, ticket, attempt) {
                    self.model.note(now, fact);
                }
            }
        }
    }

    fn deliver(&mut self, now: Now, ticket: Ticket, claim: Claim) -> Task {
        let (go_on, recorded) = oneshot::channel();
        self.once_durable(now, Waiter::Task(go_on));
        let (id, forge) = (claim.subscription().id, self.forge.clone());
        let round = Round {
            dir: self.dir.clone(),
            book: self.state().alerts.file.unwrap_or_default(),
            own: alert::own_variables(&self.home, self.dir.id(), self.state().ports()),
            claim,
        };
        self.report(id, async move { Report::Attempted(ticket, round.run(recorded, forge).await) })
    }

    fn save(&self, id: AlertId, progress: Progress) -> Task {
        let dir = self.dir.clone();
        self.report(id, async move {
            let saved = tokio::task::spawn_blocking(move || alerts::save(&dir, id, &progress));
            Report::Saved(matches!(saved.await, Ok(Ok(()))))
        })
    }

    fn report(&self, id: AlertId, chore: impl Future<Output = Report> + 'static) -> Task {
        let postbox = self.postbox.clone();
        Task::spawn(async move { postbox.post(News::Alert(id, chore.await)).await })
    }
}

/// Whether a book says what the plan does, and has the caller's value of each variable named.
fn is_current(
    book: &AlertBook,
    plan: &Plan,
    alerts: &[(AlertId, AlertSpec)],
    caller: &Environment,
) -> bool {
    let Surroundings { dir, env, inherited } = &book.surroundings;
    let of_alerts = alerts.iter().flat_map(|(_, alert)| alert.target.templates());
    let templates = of_alerts.chain(env.iter().map(|assignment| &assignment.value));
    let mut names = templates.flat_map(|it| it.references()).map(|reference| reference.name);
    (dir, env, book.alerts.as_slice()) == (&plan.dir, &plan.env, alerts)
        && names.all(|name| caller.get(name).is_none_or(|new| inherited.get(name) == Some(new)))
}
