//! Starting a child, and finding its era.
//!
//! A child is only ever spoken to in one era. One that turns down the first is replaced by another,
//! which is tried in the second.

use std::{
    mem,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Effect, Relay, Role, exit::ChildExit, lifecycle::Child, server_requests::Users};
use crate::protocol::{
    Message, json,
    spec::{self, Revision, code, meta},
};

/// How long a child has to answer `server/discover` before it is taken for an old one.
const PROBE_PATIENCE: Duration = Duration::from_secs(10);

/// How long it has to answer when there is nothing else to try. It may be downloading itself.
pub(super) const OPENING_PATIENCE: Duration = Duration::from_secs(300);

#[derive(Debug)]
pub(super) struct Opening {
    pub request: Message,
    revision: Revision,
    is_last_try: bool,
    /// From when the process exists.
    pub since: Option<Instant>,
}

impl Opening {
    /// Whether the old era is still to be tried, should this fail.
    pub fn is_probe(&self) -> bool {
        self.revision == Revision::Stateless && !self.is_last_try
    }

    pub fn deadline(&self) -> Option<Instant> {
        Some(self.since? + if self.is_probe() { PROBE_PATIENCE } else { OPENING_PATIENCE })
    }
}

impl Relay {
    pub(super) fn spawn(&mut self) {
        self.effects.push(Effect::Spawn);
        (self.past.is_started, self.users) = (false, Users::Nobody);
        self.past.spawns += 1;
        let fallback = self.past.fallback.take();

        // The greeting goes first, since it decides the era for all that waits.
        let queue = &mut self.waiting.queue;
        let place =
            queue.iter().position(|(_, it)| it.has_method(spec::INITIALIZE) && it.id().is_some());
        if let Some(greeting) = place.and_then(|place| queue.remove(place)) {
            queue.push_front(greeting);
        }
        let Some((client, first)) = self.waiting.requests().next() else { return };
        let (offer, revision) = (self.offer_of(client, first), first.revision());

        let request = match (self.settings.role, revision, self.past.greeting.clone()) {
            (Role::Dedicated | Role::Proxy, _, Some(greeting)) if place.is_none() => greeting,
            (Role::Dedicated | Role::Proxy, Revision::Stateful, _) => {
                return self.child = Child::Ungreeted;
            }
            (Role::Proxy, Revision::Stateless, _) => {
                return self.become_ready(Child::New { has_spoken: false });
            }
            (_, Revision::Stateless, _)
                if fallback.unwrap_or(self.settings.first_revision) == Revision::Stateless =>
            {
                self.probe()
            }
            _ => self.greeting(&offer),
        };
        let revision = if request.has_method(spec::INITIALIZE) {
            Revision::Stateful
        } else {
            Revision::Stateless
        };
        self.open(request.clone(), revision, fallback.is_some(), None);
        self.tell_child(request);
    }

    pub(super) fn open(
        &mut self,
        request: Message,
        revision: Revision,
        is_last_try: bool,
        since: Option<Instant>,
    ) {
        let since = since.filter(|_| self.past.is_started);
        self.child = Child::Opening(Box::new(Opening { request, revision, is_last_try, since }));
    }

    fn probe(&mut self) -> Message {
        let meta = json!({
            meta::VERSION: spec::STATELESS_VERSION,
            meta::CLIENT: upkeep(),
            meta::CAPABILITIES: {},
        });
        Message::request(&self.fresh_id(), spec::DISCOVER, json!({ "_meta": meta }))
    }

    fn greeting(&mut self, capabilities: &str) -> Message {
        let params =
            json!({ "protocolVersion": spec::LAST_STATEFUL_VERSION, "clientInfo": upkeep() });
        let params = json::set(&params.to_string(), &["capabilities"], capabilities);
        Message::request(&self.fresh_id(), spec::INITIALIZE, params)
    }

    /// The child has answered its first request.
    pub(super) fn opened(&mut self, now: Instant, answer: Message) {
        let Child::Opening(opening) = mem::replace(&mut self.child, Child::Ungreeted) else {
            return;
        };
        let Opening { request, revision, is_last_try, .. } = *opening;
        let clients_own = answer.id().filter(|id| self.calls.contains_key(id)).cloned();
        self.last_use = now;
        match (revision, clients_own) {
            (_, Some(id)) => {
                self.settle(now, &id, answer.clone());
                if !answer.is_error() {
                    self.past.greeting = Some(request);
                    self.child = Child::Old { welcome: answer, is_confirmed: false };
                }
            }
            (Revision::Stateful, None) if !answer.is_error() => {
                (self.settings.first_revision, self.past.refusal) = (Revision::Stateful, None);
                self.tell_child(Message::notification(spec::INITIALIZED, "{}"));
                self.become_ready(Child::Old { welcome: answer, is_confirmed: true });
            }
            (Revision::Stateless, None) if is_of_the_new_era(&answer) => {
                self.settings.first_revision = Revision::Stateless;
                self.become_ready(Child::New { has_spoken: true });
            }
            _ => self.turned_down(&request, revision, is_last_try, answer),
        }
        self.advance(now);
    }

    fn become_ready(&mut self, child: Child) {
        self.child = child;
        self.renew_subscriptions();
    }

    fn turned_down(
        &mut self,
        request: &Message,
        revision: Revision,
        is_last_try: bool,
        answer: Message,
    ) {
        let said = answer.read::<String>(&["error", "message"]).unwrap_or_default();
        let exit = ChildExit::new(format!(
            "it refused `{}`: {said}",
            request.method().unwrap_or_default()
        ));
        self.dismiss(&exit.reason);
        // The relay behind this one has said why its child failed, and nothing was refused.
        if self.settings.role == Role::Proxy && answer.error_code() == Some(code::INTERNAL) {
            for (client, message) in self.waiting.take_if(|_, _| true) {
                if let Some(id) = message.id() {
                    self.answer(client, answer.clone().with_id(id));
                }
            }
        }
        if revision == Revision::Stateful {
            self.past.refusal = Some(answer);
        }
        let is_over = is_last_try || self.past.greeting.is_some();
        self.fail_waiting(&exit, |it| {
            is_over || revision == Revision::Stateful && it.revision() == Revision::Stateful
        });
        let other =
            if revision == Revision::Stateful { Revision::Stateless } else { Revision::Stateful };
        self.past.fallback = self.waiting.requests().next().map(|_| other);
    }
}

fn upkeep() -> Value {
    json!({ "name": "upkeep", "version": env!("CARGO_PKG_VERSION") })
}

/// Whether an answer to `server/discover` names a revision of the new era.
fn is_of_the_new_era(answer: &Message) -> bool {
    let revisions: Option<Vec<String>> = match answer.error_code() {
        Some(code::UNSUPPORTED_VERSION) => answer.read(&["error", "data", "supported"]),
        _ => answer.read(&["result", "supportedVersions"]),
    };
    revisions.into_iter().flatten().any(|revision| revision.as_str() >= spec::STATELESS_VERSION)
}
