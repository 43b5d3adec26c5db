//! What upkeep's own events say. A variant's name is the event's `kind`, and its fields are the
//! event's `data`, so both are a stored format and a public one.

mod details;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::details::{
    Exit, ExitDetails, LogOffsets, Outcome, ProcessName, RestartDecision, SelfReport, SpawnInfo,
    StartFailure, StopReason,
};
use crate::{
    Decision, Definition, Edit, FileId, InstanceId, Lease, NodeName, Project, RunId, Surface,
    SurfaceId, TaskRunConfig, Timestamp, is_default,
    upgrade::{ReleaseInfo, StepStart, UpgradePlan, UpgradeRecord},
};

/// Something that was asked for, decided or seen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventData {
    /// Nodes were added, changed or removed.
    PlanApplied {
        /// The project as it is now.
        project: Project,
        /// The nodes that are new or different.
        nodes: Vec<Definition>,
        /// The nodes that go once they have stopped.
        removed: Vec<NodeName>,
        /// Those of `nodes` that take their new definition with nothing started or stopped.
        #[serde(default, skip_serializing_if = "is_default")]
        in_place: BTreeSet<NodeName>,
    },
    /// Stopped ad-hoc services were removed, with their logs.
    NodesPruned {
        /// The services.
        nodes: Vec<NodeName>,
    },
    /// These nodes inherit another environment from now on.
    EnvironmentsApplied {
        /// The side file of each.
        nodes: BTreeMap<NodeName, FileId>,
    },
    /// These instances are wanted from now on, and get a process if they have none.
    StartRequested {
        /// The instances.
        nodes: Vec<InstanceId>,
        /// Those of them whose running process is to be replaced.
        replace: Vec<InstanceId>,
        /// The environment of the command that asked, if a command did.
        environment: Option<FileId>,
    },
    /// These instances are no longer wanted.
    StopRequested {
        /// The instances.
        nodes: Vec<InstanceId>,
        /// Whether the whole project goes down, and forgets its inherited environments.
        down: bool,
        /// The critical instance whose failure is the cause, if nobody asked.
        #[serde(default, skip_serializing_if = "is_default")]
        critical: Option<InstanceId>,
    },
    /// The machine is shutting down: everything stops, and stays wanted.
    HaltRequested {},
    /// What is wanted may run again.
    HaltLifted {},
    /// A daemon took charge of the run.
    DriverAdopted {
        /// The daemon's process.
        pid: u32,
        /// Names this boot of the machine or container.
        epoch: String,
    },
    /// The previous daemon ended without being asked to.
    DaemonCrashed {
        /// The process that it was.
        pid: u32,
        /// Whether upkeep killed it because it had stopped answering.
        #[serde(default, skip_serializing_if = "is_default")]
        hung: bool,
    },
    /// The home is a copy, so nothing of the run is running or wanted in it.
    HomeCopied {
        /// The path of the home that has its processes.
        original: String,
    },
    /// upkeep cannot check or launch some of the run's processes, for a cause that is not theirs.
    SupervisionImpaired {
        /// The first instance that it concerns, and the cause.
        reason: String,
    },
    /// upkeep can check all of the run's processes again.
    SupervisionRestored {},
    /// Every process of the run went with a restart of the machine or container.
    MachineRestarted {
        /// Whether what was wanted is started again.
        resume: bool,
    },

    /// Alerts were added, changed or removed.
    AlertsApplied {
        /// All that the run has now.
        alerts: Vec<crate::alert::AlertDefinition>,
        /// The side file that says where their events go.
        file: Option<FileId>,
        /// Whether a task run applied them, so that they last only while it borrows services.
        #[serde(default, skip_serializing_if = "is_default")]
        temporary: bool,
    },
    /// An alert did not take an event. This is said once, however often it is tried.
    AlertFailing {
        /// Its name.
        alert: NodeName,
        /// Why the first try failed.
        reason: String,
    },
    /// A failing alert has taken an event.
    AlertRecovered {
        /// Its name.
        alert: NodeName,
    },
    /// Events that an alert was owed left the journal before it took them, or it rejected one.
    AlertSkipped {
        /// Its name.
        alert: NodeName,
        /// How many.
        events: u64,
        /// How its server rejected the event, if it did.
        #[serde(default, skip_serializing_if = "is_default")]
        reason: Option<String>,
    },
    /// An alert's `heartbeat` was not taken. This is said once, however often it is tried.
    AlertHeartbeatFailing {
        /// Its name.
        alert: NodeName,
        /// Why the first try failed.
        reason: String,
    },
    /// It is taken again.
    AlertHeartbeatRecovered {
        /// Its name.
        alert: NodeName,
    },
    /// An incident has lasted for another `repeat` of one alert.
    IncidentReminder(Box<crate::alert::IncidentReport>),
    /// It is over.
    IncidentResolved(Box<crate::alert::IncidentReport>),
    /// The hub has refused the tunnel's token, so the tunnel stays down until the next login.
    TunnelRevoked {
        /// How the hub said so.
        reason: String,
    },
    /// An upgrade of upkeep itself has ended in anything but success.
    DaemonUpgradeFailed(UpgradeRecord),

    /// A process is about to be launched. If the daemon dies now, the next one knows to look.
    NodeSpawning {
        /// Its number, unique in the run.
        incarnation: u64,
    },
    /// A service's process exists.
    ServiceSpawned(SpawnInfo),
    /// A task's process exists.
    NodeStarted(SpawnInfo),
    /// No process was launched, since one that upkeep did not start answers on the control socket.
    NodeAdopted {
        /// The number that it goes by.
        incarnation: u64,
    },
    /// The keeper or the main process of a live incarnation is another than before.
    NodeTracked(SpawnInfo),
    /// A service passed its ready probe.
    ServiceStarted {
        /// Which process did.
        incarnation: u64,
        /// Its main process, unless it was adopted.
        pid: Option<u32>,
        /// What it says of itself on its control socket.
        #[serde(default, skip_serializing_if = "is_default")]
        instance: Option<SelfReport>,
    },
    /// A service that kept crashing has stayed up for long enough to be trusted again.
    ServiceStable {
        /// Which process has.
        incarnation: u64,
    },
    /// A live service stopped answering.
    ServiceUnresponsive {
        /// Which process did.
        incarnation: u64,
        /// How many checks in a row it missed.
        misses: u32,
        /// How the last one failed.
        probe: String,
    },
    /// A silent service answers again.
    ServiceRecovered {
        /// Which process does.
        incarnation: u64,
    },
    /// A service's tree takes more memory than it may, and is about to be replaced.
    ServiceOverMemory {
        /// Which process's does.
        incarnation: u64,
        /// How much it takes.
        bytes: u64,
        /// Its `max_memory`.
        limit: u64,
    },
    /// Files that a service watches have changed, so it is about to be restarted.
    FilesChanged {
        /// The first of them.
        path: String,
        /// How many have.
        count: usize,
    },
    /// Some of the files that a service should watch are not watched.
    FilesUnwatched {
        /// Why not.
        reason: String,
    },
    /// upkeep holds a service's socket, and starts it once there is a connection.
    ServiceListening {},
    /// There is one.
    ServiceDemanded {},
    /// A process is about to be asked to end.
    NodeStopping {
        /// Which process.
        incarnation: u64,
        /// Why.
        reason: StopReason,
    },
    /// A stopping service asked for more time.
    NodeDraining {
        /// Which process did.
        incarnation: u64,
        /// How much work it says that it has left.
        open_work: Option<u64>,
    },
    /// Something that should have ended is still there.
    StopFailed {
        /// Whose tree it is in.
        incarnation: u64,
        /// Some of the processes, where they are known.
        survivors: Vec<ProcessName>,
    },
    /// Processes that outlived the main one are gone.
    LeftoversEnded {
        /// Whose they were.
        incarnation: u64,
        /// How many there were.
        count: u32,
        /// Some of them.
        processes: Vec<ProcessName>,
    },
    /// Output could not be written to the log.
    OutputDropped {
        /// How much more was lost.
        bytes: u64,
    },

    /// A service never became ready, and nothing of it is left.
    ServiceStartFailed {
        /// Why.
        #[serde(flatten)]
        failure: StartFailure,
        /// How it ended.
        #[serde(flatten)]
        end: ExitDetails,
    },
    /// A service ended unasked, by a signal, a code other than 0, or in a way not known.
    ServiceCrashed(ExitDetails),
    /// A service ended unasked, with code 0.
    ServiceExited(ExitDetails),
    /// A service ended as it was asked to, and its whole tree is gone.
    ServiceStopped(ExitDetails),
    /// A service used up its `max_restarts`.
    ServiceGaveUp {
        /// How many restarts in a row it had.
        restarts: u32,
    },
    /// An attempt at a task failed, and it has another.
    NodeRetrying {
        /// Why it failed, if its exit does not say.
        #[serde(default, skip_serializing_if = "is_default")]
        message: Option<String>,
        /// How it ended.
        #[serde(flatten)]
        end: ExitDetails,
    },
    /// A task or gate is over. If no process led to that, its `incarnation` is 0.
    NodeSettled {
        /// `done`, `failed`, `skipped` or `cancelled`.
        outcome: Outcome,
        /// Why it failed, if its exit does not say.
        #[serde(default, skip_serializing_if = "is_default")]
        message: Option<String>,
        /// How it ended.
        #[serde(flatten)]
        end: ExitDetails,
    },

    /// A task run was made.
    RunCreated(Box<TaskRunConfig>),
    /// A task run that was done is about to be edited, and has new side files.
    RunReopened {
        /// As in its [`Charter`].
        #[serde(rename = "recipes")]
        spec_file: FileId,
        /// As in its [`Charter`].
        environment: FileId,
    },
    /// A batch of edits applied, and the graph changed.
    EditCommitted {
        /// The batch.
        commands: Vec<Edit<Definition>>,
    },
    /// A batch of edits applied, and the graph is as it was.
    CommandAccepted {
        /// The batch.
        commands: Vec<Edit<Definition>>,
    },
    /// A batch of edits changed nothing.
    EditRejected {
        /// Why.
        reason: String,
    },
    /// A task run starts nothing more, and stops once what runs has ended.
    CompletionRequested {
        /// What the command said.
        reason: String,
    },
    /// A task run starts nothing more, and ends what runs.
    CancellationRequested {},
    /// Each node of a task run is settled. An edit can set it going again.
    RunFinished {
        /// `done` if all of them are, and otherwise `failed`.
        outcome: Outcome,
    },
    /// A task run is over for good.
    RunStopped {
        /// `cancelled` or `completed`.
        reason: String,
    },
    /// A task run learned something about the standing run.
    LoansChanged {
        /// The borrowed nodes that are in another state.
        loans: BTreeMap<NodeName, Lease>,
        /// The services that have another port.
        ports: BTreeMap<NodeName, u16>,
    },
    /// A task run holds these instances. Those that were not wanted run only while one does.
    ServicesLent {
        /// The task run.
        to: RunId,
        /// What it borrows, and all that those need.
        nodes: Vec<InstanceId>,
    },
    /// A command asked for instances that ran only for a task run, so they outlast it.
    ServicesKept {
        /// The instances.
        nodes: Vec<InstanceId>,
    },
    /// A task run holds nothing any more.
    ServicesReturned {
        /// The task run.
        by: RunId,
    },

    /// Clients may use these MCP servers.
    ServersOffered {
        /// The servers.
        nodes: Vec<InstanceId>,
        /// The environment of the command that said so.
        environment: FileId,
    },
    /// A client wants a process of an MCP server, in place of any that the instance has.
    ChildRequested {
        /// What it inherits, if not what the server was offered with.
        environment: Option<FileId>,
    },
    /// The client is done with it, or is gone.
    ChildDismissed {},
    /// These tasks run by their `schedule` from now on.
    SchedulesArmed {
        /// The tasks.
        nodes: Vec<InstanceId>,
        /// The environment of the command that asked.
        environment: FileId,
    },
    /// A task's next time was worked out anew.
    ScheduleSet {
        /// That time.
        next: Timestamp,
        /// The time zone that the schedule goes by.
        #[serde(default)]
        timezone: Option<String>,
    },
    /// A task's time has come.
    ScheduleFired {
        /// That time. If it is long past, the times since then were missed.
        due: Timestamp,
        /// Its next.
        next: Timestamp,
        /// The task, and the needs that run with it.
        nodes: Vec<InstanceId>,
    },
    /// A task's time has come while its last run is still under way.
    ScheduleSkipped {
        /// That time.
        due: Timestamp,
        /// Its next.
        next: Timestamp,
        /// How many times in a row have been skipped, this one included.
        #[serde(default)]
        count: u32,
        /// What keeps the task from running.
        #[serde(default)]
        reason: Option<String>,
    },
    /// The present run of a scheduled task is to end, and its schedule to go on.
    ScheduledRunStopped {
        /// The task, and the needs that run with it.
        nodes: Vec<InstanceId>,
    },
    /// A task waits, because another run is running the same scheduled task.
    NodeWaiting {
        /// That run.
        run: RunId,
    },
    /// A command has sent a signal to an instance's program.
    SignalSent {
        /// The signal's name.
        name: String,
    },

    /// Releases were added, changed or removed, or one was found at another version.
    ReleasesApplied {
        /// All that the run has now.
        releases: Vec<ReleaseInfo>,
    },
    /// A release is to be moved to a version.
    UpgradeRequested {
        /// Which, and how.
        #[serde(flatten)]
        plan: Box<UpgradePlan>,
        /// How that stands.
        #[serde(flatten)]
        record: UpgradeRecord,
    },
    /// An upgrade has begun a step.
    UpgradeProgress(Box<StepStart>),
    /// It is over, and the version has proved itself.
    UpgradeSucceeded {
        /// The release.
        release: NodeName,
        /// How it ended.
        #[serde(flatten)]
        record: UpgradeRecord,
    },
    /// It is over in any other way.
    UpgradeFailed {
        /// The release.
        release: NodeName,
        /// How it ended.
        #[serde(flatten)]
        record: UpgradeRecord,
        /// The surface that follows, if it needs a person.
        #[serde(default, skip_serializing_if = "is_default")]
        surface: Option<SurfaceId>,
    },
    /// The services of a release that needed a person are healthy again.
    ReleaseRecovered {
        /// The release.
        release: NodeName,
    },
    /// There is a message for whoever supervises the run.
    SurfaceQueued(Surface),
    /// `next` gave out a surface.
    SurfaceRead(Surface),
    /// A gate or a blocking surface waits for a person.
    DecisionPending(Decision),
    /// It waits no more.
    DecisionCleared {
        /// Which gate, if it is one.
        gate: Option<NodeName>,
        /// Which surface, if it is one.
        surface: Option<SurfaceId>,
        /// The reply, or the note that came with an attestation.
        answer: Option<String>,
        /// Whether the question went away unanswered.
        withdrawn: bool,
    },
}

impl EventData {
    /// Whether nobody asked for this, in a standing run.
    pub fn is_alarm(&self) -> bool {
        matches!(
            self,
            Self::ServiceStartFailed { .. }
                | Self::ServiceCrashed(_)
                | Self::ServiceExited(_)
                | Self::ServiceUnresponsive { .. }
                | Self::ServiceGaveUp { .. }
                | Self::UpgradeFailed { .. }
                | Self::DaemonUpgradeFailed(_)
                | Self::TunnelRevoked { .. }
                | Self::ServiceOverMemory { .. }
                | Self::FilesUnwatched { .. }
                | Self::StopFailed { .. }
                | Self::DaemonCrashed { .. }
                | Self::ScheduleSkipped { count: 1, .. }
                | Self::SupervisionImpaired { .. }
                | Self::NodeSettled { outcome: Outcome::Failed, .. }
        )
    }

    /// If this reports the end of an incarnation: what sort of end, and its details.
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
