//! Every decision that upkeep makes, with no I/O, clock or thread. Internal, with no stable API.
//!
//! A [`Run`] takes commands and [`Input`]s, each with the current time, and returns [`Effect`]s and
//! its next deadline. Some effects are events for the journal. The run folds those into its own
//! [`RunState`](upkeep_core::RunState), just as a reader of the journal does, and holds nothing
//! else but timers, indexes and requests in flight. So a new daemon rebuilds a run from the journal
//! alone, and a simulator can crash the daemon between any two effects.
//!
//! `run` only coordinates. The state is in parts, which do not see each other's fields:
//!
//! | Part | Owns |
//! |---|---|
//! | `recorder` | The run's state, and the effects to return |
//! | `work_queue` | The instances to reconcile, and the order in which they stop |
//! | `instances` | Each instance's keeper, restart timer, listening socket or `lifecycle` |
//! | `lifecycle` | One process, from its launch to its exit |
//! | `scheduler` | Cron schedules, and the rule of one copy at a time |
//! | `rollout` | The hooks and pauses of replicas that are replaced one at a time |
//! | `task_run` | A task run's ready queue, leases and forwarded prompts |
//! | `upgrade` | The current step of each release's upgrade |
//!
//! The other modules are functions of the state. [`plan`] works out what `up`, `stop` and `upgrade`
//! will do, `command` has the simpler commands, and `inbox` has gates and surfaces. [`alerts`],
//! [`cross_run`], [`mcp_spawn`], [`observe`], [`proxies`], [`prune`] and [`routes`] are called by
//! the daemon directly, and [`down`], [`start_environment`] and [`watchdog`] by clients.
//! [`task_cache`] says when a task may reuse its last success.
//! [`daemon_policy`] decides when the daemon syncs a journal, runs a command or exits.

pub mod alerts;
mod command;
mod config_graph;
pub mod cross_run;
pub mod daemon_policy;
pub mod down;
mod effect;
mod error;
mod held_ports;
mod inbox;
mod input;
mod instances;
mod lifecycle;
pub mod mcp_spawn;
mod needs;
pub mod observe;
pub mod plan;
mod priority;
pub mod proxies;
pub mod prune;
mod recorder;
mod restart;
mod rollout;
pub mod routes;
mod run;
mod scheduler;
mod stale_restart;
pub mod start_environment;
pub mod task_cache;
mod task_run;
mod time;
mod upgrade;
pub mod watchdog;
mod work_queue;

pub use command::adopt::Adoption;
pub use command::file_changes::FileChange;
pub use effect::{
    Action, Effect, Hook, ProbeId, ProbeKind, ReleaseOp, ReleaseOpKind, ReleaseOpOutput, Retention,
};
pub use error::CommandError;
use error::Result;
pub use input::{
    ControlStatus, Input, Notification, ProbeResult, ProcessReport, ProcessStage, StopRequestResult,
};
pub use plan::Targets;
pub use run::Run;
pub use scheduler::{RunningCopy, TimeZones};
pub use task_run::{TaskSelection, admission};
pub use time::{Moment, Now};
