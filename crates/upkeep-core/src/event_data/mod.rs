//! The typed content of upkeep's own events. A variant's name is the event's `kind`, and its fields
//! are the event's `data`. Both are stored and documented, so serialized names must not change. An
//! instance is *wanted* from a command's start until its stop. An *incarnation* is one launch of
//! its process. The *standing run* holds a project's services, and *leases* them to (keeps them up
//! for) a *task run*, which is one `upkeep run`. A *surface* is a node's message to a person, and a
//! *side file* holds what is too secret for the journal.

mod details;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

pub use self::details::{
    ConfigOrigin, Exit, ExitDetails, FoundRole, Lease, LogOffsets, Outcome, ProcessName,
    ReplacementStep, RestartDecision, RestartSeries, SelfReport, SpawnInfo, StartFailure,
    StopReason, TaskRunConfig,
};
use crate::nodejs::{WorkerExit, WorkerOrigin, Workers};
use crate::upgrade::{ReleaseInfo, StepStart, UpgradePlan, UpgradeRecord};
use crate::{
    Decision, Definition, Edit, FileId, InstanceId, NodeName, Project, RunId, Surface, SurfaceId,
    Timestamp, is_default,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum EventData {
    PlanApplied {
        project: Project,
        nodes: Vec<Definition>,
        /// The nodes to forget once they have stopped.
        removed: Vec<NodeName>,
        /// The subset of `nodes` whose change starts and stops nothing.
        #[serde(default, skip_serializing_if = "is_default")]
        in_place: BTreeSet<NodeName>,
    },
    /// Stopped ad-hoc services were removed, with their logs.
    NodesPruned {
        nodes: Vec<NodeName>,
    },
    /// These nodes now inherit the environment in another side file.
    EnvironmentsApplied {
        nodes: BTreeMap<NodeName, FileId>,
    },
    /// These instances are now wanted, and get a process if they have none.
    StartRequested {
        nodes: Vec<InstanceId>,
        /// The subset of `nodes` whose running process is to be replaced.
        replace: Vec<InstanceId>,
        /// The environment of the requesting command, if there was one.
        environment: Option<FileId>,
        /// Whether `restart_on_change` or `restart_schedule` asked for this, and no command did.
        #[serde(default, skip_serializing_if = "is_default")]
        automatic: bool,
    },
    StopRequested {
        nodes: Vec<InstanceId>,
        /// Whether the whole project goes down, which also drops its stored environments.
        down: bool,
        /// The `critical` instance whose failure caused the stop.
        #[serde(default, skip_serializing_if = "is_default")]
        critical: Option<InstanceId>,
    },
    /// These instances, whose replacement has just been requested, are replaced one at a time. The
    /// list also has each old process whose failed `before_stop` command is to be tried again.
    RolloutStarted {
        nodes: Vec<InstanceId>,
    },
    /// A rollout began a step for one instance or, with no `step`, has finished with it.
    ReplacementProgress {
        step: Option<ReplacementStep>,
    },
    /// A rollout stopped at a failure. The instances that it had not reached keep running.
    RolloutHalted {
        node: NodeName,
        reason: String,
        /// Whether the failure was that of a `rollout` command, which has no alarm of its own.
        #[serde(default, skip_serializing_if = "is_default")]
        by_hook: bool,
    },
    /// These replicas are not replaced, because their node is back to the settings that they have.
    ReplacementsWithdrawn {
        nodes: Vec<InstanceId>,
    },
    /// An old process that ran beside its replacement is no longer needed.
    StandbyReleased {},
    /// This instance was found running, although a damaged journal omitted it or was out of date.
    InstanceFound {
        #[serde(default, skip_serializing_if = "is_default")]
        role: FoundRole,
    },
    /// The machine is shutting down. Everything stops, but stays wanted.
    HaltRequested {},
    /// Wanted instances may run again after a halt.
    HaltLifted {},
    /// A daemon took over the run.
    DriverAdopted {
        pid: u32,
        /// Identifies the current boot of the machine or container.
        epoch: String,
    },
    /// The previous daemon ended unexpectedly.
    DaemonCrashed {
        pid: u32,
        /// Whether upkeep killed that daemon because it was not responding.
        #[serde(default, skip_serializing_if = "is_default")]
        hung: bool,
    },
    /// The proxy in front of some of the run's services has ended or hung, and is being replaced.
    ProxyCrashed {
        address: SocketAddr,
        /// The proxy's incarnation, in the proxies' run.
        incarnation: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        hung: bool,
    },
    /// This home is a copy of another, so nothing in the run is running or wanted here.
    HomeCopied {
        /// The path of the home that owns the processes.
        original: String,
    },
    /// upkeep cannot check or launch some processes, through no fault of theirs.
    SupervisionImpaired {
        /// The first affected instance, and the cause.
        reason: String,
    },
    SupervisionRestored {},
    /// The machine or container restarted, which ended every process.
    MachineRestarted {
        /// Whether the wanted services start again.
        resume: bool,
    },

    AlertsApplied {
        alerts: Vec<crate::alert::AlertDefinition>,
        file: Option<FileId>,
        /// Whether a task run applied the alerts, so that they last only while it leases services.
        #[serde(default, skip_serializing_if = "is_default")]
        temporary: bool,
    },
    /// A delivery to an alert failed. Recorded once for a series of failures.
    AlertFailing {
        alert: NodeName,
        reason: String,
    },
    AlertRecovered {
        alert: NodeName,
    },
    /// An alert lost events: they were trimmed from the journal before delivery, or rejected.
    AlertSkipped {
        alert: NodeName,
        events: u64,
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
    },
    /// An alert's heartbeat request failed. Recorded once for a series of failures.
    AlertHeartbeatFailing {
        alert: NodeName,
        reason: String,
    },
    AlertHeartbeatRecovered {
        alert: NodeName,
    },
    /// An incident has lasted for another `repeat` interval of one alert.
    IncidentReminder(Box<crate::alert::IncidentReport>),
    IncidentResolved(Box<crate::alert::IncidentReport>),
    /// The hub rejected the tunnel's token, so the tunnel stays down until the next login.
    TunnelRevoked {
        reason: String,
    },
    DaemonUpgradeFailed(UpgradeRecord),

    /// A fleet's monitor cannot use NATS, and so knows nothing of the hosts.
    NatsUnreachable {
        reason: String,
    },
    NatsRecovered {},
    /// A host of a fleet has stopped reporting.
    HostUnreachable {
        host: NodeName,
        last_report_at: Option<Timestamp>,
    },
    HostRecovered {
        host: NodeName,
    },
    /// Many hosts stopped reporting at the same time.
    HostsUnreachable {
        hosts: BTreeSet<NodeName>,
    },
    /// Some of the hosts that stopped together are reporting again.
    HostsRecovered {
        hosts: BTreeSet<NodeName>,
    },
    /// These unreachable hosts are no longer in the fleet.
    HostsRemoved {
        hosts: BTreeSet<NodeName>,
    },
    /// A rollout across a fleet waits, because it has lost a host.
    FleetRolloutPaused {
        project: RunId,
        generation: u64,
        detail: String,
    },
    /// That rollout has continued or ended.
    FleetRolloutUnpaused {
        project: RunId,
    },
    FleetRolloutFailed {
        project: RunId,
        generation: u64,
        detail: String,
    },

    /// A process is about to be launched. If the daemon dies now, its successor looks for it.
    NodeSpawning {
        incarnation: u64,
    },
    /// A secret could not be read for an automatic restart, which uses the last values instead.
    SecretsReused {
        incarnation: u64,
        reason: String,
    },
    /// A service's process exists.
    ServiceSpawned(SpawnInfo),
    /// A task's process exists.
    NodeStarted(SpawnInfo),
    /// No process was launched, because a foreign process already answers on the control socket.
    NodeAdopted {
        incarnation: u64,
    },
    /// A live incarnation has a new keeper or a new main process.
    NodeTracked(SpawnInfo),
    /// A service passed its ready probe.
    ServiceStarted {
        incarnation: u64,
        pid: Option<u32>,
        #[serde(default, skip_serializing_if = "is_default")]
        instance: Option<SelfReport>,
    },
    /// The command of a service that `daemonizes` has succeeded. If it has left processes
    /// behind, this is recorded again once they are gone.
    ServiceDaemonized {
        incarnation: u64,
        has_processes: bool,
    },
    /// A service that was crash-looping has stayed up long enough to count as stable.
    ServiceStable {
        incarnation: u64,
    },
    /// A running service stopped responding.
    ServiceUnresponsive {
        incarnation: u64,
        misses: u32,
        probe: String,
    },
    ServiceRecovered {
        incarnation: u64,
    },
    /// A service's process tree exceeds `max_memory`, so the service is about to be restarted.
    ServiceOverMemory {
        incarnation: u64,
        bytes: u64,
        limit: u64,
    },
    /// A worker of a Node.js cluster ended by itself with a signal or a code that is no success.
    WorkerCrashed(WorkerExit),
    /// A worker exited by itself with a code that is a success.
    WorkerExited(WorkerExit),
    /// A worker has used up its restarts, so the cluster goes on without it.
    WorkerGaveUp {
        #[serde(flatten)]
        origin: WorkerOrigin,
        #[serde(flatten)]
        exit: Exit,
    },
    /// A worker exceeds `max_memory`, and serves until its replacement is ready.
    WorkerOverMemory {
        #[serde(flatten)]
        origin: WorkerOrigin,
        bytes: u64,
        limit: u64,
    },
    /// A cluster has begun, or the number of its workers that are down has changed.
    WorkersChanged {
        incarnation: u64,
        #[serde(flatten)]
        workers: Workers,
    },
    /// Watched files changed, so the service is about to be restarted.
    FilesChanged {
        path: String,
        count: usize,
    },
    /// A time of its `restart_schedule` has come, so the service is about to be restarted.
    RestartDue {},
    /// Some files in `restart_on_change` cannot be watched.
    FilesUnwatched {
        reason: String,
    },
    /// upkeep holds a service's socket, and will start the service on the first connection.
    ServiceListening {},
    /// A connection arrived on that held socket.
    ServiceDemanded {},
    /// A process is about to be asked to stop.
    NodeStopping {
        incarnation: u64,
        reason: StopReason,
    },
    /// A stopping service asked for more time.
    NodeDraining {
        incarnation: u64,
        open_work: Option<u64>,
    },
    /// Some processes survived a stop, or may have.
    StopFailed {
        incarnation: u64,
        survivors: Vec<ProcessName>,
        /// How the stop command failed, for a service whose processes upkeep cannot see.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    /// Processes that outlived the main process have been stopped.
    LeftoversEnded {
        incarnation: u64,
        count: u32,
        processes: Vec<ProcessName>,
    },
    /// Output could not be written to the log.
    OutputDropped {
        /// The bytes lost since the previous such event.
        bytes: u64,
    },

    /// A service never became ready, and all of its processes are gone.
    ServiceStartFailed {
        #[serde(flatten)]
        failure: StartFailure,
        #[serde(flatten)]
        end: ExitDetails,
    },
    /// A service ended by itself with a signal, an unknown status or a code that is no success.
    ServiceCrashed(ExitDetails),
    /// A service exited by itself with a code that is a success, as `success_codes` defines it.
    ServiceExited(ExitDetails),
    /// A service stopped on request, and its whole process tree is gone.
    ServiceStopped(ExitDetails),
    /// A service reached `max_restarts`.
    ServiceGaveUp {
        restarts: u32,
    },
    /// An attempt at a task failed, and the task will be retried.
    NodeRetrying {
        #[serde(default, skip_serializing_if = "is_default")]
        message: Option<String>,
        #[serde(flatten)]
        end: ExitDetails,
    },
    /// A task or gate reached its final outcome. `incarnation` is 0 if no process ran.
    NodeSettled {
        outcome: Outcome,
        #[serde(default, skip_serializing_if = "is_default")]
        message: Option<String>,
        #[serde(flatten)]
        end: ExitDetails,
    },

    RunCreated(Box<TaskRunConfig>),
    /// A finished task run is about to be edited, and gets new side files.
    RunReopened {
        #[serde(rename = "recipes")]
        spec_file: FileId,
        environment: FileId,
    },
    /// A batch of edits was applied, and changed the task graph.
    EditCommitted {
        commands: Vec<Edit<Definition>>,
    },
    /// A batch of edits was applied, and left the task graph unchanged.
    CommandAccepted {
        commands: Vec<Edit<Definition>>,
    },
    /// A batch of edits was rejected as a whole.
    EditRejected {
        reason: String,
    },
    /// A task run starts nothing more, and stops once its running tasks have ended.
    CompletionRequested {
        reason: String,
    },
    /// A task run starts nothing more, and stops its running tasks.
    CancellationRequested {},
    /// Every node of a task run has a final outcome. An edit can still resume the run.
    RunFinished {
        outcome: Outcome,
    },
    /// A task run has ended, and accepts no more edits.
    RunStopped {
        /// `cancelled` or `completed`.
        reason: String,
    },
    /// In a task run: the services that it leases from the standing run changed state or port.
    #[serde(rename = "loans-changed")]
    #[strum(serialize = "loans-changed")]
    LeasesChanged {
        #[serde(rename = "loans")]
        leases: BTreeMap<NodeName, Lease>,
        ports: BTreeMap<NodeName, u16>,
        #[serde(default, skip_serializing_if = "is_default")]
        urls: BTreeMap<NodeName, String>,
    },
    /// In a task run: a service that it leases, or that such a service needs, has crashed.
    LeasedServiceCrashed {
        service: InstanceId,
        #[serde(flatten)]
        exit: Exit,
    },
    /// In the standing run: a task run leases these instances. An instance that was not already
    /// wanted runs only while it is leased.
    #[serde(rename = "services-lent")]
    #[strum(serialize = "services-lent")]
    ServicesLeased {
        to: RunId,
        /// The leased instances, and everything that they need.
        nodes: Vec<InstanceId>,
    },
    /// A command started instances that were running only for a task run, so they now outlive it.
    ServicesKept {
        nodes: Vec<InstanceId>,
    },
    /// A task run no longer leases any instance.
    ServicesReturned {
        by: RunId,
    },

    /// Clients may now use these MCP servers.
    ServersOffered {
        nodes: Vec<InstanceId>,
        environment: FileId,
    },
    /// A client requested a process of an MCP server, replacing any that the instance has.
    ChildRequested {
        /// The environment to inherit. `None` means the one that the server was offered with.
        environment: Option<FileId>,
    },
    /// The client released an MCP server's process, or disconnected.
    ChildDismissed {},
    /// These tasks now run on their `schedule`.
    SchedulesArmed {
        nodes: Vec<InstanceId>,
        environment: FileId,
    },
    ScheduleSet {
        next: Timestamp,
        #[serde(default)]
        timezone: Option<String>,
    },
    /// A task's scheduled time has come.
    ScheduleFired {
        /// The scheduled time. If it is long past, the times since then were missed.
        due: Timestamp,
        next: Timestamp,
        nodes: Vec<InstanceId>,
    },
    /// A task's scheduled time came while its previous run was still in progress.
    ScheduleSkipped {
        due: Timestamp,
        next: Timestamp,
        /// The number of consecutive skipped times, including this one.
        #[serde(default)]
        count: u32,
        #[serde(default)]
        reason: Option<String>,
    },
    /// The current run of a scheduled task is being stopped. Its schedule continues.
    ScheduledRunStopped {
        nodes: Vec<InstanceId>,
    },
    /// A task is waiting because another run is executing the same scheduled task.
    NodeWaiting {
        run: RunId,
    },
    /// A command sent a signal to an instance's program.
    SignalSent {
        name: String,
    },

    /// Releases were added, changed or removed, or one was found at another version.
    ReleasesApplied {
        releases: Vec<ReleaseInfo>,
    },
    UpgradeRequested {
        #[serde(flatten)]
        plan: Box<UpgradePlan>,
        #[serde(flatten)]
        record: UpgradeRecord,
    },
    UpgradeProgress(Box<StepStart>),
    /// A command asked an upgrade to end, and to go back if it has swapped.
    UpgradeCancelled {
        release: NodeName,
    },
    /// An upgrade ended with the new version healthy.
    UpgradeSucceeded {
        release: NodeName,
        #[serde(flatten)]
        record: UpgradeRecord,
    },
    /// An upgrade ended in any other way.
    UpgradeFailed {
        release: NodeName,
        #[serde(flatten)]
        record: UpgradeRecord,
        /// The surface that is raised next, if a person must step in.
        #[serde(default, skip_serializing_if = "is_default")]
        surface: Option<SurfaceId>,
    },
    /// A release keeps its restored settings, with the values that its env files hold now.
    EnvFilesReread {
        release: NodeName,
        nodes: Vec<Definition>,
        unapplied_config: Vec<Definition>,
    },
    /// The config of a release has changed since its settings were restored, and so applies again.
    ReleaseConfigChanged {
        release: NodeName,
    },
    /// The services of a release that needed attention are healthy again.
    ReleaseRecovered {
        release: NodeName,
    },
    /// A message was queued for whoever supervises the run.
    SurfaceQueued(Surface),
    /// `upkeep next` returned a surface.
    SurfaceRead(Surface),
    /// A gate or a blocking surface is waiting for a person.
    DecisionPending(Decision),
    /// That gate or surface is no longer waiting.
    DecisionCleared {
        gate: Option<NodeName>,
        surface: Option<SurfaceId>,
        /// The reply, or the note given to `upkeep attest`.
        answer: Option<String>,
        withdrawn: bool,
    },
}

impl EventData {
    /// Whether the event is an alarm when it occurs in a standing run.
    pub fn is_alarm(&self) -> bool {
        matches!(
            self,
            Self::ServiceStartFailed { .. }
                | Self::ServiceCrashed(_)
                | Self::ServiceExited(ExitDetails { completed: false, .. })
                | Self::ServiceUnresponsive { .. }
                | Self::ServiceGaveUp { .. }
                | Self::WorkerCrashed(_)
                | Self::WorkerExited(_)
                | Self::WorkerGaveUp { .. }
                | Self::UpgradeFailed { .. }
                | Self::DaemonUpgradeFailed(_)
                | Self::TunnelRevoked { .. }
                | Self::NatsUnreachable { .. }
                | Self::HostUnreachable { .. }
                | Self::HostsUnreachable { .. }
                | Self::FleetRolloutPaused { .. }
                | Self::FleetRolloutFailed { .. }
                | Self::ServiceOverMemory { .. }
                | Self::FilesUnwatched { .. }
                | Self::SecretsReused { .. }
                | Self::StopFailed { .. }
                | Self::RolloutHalted { by_hook: true, .. }
                | Self::DaemonCrashed { .. }
                | Self::ProxyCrashed { .. }
                | Self::ScheduleSkipped { count: 1, .. }
                | Self::SupervisionImpaired { .. }
                | Self::NodeSettled { outcome: Outcome::Failed, .. }
        )
    }

    pub fn exit_details(&self) -> Option<(Outcome, &ExitDetails)> {
        match self {
            Self::ServiceStartFailed { end, .. } => Some((Outcome::Failed, end)),
            Self::ServiceCrashed(end) => Some((Outcome::Crashed, end)),
            Self::ServiceExited(end) => Some((Outcome::Exited, end)),
            Self::ServiceStopped(end) => Some((Outcome::Stopped, end)),
            Self::NodeRetrying { end, .. } => Some((Outcome::Crashed, end)),
            Self::NodeSettled { outcome, end, .. } => Some((*outcome, end)),
            _ => None,
        }
    }
}
