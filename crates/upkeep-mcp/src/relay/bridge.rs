//! A client of the new era, with a child of the old.

use std::{
    mem,
    time::{Duration, Instant},
};

use super::{ClientId, Relay, calls::Call, lifecycle::Child, server_requests::allows};
use crate::protocol::{
    Id, Message, json,
    spec::{self, code, meta},
};

/// How long a client has to come back with the input that it was asked for.
const INPUT_PATIENCE: Duration = Duration::from_secs(600);

/// The key of the one request in `inputRequests`.
const INPUT: &str = "input";

/// A call that the child is still working on, while its client fetches some input.
///
/// In the old era a server asks in the middle of a call. In the new it ends the call with a question,
/// and the client calls again with the answer.
#[derive(Debug)]
pub(super) struct Interlude {
    wire: Id,
    call: Call,
    /// The id of the child's request.
    ask: Id,
    /// The child's answer to the call, if it did not wait.
    answer: Option<Message>,
    expires: Instant,
}

impl Interlude {
    pub fn client(&self) -> ClientId {
        self.call.client
    }
}

impl Relay {
    pub(super) fn bridge(&mut self, now: Instant, client: ClientId, id: Id, request: Message) {
        let Child::Old { welcome, .. } = &self.child else { return };
        let version =
            request.meta(meta::VERSION).and_then(json::parse::<String>).unwrap_or_default();
        if version != spec::STATELESS_VERSION {
            self.answer(
                client,
                Message::unsupported_version(Some(&id), &version, &[spec::STATELESS_VERSION]),
            );
        } else if request.has_method(spec::DISCOVER) {
            self.answer(client, discovery(&id, welcome));
        } else if request.has_method(spec::LISTEN) {
            self.listen(client, id, request);
        } else if let Some(state) = request.read::<String>(&["params", "requestState"]) {
            self.resume(now, client, id, &state, &request);
        } else {
            self.send(client, id, request);
        }
    }

    /// Puts the child's request to a client, as the answer to one of that client's calls.
    pub(super) fn interrupt(
        &mut self,
        now: Instant,
        client: ClientId,
        ask: &Id,
        request: &Message,
    ) -> Result<(), &'static str> {
        let method = request.method().unwrap_or_default();
        let can_ask = |call: &Call| {
            call.client == client
                && spec::TARGETED_METHODS.iter().any(|(named, _)| *named == call.method)
                && call.capabilities.as_deref().is_some_and(|it| allows(it, method))
        };
        let latest = self.calls.iter().filter(|(_, it)| can_ask(it)).max_by_key(|(_, it)| it.order);
        let wire = latest.map(|(wire, _)| wire.clone());
        let (call, wire) = wire
            .and_then(|wire| Some((self.take_call(now, &wire)?, wire)))
            .ok_or("its client can only be asked during a call that declares that capability")?;

        let state = self.fresh_name();
        let question = json::remove(request.text(), &["jsonrpc", "id"]);
        let answer = Message::result(&call.id, r#"{"resultType":"input_required"}"#)
            .with(&["result", "inputRequests", INPUT], &question)
            .with(&["result", "requestState"], &json::quote(&state));
        self.answer(client, answer);
        let (ask, expires) = (ask.clone(), now + INPUT_PATIENCE);
        self.interludes.insert(state, Interlude { wire, call, ask, answer: None, expires });
        Ok(())
    }

    fn resume(&mut self, now: Instant, client: ClientId, id: Id, state: &str, retry: &Message) {
        let is_theirs = self.interludes.get(state).is_some_and(|it| it.client() == client);
        let Some(Interlude { wire, mut call, ask, answer, .. }) =
            is_theirs.then(|| self.interludes.remove(state)).flatten()
        else {
            let why =
                format!("{} no longer works on the call that asked for this", self.settings.name);
            return self.refuse(client, &id, code::INVALID_PARAMS, why);
        };
        let token = retry.meta(meta::PROGRESS).and_then(Id::parse);
        call.progress = call.progress.map(|(wire, _)| wire).zip(token);
        self.keep_call(wire.clone(), Call { id, ..call });
        match (answer, retry.get(&["params", "inputResponses", INPUT])) {
            (Some(answer), _) => self.settle(now, &wire, answer),
            (None, Some(input)) => self.tell_child(Message::result(&ask, input)),
            (None, None) => self.tell_child(unanswered(&ask, "the client gave no answer")),
        }
    }

    /// Whether the child knows this id from a call whose client is fetching input.
    pub(super) fn is_interrupted(&self, wire: &Id) -> bool {
        self.interludes.values().any(|it| it.wire == *wire)
    }

    pub(super) fn keep_answer(&mut self, wire: &Id, answer: Message) {
        if let Some(interlude) = self.interludes.values_mut().find(|it| it.wire == *wire) {
            interlude.answer = Some(answer);
        }
    }

    pub(super) fn interlude_deadline(&self) -> Option<Instant> {
        self.interludes.values().map(|it| it.expires).min()
    }

    pub(super) fn expire_interludes(&mut self, now: Instant) {
        self.end_interludes("the client did not come back", |it| it.expires <= now);
    }

    pub(super) fn end_interludes(&mut self, why: &str, test: impl Fn(&Interlude) -> bool) {
        for (state, interlude) in mem::take(&mut self.interludes) {
            if !test(&interlude) {
                self.interludes.insert(state, interlude);
            } else if interlude.answer.is_none() {
                self.tell_child(unanswered(&interlude.ask, why));
                self.cancel_in_child(&interlude.wire, why);
            }
        }
    }
}

fn unanswered(ask: &Id, why: &str) -> Message {
    Message::error(Some(ask), code::INTERNAL, why)
}

/// Takes out what would make a server of both eras think that the era has changed.
pub(super) fn old_request(request: Message) -> Message {
    if request.meta(meta::VERSION).is_none() {
        return request;
    }
    request.without_meta(&[meta::VERSION, meta::CLIENT, meta::CAPABILITIES, meta::LOG_LEVEL])
}

/// Adds what the new era requires of an answer.
pub(super) fn new_answer(method: &str, answer: Message) -> Message {
    if answer.error_code() == Some(code::RESOURCE_NOT_FOUND) {
        return answer.with(&["error", "code"], &code::INVALID_PARAMS.to_string());
    }
    let is_cacheable =
        method.ends_with("/list") || ["resources/read", spec::DISCOVER].contains(&method);
    let required = [("resultType", "\"complete\""), ("ttlMs", "0"), ("cacheScope", "\"private\"")];
    let Some(members) = answer.get(&["result"]).and_then(|it| json::members(it).ok()) else {
        return answer;
    };
    let required = required.into_iter().take(if is_cacheable { required.len() } else { 1 });
    let missing: Vec<_> =
        required.filter(|(name, _)| !members.iter().any(|it| it.has_key(name))).collect();
    missing.into_iter().fold(answer, |answer, (name, value)| answer.with(&["result", name], value))
}

/// The answer to `server/discover`, from the child's answer to `initialize`.
fn discovery(id: &Id, welcome: &Message) -> Message {
    let of = |name| welcome.get(&["result", name]);
    // The old era's tasks are not the new one's.
    let capabilities = json::remove(of("capabilities").unwrap_or("{}"), &["tasks"]);
    let mut answer =
        Message::result(id, serde_json::json!({ "supportedVersions": [spec::STATELESS_VERSION] }))
            .with(&["result", "capabilities"], &capabilities);
    if let Some(instructions) = of("instructions") {
        answer = answer.with(&["result", "instructions"], instructions);
    }
    if let Some(server) = of("serverInfo") {
        answer = answer.with(&["result", "_meta", meta::SERVER], server);
    }
    new_answer(spec::DISCOVER, answer)
}
