//! What a host does with the orders for one project.
//!
//! The host's agent keeps a [`ProjectState`] on disk, offers it each order, and runs this loop:
//!
//! ```text
//! next = state.advance(facts read now);  store the state
//! Do(step) → carry it out, then state.finish(result)
//! Wait     → look again soon
//! Idle     → wait for an order
//! ```
//!
//! The state is stored before a step is taken, and `advance` judges an unfinished step by the
//! [`Facts`]. So an agent that is killed at any point resumes with the same loop, and never asks
//! for an upgrade twice.
//!
//! - `work` splits an order into jobs, and `job` takes one job to its end, undoing it if it fails.
//! - `steps` runs a job's steps in turn, and `change` knows how to undo a job.
//! - `memory` is what the fleet has done here before, from which `catch_up` decides what to hold back.

mod catch_up;
mod change;
mod facts;
mod job;
mod memory;
mod steps;
mod work;

use serde::{Deserialize, Serialize};
use upkeep_core::error_text::truncate_middle;

pub use self::facts::{Facts, ReleaseFacts, ServiceFacts};
use self::memory::Memory;
pub use self::steps::{Scope, Step, StepError};
use self::work::Work;
use crate::Signed;
use crate::order::{Action, Generation, Order, daemon_project};
use crate::report::{MAX_DETAIL_BYTES, OrderStatus, Outcome};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ProjectState {
    /// The last order that was accepted. Its `run` is not known here.
    status: Option<OrderStatus>,
    /// What is left to do for that order.
    work: Option<Work>,
    memory: Memory,
}

/// What became of an order that was not refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Receipt {
    /// The state must be stored before the order is acted on.
    Accepted,
    /// The order was accepted before.
    Repeat,
    /// An earlier order must be finished first. Offer this order again later.
    Busy,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is old: its generation is {generation}, and this host has accepted {accepted}")]
    Old { generation: Generation, accepted: Generation },
    #[error("`{}` is the name for upgrades of upkeep itself, and only for those", daemon_project())]
    WrongProject,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Next {
    Do(Step),
    /// The host's daemon is upgrading something.
    Wait,
    /// The last order has ended.
    Idle,
}

/// How an order, or a part of it, ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Ending {
    outcome: Outcome,
    detail: String,
}

impl Ending {
    fn new(outcome: Outcome, detail: impl Into<String>) -> Self {
        Self { outcome, detail: detail.into() }
    }
}

/// How far a piece of work has got.
enum Progress<T> {
    Do(Step),
    /// With what the daemon is doing.
    Wait(String),
    Ended(T),
}

impl ProjectState {
    pub fn status(&self) -> Option<&OrderStatus> {
        self.status.as_ref()
    }

    pub fn is_working(&self) -> bool {
        self.work.is_some()
    }

    /// Whether the order in hand is a catch-up, for which no operator is waiting.
    pub fn is_catching_up(&self) -> bool {
        self.work.as_ref().is_some_and(Work::is_catch_up)
    }

    /// Offers an order whose signature and address have been checked.
    pub fn accept(&mut self, order: Order, proof: Signed) -> Result<Receipt, Refusal> {
        let Order { project, generation, action, .. } = order;
        let is_for_daemon = project == daemon_project();
        let fits_project = match action {
            Action::UpgradeDaemon { .. } => is_for_daemon,
            Action::TakeBack { .. } | Action::CatchUp(_) => true,
            _ => !is_for_daemon,
        };
        match self.status.as_ref().map(|status| status.generation) {
            _ if !fits_project => return Err(Refusal::WrongProject),
            Some(accepted) if generation < accepted => {
                return Err(Refusal::Old { generation, accepted });
            }
            Some(accepted) if generation == accepted => return Ok(Receipt::Repeat),
            _ if self.work.as_ref().is_some_and(|work| !work.can_be_dropped()) => {
                return Ok(Receipt::Busy);
            }
            _ => {}
        }
        self.work = Some(Work::new(generation, action, &self.memory));
        let detail = "starting".into();
        self.status = Some(OrderStatus { generation, proof, outcome: None, detail, run: None });
        Ok(Receipt::Accepted)
    }

    /// Decides what to do next. `facts` must have been read after the last step.
    pub fn advance(&mut self, facts: &Facts) -> Next {
        let (Some(work), Some(status)) = (&mut self.work, &mut self.status) else {
            return Next::Idle;
        };
        let (next, detail) = match work.advance(&mut self.memory, facts) {
            Progress::Do(step) => (Next::Do(step.clone()), step.to_string()),
            Progress::Wait(detail) => (Next::Wait, detail),
            Progress::Ended(Ending { outcome, detail }) => {
                (self.work, status.outcome) = (None, Some(outcome));
                (Next::Idle, detail)
            }
        };
        status.detail = truncate_middle(&detail, MAX_DETAIL_BYTES).into_owned();
        next
    }

    /// The steps with which `action` would begin if each succeeded, or why it would fail at once.
    pub fn preview(&self, action: Action, facts: &Facts) -> Result<Vec<Step>, String> {
        let mut memory = self.memory.clone();
        let mut work = Work::new(Generation(u64::MAX), action, &memory);
        match work.advance(&mut memory, facts) {
            Progress::Do(_) => Ok(work.into_steps()),
            Progress::Ended(ending) if ending.outcome == Outcome::Success => Ok(Vec::new()),
            Progress::Ended(Ending { detail, .. }) | Progress::Wait(detail) => Err(detail),
        }
    }

    /// Records how the step that [`Self::advance`] returned has gone. For a step that upgrades,
    /// `Ok` means only that the daemon has the request.
    pub fn finish(&mut self, result: Result<(), StepError>) {
        if let Some(work) = &mut self.work {
            work.finish(result);
        }
    }
}
