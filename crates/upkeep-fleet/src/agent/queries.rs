//! The agent's end of [`crate::query`]: it hands out challenges, checks that each query is signed
//! with one, and answers it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::ready;
use std::pin::pin;
use std::time::{Duration, Instant};

use async_nats::{Message, Subject};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};
use upkeep_fleet_model::Signed;

use crate::host::HostContext;
use crate::nats::{Connection, codec};
use crate::query::{Answer, IssuedQuery, Query, Reply, Request, logs};
use crate::{Error, ErrorExt, Result, executor, runtime};

/// Each query may take a thread, and memory for its answer.
const CONCURRENT_QUERIES: usize = 4;

const CHALLENGE_LIFETIME: Duration = Duration::from_secs(30);
const MAX_CHALLENGES: usize = 256;

const SUBSCRIBE_RETRY_DELAY: Duration = Duration::from_millis(250);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// A request that has not been answered yet.
pub(super) struct OpenRequest<'a> {
    connection: &'a Connection,
    reply_to: Subject,
}

/// The challenges that have been handed out and not used, oldest first.
#[derive(Debug, Default)]
struct Challenges(VecDeque<(String, Instant)>);

/// Answers queries until an operator asks the host to leave, and returns that request.
pub(super) async fn answer_until_leave<'a>(
    host: &HostContext,
    connection: &'a Connection,
) -> OpenRequest<'a> {
    let challenges = RefCell::default();
    loop {
        // The client renews a subscription by itself when it reconnects.
        let subject = connection.subjects.query(&host.member.name);
        if let Ok(messages) = connection.subscribe(subject).await {
            let handled = messages.map(|message| handle(host, connection, &challenges, message));
            let mut leaves = pin!(handled.buffer_unordered(CONCURRENT_QUERIES).filter_map(ready));
            if let Some(request) = leaves.next().await {
                return request;
            }
        }
        sleep(SUBSCRIBE_RETRY_DELAY).await;
    }
}

/// Answers a message, unless it is a valid request to leave, which is returned.
async fn handle<'a>(
    host: &HostContext,
    connection: &'a Connection,
    challenges: &RefCell<Challenges>,
    message: Message,
) -> Option<OpenRequest<'a>> {
    let request = OpenRequest { connection, reply_to: message.reply? };
    let query = match codec::decode::<Request>(&message.payload) {
        Ok(Request::Challenge) => {
            let challenge = challenges.borrow_mut().issue(Instant::now())?;
            request.send(&Reply::Challenge(challenge)).await;
            return None;
        }
        Ok(Request::Query(signed)) => verify(host, &mut challenges.borrow_mut(), &signed),
        Err(cause) => Err(refusal(cause)),
    };
    let host = host.clone();
    let answer = match query {
        Ok(Query::Leave) => return Some(request),
        Ok(Query::Plan(order)) => {
            Ok(Answer::Plan(runtime::blocking(move || executor::plan(&host, &order)).await))
        }
        Ok(Query::Logs(query)) => {
            runtime::blocking(move || logs::read_page(&host, &query)).await.map(Answer::Logs)
        }
        Err(error) => Err(error),
    };
    request.send(&answer.map_or_else(|error| Reply::from(&error), Reply::from)).await;
    None
}

fn verify(host: &HostContext, challenges: &mut Challenges, signed: &Signed) -> Result<Query> {
    let issued: IssuedQuery = host.settings.verifier().verify(signed).map_err(refusal)?;
    if issued.host != host.member.name {
        return Err(refusal("it is for another host"));
    }
    if !challenges.take(&issued.challenge, Instant::now()) {
        return Err(refusal("it is old, or has been answered already"));
    }
    Ok(issued.query)
}

fn refusal(cause: impl std::fmt::Display) -> Error {
    Error::refused(format!("its agent refused the query: {cause}"))
}

impl OpenRequest<'_> {
    /// Sends the outcome, and waits until it has left this process.
    pub async fn reply(self, outcome: Result<Answer, &Error>) {
        self.send(&outcome.map_or_else(Reply::from, Reply::from)).await;
        let _ = timeout(FLUSH_TIMEOUT, self.connection.client.flush()).await;
    }

    /// If this fails, the operator's request times out.
    async fn send(&self, reply: &Reply) {
        let too_large = |cause| codec::encode(&Reply::Failed(format!("its answer: {cause}")));
        if let Ok(payload) = codec::encode(reply).or_else(too_large) {
            let _ = self.connection.client.publish(self.reply_to.clone(), payload.into()).await;
        }
    }
}

impl Challenges {
    /// `None` if the OS gives no random numbers.
    fn issue(&mut self, now: Instant) -> Option<String> {
        let challenge = upkeep_os::random::secret().ok()?;
        if self.0.len() == MAX_CHALLENGES {
            self.0.pop_front();
        }
        self.0.push_back((challenge.clone(), now));
        Some(challenge)
    }

    /// Whether `challenge` is valid, which from now on it is not.
    fn take(&mut self, challenge: &str, now: Instant) -> bool {
        let index = self.0.iter().position(|(issued, _)| issued == challenge);
        let taken = index.and_then(|index| self.0.remove(index));
        taken.is_some_and(|(_, issued_at)| now - issued_at <= CHALLENGE_LIFETIME)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_valid_once_and_for_a_short_time() {
        let (mut challenges, now) = (Challenges::default(), Instant::now());
        let [first, second] = [(); 2].map(|()| challenges.issue(now).unwrap());
        assert!(!challenges.take("", now));
        assert!(challenges.take(&first, now));
        assert!(!challenges.take(&first, now));
        assert!(!challenges.take(&second, now + CHALLENGE_LIFETIME * 2));
    }

    #[test]
    fn only_the_latest_challenges_are_kept() {
        let (mut challenges, now) = (Challenges::default(), Instant::now());
        let issued = Vec::from_iter((0..=MAX_CHALLENGES).flat_map(|_| challenges.issue(now)));
        assert!(!challenges.take(&issued[0], now));
        assert!(challenges.take(&issued[1], now));
    }
}
