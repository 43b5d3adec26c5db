//! Messages for whoever supervises a run.

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, NodeName, Timestamp};

/// The longest surface, answer, prompt, reason or piece of evidence, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// Names a surface in its run: `s1`, `s2` and so on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SurfaceId(u64);

impl SurfaceId {
    /// The one after it.
    #[doc(hidden)]
    #[must_use]
    pub fn successor(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

/// Some text is not the id of a surface.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the id of a surface looks like `s1`")]
#[non_exhaustive]
pub struct SurfaceIdError;

impl FromStr for SurfaceId {
    type Err = SurfaceIdError;

    fn from_str(text: &str) -> Result<Self, SurfaceIdError> {
        text.strip_prefix('s').unwrap_or(text).parse().map(Self).or(Err(SurfaceIdError))
    }
}

impl fmt::Display for SurfaceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("s{}", self.0))
    }
}

crate::serde_as_text!(SurfaceId);

/// A message from a node, or from upkeep about one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Surface {
    /// What a reply names.
    pub id: SurfaceId,
    /// The instance that raised it, or that it is about.
    pub node: InstanceId,
    /// What sort of message it is, in a word that its sender chose.
    pub kind: String,
    /// The message.
    pub text: String,
    /// Whether it waits for an answer.
    pub blocking: bool,
    /// When it was raised.
    pub raised_at: Timestamp,
}

impl Surface {
    #[doc(hidden)]
    pub fn new(id: SurfaceId, node: InstanceId, draft: SurfaceDraft, raised_at: Timestamp) -> Self {
        let SurfaceDraft { kind, text, blocking } = draft;
        Self { id, node, kind, text, blocking, raised_at }
    }
}

/// A surface that has yet to be raised.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurfaceDraft {
    /// What sort of message it is.
    pub kind: String,
    /// The message.
    pub text: String,
    /// Whether it waits for an answer.
    pub blocking: bool,
}

/// Something that waits for a person. Exactly one of `gate` and `surface` is set.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Decision {
    /// The gate that `attest` opens.
    pub gate: Option<NodeName>,
    /// The surface that `reply` answers.
    pub surface: Option<SurfaceId>,
    /// The gate, or the instance that the surface is from.
    pub node: InstanceId,
    /// What is being asked.
    pub prompt: String,
    /// Since when.
    pub since: Timestamp,
}

impl Decision {
    #[doc(hidden)]
    pub fn on_gate(gate: &NodeName, prompt: String, since: Timestamp) -> Self {
        Self { gate: Some(gate.clone()), surface: None, node: gate.clone().into(), prompt, since }
    }

    #[doc(hidden)]
    pub fn on_surface(surface: &Surface) -> Self {
        let Surface { id, node, text, raised_at: since, .. } = surface.clone();
        Self { gate: None, surface: Some(id), node, prompt: text, since }
    }
}
