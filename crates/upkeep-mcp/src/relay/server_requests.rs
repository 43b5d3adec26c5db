//! The child's requests to a client: sampling, elicitation and roots.
//!
//! Nothing in such a request says which call led to it, and that call may be long over. So a shared
//! child's goes to a client only while no other has given that child any work.

use std::{mem, time::Instant};

use super::{ClientId, ClientKind, MAX_OPEN, Relay, calls::cancellation};
use crate::protocol::{
    Id, Message, json,
    spec::{self, code, meta},
};

/// The capabilities that a child is offered for a client that did not greet it in person. Roots are
/// not among them: a server asks for those before any call, and keeps them for every caller.
const OFFERED: [&str; 2] = ["sampling", "elicitation"];

/// A request that a client has been sent, and has not answered.
#[derive(Debug)]
pub(super) struct Ask {
    client: ClientId,
    /// The id that the child gave it.
    id: Id,
}

/// Who has given the current child work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Users {
    Nobody,
    Only(ClientId),
    Several,
}

impl Users {
    pub fn add(&mut self, client: ClientId, method: &str) {
        let is_work =
            !method.ends_with("/list") && ![spec::PING, spec::SET_LEVEL].contains(&method);
        if is_work && *self != Self::Only(client) {
            *self = if *self == Self::Nobody { Self::Only(client) } else { Self::Several };
        }
    }
}

impl Relay {
    /// The capabilities to declare to a child that is started for this request.
    pub(super) fn offer_of(&self, client: ClientId, request: &Message) -> String {
        let client = self.clients.get(&client).filter(|it| it.stay == ClientKind::Session);
        let declared = client.and_then(|client| {
            let greeted = request
                .has_method(spec::INITIALIZE)
                .then(|| request.get(&["params", "capabilities"]));
            greeted
                .flatten()
                .or(request.meta(meta::CAPABILITIES))
                .or(client.capabilities.as_deref())
        });
        OFFERED.iter().fold("{}".into(), |offer, name| {
            match declared.and_then(|declared| json::get(declared, &[name])) {
                Some(value) => json::set(&offer, &[name], value),
                None => offer,
            }
        })
    }

    /// The client that whatever the child does must be for, if there is one.
    pub(super) fn only_user(&self) -> Option<ClientId> {
        match self.users {
            _ if !self.is_shared() => self.clients.keys().next().copied(),
            Users::Only(client) => self.clients.contains_key(&client).then_some(client),
            _ => None,
        }
    }

    /// The id of a client's latest open call.
    pub(super) fn latest_call(&self, client: ClientId) -> Option<Id> {
        let calls = self.clients.get(&client)?.calls.values().filter_map(|it| self.calls.get(it));
        calls.max_by_key(|call| call.order).map(|call| call.id.clone())
    }

    pub(super) fn ask(&mut self, now: Instant, id: Id, request: Message) {
        let method = request.method().unwrap_or_default().to_owned();
        let user = self.only_user().and_then(|id| Some((id, self.clients.get(&id)?)));
        let declared = user.and_then(|(_, it)| it.capabilities.as_deref());
        let is_direct = !self.is_shared() && (declared.is_some() || !self.child.has_spoken());
        let outcome = match user {
            _ if !self.child.is_there() => return,
            _ if self.asks.len() + self.interludes.len() >= MAX_OPEN => {
                Err("too many are unanswered")
            }
            Some((client, _)) if is_direct => return self.put(client, id, request),
            _ if method == spec::PING => return self.tell_child(Message::result(&id, "{}")),
            _ if method.starts_with("roots/") && self.is_shared() => {
                Err("this server is shared, and each client has its own roots")
            }
            Some((client, _)) if declared.is_some_and(|it| allows(it, &method)) => {
                return self.put(client, id, request);
            }
            Some(_) if declared.is_some() => Err("its client has not declared that capability"),
            Some((client, it)) if it.stay == ClientKind::Session => {
                self.interrupt(now, client, &id, &request)
            }
            _ => Err("this server is shared, so there is no telling which client it is for"),
        };
        if let Err(why) = outcome {
            let why = format!("upkeep cannot pass on `{method}`: {why}");
            self.tell_child(Message::error(Some(&id), code::METHOD_NOT_FOUND, why));
        }
    }

    fn put(&mut self, client: ClientId, id: Id, request: Message) {
        // Each child counts from the start, and a late answer to the last must not pass for one to this.
        let is_first = self.past.spawns == 1 && !self.settings.is_resumed && id.is_portable();
        let shown = if is_first { id.clone() } else { Id::string(&self.fresh_name()) };
        self.tell(client, request.with_id(&shown), self.latest_call(client));
        self.asks.insert(shown, Ask { client, id });
    }

    pub(super) fn answer_ask(&mut self, client: ClientId, answer: Message) {
        let is_theirs = |id: &&Id| self.asks.get(id).is_some_and(|ask| ask.client == client);
        if let Some(ask) =
            answer.id().filter(is_theirs).cloned().and_then(|id| self.asks.remove(&id))
        {
            self.tell_child(answer.with_id(&ask.id));
        }
    }

    /// The child no longer wants an answer.
    pub(super) fn cancel_ask(&mut self, id: &Id, notice: Message) {
        let shown = self.asks.iter().find(|(_, ask)| ask.id == *id).map(|(shown, _)| shown.clone());
        if let Some((shown, ask)) = shown.and_then(|shown| self.asks.remove_entry(&shown)) {
            let notice = notice.with(&["params", "requestId"], shown.as_str());
            self.tell(ask.client, notice, self.latest_call(ask.client));
        }
    }

    pub(super) fn withdraw_asks(&mut self, why: &str) {
        for (shown, ask) in mem::take(&mut self.asks) {
            self.tell(ask.client, cancellation(&shown, why), self.latest_call(ask.client));
        }
    }

    pub(super) fn abandon_asks(&mut self, client: ClientId) {
        for (shown, ask) in mem::take(&mut self.asks) {
            if ask.client == client {
                self.tell_child(Message::error(
                    Some(&ask.id),
                    code::INTERNAL,
                    "the client has gone",
                ));
            } else {
                self.asks.insert(shown, ask);
            }
        }
        self.end_interludes("the client has gone", |it| it.client() == client);
    }
}

/// Whether capabilities cover a method, such as `sampling/createMessage`.
pub(super) fn allows(capabilities: &str, method: &str) -> bool {
    method.split('/').next().is_some_and(|family| json::get(capabilities, &[family]).is_some())
}
