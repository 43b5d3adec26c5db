//! Clients that keep the daemon from idling out for as long as they are connected.

use std::rc::{Rc, Weak};

use tokio::sync::mpsc;

use crate::message::Mail;

/// The daemon's view of them.
#[derive(Default)]
pub(crate) struct Attendees(Rc<()>);

/// What lets a client in.
#[derive(Clone)]
pub(crate) struct Door(Weak<()>);

/// One of them, until this is dropped.
pub(crate) struct Attendee {
    _seat: Option<Rc<()>>,
    mail: mpsc::Sender<Mail>,
}

impl Attendees {
    pub fn door(&self) -> Door {
        Door(Rc::downgrade(&self.0))
    }

    pub fn any(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

impl Door {
    pub fn admit(&self, mail: &mpsc::Sender<Mail>) -> Attendee {
        Attendee { _seat: self.0.upgrade(), mail: mail.clone() }
    }
}

impl Drop for Attendee {
    fn drop(&mut self) {
        // With no room for this, the loop is about to turn anyway.
        let _ = self.mail.try_send(Mail::Left);
    }
}
