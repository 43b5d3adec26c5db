//! The part of a host's agent that carries out the operators' orders. What to do is decided in
//! [`upkeep_fleet_model::host`].
//!
//! - `inbox` reads the orders from NATS, and checks that they are signed and for this host.
//! - A `worker` for each project takes that project's orders in turn, and keeps its state in a
//!   `store`.
//! - `project` is a project's folder and run, and keeps every order inside the host's root. `facts`
//!   reads what is true of a project, `download` fetches artifacts, and `steps` does all else.
//! - `dry_run` says what an order would do.

mod command;
mod config_files;
mod download;
mod dry_run;
mod facts;
mod inbox;
mod project;
mod self_upgrade;
mod steps;
mod store;
mod up;
mod worker;

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, watch};
use upkeep_client_core::{Run, now};
use upkeep_core::RunId;
use upkeep_core::error_text::sanitize_line;
use upkeep_fleet_model::order::Order;
use upkeep_fleet_model::report::{OrderStatus, RefusedOrder};

pub use self::dry_run::plan;
use self::inbox::Inbox;
use self::project::Project;
use self::store::StoredState;
pub use self::up::leave_out;
use self::worker::Worker;
use crate::host::HostContext;
use crate::nats::Connection;
use crate::{Error, ErrorExt, Result};

/// The most projects that one host takes orders for.
const MAX_PROJECTS: usize = 1_000;

/// What a host's report says of its orders.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OrdersStatus {
    pub orders: BTreeMap<RunId, OrderStatus>,
    pub refused: Option<RefusedOrder>,
}

impl OrdersStatus {
    /// What the last agent stored.
    fn load(context: &HostContext) -> Self {
        let status = |name: RunId| {
            let status = StoredState::load(&Project::new(context, &name)).ok()?.status()?;
            Some((name, status))
        };
        Self { orders: store::projects(context).filter_map(status).collect(), refused: None }
    }
}

/// Resumes the orders that the last agent left unfinished, and carries out new ones, for ever.
pub async fn run(
    context: Rc<HostContext>,
    connection: Connection,
    status: watch::Sender<OrdersStatus>,
) {
    // This comes before any `await`, or the first report would say that no order was accepted.
    status.send_replace(OrdersStatus::load(&context));
    let reporter = Reporter(status);
    let start_worker = |name: &RunId| {
        let (queue, orders) = mpsc::unbounded_channel();
        let worker = Worker::load(Project::new(&context, name), &connection, &reporter, orders)?;
        Ok::<_, Error>((queue, worker.run()))
    };
    let (mut queues, mut workers) = (BTreeMap::new(), FuturesUnordered::new());
    // A project whose state cannot be read is left out here, and its next order is refused.
    for name in store::projects(&context) {
        if let Ok((queue, worker)) = start_worker(&name) {
            queues.insert(name, queue);
            workers.push(worker);
        }
    }

    let (sender, mut arrivals) = mpsc::channel(1);
    let mut inbox = std::pin::pin!(Inbox::new(&context, &connection, &reporter, sender).run());
    loop {
        let issued = tokio::select! {
            Some(issued) = arrivals.recv() => issued,
            Some(()) = workers.next() => continue,
            () = &mut inbox => return,
        };
        let name = &issued.order.project;
        if !queues.contains_key(name) {
            match start_worker(name) {
                Ok((queue, worker)) => {
                    queues.insert(name.clone(), queue);
                    workers.push(worker);
                }
                Err(error) => reporter.refuse(Some(&issued.order), error),
            }
        }
        if let Some(queue) = queues.get(name) {
            let _ = queue.send(issued);
        }
    }
}

/// The run of the project in the folder `name` under the host's root.
pub fn project_run(context: &HostContext, name: &RunId) -> Result<Run> {
    Project::new(context, name).run()?.ok_or_else(|| {
        Error::refused(format!("{name} has never been started under {}", context.root.display()))
    })
}

/// Passes what becomes of orders to the agent's report.
struct Reporter(watch::Sender<OrdersStatus>);

impl Reporter {
    fn set(&self, project: &RunId, status: OrderStatus) {
        self.0.send_if_modified(|all| {
            all.orders.insert(project.clone(), status.clone()).is_none_or(|old| old != status)
        });
    }

    /// `order` is `None` unless its signature is valid.
    fn refuse(&self, order: Option<&Order>, cause: impl ToString) {
        let cause = sanitize_line(&cause.to_string().replace("\nhelp: ", "; "));
        eprintln!("refused an order: {cause}");
        let refused = RefusedOrder {
            project: order.map(|order| order.project.clone()),
            generation: order.map(|order| order.generation),
            cause,
            at: now(),
        };
        self.0.send_modify(|all| all.refused = Some(refused));
    }

    /// Withdraws the last refusal, if `is_outdated` says so.
    fn withdraw_refusal(&self, is_outdated: impl FnOnce(&RefusedOrder) -> bool) {
        self.0.send_if_modified(|all| all.refused.take_if(|it| is_outdated(it)).is_some());
    }
}
