//! The methods of [`Run`] by which nodes and people talk. A gate is a node that waits for a
//! person's approval. A surface is a message from a node, and a blocking surface waits for a reply.

use serde_json::Value;
use upkeep_core::{
    Driver, Event, EventData, InstanceId, NodeName, OnceCommand, Surface, SurfaceDraft, SurfaceId,
};
use upkeep_os::handle::BorrowedHandle;
use upkeep_os::watch::Watcher;
use upkeep_store::journal::Reader;

use crate::follower::watch_error;
use crate::{Error, ErrorExt, Result, Run, RunExt, daemon};

/// The variable that `mcp control` sets for the commands of an agent that may not open gates.
pub const NO_GATES_VARIABLE: &str = "UPKEEP_NO_GATES";

/// A blocking surface that has been raised, and waits for its reply.
#[derive(Debug)]
pub struct Question {
    run: Run,
    surface: Surface,
    reader: Reader,
}

impl Run {
    /// Opens a waiting gate. The note is recorded in the journal.
    pub fn attest(&self, gate: &NodeName, note: Option<&str>) -> Result<()> {
        check_may_open_gates("open a gate")?;
        self.send_once(OnceCommand::Attest { gate: gate.clone(), note: note.map(Into::into) })
            .map(drop)
    }

    /// Takes the next unread surface, blocking surfaces first. Each surface is returned only once.
    pub fn next_surface(&self) -> Result<Option<Surface>> {
        if self.state()?.inbox.unread().next().is_none() {
            return Ok(None);
        }
        Ok(match self.send_once(OnceCommand::Next)?.and_then(|event| event.parse_data()) {
            Some(EventData::SurfaceRead(surface)) => Some(surface),
            _ => None,
        })
    }

    /// Answers a blocking surface.
    pub fn reply(&self, surface: SurfaceId, text: &str) -> Result<()> {
        self.send_once(OnceCommand::Reply { surface, text: Some(text.into()) }).map(drop)
    }

    /// For a node: leaves a message for whoever supervises the run.
    pub fn surface(&self, node: &InstanceId, kind: &str, text: &str) -> Result<Surface> {
        self.raise(node, kind, text, false).map(|question| question.surface)
    }

    /// For a node: raises a blocking surface.
    pub fn ask(&self, node: &InstanceId, kind: &str, text: &str) -> Result<Question> {
        self.raise(node, kind, text, true)
    }

    /// For a node: writes a custom event, which is never mistaken for one of upkeep's events.
    pub fn emit(&self, node: &InstanceId, kind: &str, data: Value) -> Result<Event> {
        self.send_once(OnceCommand::Emit { node: node.clone(), kind: kind.into(), data })?
            .ok_or_else(missing_event_error)
    }

    fn raise(&self, node: &InstanceId, kind: &str, text: &str, blocking: bool) -> Result<Question> {
        let draft = SurfaceDraft { kind: kind.into(), text: text.into(), blocking };
        let found =
            self.send_once_and_follow(OnceCommand::Surface { node: node.clone(), draft })?;
        match found.and_then(|(event, reader)| Some((event.parse_data()?, reader))) {
            Some((EventData::SurfaceQueued(surface), reader)) => {
                Ok(Question { run: self.clone(), surface, reader })
            }
            _ => Err(missing_event_error()),
        }
    }
}

/// For a fleet's monitor: records one of upkeep's events about the fleet, unless it is no news.
pub fn record_fleet_event(run: &Run, data: EventData) -> Result<()> {
    run.send_once(OnceCommand::RecordFleetEvent(Box::new(data))).map(drop)
}

impl Question {
    /// The surface that was raised.
    pub fn surface(&self) -> &Surface {
        &self.surface
    }

    /// Waits for the reply, across restarts of the daemon. `None` if the question was withdrawn.
    pub fn answer(self) -> Result<Option<String>> {
        await_answer(self, &[])
    }
}

/// As [`Question::answer`], and withdraws the question once one of `interruptions` is readable.
pub fn await_answer(
    question: Question,
    interruptions: &[BorrowedHandle<'_>],
) -> Result<Option<String>> {
    let Question { run, surface: asked, mut reader } = question;
    let mut watcher = Watcher::new();
    watcher.add(&run.dir.journal()).map_err(watch_error)?;
    loop {
        while let Some(event) = reader.next()? {
            if let Some(EventData::DecisionCleared { surface, answer, .. }) = event.parse_data()
                && surface == Some(asked.id)
            {
                return Ok(answer);
            }
        }
        if !watcher.wait(None, interruptions).map_err(watch_error)?.ready.is_empty() {
            // With no daemon to tell, the question is withdrawn when its node exits.
            if matches!(daemon::probe(&run.client), (Some(Driver::Active), _)) {
                // A reply with no text withdraws the question.
                let _ = run.send_once(OnceCommand::Reply { surface: asked.id, text: None });
            }
            return Ok(None);
        }
    }
}

fn missing_event_error() -> Error {
    Error::failed("the daemon accepted the command, but the journal has no record of it")
}

/// Fails if [`NO_GATES_VARIABLE`] is set. `what` is the refused action, for the message.
pub(crate) fn check_may_open_gates(what: &str) -> Result<()> {
    let message = format!("a command that was started through `upkeep mcp control` may not {what}");
    let help =
        "a person opens the gate with `upkeep attest`, or lets agents do so with `--allow-gates`";
    std::env::var_os(NO_GATES_VARIABLE)
        .map_or(Ok(()), |_| Err(Error::refused(message).with_help(help)))
}
