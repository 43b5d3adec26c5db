//! The response to one request: a JSON body if the answer comes first, and else a stream of events.

use std::{cell::RefCell, collections::BTreeSet, rc::Rc, task::Poll};

use hyper::StatusCode;
use tokio::time;

use super::{
    body::{Body, KEEP_ALIVE, Response},
    headers::Accepts,
};
use crate::{
    driver::ClientSink,
    protocol::{BatchResponses, Id, Message, spec::code},
    runtime::{Backlog, Queue},
};

/// What a POST held.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RequestKind {
    Stateless,
    Stateful,
    Batch,
}

/// The messages for one response. It ends with the last answer that it awaits.
#[derive(Debug)]
pub struct ResponseStream {
    messages: Queue<Message>,
    awaited: RefCell<BTreeSet<Id>>,
}

impl ResponseStream {
    pub fn new(backlog: Rc<Backlog>, awaited: impl IntoIterator<Item = Id>) -> Rc<Self> {
        Rc::new(Self {
            messages: Queue::new(backlog),
            awaited: RefCell::new(awaited.into_iter().collect()),
        })
    }

    pub fn awaits(&self, id: &Id) -> bool {
        self.awaited.borrow().contains(id)
    }

    /// No longer waits for this answer.
    pub fn stop_awaiting(&self, id: &Id) {
        let mut awaited = self.awaited.borrow_mut();
        if awaited.remove(id) && awaited.is_empty() {
            self.messages.close();
        }
    }

    /// Ends it after what it holds.
    pub fn close(&self) {
        self.messages.close();
    }

    /// `hold` is kept until the response is over, or its client has hung up.
    pub async fn respond(
        self: Rc<Self>,
        hold: impl Sized + 'static,
        accepts: Accepts,
        shape: RequestKind,
    ) -> Response {
        if !accepts.events {
            return self.collect(shape).await;
        }
        match time::timeout(KEEP_ALIVE, self.messages.pop()).await.ok().flatten() {
            Some(answer) if answer.is_response() && accepts.json && shape != RequestKind::Batch => {
                single(answer, shape)
            }
            first => self.events(hold, first),
        }
    }

    pub fn events(
        self: Rc<Self>,
        hold: impl Sized + 'static,
        mut first: Option<Message>,
    ) -> Response {
        Body::events(move |context| {
            let _held = &hold;
            let next = first
                .take()
                .map_or_else(|| self.messages.poll_pop(context), |it| Poll::Ready(Some(it)));
            next.map(|message| message.map(Message::into_line))
        })
    }

    /// For a client that takes no events, and so nothing but answers.
    async fn collect(&self, shape: RequestKind) -> Response {
        let mut answers = BatchResponses::default();
        while let Some(message) = self.messages.pop().await {
            match shape {
                _ if !message.is_response() => {}
                RequestKind::Batch => answers.push(message),
                RequestKind::Stateless | RequestKind::Stateful => return single(message, shape),
            }
        }
        match answers.to_json() {
            None => Body::empty(StatusCode::ACCEPTED),
            Some(all) => Body::whole(StatusCode::OK, "application/json", all),
        }
    }
}

/// In the new era some errors show in the status too.
fn single(answer: Message, shape: RequestKind) -> Response {
    let status = match answer.error_code().filter(|_| shape == RequestKind::Stateless) {
        Some(code::METHOD_NOT_FOUND) => StatusCode::NOT_FOUND,
        Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION) => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    };
    Body::message(status, answer)
}

impl ClientSink for ResponseStream {
    fn deliver(&self, message: Message, _: Option<&Id>) {
        let (answered, bytes) =
            (message.id().filter(|_| message.is_response()).cloned(), message.text().len());
        self.messages.push(message, bytes);
        answered.iter().for_each(|id| self.stop_awaiting(id));
    }

    fn backlog(&self) -> &Rc<Backlog> {
        self.messages.backlog()
    }

    fn evict(&self) {
        self.messages.discard();
    }
}
