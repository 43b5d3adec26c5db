//! Notifications, and the subscriptions to them, which outlive a child.

use std::{collections::BTreeSet, mem};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ClientId, MAX_OPEN, Relay, exit::ChildExit, lifecycle::Child};
use crate::protocol::{
    Id, Message, json,
    spec::{self, Revision, code, meta},
};

/// A `subscriptions/listen` that is open.
#[derive(Debug)]
pub(super) struct Listen {
    client: ClientId,
    id: Id,
    request: Message,
    filter: Filter,
    /// The id by which the child knows it, if the child is of the new era.
    wire: Option<Id>,
    is_acknowledged: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filter {
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    tools_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prompts_list_changed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    resources_list_changed: bool,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    resource_subscriptions: BTreeSet<String>,
}

impl Filter {
    /// Leaves out what a child of the old era, with this answer to `initialize`, does not offer.
    fn narrow(&mut self, welcome: &Message) {
        let has =
            |family, name| welcome.get(&["result", "capabilities", family, name]) == Some("true");
        self.tools_list_changed &= has("tools", "listChanged");
        self.prompts_list_changed &= has("prompts", "listChanged");
        self.resources_list_changed &= has("resources", "listChanged");
        if !has("resources", "subscribe") {
            self.resource_subscriptions.clear();
        }
    }

    fn admits(&self, news: &Message) -> bool {
        match news.method().unwrap_or_default() {
            "notifications/tools/list_changed" => self.tools_list_changed,
            "notifications/prompts/list_changed" => self.prompts_list_changed,
            "notifications/resources/list_changed" => self.resources_list_changed,
            spec::RESOURCE_UPDATED => covers(&self.resource_subscriptions, news),
            _ => false,
        }
    }
}

/// Whether an update is of one of these resources, or of a part of one.
fn covers(uris: &BTreeSet<String>, update: &Message) -> bool {
    let updated = update.read::<String>(&["params", "uri"]).unwrap_or_default();
    let mut rests = uris.iter().filter_map(|uri| Some((uri, updated.strip_prefix(uri.as_str())?)));
    rests.any(|(uri, rest)| {
        rest.is_empty() || uri.ends_with('/') || rest.starts_with(['/', '#', '?'])
    })
}

/// A request of the old era that holds until further notice.
#[derive(Debug)]
pub(super) enum Wish {
    Subscribe(String),
    Level(usize),
}

impl Wish {
    fn of(request: &Message) -> Option<Self> {
        match request.method()? {
            spec::SUBSCRIBE => request.read(&["params", "uri"]).map(Self::Subscribe),
            spec::SET_LEVEL => level_of(request.get(&["params", "level"])?).map(Self::Level),
            _ => None,
        }
    }
}

/// The rank of a level that is given as JSON text.
pub(super) fn level_of(text: &str) -> Option<usize> {
    spec::LOG_LEVELS.iter().position(|level| *level == text.trim_matches('"'))
}

impl Relay {
    /// Every resource that somebody has subscribed to.
    pub(super) fn uris(&self) -> impl Iterator<Item = &String> {
        let listened = self.listens.iter().flat_map(|it| &it.filter.resource_subscriptions);
        self.clients.values().flat_map(|it| &it.uris).chain(listened)
    }

    /// Whether a client that is still there has subscribed to a resource.
    pub(super) fn has_audience(&self) -> bool {
        self.clients.values().any(|it| !it.is_away && !it.uris.is_empty())
            || self.listens.iter().any(|it| !it.filter.resource_subscriptions.is_empty())
    }

    /// Sends a request of the old era, unless it would take from other clients what they asked for.
    pub(super) fn send_sparingly(&mut self, client: ClientId, id: Id, mut request: Message) {
        if request.has_method(spec::UNSUBSCRIBE)
            && let Some(uri) = request.read::<String>(&["params", "uri"])
        {
            self.clients.get_mut(&client).map(|it| it.uris.remove(&uri));
            if self.uris().any(|it| *it == uri) {
                return self.answer(client, Message::result(&id, "{}"));
            }
        }
        let wish = Wish::of(&request);
        match wish {
            Some(Wish::Level(level)) => {
                let others = self.clients.iter().filter(|(other, _)| **other != client);
                if let Some(lower) =
                    others.filter_map(|(_, it)| it.level).min().filter(|it| *it < level)
                {
                    request =
                        request.with(&["params", "level"], &json::quote(spec::LOG_LEVELS[lower]));
                }
            }
            Some(Wish::Subscribe(_)) if self.uris().count() >= MAX_OPEN => {
                let why = format!("{} has {MAX_OPEN} subscriptions already", self.settings.name);
                return self.refuse(client, &id, code::INTERNAL, why);
            }
            _ => {}
        }
        let wire = self.wire_id(&id);
        self.send_with(wire, client, id, request, wish);
    }

    pub(super) fn grant(&mut self, client: ClientId, wish: Wish) {
        match (self.clients.get_mut(&client), wish) {
            (Some(client), Wish::Subscribe(uri)) => _ = client.uris.insert(uri),
            (Some(client), Wish::Level(level)) => client.level = Some(level),
            (None, _) => {}
        }
    }

    pub(super) fn listen(&mut self, client: ClientId, id: Id, request: Message) {
        let Some(filter) = request.read(&["params", "notifications"]) else {
            let why = "`params.notifications` must say what to listen for".into();
            return self.refuse(client, &id, code::INVALID_PARAMS, why);
        };
        let listen = Listen { client, id, request, filter, wire: None, is_acknowledged: false };
        let known = self.uris().cloned().collect();
        self.attach(listen, &known);
    }

    /// Has the child serve a listen. It has subscriptions to the `known` resources already.
    fn attach(&mut self, mut listen: Listen, known: &BTreeSet<String>) {
        if let Child::Old { welcome, .. } = &self.child {
            listen.filter.narrow(welcome);
            self.request_each(spec::SUBSCRIBE, &listen.filter.resource_subscriptions - known);
            if !mem::replace(&mut listen.is_acknowledged, true) {
                let params = json!({ "notifications": listen.filter });
                self.tell_listener(
                    listen.client,
                    &listen.id,
                    Message::notification(spec::ACKNOWLEDGED, params),
                );
            }
        } else {
            let wire = self.wire_id(&listen.id);
            self.tell_child(listen.request.clone().with_id(&wire));
            listen.wire = Some(wire);
        }
        self.listens.push(listen);
    }

    /// Asks a new child for all that its predecessor had been asked for.
    pub(super) fn renew_subscriptions(&mut self) {
        let uris: BTreeSet<String> = self.uris().cloned().collect();
        if matches!(self.child, Child::Old { .. }) {
            if let Some(level) = self.clients.values().filter_map(|it| it.level).min() {
                let params = json!({ "level": spec::LOG_LEVELS[level] });
                let request = Message::request(&self.fresh_id(), spec::SET_LEVEL, params);
                self.tell_child(request);
            }
            self.request_each(spec::SUBSCRIBE, uris.clone());
        }
        for listen in mem::take(&mut self.listens) {
            self.attach(listen, &uris);
        }
    }

    fn request_each(&mut self, method: &str, uris: BTreeSet<String>) {
        for uri in uris {
            let request = Message::request(&self.fresh_id(), method, json!({ "uri": uri }));
            self.tell_child(request);
        }
    }

    /// Unsubscribes from those of these resources that nobody wants any more.
    fn release(&mut self, mut uris: BTreeSet<String>) {
        if matches!(self.child, Child::Old { .. }) && !uris.is_empty() {
            self.uris().for_each(|uri| _ = uris.remove(uri));
            self.request_each(spec::UNSUBSCRIBE, uris);
        }
    }

    /// Ends a listen for its client, and gives the id under which the child is to be told.
    pub(super) fn stop_listening(&mut self, client: ClientId, id: &Id) -> Option<Id> {
        let place = self.listens.iter().position(|it| it.client == client && it.id == *id)?;
        let listen = self.listens.remove(place);
        self.release(listen.filter.resource_subscriptions);
        listen.wire
    }

    pub(super) fn end_subscriptions(&mut self, client: ClientId) {
        while let Some(id) =
            self.listens.iter().find(|it| it.client == client).map(|it| it.id.clone())
        {
            if let Some(wire) = self.stop_listening(client, &id) {
                self.cancel_in_child(&wire, "the client has gone");
            }
        }
        let uris = self.clients.get_mut(&client).map(|it| mem::take(&mut it.uris));
        self.release(uris.unwrap_or_default());
    }

    pub(super) fn is_listen(&self, wire: &Id) -> bool {
        self.listens.iter().any(|it| it.wire.as_ref() == Some(wire))
    }

    /// The child has ended a listen. One that is on its way out ends none, since the next goes on.
    pub(super) fn end_listen(&mut self, wire: &Id, mut answer: Message) {
        let place = self.listens.iter().position(|it| it.wire.as_ref() == Some(wire));
        let Some(place) = place.filter(|_| self.child.is_there()) else { return };
        let Listen { client, id, .. } = self.listens.remove(place);
        if !answer.is_error() {
            answer = answer.with(&["result", "_meta", meta::SUBSCRIPTION], id.as_str());
        }
        self.answer(client, answer.with_id(&id));
    }

    /// The child is lost. A listen that it never took up fails like any call.
    pub(super) fn suspend_listens(&mut self, exit: &ChildExit) {
        for listen in mem::take(&mut self.listens) {
            if listen.is_acknowledged {
                self.listens.push(Listen { wire: None, ..listen });
            } else {
                self.fail(listen.client, Some(&listen.id), exit);
            }
        }
    }

    fn tell_listener(&mut self, client: ClientId, id: &Id, news: Message) {
        self.tell(client, news.with_meta(meta::SUBSCRIPTION, id.as_str()), Some(id.clone()));
    }

    /// Gives a notification of the child's to whom it concerns.
    pub(super) fn spread(&mut self, news: Message) {
        if let Some(wire) = news.meta(meta::SUBSCRIPTION).and_then(Id::parse) {
            let listen = self.listens.iter_mut().find(|it| it.wire.as_ref() == Some(&wire));
            let Some(listen) = listen else { return };
            if !(news.has_method(spec::ACKNOWLEDGED)
                && mem::replace(&mut listen.is_acknowledged, true))
            {
                let (client, id) = (listen.client, listen.id.clone());
                self.tell_listener(client, &id, news);
            }
        } else if let Some(id) = news.cancelled_id() {
            self.end_listen(&id, Message::result(&id, r#"{"resultType":"complete"}"#));
            self.cancel_ask(&id, news);
        } else if news.has_method(spec::PROGRESS) {
            self.report_progress(news);
        } else {
            self.tell_listeners(&news);
            self.tell_callers(&news);
            self.tell_sessions(&news);
        }
    }

    fn report_progress(&mut self, news: Message) {
        let path = ["params", "progressToken"];
        let token = news.get(&path).and_then(Id::parse);
        let found = self.calls.values().find_map(|call| {
            let (wire, own) = call.progress.as_ref()?;
            (Some(wire) == token.as_ref()).then(|| (call.client, call.id.clone(), own.clone()))
        });
        match found {
            Some((client, id, own)) => self.tell(client, news.with(&path, own.as_str()), Some(id)),
            // A task goes on reporting after the call that made it.
            None if !self.is_shared() => self.tell_sessions(&news),
            None => {}
        }
    }

    /// For listens that the relay serves itself.
    fn tell_listeners(&mut self, news: &Message) {
        let listens = self.listens.iter().filter(|it| it.wire.is_none() && it.filter.admits(news));
        for (client, id) in listens.map(|it| (it.client, it.id.clone())).collect::<Vec<_>>() {
            self.tell_listener(client, &id, news.clone());
        }
    }

    /// For calls of the new era, where a notification must be about one of them.
    fn tell_callers(&mut self, news: &Message) {
        let is_log = news.has_method(spec::LOG_MESSAGE);
        let is_new = matches!(self.child, Child::New { .. });
        // Only a child of the new era keeps quiet about the calls that asked for no log.
        let suspects =
            || self.calls.values().filter(|it| !(is_new && is_log) || it.level.is_some());
        let Some(call) = suspects().max_by_key(|it| it.order) else { return };
        let level = news.get(&["params", "level"]).and_then(level_of);
        let is_wanted = is_new || is_log && call.level.is_some() && call.level <= level;
        if call.revision == Revision::Stateless
            && is_wanted
            && suspects().all(|it| it.client == call.client)
        {
            self.tell(call.client, news.clone(), Some(call.id.clone()));
        }
    }

    /// For clients of the old era, which are told of all that they have not turned down.
    fn tell_sessions(&mut self, news: &Message) {
        let method = news.method().unwrap_or_default();
        let level = news.get(&["params", "level"]).and_then(level_of);
        let is_public = !["notifications/tasks/", "notifications/elicitation/"]
            .iter()
            .any(|it| method.starts_with(it));
        let audience = self.clients.iter().filter(|(id, client)| match method {
            _ if client.capabilities.is_none() => matches!(self.child, Child::Ungreeted),
            _ if !self.is_shared() => true,
            spec::RESOURCE_UPDATED => covers(&client.uris, news),
            spec::LOG_MESSAGE => client.level <= level,
            _ => !news.is_response() && (is_public || self.only_user() == Some(**id)),
        });
        let is_about_a_call =
            method != spec::RESOURCE_UPDATED && !method.ends_with("/list_changed");
        for client in audience.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.tell(client, news.clone(), self.latest_call(client).filter(|_| is_about_a_call));
        }
    }
}
