//! The commands that change a task run while it goes.

use serde::{Deserialize, Serialize};

use crate::{NodeName, Outcome};

/// The most commands in one batch.
pub const MAX_EDITS: usize = 10_000;

/// One command of a batch. `N` is a node: JSON as a user wrote it, a checked [`Node`](crate::Node)
/// on its way to the daemon, or a [`Definition`](crate::Definition) in the journal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "kebab-case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Edit<N> {
    /// Adds a task or gate.
    Add {
        /// The node.
        node: N,
    },
    /// Replaces the needs of a node that has yet to run.
    Reparent {
        /// The node.
        id: NodeName,
        /// Its needs from now on.
        needs: Vec<NodeName>,
    },
    /// Takes a node out of the run, and stops it if it runs.
    Drop {
        /// The node.
        id: NodeName,
        /// What becomes of the nodes that need it. It may be left out if there are none.
        dependents: Option<Dependents>,
    },
    /// Runs a failed node again, and takes back the skipping of what needs it.
    Retry {
        /// The node.
        id: NodeName,
        /// What it is to be, if not what it was.
        node: Option<N>,
    },
    /// Stops a node, or keeps it from starting.
    Cancel {
        /// The node.
        id: NodeName,
    },
    /// Puts a cancelled node back.
    Requeue {
        /// The node.
        id: NodeName,
    },
    /// Says how a node went, in place of what was seen or of running it.
    Settle {
        /// The node.
        id: NodeName,
        /// How it went.
        outcome: ManualOutcome,
        /// What shows that.
        evidence: String,
    },
    /// Starts nothing more, and stops the run once what runs has ended.
    Complete {
        /// Why.
        reason: String,
    },
}

/// What becomes of the nodes that need a dropped one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Dependents {
    /// They go too, and so on upward.
    Drop,
    /// They stay, and no longer need it.
    Detach,
}

/// What a node can be settled as by hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ManualOutcome {
    /// It succeeded.
    Done,
    /// It did not.
    Failed,
}

impl From<ManualOutcome> for Outcome {
    fn from(settlement: ManualOutcome) -> Self {
        match settlement {
            ManualOutcome::Done => Self::Done,
            ManualOutcome::Failed => Self::Failed,
        }
    }
}

impl<N> Edit<N> {
    /// The word in its `op`.
    pub fn op(&self) -> &'static str {
        match self {
            Self::Add { .. } => "add",
            Self::Reparent { .. } => "reparent",
            Self::Drop { .. } => "drop",
            Self::Retry { .. } => "retry",
            Self::Cancel { .. } => "cancel",
            Self::Requeue { .. } => "requeue",
            Self::Settle { .. } => "settle",
            Self::Complete { .. } => "complete",
        }
    }

    /// The node of the run that it is about, if any.
    pub fn id(&self) -> Option<&NodeName> {
        match self {
            Self::Reparent { id, .. }
            | Self::Drop { id, .. }
            | Self::Retry { id, .. }
            | Self::Cancel { id }
            | Self::Requeue { id }
            | Self::Settle { id, .. } => Some(id),
            Self::Add { .. } | Self::Complete { .. } => None,
        }
    }

    /// The node that it brings along, if any.
    pub fn node(&self) -> Option<&N> {
        match self {
            Self::Add { node } => Some(node),
            Self::Retry { node, .. } => node.as_ref(),
            _ => None,
        }
    }

    /// Whether it changes which nodes there are, what they are, or what they need.
    pub fn changes_graph(&self) -> bool {
        self.node().is_some() || matches!(self, Self::Reparent { .. } | Self::Drop { .. })
    }

    /// The same command, with its node in another form. `convert` is also given a retry's `id`.
    #[doc(hidden)]
    pub fn try_map<M, E>(
        self,
        convert: impl FnOnce(N, Option<&NodeName>) -> Result<M, E>,
    ) -> Result<Edit<M>, E> {
        Ok(match self {
            Self::Add { node } => Edit::Add { node: convert(node, None)? },
            Self::Retry { id, node } => {
                Edit::Retry { node: node.map(|node| convert(node, Some(&id))).transpose()?, id }
            }
            Self::Reparent { id, needs } => Edit::Reparent { id, needs },
            Self::Drop { id, dependents } => Edit::Drop { id, dependents },
            Self::Cancel { id } => Edit::Cancel { id },
            Self::Requeue { id } => Edit::Requeue { id },
            Self::Settle { id, outcome, evidence } => Edit::Settle { id, outcome, evidence },
            Self::Complete { reason } => Edit::Complete { reason },
        })
    }
}
