//! Clients that keep the daemon from idling out for as long as they are connected.

use std::rc::{Rc, Weak};

use tokio::sync::mpsc;

use crate::message::Message;

/// The daemon's view of them.
#[derive(Default)]
pub(crate) struct ClientCount(Rc<()>);

/// What lets a client in.
#[derive(Clone)]
pub(crate) struct ClientCountRef(Weak<()>);

/// One of them, until this is dropped.
pub(crate) struct ClientGuard {
    _count: Option<Rc<()>>,
    mail: mpsc::Sender<Message>,
}

impl ClientCount {
    pub fn downgrade(&self) -> ClientCountRef {
        ClientCountRef(Rc::downgrade(&self.0))
    }

    pub fn any(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

impl ClientCountRef {
    pub fn enter(&self, mail: &mpsc::Sender<Message>) -> ClientGuard {
        ClientGuard { _count: self.0.upgrade(), mail: mail.clone() }
    }
}

impl Drop for ClientGuard {
    fn drop(&mut self) {
        // With no room for this, the loop is about to turn anyway.
        let _ = self.mail.try_send(Message::ClientLeft);
    }
}
