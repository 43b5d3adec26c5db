//! The commands that keys give, and carrying them out.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use upkeep_client::{Client, Error, InstanceId, Pending, RunId, SurfaceId};

use super::{
    Message, Outbox,
    state::{Notice, Tone},
};

#[derive(Debug, Clone, PartialEq)]
pub struct Action {
    pub run: RunId,
    pub node: InstanceId,
    pub verb: Verb,
    /// A reply, or the note of an attestation.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verb {
    Start,
    Stop,
    Restart,
    Attest,
    Reply(SurfaceId),
}

impl Action {
    /// What to say while it is under way.
    pub fn begun(&self) -> Notice {
        let doing = match self.verb {
            Verb::Start => "Starting",
            Verb::Stop => "Stopping",
            Verb::Restart => "Restarting",
            Verb::Attest => "Opening",
            Verb::Reply(_) => "Replying to",
        };
        Notice::new(Tone::Busy, format!("{doing} {}/{}…", self.run, self.node))
    }

    fn done(&self) -> Notice {
        let done = match self.verb {
            Verb::Start => "Started",
            Verb::Stop => "Stopped",
            Verb::Restart => "Restarted",
            Verb::Attest => "Opened",
            Verb::Reply(_) => "Replied to",
        };
        Notice::new(Tone::Good, format!("{done} {}/{}", self.run, self.node))
    }

    /// Has the daemon accept it, and gives what is left to wait for.
    fn send(&self, client: &Client) -> Result<Option<Pending>, Error> {
        let (run, names) = (client.run(&self.run)?, std::slice::from_ref(&self.node));
        let note = Some(self.text.as_str()).filter(|text| !text.is_empty());
        match self.verb {
            Verb::Start => run.start(names).map(Some),
            Verb::Stop => run.stop(names).map(Some),
            Verb::Restart => run.restart(names).map(Some),
            Verb::Attest => run.attest(self.node.node(), note).map(|()| None),
            Verb::Reply(surface) => run.reply(surface, &self.text).map(|()| None),
        }
    }

    fn judge(&self, sent: Result<Option<Pending>, Error>) -> Notice {
        let report = match sent.and_then(|pending| pending.map(Pending::finish).transpose()) {
            Ok(report) => report,
            Err(error) => return Notice::new(Tone::Bad, error.to_string()),
        };
        match report.iter().flat_map(|it| &it.nodes).find(|node| !node.ok) {
            Some(node) => {
                let why = node.error.as_deref().unwrap_or("it did not get there");
                Notice::new(Tone::Bad, format!("{}/{}: {why}", self.run, node.status.name))
            }
            None if report.as_ref().is_some_and(|it| !it.planned.schedules_ended.is_empty()) => {
                let text = format!("Stopped {}/{}, and ended its schedule", self.run, self.node);
                Notice::new(Tone::Good, text)
            }
            None if report.as_ref().is_some_and(|it| it.nodes.iter().all(|node| !node.changed)) => {
                Notice::new(Tone::Good, format!("{}/{} needed no change", self.run, self.node))
            }
            None => self.done(),
        }
    }
}

/// Carries out each action on a thread of its own.
pub struct Actions {
    client: Client,
    outbox: Outbox,
    /// Each action holds a copy of the sender until the daemon has it.
    unsent: (Sender<()>, Receiver<()>),
}

impl Actions {
    pub fn new(client: &Client, outbox: &Outbox) -> Self {
        Self { client: client.clone(), outbox: outbox.clone(), unsent: mpsc::channel() }
    }

    pub fn start(&self, action: Action) {
        let (client, outbox) = (self.client.clone(), self.outbox.clone());
        let unsent = self.unsent.0.clone();
        thread::spawn(move || {
            let sent = action.send(&client);
            drop(unsent);
            let _ = outbox.send(Message::Notice(action.judge(sent)));
        });
    }

    /// Keeps a quick `q` from losing the command before it.
    pub fn wait_until_sent(self) {
        let (sender, receiver) = self.unsent;
        drop(sender);
        let _ = receiver.recv();
    }
}
