//! Queries: what an operator asks of a host that is online, for an answer at once. NATS stores
//! neither the query nor the answer.
//!
//! The operator first gets a *challenge* from the host's agent: a random text that the agent accepts
//! once, and only for a short time. The operator signs the query together with the challenge, so a
//! server can neither forge a query nor send one again.
//!
//! [`logs`] is the query for a page of logs, and [`log_reader`] asks many hosts for theirs.

pub mod log_reader;
pub mod logs;

use std::time::Duration;

use async_nats::RequestErrorKind;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use upkeep_client_core::ErrorKind;
use upkeep_fleet_model::order::{HostPlan, Order};
use upkeep_fleet_model::{HostName, Signable, Signed};

use self::logs::{LogQuery, Page};
use crate::nats::{NatsError, codec};
use crate::operator::Fleet;
use crate::{Error, ErrorExt, Result};

const CONCURRENT_HOSTS: usize = 64;

/// An agent needs no time to make a challenge.
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(5);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Query {
    /// What would this order change?
    Plan(Order),
    Logs(LogQuery),
    /// Do as `fleet leave` does on the host.
    Leave,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Answer {
    Plan(HostPlan),
    Logs(Page),
    Left,
}

/// What an operator sends to an agent.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Challenge,
    /// A signed [`IssuedQuery`].
    Query(Signed),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reply {
    Challenge(String),
    Answer(Box<Answer>),
    Refused(String),
    Failed(String),
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self::Answer(Box::new(answer))
    }
}

impl From<&Error> for Reply {
    fn from(error: &Error) -> Self {
        match error.kind() {
            ErrorKind::Refused => Self::Refused(error.to_string()),
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// A query as it is signed.
#[derive(Debug, Serialize, Deserialize)]
pub struct IssuedQuery {
    /// Keeps a server from passing the query to another host, with that host's challenge.
    pub host: HostName,
    pub challenge: String,
    pub query: Query,
}

impl Signable for IssuedQuery {
    const KIND: &'static str = "query";
}

/// Asks one host. An error's message does not name the host.
pub async fn ask(fleet: &Fleet, host: &HostName, query: Query) -> Result<Answer> {
    let reply = exchange(fleet, host, &Request::Challenge, CHALLENGE_TIMEOUT).await?;
    let Reply::Challenge(challenge) = reply else { return Err(unexpected_answer()) };
    let signed = fleet.signer.sign(&IssuedQuery { host: host.clone(), challenge, query });
    match exchange(fleet, host, &Request::Query(signed), ANSWER_TIMEOUT).await? {
        Reply::Answer(answer) => Ok(*answer),
        Reply::Refused(cause) => Err(Error::refused(cause)),
        Reply::Failed(cause) => Err(Error::failed(cause)),
        Reply::Challenge(_) => Err(unexpected_answer()),
    }
}

/// Asks several hosts at once, and returns their answers in the order of `hosts`.
pub async fn ask_each<'a>(
    fleet: &Fleet,
    hosts: &[&'a HostName],
    query: &Query,
) -> Vec<(&'a HostName, Result<Answer>)> {
    let ask_one = |host: &'a HostName| async move { (host, ask(fleet, host, query.clone()).await) };
    stream::iter(hosts.iter().copied()).map(ask_one).buffered(CONCURRENT_HOSTS).collect().await
}

/// The error for an answer that is not of the query's kind.
pub fn unexpected_answer() -> Error {
    Error::failed("its agent gave an answer that this upkeep does not understand")
}

async fn exchange(
    fleet: &Fleet,
    host: &HostName,
    request: &Request,
    timeout: Duration,
) -> Result<Reply> {
    let connection = &fleet.connection;
    let payload = codec::encode(request).map_err(NatsError::from)?;
    let request = async_nats::Request::new().payload(payload.into()).timeout(Some(timeout));
    connection.ready()?;
    let reply = connection.client.send_request(connection.subjects.query(host), request).await;
    let reply = reply.map_err(|error| match error.kind() {
        RequestErrorKind::NoResponders => Error::failed("its agent is not connected"),
        RequestErrorKind::TimedOut => Error::failed("its agent did not answer in time"),
        _ => NatsError::from(error).into(),
    })?;
    codec::decode(&reply.payload).map_err(|_| unexpected_answer())
}
