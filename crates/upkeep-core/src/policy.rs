//! The part of a node's config that the model decides by. It holds no command, path or variable,
//! so it can be journalled.
//!
//! Records leave out default values, which makes each `Default` here part of the stored format.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    duration::{millis, optional_millis},
    is_default,
};

/// How long a service must have been ready for its earlier failures to be forgiven.
pub const STABLE_AFTER: Duration = Duration::from_secs(10);

/// When a node counts as started, and what happens when it ends, hangs or is stopped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// What shows that a service has started.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Readiness,
    /// How long that may take.
    #[serde(with = "millis", rename = "start_timeout_ms")]
    pub start_timeout: Duration,
    /// What shows that it still works.
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    /// Whether it has a control socket, which can be asked if it is draining.
    #[serde(skip_serializing_if = "is_default")]
    pub control: bool,
    /// After which ends it is started again.
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Restart,
    /// How long to wait before that.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Backoff,
    /// How many restarts in a row are tried.
    #[serde(skip_serializing_if = "is_default")]
    pub max_restarts: Option<u32>,
    /// How often a first start that fails is tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub start_retries: u32,
    /// How long a stop may take.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: StopPolicy,
    /// What becomes of the processes that outlive the main one.
    #[serde(skip_serializing_if = "is_default")]
    pub leftovers: Leftovers,
    /// Whether its failure for good takes the project down.
    #[serde(skip_serializing_if = "is_default")]
    pub critical: bool,
    /// How long one attempt at a task may take.
    #[serde(with = "optional_millis", rename = "timeout_ms", skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    /// How often a task that fails is tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Whether upkeep holds its socket.
    #[serde(skip_serializing_if = "is_default")]
    pub listens: bool,
    /// Whether it is started only once there is a connection on that.
    #[serde(skip_serializing_if = "is_default")]
    pub on_demand: bool,
    /// The most bytes of memory that its tree may take.
    #[serde(skip_serializing_if = "is_default")]
    pub max_memory: Option<u64>,
    /// How long it may go unused before it is stopped.
    #[serde(with = "optional_millis", rename = "idle_stop_ms", skip_serializing_if = "is_default")]
    pub idle_stop: Option<Duration>,
    /// Whether one process of an MCP server serves all of its clients.
    #[serde(skip_serializing_if = "is_default")]
    pub share: bool,
    /// Whether it runs on a terminal.
    #[serde(skip_serializing_if = "is_default")]
    pub tty: bool,

    /// Whether a change to some files restarts it.
    #[serde(skip_serializing_if = "is_default")]
    pub watches_files: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            ready: Readiness::default(),
            start_timeout: Duration::from_secs(60),
            health: None,
            control: false,
            restart: Restart::default(),
            backoff: Backoff::default(),
            max_restarts: None,
            start_retries: 0,
            stop: StopPolicy::default(),
            leftovers: Leftovers::default(),
            critical: false,
            timeout: None,
            retries: 0,
            listens: false,
            on_demand: false,
            max_memory: None,
            idle_stop: None,
            share: false,
            tty: false,

            watches_files: false,
        }
    }
}

impl Policy {
    /// Whether the service may have no process while all is well.
    pub fn can_be_dormant(&self) -> bool {
        self.listens && (self.on_demand || self.idle_stop.is_some())
    }

    /// Whether the service is given a socket for sd_notify.
    pub fn uses_notify(&self) -> bool {
        self.ready == Readiness::Notify || self.watchdog().is_some()
    }

    /// How often the service must send `WATCHDOG=1`, if it must.
    pub fn watchdog(&self) -> Option<Duration> {
        self.health.filter(|it| it.source == HealthSource::Watchdog).map(|it| it.every)
    }

    /// Whether it has health checks that the config did not ask for.
    pub fn has_implied_health(&self) -> bool {
        self.health.is_some_and(|health| health.implied)
    }
}

/// How the model learns that a service is ready.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// It is still alive after this long.
    #[serde(rename = "after_ms")]
    After(#[serde(with = "millis")] Duration),
    /// A probe that is tried again and again passes.
    Polled,
    /// It prints a match.
    Output,
    /// It sends `READY=1`.
    Notify,
}

impl Default for Readiness {
    fn default() -> Self {
        Self::After(Duration::from_secs(1))
    }
}

/// How a running service is checked.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    /// Who speaks first.
    pub source: HealthSource,
    /// The time between checks.
    #[serde(with = "millis", rename = "every_ms")]
    pub every: Duration,
    /// How long one probe may take.
    #[serde(with = "millis", rename = "timeout_ms")]
    pub timeout: Duration,
    /// How many misses in a row make it silent.
    pub misses: u32,
    /// What happens then.
    pub on_silent: OnSilent,
    /// Whether the config has no `health`, and the ready probe is repeated in its place. Such checks
    /// change the service's state and raise alarms, and have no other effect.
    #[serde(skip_serializing_if = "is_default")]
    pub implied: bool,
}

impl Default for Health {
    fn default() -> Self {
        Self {
            source: HealthSource::Polled,
            every: Duration::from_secs(5),
            timeout: Duration::from_secs(2),
            misses: 3,
            on_silent: OnSilent::Report,
            implied: false,
        }
    }
}

/// Where signs of life come from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealthSource {
    /// upkeep probes the service.
    Polled,
    /// The service sends `WATCHDOG=1`.
    Watchdog,
}

/// What is done about a silent service.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnSilent {
    /// Raise the alarm and leave it running.
    Report,
    /// Raise the alarm and replace it.
    Restart,
}

/// After which unrequested ends a service is started again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Restart {
    /// After a failure, once it has been ready.
    #[default]
    OnFailure,
    /// After any end.
    Always,
    /// After none.
    Never,
}

/// The bounds of the wait before a restart, which doubles each time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    /// The first wait.
    #[serde(with = "millis", rename = "min_ms")]
    pub min: Duration,
    /// The longest wait.
    #[serde(with = "millis", rename = "max_ms")]
    pub max: Duration,
}

impl Backoff {
    /// A backoff from `min` to `max` milliseconds.
    pub const fn millis(min: u64, max: u64) -> Self {
        Self { min: Duration::from_millis(min), max: Duration::from_millis(max) }
    }

    /// The wait after `retries` earlier retries in a row. The first wait is `delay(0)`.
    pub fn delay(self, retries: u32) -> Duration {
        self.min.saturating_mul(2_u32.saturating_pow(retries)).min(self.max)
    }

    /// The wait that follows a wait of `previous`.
    pub fn after(self, previous: Duration) -> Duration {
        previous.saturating_mul(2).min(self.max).max(self.min)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::millis(100, 30_000)
    }
}

/// Who is asked to end, and how long that may take before the kill.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct StopPolicy {
    /// The usual time.
    #[serde(with = "millis", rename = "grace_ms")]
    pub grace: Duration,
    /// The time for a service that is silent already.
    #[serde(with = "millis", rename = "silent_grace_ms")]
    pub silent_grace: Duration,
    /// The most time, for a service that says that it is draining.
    #[serde(with = "millis", rename = "max_drain_ms")]
    pub max_drain: Duration,
    /// Who gets the signal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: StopTarget,
}

/// Who gets the signal that asks a node to end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopTarget {
    /// Every process.
    #[default]
    Group,
    /// Only the program. The others have until the end of the grace to exit by themselves.
    Main,
}

impl Default for StopPolicy {
    fn default() -> Self {
        Self {
            grace: Duration::from_secs(10),
            silent_grace: Duration::from_secs(2),
            max_drain: Duration::from_secs(120),
            to: StopTarget::default(),
        }
    }
}

/// What becomes of the processes that outlive an incarnation's main process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leftovers {
    /// They are ended.
    #[default]
    Kill,
    /// They are spared.
    Keep,
}
