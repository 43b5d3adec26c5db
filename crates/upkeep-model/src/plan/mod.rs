//! Works out what a command will do, before any of it is done.
//!
//! [`plan`] goes from a run's state and a request to the events to record, the side files (private
//! files for secrets) that those events name, and the changes that users see. The changes are read
//! from a copy of the state with the events applied, so the two cannot disagree. The daemon passes
//! the result to [`Run::apply`](crate::Run::apply). `--dry-run` and `status` only show it.
//!
//! `start`, `stop` and `upgrade` each plan their commands with a `builder`. For a start:
//!
//! 1. `selection` chooses the nodes that take their settings from the config, and `definitions`
//!    collects those settings.
//! 2. `checks` rejects a command that cannot be carried out.
//! 3. `planner` finds what differs, with `diff` for settings and `environment` for variables.
//! 4. `intent` chooses the instances to start and to replace, apart from the `reverted` ones.
//! 5. `changes` lists the result for the user.

mod builder;
mod changes;
mod checks;
mod context;
mod definitions;
mod diff;
mod endpoints;
mod environment;
mod intent;
mod isolation;
mod planner;
mod ports;
mod proposed_node;
mod releases;
mod restored;
mod restored_env;
mod reverted;
mod selection;
mod stale_tasks;
mod start;
mod stop;
mod stored_environments;
mod taken_ports;
mod task_run;
mod upgrade;
mod upgrade_changes;
mod upgrade_settings;
mod upgrade_tasks;
mod variables;

use upkeep_core::upgrade::UpgradeRequest;
use upkeep_core::{InstanceId, RunId, RunState, StartRequest};

use self::builder::PlanBuilder;
pub use self::builder::{PlannedCommand, Targets};
pub use self::context::PlanContext;
pub use self::endpoints::planned_urls;
pub use self::environment::{exec_environment, task_run_environment};
pub use self::isolation::Isolation;
use self::planner::StartArgs;
pub use self::ports::assign as assign_ports;
pub use self::restored::stored_env_files;
pub use self::start::differences;
pub(crate) use self::stop::down_event;
pub use self::stored_environments::stored_variables;
pub use self::task_run::task_run;
use crate::{CommandError, Now, Result};

/// A command that changes which nodes run.
#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    /// `up`, `start` or `restart`.
    Start(&'a StartRequest),
    /// A start for a task run (one `upkeep run`). The nodes run only while a task run needs them.
    Lease(&'a StartRequest, &'a RunId),
    Stop(&'a [InstanceId]),
    /// Stops the current execution of scheduled tasks, and keeps their schedules.
    StopThisRun(&'a [InstanceId]),
    /// `down`, which cancels a task run.
    Down,
    Upgrade(&'a UpgradeRequest),
}

pub fn plan(
    state: &RunState,
    request: Request<'_>,
    context: &PlanContext,
    now: Now,
) -> Result<PlannedCommand> {
    let mut builder = PlanBuilder::new(state, context, now.wall);
    let targets = match request {
        Request::Down => stop::down(&mut builder, state),
        _ if state.task_run.is_some() => return Err(CommandError::NotAStandingRun),
        Request::Start(request) => start::plan(&mut builder, state, request.into(), context)?,
        Request::Lease(request, task_run) => {
            let args = StartArgs { task_run: Some(task_run), ..request.into() };
            start::plan(&mut builder, state, args, context)?
        }
        Request::Stop(names) => stop::stop(&mut builder, state, names)?,
        Request::StopThisRun(names) => stop::stop_this_run(&mut builder, state, names)?,
        Request::Upgrade(request) => upgrade::plan(&mut builder, state, request, context)?,
    };
    Ok(builder.finish(targets))
}
