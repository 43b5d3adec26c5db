//! Working out what a command will do, before any of it is done.
//!
//! [`plan`] is one function from a run's state and a request to the events that the command records,
//! the side files that those name, and the list of changes that users are shown. The list is read
//! off a copy of the state into which the events have been folded, so the two cannot disagree.
//! The daemon gives the result to [`Run::apply`]. `--dry-run` and `status` only show it.
//!
//! - `definitions` chooses which nodes take their settings from the config.
//! - `diff` and `variables` find what differs, and whether that takes a restart.
//! - `environment` chooses what each node inherits.
//! - `intent` chooses which instances start, and `needs` finds what has to start along with them.
//! - `start`, `stop` and `upgrade` put these together for each command, in a `draft`.
//! - `checks` refuses a start, and `changes` lists what one does.

mod builder;
mod changes;
mod checks;
mod definitions;
mod diff;
mod environment;
mod intent;
mod ports;
mod start;
mod stop;
mod upgrade;
mod upgrade_tasks;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use upkeep_core::{
    EventData, FileId, InstanceId, NodeName, RunId, RunState, SideFile, SideFileCache,
    StartRequest,
    upgrade::{ReleaseFolder, UpgradeRequest},
};

use self::builder::PlanBuilder;
pub(crate) use self::stop::down_fact;
pub use self::{
    environment::{exec_environment, stored_variables, task_run_environment},
    ports::assign as assign_ports,
    start::differences,
};
use crate::{CommandError, Now, Run, Targets, lifecycle::Lifecycle};

/// A command that changes which nodes run.
#[derive(Debug, Clone, Copy)]
pub enum Request<'a> {
    /// `up`, `start` or `restart`.
    Start(&'a StartRequest),
    /// The same on behalf of a task run. What it starts runs only as long as a task run needs it.
    Lease(&'a StartRequest, &'a RunId),
    /// `stop`.
    Stop(&'a [InstanceId]),
    /// `stop --this-run`.
    StopThisRun(&'a [InstanceId]),
    /// `down`, which cancels a task run.
    Down,
    /// `upgrade` or `rollback`.
    Upgrade(&'a UpgradeRequest),
}

/// What planning must know beyond the journal. A stop needs none of it.
#[derive(Debug, Clone)]
pub struct PlanContext {
    /// The side files that the state names.
    pub files: SideFileCache,
    /// The number that the next side file gets.
    pub next_file: FileId,
    /// What is in the folder of each release of the config.
    pub releases: BTreeMap<NodeName, ReleaseFolder>,
    /// The nodes of an ad-hoc start that have a folder already, with the logs of earlier processes.
    pub with_logs: BTreeSet<NodeName>,
    /// The ports that other runs have been given.
    pub other_ports: BTreeSet<u16>,
    /// Whether nothing listens on a port.
    pub is_port_free: fn(u16) -> bool,
    /// Where the search for a free port starts.
    pub seed: u64,
    /// upkeep's own binary, which fetches releases.
    pub program: PathBuf,
}

impl Default for PlanContext {
    fn default() -> Self {
        Self {
            files: SideFileCache::default(),
            next_file: FileId(1),
            releases: BTreeMap::new(),
            with_logs: BTreeSet::new(),
            other_ports: BTreeSet::new(),
            is_port_free: |_| true,
            seed: 0,
            program: PathBuf::new(),
        }
    }
}

/// A command that is ready to be carried out.
#[derive(Debug, Clone)]
pub struct PlannedCommand {
    /// The side files to store first, numbered from [`Context::next_file`].
    pub files: Vec<(FileId, SideFile)>,
    /// What it does, and whom it waits for.
    pub targets: Targets,
    facts: Vec<(Option<InstanceId>, EventData)>,
}

/// Works out what a command would do to a run in this state.
pub fn plan(
    state: &RunState,
    request: Request<'_>,
    context: &PlanContext,
    now: Now,
) -> Result<PlannedCommand, CommandError> {
    let mut draft = PlanBuilder::new(state, context, now.wall);
    let targets = match request {
        Request::Down => stop::down(&mut draft, state),
        _ if state.task_run.is_some() => return Err(CommandError::NotAStandingRun),
        Request::Start(request) => start::plan(&mut draft, state, &request.into(), context)?,
        Request::Lease(request, borrower) => {
            let start = start::StartArgs { borrower: Some(borrower), ..request.into() };
            start::plan(&mut draft, state, &start, context)?
        }
        Request::Stop(names) => stop::stop(&mut draft, state, names)?,
        Request::StopThisRun(names) => stop::stop_this_run(&mut draft, state, names)?,
        Request::Upgrade(request) => upgrade::plan(&mut draft, state, request, context)?,
    };
    Ok(draft.finish(targets))
}

impl Run {
    /// Records a command that was planned in the present state. Its side files must be stored.
    pub fn apply(&mut self, now: Now, planned: PlannedCommand) -> Targets {
        // A client finds its command by the token, which goes on the event that completes it.
        let mut token = self.ledger.token.take();
        let (count, mut reconfigured) = (planned.facts.len(), Vec::new());
        for (number, (about, fact)) in (1..).zip(planned.facts) {
            if let EventData::PlanApplied { in_place, .. } = &fact {
                reconfigured.extend(in_place.iter().cloned());
            }
            self.ledger.token = token.take_if(|_| number == count);
            self.ledger.record(now, about.as_ref(), fact);
        }
        let nodes = reconfigured.iter().filter_map(|name| self.state().nodes.get(name));
        let instances = Vec::from_iter(nodes.flat_map(|node| node.instances.keys()).cloned());
        instances.iter().for_each(|id| self.drive(now, id, Lifecycle::reconfigure));
        self.conclude(now, planned.targets)
    }

    /// Plans and applies a command that stores no side file.
    pub(crate) fn plan_and_apply(
        &mut self,
        now: Now,
        request: Request<'_>,
    ) -> Result<Targets, CommandError> {
        let planned = plan(self.state(), request, &PlanContext::default(), now)?;
        Ok(self.apply(now, planned))
    }
}
