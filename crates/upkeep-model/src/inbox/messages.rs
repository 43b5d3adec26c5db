//! What nodes and people say to each other: surfaces, answers, attestations and nodes' own events.

use serde_json::Value;
use upkeep_core::{
    EventData, InstanceId, Kind, MAX_MESSAGE_BYTES, NodeName, NodeStatus, Progress, SurfaceDraft,
    SurfaceId, UnknownNode,
};

use crate::{CommandError, Now, Run};

/// The most surfaces that are unread or unanswered, and the most text in them.
const MAX_OPEN: usize = 10_000;
const MAX_OPEN_BYTES: usize = 16 << 20;

/// The longest kind of a surface or of a node's event, in bytes.
const MAX_KIND: usize = 128;

/// The largest `data` of a node's event, as JSON.
const MAX_DATA: usize = 1 << 20;

impl Run {
    /// Opens a gate that waits.
    pub fn attest(
        &mut self,
        now: Now,
        gate: &NodeName,
        note: Option<String>,
    ) -> Result<(), CommandError> {
        self.check_not_stopped()?;
        note.iter()
            .try_for_each(|note| check_message("the note", note))
            .map_err(CommandError::Other)?;
        let (state, id) = (self.state(), InstanceId::from(gate.clone()));
        if !state.inbox.gates.contains_key(gate) {
            let known = state.instances().map(|(id, _)| id.clone());
            let first = state.select(&id).next().ok_or_else(|| UnknownNode::new(&id, known))?;
            return Err(CommandError::Other(match NodeStatus::of(state, first, now.wall) {
                Some(NodeStatus { kind: Kind::Gate, state, reason, .. }) => {
                    let reason = reason.map_or(String::new(), |reason| format!(" ({reason})"));
                    format!("`{gate}` does not wait to be attested: it is {state}{reason}")
                }
                _ => format!("`{gate}` is not a gate"),
            }));
        }
        let (gate, surface) = (Some(gate.clone()), None);
        self.clear(
            now,
            &id,
            EventData::DecisionCleared { gate, surface, answer: note, withdrawn: false },
        );
        Ok(())
    }

    /// Raises a surface for a node.
    pub fn raise_surface(
        &mut self,
        now: Now,
        node: &InstanceId,
        draft: SurfaceDraft,
    ) -> Result<(), CommandError> {
        self.check_speaker(node, &draft.kind)?;
        check_message("a surface", &draft.text).map_err(CommandError::Other)?;
        let inbox = &self.state().inbox;
        let open = || inbox.notes.values().chain(inbox.questions.values().map(|it| &it.surface));
        let bytes: usize = open().map(|surface| surface.text.len()).sum();
        if open().count() >= MAX_OPEN || bytes + draft.text.len() > MAX_OPEN_BYTES {
            return Err(CommandError::Other(format!(
                "a run holds at most {MAX_OPEN} unread surfaces, with {} MiB of text\n\
                 help: `upkeep next` reads them",
                MAX_OPEN_BYTES >> 20
            )));
        }
        if draft.blocking && self.state().current(node).is_none() {
            return Err(CommandError::Other(format!(
                "{node} is not running, so it cannot wait for a reply"
            )));
        }
        self.raise(now, node, draft);
        Ok(())
    }

    /// Marks the next unread surface as read, if there is one.
    pub fn read_next_surface(&mut self, now: Now) {
        let next = self.state().inbox.unread().next().cloned();
        if let Some(surface) = next {
            self.ledger.record(now, Some(&surface.node.clone()), EventData::SurfaceRead(surface));
        }
    }

    /// Answers a blocking surface or, with no answer, withdraws it.
    pub fn reply(
        &mut self,
        now: Now,
        id: SurfaceId,
        answer: Option<String>,
    ) -> Result<(), CommandError> {
        self.check_not_stopped()?;
        if answer.as_ref().is_some_and(|answer| answer.len() > MAX_MESSAGE_BYTES) {
            return Err(CommandError::Other(too_long("a reply")));
        }
        let inbox = &self.state().inbox;
        let Some(question) = inbox.questions.get(&id) else {
            return Err(CommandError::Other(if id > inbox.last || id == SurfaceId::default() {
                format!("there is no surface {id}\nhelp: `upkeep next` reads the next one")
            } else {
                format!("{id} waits for no reply: it was answered or withdrawn, or is not blocking")
            }));
        };
        let (node, withdrawn) = (question.surface.node.clone(), answer.is_none());
        self.clear(
            now,
            &node,
            EventData::DecisionCleared { gate: None, surface: Some(id), answer, withdrawn },
        );
        Ok(())
    }

    /// Writes a node's own event.
    pub fn emit(
        &mut self,
        now: Now,
        node: &InstanceId,
        kind: String,
        data: Value,
    ) -> Result<(), CommandError> {
        self.check_speaker(node, &kind)?;
        if data.to_string().len() > MAX_DATA {
            return Err(CommandError::Other(format!(
                "an event's data may be at most {} MiB",
                MAX_DATA >> 20
            )));
        }
        self.ledger.emit(now, node, kind, data);
        Ok(())
    }

    fn check_not_stopped(&self) -> Result<(), CommandError> {
        match self.state().progress() {
            Some(Progress::Stopped) => Err(CommandError::Other("the run has been stopped".into())),
            _ => Ok(()),
        }
    }

    fn check_speaker(&self, node: &InstanceId, kind: &str) -> Result<(), CommandError> {
        self.check_not_stopped()?;
        if self.state().instance(node).is_none() {
            return Err(
                UnknownNode::new(node, self.state().instances().map(|it| it.0.clone())).into()
            );
        }
        let is_word = |c: char| c.is_alphanumeric() || "-_.:/".contains(c);
        if kind.is_empty() || kind.len() > MAX_KIND || !kind.chars().all(is_word) {
            return Err(CommandError::Other(format!(
                "a kind is one word of at most {MAX_KIND} bytes, made of letters, digits and -_.:/"
            )));
        }
        Ok(())
    }
}

/// Refuses a text for people that says nothing, or too much.
pub(crate) fn check_message(what: &str, text: &str) -> Result<(), String> {
    match text.trim() {
        "" => Err(format!("{what} cannot be empty")),
        _ if text.len() > MAX_MESSAGE_BYTES => Err(too_long(what)),
        _ => Ok(()),
    }
}

fn too_long(what: &str) -> String {
    format!("{what} may be at most {} KiB long", MAX_MESSAGE_BYTES >> 10)
}
