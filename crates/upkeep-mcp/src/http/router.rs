//! Sorting a session's messages into its responses, each of which lives as long as its connection.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
};

use super::stream::ResponseStream;
use crate::{
    driver::ClientSink,
    protocol::{Id, Message},
    runtime::Backlog,
};

/// The most that is kept for a session with no stream to send it on. The oldest goes first.
const MAX_HELD: usize = 1 << 20;

#[derive(Default)]
pub struct ResponseRouter {
    pub backlog: Rc<Backlog>,
    /// Those of POSTs, and whether each takes more than answers.
    calls: RefCell<Vec<(Weak<ResponseStream>, bool)>>,
    standalone: RefCell<Weak<ResponseStream>>,
    held: RefCell<(VecDeque<Message>, usize)>,
    pub last_response: Cell<Option<ResponseKind>>,
    pub is_evicted: Cell<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ResponseKind {
    Result,
    Error,
}

impl ResponseRouter {
    pub fn open(&self, ids: Vec<Id>, takes_events: bool) -> Rc<ResponseStream> {
        let stream = ResponseStream::new(self.backlog.clone(), ids);
        let mut calls = self.calls.borrow_mut();
        calls.retain(|(stream, _)| stream.strong_count() > 0);
        calls.push((Rc::downgrade(&stream), takes_events));
        stream
    }

    pub fn stream_of(&self, id: &Id) -> Option<Rc<ResponseStream>> {
        self.calls.borrow().iter().filter_map(|(it, _)| it.upgrade()).find(|it| it.awaits(id))
    }

    pub fn streams(&self) -> Vec<Rc<ResponseStream>> {
        let (calls, standing) = (self.calls.borrow(), self.standalone.borrow());
        calls.iter().map(|(it, _)| it).chain([&*standing]).filter_map(Weak::upgrade).collect()
    }

    fn hold(&self, message: Message) {
        let (held, bytes) = &mut *self.held.borrow_mut();
        *bytes += message.text().len();
        held.push_back(message);
        while *bytes > MAX_HELD {
            *bytes -= held.pop_front().map_or(*bytes, |oldest| oldest.text().len());
        }
    }

    /// Opens the stream for all that belongs to no call, in place of an earlier one.
    pub fn open_standalone(&self) -> Rc<ResponseStream> {
        let stream = ResponseStream::new(self.backlog.clone(), []);
        self.standalone.replace(Rc::downgrade(&stream)).upgrade().inspect(|old| old.close());
        self.held.take().0.into_iter().for_each(|message| stream.deliver(message, None));
        stream
    }
}

impl ClientSink for ResponseRouter {
    fn deliver(&self, message: Message, call: Option<&Id>) {
        let is_answer = message.is_response();
        let stream = call.and_then(|id| {
            let calls = self.calls.borrow();
            let fit = calls.iter().filter(|(_, takes_events)| is_answer || *takes_events);
            fit.filter_map(|(it, _)| it.upgrade()).find(|it| it.awaits(id))
        });
        if is_answer {
            self.last_response.set(Some(if message.is_error() {
                ResponseKind::Error
            } else {
                ResponseKind::Result
            }));
        }
        match stream.or_else(|| self.standalone.borrow().upgrade().filter(|_| !is_answer)) {
            Some(stream) => stream.deliver(message, call),
            None if is_answer => {}
            None => self.hold(message),
        }
    }

    fn backlog(&self) -> &Rc<Backlog> {
        &self.backlog
    }

    fn evict(&self) {
        self.is_evicted.set(true);
        self.streams().iter().for_each(|stream| stream.evict());
    }
}
