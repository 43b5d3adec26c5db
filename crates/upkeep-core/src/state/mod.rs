//! The state of a run, which only [`RunState::apply`] changes, one event at a time. `fold`
//! dispatches each event to `transitions` or to a module named after a feature. Snapshots store
//! these types as a cache of the journal. An instance is "wanted" from a command's start until its
//! stop. Side files hold what is too secret for the journal: environments, and specs (commands).

mod ad_hoc;
mod addresses;
mod exit_outcome;
mod fold;
mod graph;
mod inbox;
mod incarnation;
mod instance;
mod instance_events;
mod isolation;
mod leases;
mod need_condition;
mod project_outcome;
mod releases;
mod rollout;
mod schedules;
mod task_edits;
mod task_run;
mod transitions;
mod upgrade_settings;
mod upgrade_steps;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::ad_hoc::StoppedService;
pub use self::graph::DependencyGraph;
pub use self::inbox::{BlockingSurface, Inbox};
pub use self::incarnation::{Daemonized, Draining, ExitRecord, Incarnation, ServiceCondition};
pub use self::instance::{DormantState, ForcedOutcome, Instance, NextAction, ScheduleState};
pub use self::need_condition::NeedCondition;
pub use self::project_outcome::ProjectOutcome;
pub use self::releases::{ReleaseState, UnresolvedFailure, UpgradeState};
pub use self::rollout::Standby;
pub use self::task_run::{ClosingReason, Crashes, TaskRun};
use crate::{
    Definition, FileId, InstanceId, Kind, NodeName, Progress, Project, RunId, UnknownNode,
    is_default,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunState {
    pub seq: u64,
    /// The number of the last incarnation, which is one launch of a process.
    pub incarnations: u64,
    /// Identifies the boot of the machine in which a daemon last took over the run.
    pub epoch: Option<String>,
    /// Whether everything is stopped for a shutdown.
    #[serde(rename = "halted")]
    pub halted_for_shutdown: bool,
    /// The `critical` instance whose failure took the project down. Cleared by the next start.
    #[serde(rename = "felled_by")]
    pub stopped_by: Option<InstanceId>,
    /// Why upkeep cannot check or launch some processes, while that lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub impaired: Option<String>,
    /// The incarnation of the last proxy whose crash was recorded here, for each address.
    #[serde(skip_serializing_if = "is_default")]
    pub crashed_proxies: BTreeMap<SocketAddr, u64>,
    pub project: Option<Project>,
    #[serde(skip_serializing_if = "is_default")]
    pub alerts: crate::alert::Subscriptions,
    /// What a fleet's monitor has reported, if the monitor is one of this run's services.
    #[serde(skip_serializing_if = "is_default")]
    pub fleet: crate::alert::FleetAlarms,
    pub nodes: BTreeMap<NodeName, NodeState>,
    /// The stopped ad-hoc services (those given on the command line) that may be pruned.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped_services: BTreeMap<NodeName, StoppedService>,
    /// Whether the run has only ever had prunable ad-hoc services.
    #[serde(skip_serializing_if = "is_default")]
    pub is_ad_hoc_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub releases: BTreeMap<NodeName, ReleaseState>,
    /// `None` for the standing run, which holds a project's services and has no end.
    #[serde(skip_serializing_if = "is_default")]
    pub task_run: Option<TaskRun>,
    /// The instances that this run keeps up for (leases to) each task run.
    #[serde(rename = "borrowers", skip_serializing_if = "is_default")]
    pub granted_leases: BTreeMap<RunId, BTreeSet<InstanceId>>,
    #[serde(skip_serializing_if = "is_default")]
    pub inbox: Inbox,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    /// What the node's next process is started from.
    pub definition: Definition,
    /// The side file with the environment that the node inherits.
    pub environment: Option<FileId>,
    /// Whether the node has been ready or done since the project came up. Until then, each command
    /// replaces its stored environment, so a user can fix a wrong `PATH` by trying again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// Includes removed instances that still have a process.
    pub instances: BTreeMap<InstanceId, Instance>,
}

impl NodeState {
    pub fn declared_instances(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> {
        self.instances.iter().filter(|(_, instance)| !instance.removed)
    }

    /// False for a node that has been removed, and only waits for its processes to exit.
    pub fn is_declared(&self) -> bool {
        self.declared_instances().next().is_some()
    }

    /// Whether no command has started the node since its project was last taken down. A start
    /// stores the node's environment. `down`, or the end of the node's last lease, drops it.
    pub fn is_down(&self) -> bool {
        self.environment.is_none()
    }

    pub fn is_task_or_gate(&self) -> bool {
        self.definition.kind.is_task_or_gate()
    }

    /// Whether the node is a service that its `restart_schedule` will start again.
    pub fn awaits_scheduled_restart(&self) -> bool {
        self.definition.policy.restart_schedule.is_some()
            && self.declared_instances().any(|(_, instance)| instance.wanted)
    }

    pub fn is_in_use(&self) -> bool {
        self.instances.values().any(Instance::is_in_use)
    }

    /// Whether every instance is available or done, and a rollout is not about to replace them all.
    pub fn satisfies_dependents(&self) -> bool {
        let all = || self.declared_instances().map(|(_, instance)| instance);
        all().all(|each| each.is_available() || each.is_done() || each.has_completed())
            && !(self.is_declared() && all().all(Instance::awaits_turn))
    }
}

impl RunState {
    pub fn declared_node(&self, name: &NodeName) -> Option<&NodeState> {
        self.nodes.get(name).filter(|node| node.is_declared())
    }

    pub fn instance(&self, id: &InstanceId) -> Option<&Instance> {
        self.nodes.get(id.node())?.instances.get(id)
    }

    pub fn current(&self, id: &InstanceId) -> Option<&Incarnation> {
        self.instance(id)?.current.as_ref()
    }

    pub fn last_exit(&self, id: &InstanceId) -> Option<&ExitRecord> {
        self.instance(id)?.last.as_ref()
    }

    pub fn is_mcp_server(&self, id: &InstanceId) -> bool {
        self.nodes.get(id.node()).is_some_and(|node| node.definition.kind == Kind::Mcp)
    }

    /// Whether an MCP server may start with no call, for clients that subscribe to its updates. It
    /// may after `restart` or a changed config, but must not undo `stop`, `down` or a shutdown.
    pub fn may_resume_mcp_server(&self, id: &InstanceId) -> bool {
        let is_offered = self.nodes.get(id.node()).is_some_and(|node| !node.is_down());
        let is_stopped = self.instance(id).is_some_and(|instance| instance.is_server_stopped);
        is_offered && !is_stopped && !self.halted_for_shutdown
    }

    pub fn instances(&self) -> impl Iterator<Item = (&InstanceId, &Instance)> {
        self.nodes.values().flat_map(|node| &node.instances)
    }

    pub fn ids_where(&self, predicate: impl Fn(&Instance) -> bool) -> Vec<InstanceId> {
        let found = self.instances().filter(|(_, instance)| predicate(instance));
        found.map(|(id, _)| id.clone()).collect()
    }

    pub fn unknown_node(&self, name: &InstanceId) -> UnknownNode {
        UnknownNode::new(name, self.ids_where(|_| true))
    }

    /// The instances that `name` refers to: one replica, or all replicas of a node.
    pub fn select<'a>(&'a self, name: &'a InstanceId) -> impl Iterator<Item = &'a InstanceId> {
        let instances =
            self.nodes.get(name.node()).into_iter().flat_map(|node| node.instances.keys());
        instances.filter(|id| name.selects(id))
    }

    pub fn resolve(&self, names: &[InstanceId]) -> Result<Vec<InstanceId>, UnknownNode> {
        if let Some(name) = names.iter().find(|name| self.select(name).next().is_none()) {
            return Err(self.unknown_node(name));
        }
        let selected: BTreeSet<_> = names.iter().flat_map(|name| self.select(name)).collect();
        Ok(selected.into_iter().cloned().collect())
    }

    /// The definition of an instance's running process or, if it has none, of its next process.
    pub fn definition(&self, id: &InstanceId) -> Option<&Definition> {
        let node = self.nodes.get(id.node())?;
        let current = node.instances.get(id)?.current.as_ref();
        let outdated = current.and_then(|current| current.outdated.as_deref());
        Some(outdated.unwrap_or(&node.definition))
    }

    /// Whether the instance has a process that is no longer wanted.
    pub fn should_stop(&self, instance: &Instance) -> bool {
        instance.current.as_ref().is_some_and(|current| {
            // A standby is a replica's old process, which a rollout keeps up beside the new.
            let is_unneeded = !instance.wanted && instance.standby.is_none();
            let is_replaced = instance.next == NextAction::Start;
            self.halted_for_shutdown || is_unneeded || is_replaced || current.is_cancelled
        })
    }

    /// Whether anything is running, will run without another command, or waits for an answer.
    pub fn is_active(&self) -> bool {
        match self.progress() {
            _ if self.halted_for_shutdown => {
                self.instances().any(|(_, instance)| instance.current.is_some())
            }
            Some(progress) => progress == Progress::Running,
            None => {
                self.inbox.awaits_decision()
                    || self.upgrades().next().is_some()
                    || self.nodes.values().any(NodeState::awaits_scheduled_restart)
                    || self.instances().any(|(_, instance)| {
                        instance.is_running_or_pending() || instance.schedule.is_some()
                    })
            }
        }
    }

    /// The files that a command merged over the project's config. A task run always keeps its
    /// own. The project's are forgotten once all of the config's nodes are down.
    pub fn overrides(&self) -> &[PathBuf] {
        let is_up = |node: &NodeState| !node.is_down() && !node.definition.ad_hoc;
        let are_kept = self.task_run.is_some() || self.nodes.values().any(is_up);
        self.project.as_ref().filter(|_| are_kept).map_or(&[], |project| &project.overrides)
    }

    /// Whether nothing in the run is wanted, leased or in progress.
    pub fn is_down(&self) -> bool {
        let is_in_use = || self.is_active() || self.nodes.values().any(NodeState::is_in_use);
        match &self.task_run {
            Some(run) => run.ended.is_some(),
            None => self.granted_leases.is_empty() && !is_in_use(),
        }
    }

    /// Whether the instance has left the plan and ended, or is a stopped ad-hoc service. The
    /// instances of a task run are its record, and are never prunable on their own.
    pub fn is_prunable(&self, id: &InstanceId) -> bool {
        let is_over = |node: &NodeState| node.definition.ad_hoc && !node.is_in_use();
        // A replica alternates between `web` and `web@b`, and both hold its logs.
        let is_gone = self.instance(id).is_none() && self.instance(&id.counterpart()).is_none();
        self.task_run.is_none() && (is_gone || self.nodes.get(id.node()).is_some_and(is_over))
    }

    /// Instances that run only for a lease do not count.
    pub fn has_wanted_nodes(&self) -> bool {
        self.instances().any(|(_, instance)| instance.wanted && !instance.is_leased)
    }

    pub fn files(&self) -> BTreeSet<FileId> {
        self.spec_files().chain(self.environment_files()).chain(self.alerts.files()).collect()
    }

    /// The side files in use that hold specs. Like `environment_files`, may yield duplicates. An
    /// instance has `kept` settings while a rollout has yet to bring it the node's new settings.
    pub fn spec_files(&self) -> impl Iterator<Item = FileId> {
        let live = self.instances().filter_map(|(_, instance)| instance.current.as_ref());
        let kept = self.instances().filter_map(|(_, instance)| instance.kept.as_deref());
        (self.nodes.values().map(|node| &node.definition))
            .chain(live.filter_map(|current| current.outdated.as_deref()))
            .chain(kept.map(|kept| &kept.definition))
            .chain(self.releases.values().flat_map(ReleaseState::definitions))
            .map(|definition| definition.spec)
            .chain(self.task_run.iter().map(|run| run.spec_file))
            .filter(|file| !self.is_file_deleted(*file))
    }

    pub fn environment_files(&self) -> impl Iterator<Item = FileId> {
        let of_instances = self.instances().flat_map(|(_, instance)| {
            let running = instance.current.as_ref().and_then(|current| current.environment);
            let kept = instance.kept.as_ref().and_then(|kept| kept.environment);
            [instance.environment, running, kept]
        });
        (self.nodes.values().map(|node| node.environment))
            .chain(of_instances)
            .flatten()
            .chain(self.task_run.iter().map(|run| run.environment))
            .chain(self.upgrades().flat_map(UpgradeState::environment_files))
            .filter(|file| !self.is_file_deleted(*file))
    }
}
