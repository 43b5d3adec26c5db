//! A request as a handler sees it.

use std::{fmt::Display, io::PipeReader, str::FromStr, time::Duration};

use hyper::{HeaderMap, body::Bytes, header::ACCEPT, http::request::Parts};
use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use upkeep_client::{Client, Run};
use upkeep_os::poll::{Interest, wait_for};

use super::{Fault, Route};

/// The most lines or events in one answer.
const MAX_COUNT: usize = 10_000;

/// What stood in the path for each `{name}`, and in the query.
pub type Arguments = Vec<(&'static str, String)>;

pub struct Call {
    pub client: Client,
    arguments: Arguments,
    headers: HeaderMap,
    body: Bytes,
    hangup: PipeReader,
}

impl Call {
    /// Refuses a parameter that the route does not take, since a slip would change the answer.
    pub(super) fn new(
        client: Client,
        route: &Route,
        mut arguments: Arguments,
        head: Parts,
        body: Bytes,
        hangup: PipeReader,
    ) -> Result<Self, Fault> {
        for pair in head.uri.query().unwrap_or_default().split('&').filter(|it| !it.is_empty()) {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = route.query.iter().find(|it| **it == name).ok_or_else(|| {
                let known = if route.query.is_empty() { &["none"] } else { route.query }.join(", ");
                Fault::bad(format!("there is no parameter `{name:.64}`; this takes {known}"))
            })?;
            // No value has a space, and a log cursor has a `+`, so that stands for itself.
            arguments.push((name, percent_decode_str(value).decode_utf8_lossy().into_owned()));
        }
        Ok(Self { client, arguments, headers: head.headers, body, hangup })
    }

    /// Each value of a parameter.
    pub fn all<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Vec<T>, Fault> {
        let given = self.arguments.iter().filter(|(it, _)| *it == name);
        given.map(|(_, text)| parse(name, text)).collect()
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Fault> {
        let mut values = self.all(name)?;
        let last = values.pop();
        if values.is_empty() { Ok(last) } else { Err(Fault::bad(format!("`{name}` is repeated"))) }
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Fault> {
        self.optional(name)?.ok_or_else(|| Fault::bad(format!("`{name}` is missing")))
    }

    pub fn flag(&self, name: &str) -> Result<bool, Fault> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub fn count(&self, name: &str) -> Result<Option<usize>, Fault> {
        match self.optional(name)? {
            Some(count) if count > MAX_COUNT => {
                Err(Fault::bad(format!("`{name}` may be at most {MAX_COUNT}")))
            }
            count => Ok(count),
        }
    }

    /// Where to go on from. A client that reconnects repeats its URL, so the header counts first.
    pub fn cursor<T: FromStr<Err: Display>>(&self) -> Result<Option<T>, Fault> {
        match self.headers.get("last-event-id").filter(|it| !it.is_empty()) {
            Some(id) => parse("Last-Event-ID", &String::from_utf8_lossy(id.as_bytes())).map(Some),
            None => self.optional("cursor"),
        }
    }

    /// The run that the path names.
    pub fn run(&self) -> Result<Run, Fault> {
        self.client.run(&self.required("run")?).map_err(Fault::missing)
    }

    /// An empty body counts as `{}`.
    pub fn body<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        serde_json::from_slice(if self.body.is_empty() { b"{}" } else { &self.body })
            .map_err(|cause| Fault::bad(format!("the body is not right: {cause}")))
    }

    pub fn wants_stream(&self) -> bool {
        let accepted = self.headers.get_all(ACCEPT).iter().filter_map(|it| it.to_str().ok());
        accepted.flat_map(|it| it.split([',', ';'])).any(|it| it.trim() == "text/event-stream")
    }

    /// Whether the client has hung up.
    pub fn is_abandoned(&self) -> bool {
        wait_for(Interest::read(&self.hangup), Duration::ZERO).unwrap_or(true)
    }
}

fn parse<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Fault> {
    text.parse().map_err(|why| Fault::bad(format!("`{name}` is not right: {why}")))
}
