//! Takes one project's orders in turn. It runs the loop that [`upkeep_fleet_model::host`]
//! describes, and stores the project's state before each step.

use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;
use upkeep_core::error_text::truncate_middle;
use upkeep_fleet_model::host::{Next, Receipt, Step, StepError};
use upkeep_fleet_model::order::{Artifact, IssuedOrder};
use upkeep_fleet_model::report::MAX_DETAIL_BYTES;

use super::project::Project;
use super::store::StoredState;
use super::{Reporter, download, facts, self_upgrade, steps};
use crate::Result;
use crate::nats::Connection;
use crate::runtime::blocking;

/// How often to read the journal while the daemon is upgrading.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Worker<'a> {
    project: Project,
    connection: &'a Connection,
    reporter: &'a Reporter,
    orders: UnboundedReceiver<IssuedOrder>,
    /// The latest order that must wait for the one in hand.
    waiting: Option<IssuedOrder>,
    /// As it is on disk.
    stored: StoredState,
}

impl<'a> Worker<'a> {
    pub fn load(
        project: Project,
        connection: &'a Connection,
        reporter: &'a Reporter,
        orders: UnboundedReceiver<IssuedOrder>,
    ) -> Result<Self> {
        let stored = StoredState::load(&project)?;
        Ok(Self { project, connection, reporter, orders, waiting: None, stored })
    }

    pub async fn run(mut self) {
        // How the last step went. It is stored together with the decision that follows from it.
        let mut result = None;
        loop {
            if !self.stored.state.is_working() {
                let Some(issued) = self.next_order().await else { return };
                self.offer(issued).await;
                continue;
            }
            match self.advance(result.clone()).await {
                Ok(Next::Do(Step::Download(artifact))) => result = self.download(&artifact).await,
                Ok(Next::Do(step)) => {
                    self.report();
                    result = self.on_thread(move |project| steps::take(project, &step)).await;
                    if result.is_none() {
                        sleep(RETRY_DELAY).await;
                    }
                }
                Ok(Next::Wait) => {
                    result = None;
                    self.report();
                    sleep(POLL_INTERVAL).await;
                    self.offer_arrivals().await;
                }
                Ok(Next::Idle) => {
                    result = None;
                    self.on_thread(tidy_up).await;
                    self.report();
                }
                Err(error) => {
                    self.report_delay(&error.to_string());
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    async fn next_order(&mut self) -> Option<IssuedOrder> {
        match self.waiting.take() {
            Some(issued) => Some(issued),
            None => self.orders.recv().await,
        }
    }

    /// Offers the orders that have come meanwhile. Returns whether one was accepted.
    async fn offer_arrivals(&mut self) -> bool {
        let mut arrivals = Vec::from_iter(self.waiting.take());
        arrivals.extend(std::iter::from_fn(|| self.orders.try_recv().ok()));
        let mut is_accepted = false;
        for issued in arrivals {
            is_accepted |= self.offer(issued).await;
        }
        is_accepted
    }

    /// Returns whether the order was accepted.
    async fn offer(&mut self, issued: IssuedOrder) -> bool {
        let (order, mut changed) = (&issued.order, self.stored.clone());
        match changed.state.accept(order.clone(), issued.proof.clone()) {
            Ok(Receipt::Accepted) => match self.store(changed).await {
                Ok(()) => {
                    self.reporter.withdraw_refusal(|_| true);
                    self.report();
                    return true;
                }
                Err(error) => self.reporter.refuse(Some(order), error),
            },
            Ok(Receipt::Repeat) => {
                self.reporter.withdraw_refusal(|it| it.project.as_ref() == Some(&order.project));
            }
            Ok(Receipt::Busy) => {
                let all = self.waiting.take().into_iter().chain([issued]);
                self.waiting = all.max_by_key(|issued| issued.order.generation);
            }
            Err(refusal) => self.reporter.refuse(Some(order), refusal),
        }
        false
    }

    /// After an error the state is as it was, so the same call can be made again.
    async fn advance(&mut self, result: Option<Result<(), StepError>>) -> Result<Next> {
        let (facts, run) = self.on_thread(facts::read).await?;
        let mut changed = StoredState { state: self.stored.state.clone(), run };
        if let Some(result) = result {
            changed.state.finish(result);
        }
        let next = changed.state.advance(&facts);
        self.store(changed).await.map(|()| next)
    }

    async fn store(&mut self, changed: StoredState) -> Result<()> {
        if changed != self.stored {
            self.stored = self.on_thread(|project| changed.save(project).map(|()| changed)).await?;
        }
        Ok(())
    }

    /// `None` if a later order has taken the place of the order that needed the artifact.
    async fn download(&mut self, artifact: &Artifact) -> Option<Result<(), StepError>> {
        self.report();
        let (project, connection) = (self.project.clone(), self.connection);
        let mut attempts = download::Attempts::new(self.stored.state.is_catching_up());
        loop {
            let mut attempt = std::pin::pin!(attempts.next(&project, connection, artifact));
            let outcome = loop {
                if self.offer_arrivals().await {
                    return None;
                }
                tokio::select! {
                    outcome = &mut attempt => break outcome,
                    () = sleep(POLL_INTERVAL) => {}
                }
            };
            match outcome {
                download::Outcome::Ended(result) => return Some(result),
                download::Outcome::Delayed(cause) => self.report_delay(&cause),
            }
        }
    }

    fn report(&self) {
        if let Some(status) = self.stored.status() {
            self.reporter.set(&self.project.name, status);
        }
    }

    fn report_delay(&self, cause: &str) {
        if let Some(mut status) = self.stored.status() {
            status.detail = truncate_middle(&format!("waiting: {cause}"), MAX_DETAIL_BYTES).into();
            self.reporter.set(&self.project.name, status);
        }
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Project) -> T + Send + 'static,
    ) -> T {
        let project = self.project.clone();
        blocking(move || work(&project)).await
    }
}

/// What follows the end of an order, before that end is reported.
fn tidy_up(project: &Project) {
    download::remove_unused(project);
    if project.is_daemon() {
        self_upgrade::restart_agent_if_replaced(project);
    }
}
