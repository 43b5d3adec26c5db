//! Every decision that upkeep makes, with no I/O, clock or thread.
//!
//! A [`Run`] takes commands and [`Input`]s, each with the time, and gives [`Effect`]s and its next
//! deadline. Some effects are events. The run folds those into its own
//! [`RunState`](upkeep_core::RunState) as it goes, just as a reader of the journal does, and
//! holds nothing beside that but timers and what it is waiting to hear. So a new daemon builds a
//! run from the journal alone, and a simulator can crash one between any two effects.
//!
//! - [`plan`] works out what `up`, `stop`, `upgrade` and the like will do, and the events for that.
//! - `command` has the other commands.
//! - `run` finds the instances that an input concerns.
//! - `settle` starts or stops each as it is wanted, in the order of the needs.
//! - `departures` knows which instances are due to stop, and who must wait for them.
//! - `task_run` dispatches a graph of tasks, applies edits to it, and borrows services for it.
//! - `timetable` runs tasks by their `schedule`, and `copies` keeps two runs from running one at once.
//! - `upgrade` moves a release to another version, and back if that fails.
//! - `dormancy` holds back a service until there is a connection for it.
//! - `decisions` asks a person at gates and on blocking surfaces.
//! - `life` is the state machine of one incarnation, from the intent to spawn it to its end.
//! - [`down`], [`start_environment`] and [`watchdog`] are decisions that clients carry out.
//! - [`prune`] chooses the finished runs and stopped ad-hoc services that go by themselves.
//! - [`alerts`] is a machine of its own, which gets each alert the events that it is owed.
//!
//! The crate is internal and has no stable API.

pub mod alerts;
mod command;
pub mod down;
mod effect;
mod inbox;
mod input;
mod instances;
mod lifecycle;
mod needs;
pub mod plan;
pub mod prune;
mod recorder;
mod restart;
mod run;
mod scheduler;
pub mod start_environment;
mod task_run;
mod time;
mod upgrade;
pub mod watchdog;
mod work_queue;

pub use command::{Adoption, CommandError, FileChange, Targets};
pub use effect::{Action, Effect, ProbeId, ProbeKind};
pub use input::{ControlStatus, Input, Notification, ProbeResult, ProcessReport, ProcessStage};
pub use scheduler::copies::RunningCopy;

pub use run::Run;
pub use scheduler::TimeZones;
pub use task_run::TaskSelection;
pub use time::{Moment, Now};
pub use upgrade::{ReleaseOp, ReleaseOpKind, Retention};
