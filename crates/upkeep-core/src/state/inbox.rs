//! What a run has to say to whoever supervises it, and what it waits to hear.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Decision, NodeName, Surface, SurfaceId};

/// The surfaces that are unread or unanswered, and the gates that wait.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inbox {
    /// The last surface that was raised.
    pub last: SurfaceId,
    /// Unread surfaces that need no answer.
    pub notes: BTreeMap<SurfaceId, Surface>,
    /// Unanswered blocking surfaces.
    pub questions: BTreeMap<SurfaceId, BlockingSurface>,
    /// Gates whose needs are met.
    pub gates: BTreeMap<NodeName, Decision>,
}

/// A blocking surface.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct BlockingSurface {
    /// What it says.
    pub surface: Surface,
    /// The incarnation that waits for the answer, unless it is upkeep that asks.
    pub asker: Option<u64>,
    /// Whether `next` has given it out.
    pub read: bool,
}

impl Inbox {
    /// The unread surfaces, in the order in which `next` gives them.
    pub fn unread(&self) -> impl Iterator<Item = &Surface> {
        let questions = self.questions.values().filter(|question| !question.read);
        questions.map(|question| &question.surface).chain(self.notes.values())
    }

    /// Whether anything waits for a person.
    pub fn awaits_decision(&self) -> bool {
        !self.gates.is_empty() || !self.questions.is_empty()
    }

    /// All that waits for a person, oldest first.
    pub fn decisions(&self) -> Vec<Decision> {
        let asked = self.questions.values().map(|it| Decision::on_surface(&it.surface));
        let mut all: Vec<Decision> = self.gates.values().cloned().chain(asked).collect();
        all.sort_by_key(|decision| decision.since);
        all
    }

    pub(super) fn queue(&mut self, surface: Surface, asker: Option<u64>) {
        self.last = self.last.max(surface.id);
        if surface.blocking {
            self.questions.insert(surface.id, BlockingSurface { surface, asker, read: false });
        } else {
            self.notes.insert(surface.id, surface);
        }
    }

    pub(super) fn mark_read(&mut self, id: SurfaceId) {
        self.notes.remove(&id);
        self.questions.entry(id).and_modify(|question| question.read = true);
    }
}
