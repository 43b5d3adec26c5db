//! The types that all of upkeep's crates share, and the fold from events to state.
//!
//! A config file becomes a [`Plan`], which a client sends to the daemon in a [`StartRequest`]. The
//! daemon records what it decides and observes as [`Event`]s in a journal, and [`EventData`] is
//! their typed content. [`RunState::apply`] folds a run's events into its state. There is no other
//! state: the model decides from it, a new daemon resumes from it, and [`Status`] is the view of it
//! that users get.
//!
//! Commands, paths and variables may be secret, so they stay out of the journal. A node is split
//! into a [`Definition`], which is journalled, and a [`Spec`], which goes in a private side file.
//!
//! Nothing here does I/O. The crate is internal and has no stable API, except for the items that
//! `upkeep-client` re-exports.

pub mod alert;
mod change;
mod cursor;
pub mod cycles;
pub mod data_folder;
mod definition;
pub mod duration;
mod edit;
mod environment;
pub mod error_text;
mod event;
mod event_data;
mod expose;
mod filter;
pub mod json_size;
mod log_forward;
mod macros;
mod names;
pub mod nodejs;
mod plan;
mod policy;
mod port_use;
mod process_env;
mod prune_policy;
mod request;
mod requester;
mod restart_policy;
mod route;
mod schedule;
mod secret;
mod side_files;
mod spec;
mod state;
mod status;
mod status_builder;
mod suggestion;
mod surface;
mod template;
mod timestamp;
pub mod upgrade;

pub use change::{Change, ChangeAction, ChangeSet, Difference};
pub use cursor::{Cursor, CursorError};
pub use definition::{Definition, FileId, Settings};
pub use edit::{Dependents, Edit, MAX_EDITS, ManualOutcome};
pub use environment::{
    Environment, EnvironmentUpdate, is_reserved_variable, mentioned_variables, port_variable,
    url_variable,
};
pub use event::Event;
pub use event_data::{
    ConfigOrigin, EventData, Exit, ExitDetails, FoundRole, Lease, LogOffsets, Outcome, ProcessName,
    ReplacementStep, RestartDecision, RestartSeries, SelfReport, SpawnInfo, StartFailure,
    StopReason, TaskRunConfig,
};
pub use expose::{Endpoint, Expose, Protocol, TlsFiles, proxy_name, proxy_socket_name};
pub use filter::{Filter, FilterError};
pub use log_forward::LogDestination;
use macros::{serde_as_text, string_enum};
pub use names::{InstanceId, NameError, NodeName, RunId};
pub use plan::{Kind, MAX_INSTANCES, MAX_REPLICAS, Node, Plan, Port, Project};
pub use policy::{
    CacheUse, CriticalEnd, DEFAULT_CALL_TIMEOUT, DEFAULT_PRIORITY, Health, HealthSource, Leftovers,
    MemoryScope, NO_START_TIMEOUT, OnSilent, Order, Policy, Readiness, RolloutPolicy, STABLE_AFTER,
    StopPolicy, StopTarget, TerminalSize, UNLIMITED_RETRIES,
};
pub use port_use::PortUse;
pub use process_env::{EnvLayers, ProcessRole, ResolvedEnv};
pub use prune_policy::{PruneLimits, PrunePolicy};
pub use request::{
    InstanceSlot, MAX_JOBS, OnceCommand, ReopenRequest, RunRequest, StartMode, StartRequest,
};
pub use requester::Requester;
pub use restart_policy::{Backoff, EarlyExit, ExitSet, Increase, Restart, RestartLimit};
pub use route::{Backend, Route, Traffic, VersionTraffic};
pub use schedule::{Schedule, ScheduleError};
pub use secret::{ReadMethod, SecretOrigin, SecretRead, SecretSource, SecretValues};
pub use side_files::{SideFile, SideFileCache, StoredSpecs};
pub use spec::{
    Assignment, CommandLine, DEFAULT_WATCH_DELAY, DefaultsVersion, InheritEnv, LogPolicy, Probe,
    Rlimit, Spec,
};
pub use state::{
    BlockingSurface, ClosingReason, Crashes, Daemonized, DependencyGraph, DormantState, Draining,
    ExitRecord, ForcedOutcome, Inbox, Incarnation, Instance, NeedCondition, NextAction, NodeState,
    ProjectOutcome, ReleaseState, RunState, ScheduleState, ServiceCondition, Standby,
    StoppedService, TaskRun, UnresolvedFailure, UpgradeState,
};
pub use status::{Driver, LastRun, NodeStatus, Progress, State, Status};
pub use status_builder::initial_status;
pub use suggestion::{UnknownNode, closest_match};
pub use surface::{Decision, MAX_MESSAGE_BYTES, Surface, SurfaceDraft, SurfaceId, SurfaceIdError};
pub use template::{ExpandError, Template, TemplateError, VariableRef};
pub use timestamp::Timestamp;

/// For `skip_serializing_if`, so that stored records omit default values.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
