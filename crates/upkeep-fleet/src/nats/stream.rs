//! Reading and writing one JetStream stream, without consumers.
//!
//! A *direct* read is answered by any replica, even with no leader, and may be out of date. A write
//! and a read from the leader need a quorum.

use std::collections::BTreeMap;

use async_nats::header::{
    NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_SEQUENCE, NATS_SUBJECT, NATS_TIME_STAMP,
};
use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::response::Response;
use async_nats::{HeaderMap, HeaderName, Message, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use futures_util::StreamExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use upkeep_core::Timestamp;

use super::connection::REQUEST_TIMEOUT;
use super::layout::ID_KEY;
use super::{Connection, NatsError, StreamKind, codec};

/// A page must fit in a subscription's queue.
const PAGE_MESSAGES: usize = 250;
const PAGE_BYTES: usize = 2 << 20;

/// How often, and how far apart, to ask a replica that lacks the latest write.
const REPLICA_ATTEMPTS: usize = 20;
const REPLICA_DELAY: std::time::Duration = std::time::Duration::from_millis(50);

type Result<T> = std::result::Result<T, NatsError>;

#[derive(Debug, Clone)]
pub struct Stream {
    connection: Connection,
    kind: StreamKind,
    name: String,
}

/// A message in a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub subject: String,
    /// Its number in the stream, from 1.
    pub sequence: u64,
    /// When it was stored, by the clock of NATS.
    pub at: Timestamp,
    pub payload: Vec<u8>,
}

impl Stored {
    pub fn decode<T: DeserializeOwned>(&self) -> std::result::Result<T, codec::CodecError> {
        codec::decode(&self.payload)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamInfo {
    /// Random. It changes when the stream is made again after a loss, and sequences restart.
    pub id: String,
    pub created_at: Timestamp,
    /// The time by the clock of NATS.
    pub now: Timestamp,
    pub first_sequence: u64,
    pub last_sequence: u64,
}

/// The condition under which a write is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    /// The subject's last message has this sequence. 0 means that it has none.
    Last(u64),
}

impl Stream {
    pub(super) fn new(connection: Connection, kind: StreamKind) -> Self {
        Self { name: connection.subjects.stream_name(kind), connection, kind }
    }

    /// Stores `value`, and returns its sequence.
    pub async fn write(&self, subject: &str, value: &impl Serialize, when: Expect) -> Result<u64> {
        self.write_payload(subject, codec::encode(value)?, when).await
    }

    /// As [`Self::write`], for a payload that is already encoded.
    pub async fn write_payload(
        &self,
        subject: &str,
        payload: Vec<u8>,
        when: Expect,
    ) -> Result<u64> {
        #[derive(Deserialize)]
        struct Ack {
            seq: u64,
        }
        let mut headers = HeaderMap::new();
        if let Expect::Last(sequence) = when {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
        }
        self.connection.ready()?;
        let client = &self.connection.client;
        let reply =
            client.request_with_headers(subject.to_owned(), headers, payload.into()).await?;
        Ok(parse::<Response<Ack>>(&reply).and_then(into_result)?.seq)
    }

    /// A subject's last message, by a direct read. This is the only read that hosts are allowed.
    pub async fn last(&self, subject: &str) -> Result<Option<Stored>> {
        self.connection.ready()?;
        let request = format!("$JS.API.DIRECT.GET.{}.{subject}", self.name);
        from_direct_reply(self.connection.client.request(request, Vec::new().into()).await?)
    }

    /// A subject's last message, as the leader has it.
    pub async fn last_from_leader(&self, subject: &str) -> Result<Option<Stored>> {
        #[derive(Deserialize)]
        struct Found {
            message: Raw,
        }
        #[derive(Deserialize)]
        struct Raw {
            subject: String,
            seq: u64,
            time: Timestamp,
            #[serde(default)]
            data: String,
        }
        match self.call("MSG.GET", &json!({ "last_by_subj": subject })).await? {
            Response::Err { error } if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => {
                Ok(None)
            }
            response => {
                let Found { message: Raw { subject, seq, time, data } } = into_result(response)?;
                let payload = BASE64.decode(data).map_err(|_| bad_reply())?;
                Ok(Some(Stored { subject, sequence: seq, at: time, payload }))
            }
        }
    }

    /// The next messages that match `filter` after the sequence `after`, by a direct read. The page
    /// is empty only if the replica that answers has no more.
    pub async fn page(&self, filter: &str, after: u64) -> Result<Vec<Stored>> {
        let client = &self.connection.client;
        let inbox = client.new_inbox();
        let mut replies = self.connection.subscribe(inbox.clone()).await?;
        let request = json!({
            "seq": after + 1, "next_by_subj": filter,
            "batch": PAGE_MESSAGES, "max_bytes": PAGE_BYTES,
        });
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
        let sent = client.publish_with_reply(subject, inbox, request.to_string().into()).await;
        sent.map_err(|error| NatsError::Unavailable(error.to_string()))?;
        let mut page = Vec::new();
        loop {
            let reply = timeout(REQUEST_TIMEOUT, replies.next()).await.ok().flatten();
            let reply = reply.ok_or_else(|| NatsError::Unavailable("a read timed out".into()))?;
            let Some(message) = from_direct_reply(reply)? else { return Ok(page) };
            page.push(message);
        }
    }

    /// Every message that matches `filter` after the sequence `after`, by direct reads.
    pub async fn read_after(&self, filter: &str, mut after: u64) -> Result<Vec<Stored>> {
        // Hosts keep writing, so the reading must stop at the messages that there were at its start.
        let end = self.info().await?.last_sequence;
        let mut messages = Vec::new();
        while after < end {
            let page = self.page(filter, after).await?;
            let Some(last) = page.last() else { break };
            after = last.sequence;
            messages.extend(page);
        }
        Ok(messages)
    }

    /// Every message that matches `filter`, up to at least the last that the leader has now.
    pub async fn read_current(&self, filter: &str) -> Result<Vec<Stored>> {
        for _ in 0..REPLICA_ATTEMPTS {
            let last = self.last_from_leader(filter).await?.map(|last| last.sequence);
            let messages = self.read_after(filter, 0).await?;
            if messages.last().map(|message| message.sequence) >= last {
                return Ok(messages);
            }
            tokio::time::sleep(REPLICA_DELAY).await;
        }
        Err(NatsError::Unavailable("a server is behind the others".into()))
    }

    /// Fails as unavailable while the stream has no leader, when a replica's answer may be old.
    pub async fn info(&self) -> Result<StreamInfo> {
        #[derive(Deserialize)]
        struct Reply {
            #[serde(flatten)]
            info: async_nats::jetstream::stream::Info,
            ts: Timestamp,
        }
        let Reply { mut info, ts } = into_result(self.call("INFO", &json!({})).await?)?;
        if info.cluster.is_some_and(|cluster| cluster.leader.is_none()) {
            let cause = "its servers have not elected a leader, which needs more than half of them";
            return Err(NatsError::Unavailable(cause.into()));
        }
        Ok(StreamInfo {
            id: info.config.metadata.remove(ID_KEY).unwrap_or_default(),
            created_at: std::time::SystemTime::from(info.created).into(),
            now: ts,
            first_sequence: info.state.first_sequence,
            last_sequence: info.state.last_sequence,
        })
    }

    /// The subjects that match `filter` and have a message.
    pub async fn subjects(&self, filter: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Reply {
            state: State,
        }
        #[derive(Deserialize)]
        struct State {
            #[serde(default)]
            subjects: BTreeMap<String, u64>,
        }
        let request = json!({ "subjects_filter": filter });
        let Reply { state } = into_result(self.call("INFO", &request).await?)?;
        Ok(state.subjects.into_keys().collect())
    }

    /// Creates the stream. It is not an error if another operator has just done so.
    pub async fn create(&self, replicas: usize) -> Result<()> {
        let id = format!("{:016x}", fastrand::u64(..));
        let config = self.kind.config(self.connection.subjects, replicas, id);
        match self.call::<IgnoredAny>("CREATE", &config).await? {
            Response::Err { error } if error.error_code() == ErrorCode::STREAM_NAME_EXIST => Ok(()),
            response => into_result(response).map(drop),
        }
    }

    /// Deletes the messages that match `filter`.
    pub async fn purge(&self, filter: &str) -> Result<()> {
        into_result::<IgnoredAny>(self.call("PURGE", &json!({ "filter": filter })).await?).map(drop)
    }

    async fn call<T: DeserializeOwned>(
        &self,
        operation: &str,
        request: &impl Serialize,
    ) -> Result<Response<T>> {
        self.connection.ready()?;
        let subject = format!("$JS.API.STREAM.{operation}.{}", self.name);
        let payload = serde_json::to_vec(request).expect("requests have only string keys");
        parse(&self.connection.client.request(subject, payload.into()).await?)
    }
}

fn parse<T: DeserializeOwned>(reply: &Message) -> Result<T> {
    serde_json::from_slice(&reply.payload).map_err(|_| bad_reply())
}

fn into_result<T>(response: Response<T>) -> Result<T> {
    match response {
        Response::Ok(value) => Ok(value),
        Response::Err { error } => Err(error.into()),
    }
}

/// `None` if there is no such message, or the page has ended.
fn from_direct_reply(reply: Message) -> Result<Option<Stored>> {
    const END_OF_PAGE: u16 = 204;
    if let Some(status) = reply.status.filter(|status| *status != StatusCode::OK) {
        if status == StatusCode::NOT_FOUND || status.as_u16() == END_OF_PAGE {
            return Ok(None);
        }
        let cause = reply.description.unwrap_or("no server answered".into());
        return Err(NatsError::Unavailable(cause));
    }
    // A stored message keeps its writer's headers, and the server's come after those.
    let header = |name: HeaderName| Some(reply.headers.as_ref()?.get_last(name)?.as_str());
    let stored = || {
        Some(Stored {
            subject: header(NATS_SUBJECT)?.into(),
            sequence: header(NATS_SEQUENCE)?.parse().ok()?,
            at: header(NATS_TIME_STAMP)?.parse().ok()?,
            payload: reply.payload.to_vec(),
        })
    };
    stored().map(Some).ok_or_else(bad_reply)
}

fn bad_reply() -> NatsError {
    NatsError::Unavailable("a server's reply could not be read".into())
}
