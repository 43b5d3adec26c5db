//! A client's requests, and the child's answers.

use std::{mem, time::Instant};

use serde_json::json;

use super::{
    ClientId, Relay, bridge,
    exit::ChildExit,
    lifecycle::Child,
    notifications::{self, level_of},
};
use crate::protocol::{
    Id, Message, json,
    spec::{self, Revision, code, meta},
};

/// A request that the child has been sent, and has not answered.
#[derive(Debug)]
pub(super) struct Call {
    pub client: ClientId,
    /// The id that the client gave it.
    pub id: Id,
    pub method: String,
    pub revision: Revision,
    /// Its progress token, as the child knows it and as the client does.
    pub progress: Option<(Id, Id)>,
    /// The least severe level of log message that it asks for, in the way of the new era.
    pub level: Option<usize>,
    /// The capabilities that it declares, in that way too.
    pub capabilities: Option<String>,
    /// What its client is to be given by every later child too, if it succeeds.
    pub wish: Option<notifications::Wish>,
    /// Its place among the calls.
    pub order: u64,
}

impl Relay {
    /// Passes a message to a child that is ready, or answers in its place.
    pub(super) fn forward(&mut self, now: Instant, client: ClientId, message: Message) {
        let Some(id) = message.id().cloned() else { return self.notify(message) };
        if self.clients.get(&client).is_some_and(|it| it.calls.contains_key(&id)) {
            let why = format!("the id {id} belongs to a call that is still open");
            return self.refuse(client, &id, code::INVALID_REQUEST, why);
        }
        match (&self.child, message.revision()) {
            (Child::New { .. }, Revision::Stateless) if message.has_method(spec::LISTEN) => {
                self.listen(client, id, message)
            }
            (Child::New { .. }, Revision::Stateless) => self.send(client, id, message),
            (Child::New { .. }, Revision::Stateful) => {
                self.refuse_the_old_era(client, &id, &message)
            }
            (_, Revision::Stateless) => self.bridge(now, client, id, message),
            (_, Revision::Stateful) if message.has_method(spec::INITIALIZE) => {
                self.greet(now, client, id, message)
            }
            (_, Revision::Stateful) => self.send_sparingly(client, id, message),
        }
    }

    fn notify(&mut self, message: Message) {
        let is_shared = self.is_shared();
        let passes = match &mut self.child {
            Child::Old { is_confirmed, .. } if message.has_method(spec::INITIALIZED) => {
                !mem::replace(is_confirmed, true)
            }
            Child::New { .. } if message.has_method(spec::INITIALIZED) => false,
            // A shared child is not told of roots, and has no use for one client's progress.
            _ => {
                !(is_shared
                    && (message.has_method("notifications/roots/list_changed")
                        || message.has_method(spec::PROGRESS)))
            }
        };
        if passes {
            self.tell_child(message);
        }
    }

    fn refuse_the_old_era(&mut self, client: ClientId, id: &Id, request: &Message) {
        let refusal = self.past.refusal.clone().filter(|_| request.has_method(spec::INITIALIZE));
        if let Some(error) = refusal.or_else(|| request.missing_meta_error()) {
            self.answer(client, error.with_id(id));
        }
    }

    fn greet(&mut self, now: Instant, client: ClientId, id: Id, request: Message) {
        self.end_subscriptions(client);
        if let Some(it) = self.clients.get_mut(&client) {
            it.capabilities = Some(request.get(&["params", "capabilities"]).unwrap_or("{}").into());
        }
        let Child::Old { welcome, .. } = &self.child else {
            let wire = self.wire_id(&id);
            self.past.greeting = None;
            self.open(request.clone().with_id(&wire), Revision::Stateful, true, Some(now));
            return self.send_with(wire, client, id, request, None);
        };
        // Later revisions of the old era mostly add, so a client is given the one that it knows.
        let path = ["result", "protocolVersion"];
        let asked = request.read::<String>(&["params", "protocolVersion"]).unwrap_or_default();
        let is_older = welcome.read::<String>(&path).is_some_and(|given| asked < given);
        let mut welcome = welcome.clone().with_id(&id);
        if is_older && spec::STATEFUL_VERSIONS.contains(&asked.as_str()) {
            welcome = welcome.with(&path, &json::quote(&asked));
        }
        self.answer(client, welcome);
    }

    /// The id under which the child gets a request.
    pub(super) fn wire_id(&mut self, id: &Id) -> Id {
        let is_taken = self.calls.contains_key(id) || self.is_interrupted(id);
        let is_fine = !self.is_shared() && id.is_portable() && !is_taken;
        if is_fine { id.clone() } else { self.fresh_id() }
    }

    pub(super) fn send(&mut self, client: ClientId, id: Id, request: Message) {
        let wire = self.wire_id(&id);
        self.send_with(wire, client, id, request, None);
    }

    pub(super) fn send_with(
        &mut self,
        wire: Id,
        client: ClientId,
        id: Id,
        mut request: Message,
        wish: Option<notifications::Wish>,
    ) {
        let token = request.meta(meta::PROGRESS).and_then(Id::parse);
        let is_kept = |token: &Id| !self.is_shared() && token.is_portable();
        let progress =
            token.map(|own| (if is_kept(&own) { own.clone() } else { wire.clone() }, own));
        let call = Call {
            client,
            id: id.clone(),
            method: request.method().unwrap_or_default().into(),
            revision: request.revision(),
            progress,
            level: request.meta(meta::LOG_LEVEL).and_then(level_of),
            capabilities: request.meta(meta::CAPABILITIES).map(String::from),
            wish,
            order: self.count(),
        };
        if let Some((token, _)) = call.progress.as_ref().filter(|(token, own)| token != own) {
            request = request.with_meta(meta::PROGRESS, token.as_str());
        }
        if self.is_bridged(&call) {
            request = bridge::old_request(request);
        }
        self.users.add(client, &call.method);
        self.tell_child(request.with_id(&wire));
        self.keep_call(wire, call);
    }

    pub(super) fn keep_call(&mut self, wire: Id, call: Call) {
        if let Some(client) = self.clients.get_mut(&call.client) {
            client.calls.insert(call.id.clone(), wire.clone());
        }
        self.calls.insert(wire, call);
    }

    pub(super) fn take_call(&mut self, now: Instant, wire: &Id) -> Option<Call> {
        let call = self.calls.remove(wire)?;
        self.clients.get_mut(&call.client).and_then(|it| it.calls.remove(&call.id));
        self.last_use = now;
        Some(call)
    }

    pub(super) fn is_bridged(&self, call: &Call) -> bool {
        call.revision == Revision::Stateless && matches!(self.child, Child::Old { .. })
    }

    /// The child has answered. An answer that nobody waits for is dropped.
    pub(super) fn settle(&mut self, now: Instant, wire: &Id, mut answer: Message) {
        let Some(mut call) = self.take_call(now, wire) else {
            let is_listen = self.is_listen(wire);
            return if is_listen {
                self.end_listen(wire, answer)
            } else {
                self.keep_answer(wire, answer)
            };
        };
        if call.method != spec::INITIALIZE {
            self.past.failures = 0;
        }
        if let Child::New { has_spoken } = &mut self.child {
            *has_spoken = true;
        }
        if let Some(wish) = call.wish.take().filter(|_| !answer.is_error()) {
            self.grant(call.client, wish);
        }
        if self.is_bridged(&call) {
            answer = bridge::new_answer(&call.method, answer);
        }
        self.answer(call.client, answer.with_id(&call.id));
    }

    pub(super) fn cancel(&mut self, now: Instant, client: ClientId, id: &Id, notice: Message) {
        self.waiting.take_if(|sender, it| sender == client && it.id() == Some(id));
        let wire = self.clients.get(&client).and_then(|it| it.calls.get(id)).cloned();
        // The specification lets nobody cancel `initialize`.
        let wire = wire.filter(|wire| !self.child.awaits(wire));
        if let Some(wire) = wire.clone().or_else(|| self.stop_listening(client, id)) {
            let notice = if wire == *id {
                notice
            } else {
                notice.with(&["params", "requestId"], wire.as_str())
            };
            let is_old = matches!(self.child, Child::Old { .. });
            self.tell_child(if is_old { bridge::old_request(notice) } else { notice });
        }
        wire.and_then(|wire| self.take_call(now, &wire));
    }

    /// To go away is to cancel in the new era, and not in the old.
    pub(super) fn abandon_calls(&mut self, now: Instant, client: ClientId) {
        let calls = self.clients.get_mut(&client).map(|it| mem::take(&mut it.calls));
        for wire in calls.into_iter().flat_map(|calls| calls.into_values()) {
            if self.calls.get(&wire).is_some_and(|call| call.revision == Revision::Stateless) {
                self.cancel_in_child(&wire, "the client has gone");
            }
            self.take_call(now, &wire);
        }
    }

    pub(super) fn cancel_in_child(&mut self, wire: &Id, reason: &str) {
        self.tell_child(cancellation(wire, reason));
    }

    /// Nothing is retried, since the child may have acted on it.
    pub(super) fn fail_calls(&mut self, now: Instant, exit: &ChildExit) {
        let mut wires: Vec<_> =
            self.calls.iter().map(|(wire, it)| (it.order, wire.clone())).collect();
        wires.sort();
        self.withdraw_asks(&exit.reason);
        for (_, wire) in wires {
            if let Some(call) = self.take_call(now, &wire) {
                self.fail(call.client, Some(&call.id), exit);
            }
        }
        self.interludes.clear();
        self.suspend_listens(exit);
    }
}

pub(super) fn cancellation(id: &Id, reason: &str) -> Message {
    let params = json::set(&json!({ "reason": reason }).to_string(), &["requestId"], id.as_str());
    Message::notification(spec::CANCELLED, params)
}
