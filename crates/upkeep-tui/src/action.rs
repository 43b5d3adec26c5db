//! The commands that keys trigger, such as restarting a node, and the threads that run them.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use upkeep_client::{Client, Error, InstanceId, Pending, RunId, SurfaceId};

use crate::message::{Message, MessageSender};
use crate::notice::{Notice, NoticeKind};

#[derive(Debug, Clone, PartialEq)]
pub struct Action {
    pub run: RunId,
    pub node: InstanceId,
    pub kind: ActionKind,
    /// The text of a reply, or the note for a gate's approval.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ActionKind {
    Start,
    Stop,
    Restart,
    Attest,
    Reply(SurfaceId),
}

impl Action {
    pub fn started_notice(&self) -> Notice {
        let doing = match self.kind {
            ActionKind::Start => "Starting",
            ActionKind::Stop => "Stopping",
            ActionKind::Restart => "Restarting",
            ActionKind::Attest => "Approving",
            ActionKind::Reply(_) => "Replying to",
        };
        Notice::new(NoticeKind::Busy, format!("{doing} {}/{}…", self.run, self.node))
    }

    fn done_notice(&self) -> Notice {
        let done = match self.kind {
            ActionKind::Start => "Started",
            ActionKind::Stop => "Stopped",
            ActionKind::Restart => "Restarted",
            ActionKind::Attest => "Approved",
            ActionKind::Reply(_) => "Replied to",
        };
        Notice::new(NoticeKind::Success, format!("{done} {}/{}", self.run, self.node))
    }

    /// Sends the command to the daemon, and returns its pending result if it has one.
    fn send(&self, client: &Client) -> Result<Option<Pending>, Error> {
        let (run, names) = (client.run(&self.run)?, std::slice::from_ref(&self.node));
        let note = Some(self.text.as_str()).filter(|text| !text.is_empty());
        match self.kind {
            ActionKind::Start => run.start(names).map(Some),
            ActionKind::Stop => run.stop(names).map(Some),
            ActionKind::Restart => run.restart(names).map(Some),
            ActionKind::Attest => run.attest(self.node.node(), note).map(|()| None),
            ActionKind::Reply(surface) => run.reply(surface, &self.text).map(|()| None),
        }
    }

    fn wait_for_result(&self, sent: Result<Option<Pending>, Error>) -> Notice {
        let report = match sent.and_then(|pending| pending.map(Pending::finish).transpose()) {
            Ok(report) => report,
            Err(error) => return Notice::new(NoticeKind::Error, error.to_string()),
        };
        match report.iter().flat_map(|report| &report.nodes).find(|node| !node.ok) {
            Some(node) => {
                let why = node.error.as_deref().unwrap_or("the command failed");
                Notice::new(NoticeKind::Error, format!("{}/{}: {why}", self.run, node.status.name))
            }
            None if report
                .as_ref()
                .is_some_and(|report| !report.planned.schedules_ended.is_empty()) =>
            {
                let text = format!("Stopped {}/{}, and ended its schedule", self.run, self.node);
                Notice::new(NoticeKind::Success, text)
            }
            None if report
                .as_ref()
                .is_some_and(|report| report.nodes.iter().all(|node| !node.changed)) =>
            {
                Notice::new(
                    NoticeKind::Success,
                    format!("{}/{} needed no change", self.run, self.node),
                )
            }
            None => self.done_notice(),
        }
    }
}

/// Runs each action on its own thread, and reports the result as a notice.
pub struct ActionRunner {
    client: Client,
    sender: MessageSender,
    /// Each action holds a clone of this sender until the daemon has accepted its command.
    unsent: (Sender<()>, Receiver<()>),
}

impl ActionRunner {
    pub fn new(client: &Client, sender: &MessageSender) -> Self {
        Self { client: client.clone(), sender: sender.clone(), unsent: mpsc::channel() }
    }

    pub fn start(&self, action: Action) {
        let (client, sender) = (self.client.clone(), self.sender.clone());
        let unsent = self.unsent.0.clone();
        thread::spawn(move || {
            let sent = action.send(&client);
            drop(unsent);
            let _ = sender.send(Message::Notice(action.wait_for_result(sent)));
        });
    }

    /// Blocks until every action has been sent, so that quitting right after a key loses nothing.
    pub fn wait_until_sent(self) {
        let (sender, receiver) = self.unsent;
        drop(sender);
        let _ = receiver.recv();
    }
}
