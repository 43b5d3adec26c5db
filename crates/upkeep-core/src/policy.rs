//! The part of a node's config that `upkeep-model` decides from. It holds no command, path or
//! variable, so it can go in the journal. "Silent" means running but not responding. Stored records
//! omit default values, so changing a `Default` here changes the stored format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use crate::duration::{millis, optional_millis};
use crate::{
    Backoff, EarlyExit, Exit, ExitSet, Expose, InstanceId, NeedCondition, NodeName, Restart,
    RestartLimit, Schedule, is_default,
};

/// How long a service must stay ready before its earlier failures stop counting.
pub const STABLE_AFTER: Duration = Duration::from_secs(10);

/// The value of `start_timeout = false`: the longest duration that upkeep handles.
pub const NO_START_TIMEOUT: Duration = crate::duration::MAX;

/// The `priority` of a service that sets none.
pub const DEFAULT_PRIORITY: u32 = 999;

/// An MCP server's default `call_timeout`. Long, as a tool reports progress only if it is asked to.
pub const DEFAULT_CALL_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// The value of [`Policy::retries`] for `retries = "unlimited"`.
pub const UNLIMITED_RETRIES: u32 = u32::MAX;

/// When a node counts as started, and what happens when it exits, hangs or is stopped. Most fields
/// are the config key of the same name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
#[serde(default)]
pub struct Policy {
    #[serde(skip_serializing_if = "is_default")]
    pub ready: Readiness,
    /// How long after the launch the ready probe is first sent.
    #[serde(with = "millis", rename = "ready_delay_ms", skip_serializing_if = "is_default")]
    pub ready_delay: Duration,
    /// [`NO_START_TIMEOUT`] if a start may take any time.
    #[serde(with = "millis", rename = "start_timeout_ms")]
    #[default(Duration::from_secs(60))]
    pub start_timeout: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub health: Option<Health>,
    /// Whether the service has a control socket, on which it can report that it is draining.
    #[serde(skip_serializing_if = "is_default")]
    pub control: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Restart,
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Backoff,
    #[serde(skip_serializing_if = "is_default")]
    pub max_restarts: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub start_retries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub early_exit: EarlyExit,
    /// `None` means only 0.
    #[serde(skip_serializing_if = "is_default")]
    pub success_codes: Option<Vec<u8>>,
    #[serde(skip_serializing_if = "is_default")]
    pub no_restart_on: ExitSet,
    #[serde(skip_serializing_if = "is_default")]
    pub restart_limit: Option<RestartLimit>,
    #[serde(skip_serializing_if = "is_default")]
    pub restart_schedule: Option<Schedule>,
    #[serde(skip_serializing_if = "is_default")]
    pub stop: StopPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub leftovers: Leftovers,
    #[serde(skip_serializing_if = "is_default")]
    pub critical: bool,
    /// The list form of the `critical` key. Read both through [`Self::is_critical_on`].
    #[serde(skip_serializing_if = "is_default")]
    pub critical_on: Vec<CriticalEnd>,
    /// The needs that wait for something other than [`NeedCondition::Ready`].
    #[serde(skip_serializing_if = "is_default")]
    pub need_conditions: BTreeMap<NodeName, NeedCondition>,
    #[serde(skip_serializing_if = "is_default")]
    pub daemonizes: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub stateless: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub run_at_start: bool,
    #[serde(with = "optional_millis", rename = "timeout_ms", skip_serializing_if = "is_default")]
    pub timeout: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub cache: CacheUse,
    /// Whether upkeep holds the service's listening socket.
    #[serde(skip_serializing_if = "is_default")]
    pub listens: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub on_demand: bool,
    /// In bytes.
    #[serde(skip_serializing_if = "is_default")]
    pub max_memory: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_memory_of: MemoryScope,
    #[serde(with = "optional_millis", rename = "idle_stop_ms", skip_serializing_if = "is_default")]
    pub idle_stop: Option<Duration>,
    #[serde(skip_serializing_if = "is_default")]
    pub share: bool,
    #[serde(with = "millis", rename = "call_timeout_ms")]
    #[serde(skip_serializing_if = "is_default_call_timeout")]
    #[default(DEFAULT_CALL_TIMEOUT)]
    pub call_timeout: Duration,
    #[serde(skip_serializing_if = "is_default")]
    pub tty: bool,
    /// Set for the task whose terminal `upkeep run` relays: the size that the terminal starts with.
    #[serde(skip_serializing_if = "is_default")]
    pub relayed_terminal: Option<TerminalSize>,
    /// Whether this is a task with no command, which is done as soon as its needs are met.
    #[serde(skip_serializing_if = "is_default")]
    pub has_only_needs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub watches_files: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub expose: Option<Arc<Expose>>,
    #[serde(skip_serializing_if = "is_default")]
    pub order: Order,
    #[serde(skip_serializing_if = "is_default")]
    pub rollout: RolloutPolicy,
    #[serde(skip_serializing_if = "is_default_priority")]
    #[default(DEFAULT_PRIORITY)]
    pub priority: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<NodeName>,
    /// The names by which `--profile` selects the node.
    #[serde(skip_serializing_if = "is_default")]
    pub profiles: Vec<NodeName>,
}

/// Whether a task's success is stored, so that it can take the place of a later run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CacheUse {
    #[default]
    Never,
    /// The task runs unless its stored success still holds.
    Reuse,
    /// The task runs in any case, as under `--force`, and its success is stored.
    Refresh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

fn is_default_priority(priority: &u32) -> bool {
    *priority == DEFAULT_PRIORITY
}

fn is_default_call_timeout(timeout: &Duration) -> bool {
    *timeout == DEFAULT_CALL_TIMEOUT
}

impl Policy {
    /// Whether the process is known to have exited with one of its `success_codes`.
    pub fn is_success(&self, exit: Exit) -> bool {
        let codes = self.success_codes.as_deref().unwrap_or(&[0]);
        codes.iter().any(|code| exit.code == Some(i32::from(*code)))
    }

    /// Whether the service may be dormant: wait, with no process, for a connection to start it.
    pub fn can_be_dormant(&self) -> bool {
        self.holds_address() && (self.on_demand || self.idle_stop.is_some())
    }

    /// Whether upkeep accepts connections for the service while the service has no process.
    pub fn holds_address(&self) -> bool {
        self.listens || self.expose.is_some()
    }

    /// How many consecutive ports each replica takes.
    pub fn ports_per_replica(&self) -> u32 {
        if self.order == Order::StartFirst { 2 } else { 1 }
    }

    /// The port of an instance, if its node's ports begin at `first`. `None` if it is over 65535.
    pub fn port_of(&self, first: u16, instance: &InstanceId) -> Option<u16> {
        let earlier_replicas = instance.replica().map_or(0, |replica| replica - 1);
        let offset = u16::try_from(earlier_replicas.checked_mul(self.ports_per_replica())?).ok()?;
        // An alternate (`web@b`) is a replica's second instance. Stop-first gives both one port.
        let has_second_port = instance.is_alternate() && self.order == Order::StartFirst;
        first.checked_add(offset)?.checked_add(has_second_port.into())
    }

    /// Whether this end of the node takes the whole project down.
    pub fn is_critical_on(&self, end: CriticalEnd) -> bool {
        (self.critical && end != CriticalEnd::Success) || self.critical_on.contains(&end)
    }

    pub fn need_condition(&self, need: &NodeName) -> NeedCondition {
        self.need_conditions.get(need).copied().unwrap_or_default()
    }

    pub fn uses_notify(&self) -> bool {
        self.ready == Readiness::Notify || self.watchdog().is_some()
    }

    /// The interval at which the service must send `WATCHDOG=1`, if it must.
    pub fn watchdog(&self) -> Option<Duration> {
        self.health
            .filter(|health| health.source == HealthSource::Watchdog)
            .map(|health| health.every)
    }

    pub fn has_implied_health(&self) -> bool {
        self.health.is_some_and(|health| health.implied)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Readiness {
    /// The process is still alive after this long.
    #[serde(rename = "after_ms")]
    After(#[serde(with = "millis")] Duration),
    /// A probe is repeated until it passes.
    Polled,
    /// The process prints a line that matches a pattern.
    Output,
    /// Like `Output`, but upkeep's own program in a service with `nodejs` prints the line.
    Nodejs,
    /// The service sends `READY=1` by sd_notify.
    Notify,
}

impl Default for Readiness {
    fn default() -> Self {
        Self::After(Duration::from_secs(1))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
#[serde(default)]
pub struct Health {
    #[default(HealthSource::Polled)]
    pub source: HealthSource,
    /// How long after the launch the first check is made, at the earliest.
    #[serde(with = "millis", rename = "delay_ms", skip_serializing_if = "is_default")]
    pub delay: Duration,
    #[serde(with = "millis", rename = "every_ms")]
    #[default(Duration::from_secs(5))]
    pub every: Duration,
    #[serde(with = "millis", rename = "timeout_ms")]
    #[default(Duration::from_secs(2))]
    pub timeout: Duration,
    /// The number of consecutive failed checks after which the service is not responding.
    #[default(3)]
    pub misses: u32,
    #[default(OnSilent::Report)]
    pub on_silent: OnSilent,
    /// Whether the config has no `health`, and the ready probe is repeated instead. Implied checks
    /// only change the service's state and raise alarms.
    #[serde(skip_serializing_if = "is_default")]
    pub implied: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HealthSource {
    Polled,
    /// The service sends `WATCHDOG=1` by sd_notify.
    Watchdog,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnSilent {
    Report,
    Restart,
    /// Stops the service, which counts as a crash, so that the restart policy decides what follows.
    Fail,
}

/// A way for a node to end for good, on which `critical` can take the project down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CriticalEnd {
    Failure,
    /// The node never started, because a node that it needs has failed.
    Blocked,
    Success,
}

/// How a node is stopped, and how long upkeep waits before killing it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
pub struct StopPolicy {
    #[serde(with = "millis", rename = "grace_ms")]
    #[default(Duration::from_secs(10))]
    pub grace: Duration,
    /// Replaces `grace` for a service that is already not responding.
    #[serde(with = "millis", rename = "silent_grace_ms")]
    #[default(Duration::from_secs(2))]
    pub silent_grace: Duration,
    /// The limit to which a draining service can extend its grace period.
    #[serde(with = "millis", rename = "max_drain_ms")]
    #[default(Duration::from_secs(120))]
    pub max_drain: Duration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: StopTarget,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopTarget {
    #[default]
    Group,
    /// Only the main process. The others have until the end of the grace period to exit.
    Main,
}

/// The processes whose memory counts towards `max_memory`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemoryScope {
    #[default]
    Tree,
    Main,
}

/// What happens to the processes that outlive the main process.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leftovers {
    #[default]
    Kill,
    Keep,
    /// They are spared if the main process succeeds, as when it has started a daemon. Unlike with
    /// `Keep`, a stop signals and kills them too.
    KeepOnSuccess,
}

/// Whether a replica's old process stops before its new process starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    #[default]
    StopFirst,
    StartFirst,
}

/// How replicas are replaced behind a load balancer that is not upkeep's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RolloutPolicy {
    /// The wait between replicas. `None` means the default of `Definition::rollout_pause`.
    #[serde(with = "optional_millis", rename = "pause_ms")]
    pub pause: Option<Duration>,
    /// Whether the config has this command, as with `after_ready`.
    pub before_stop: bool,
    pub after_ready: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_instance_has_a_port_of_its_own() {
        let port = |order, first, id: &str| {
            Policy { order, ..Policy::default() }.port_of(first, &id.parse().unwrap())
        };
        let ports = ["web", "web#1", "web#3"].map(|id| port(Order::StopFirst, 8000, id));
        assert_eq!(ports, [8000, 8000, 8002].map(Some));
        let ports = ["web#1@b", "web#2", "web#2@b"].map(|id| port(Order::StartFirst, 8000, id));
        assert_eq!(ports, [8001, 8002, 8003].map(Some));
        assert_eq!(port(Order::StopFirst, u16::MAX, "web#2"), None);
    }
}
