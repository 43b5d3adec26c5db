//! A node as the journal knows it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{InstanceId, Kind, Node, NodeName, Policy, Schedule, is_default};

/// Names one of a run's private side files.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct FileId(pub u64);

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A node with its port chosen and its spec put away in a side file.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// Its name.
    pub name: NodeName,
    /// Whether it stays up or runs to its end.
    pub kind: Kind,
    /// The nodes that must be ready or done before it starts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs: Vec<NodeName>,
    /// The port of its first instance.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// The ports of the nodes that it needs or mentions. When one moves, it has changed too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub peers: BTreeMap<NodeName, u16>,
    /// How many instances it has.
    pub replicas: u32,
    /// Whether it came from a command line and not from a file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ad_hoc: bool,
    /// Whether it is an ad-hoc service that is pruned some time after it is stopped. One that an
    /// earlier release stored is not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prunable: bool,
    /// Its place in a task run. Of the tasks that could start, the lowest does first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: u32,
    /// What a gate asks.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prompt: Option<String>,
    /// When a task runs by itself, if this is the standing run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<Schedule>,
    /// The IANA name of the time zone of that schedule, unless it is the machine's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timezone: Option<String>,
    /// The release that it runs in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: Option<NodeName>,
    /// What the model decides by.
    pub policy: Policy,
    /// The [`Recipes`](crate::Recipes) that hold its spec. An unchanged spec keeps its file.
    pub spec: FileId,
}

impl Definition {
    /// That of a declared node with no port, whose spec is in `spec`.
    pub fn from_node(node: &Node, spec: FileId) -> Self {
        Self {
            needs: node.needs.clone(),
            replicas: node.replicas,
            prompt: node.prompt.clone(),
            schedule: node.schedule.clone(),
            timezone: node.timezone.clone(),
            release: node.release.clone(),
            ..Self::with_defaults(node.name.clone(), node.kind, node.policy.clone(), spec)
        }
    }

    /// That of a task which needs nothing, and is of no config.
    pub fn ad_hoc_task(name: NodeName, policy: Policy, spec: FileId) -> Self {
        Self { ad_hoc: true, ..Self::with_defaults(name, Kind::Task, policy, spec) }
    }

    fn with_defaults(name: NodeName, kind: Kind, policy: Policy, spec: FileId) -> Self {
        let (needs, port, peers, order, prompt, schedule, timezone, release) = Default::default();
        let (replicas, ad_hoc, prunable) = (1, false, false);
        Self {
            name,
            kind,
            needs,
            port,
            peers,
            replicas,
            ad_hoc,
            prunable,
            order,
            prompt,
            schedule,
            timezone,
            release,
            policy,
            spec,
        }
    }

    /// Its instances.
    pub fn instances(&self) -> impl Iterator<Item = InstanceId> + '_ {
        InstanceId::all_of(&self.name, self.replicas)
    }

    /// The ports of all of its instances.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.port.into_iter().flat_map(|first| (first..=u16::MAX).take(self.replicas as usize))
    }

    /// The port of one of its instances.
    pub fn port_of(&self, instance: &InstanceId) -> Option<u16> {
        let offset = instance.replica().map_or(0, |replica| replica - 1);
        self.port?.checked_add(u16::try_from(offset).ok()?)
    }

    /// Whether a process that was started from `other` goes on running under this definition, even
    /// if the change is not made in place.
    pub fn launches_same_process(&self, other: &Self) -> bool {
        (self.kind, self.port, self.spec) == (other.kind, other.port, other.spec)
            && (&self.peers, &self.release) == (&other.peers, &other.release)
            && self.policy == other.policy
    }
}
