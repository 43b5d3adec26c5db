//! Makes the servers refuse the credentials of revoked hosts and of replaced invites.
//!
//! The members' records say which user keys are revoked. The servers learn them from the token of
//! the fleet's account, which is replaced whole. They then close those users' connections.

use std::collections::BTreeSet;

use serde::Deserialize;
use upkeep_fleet_model::member::Member;

use super::Authority;
use super::authority::{lookup_subject, update_subject};
use crate::nats::{Connection, NatsError, Role};
use crate::operator::{Fleet, retry};
use crate::{Error, ErrorExt, Result};

/// The account's token must fit in one message.
const MAX_REVOKED_KEYS: usize = 10_000;

impl Fleet {
    /// A repeat is harmless. It does nothing to servers that `init` did not configure.
    pub async fn push_revocations(&self) -> Result<()> {
        let Some(Authority { account, servers: Some(keys), .. }) = Authority::load(&self.folder)?
        else {
            return Ok(());
        };
        let mut revoked = self.revoked_keys().await?;
        if revoked.is_empty() {
            return Ok(());
        }
        let open = || Connection::open(&self.settings, &keys.system_credentials, Role::Operator);
        let system = retry(open).await?;
        let (lookup, update) = (lookup_subject(&account), update_subject(&account));
        // After a wipe of the records, the servers may know revocations that this operator does not.
        let current = retry(|| request(&system, &lookup, "")).await?;
        revoked.extend(keys.revoked_in(&current)?);
        loop {
            if revoked.len() > MAX_REVOKED_KEYS {
                return Err(Error::failed(format!(
                    "the NATS servers can hold at most {MAX_REVOKED_KEYS} revocations"
                )));
            }
            let token = keys.account_token(&account, &revoked)?;
            check_reply(&retry(|| request(&system, &update, &token)).await?)?;
            // This token may have replaced one with which another operator has just revoked more.
            let latest = self.revoked_keys().await?;
            if latest.is_subset(&revoked) {
                return Ok(());
            }
            revoked.extend(latest);
        }
    }

    async fn revoked_keys(&self) -> Result<BTreeSet<String>> {
        let members = retry(|| self.list::<Member>()).await?.into_values();
        let keys = members.flat_map(|member| {
            let current = member.revoked_at.map(|_| member.user_key);
            member.former_keys.into_iter().chain(current)
        });
        Ok(keys.collect())
    }
}

/// Every server that is up gets the request, and this is the first answer.
async fn request(system: &Connection, subject: &str, body: &str) -> Result<String, NatsError> {
    system.ready()?;
    let reply = system.client.request(subject.to_owned(), body.to_owned().into()).await?;
    Ok(String::from_utf8_lossy(&reply.payload).into_owned())
}

fn check_reply(reply: &str) -> Result<()> {
    #[derive(Deserialize)]
    struct Reply {
        error: Option<Failure>,
    }
    #[derive(Deserialize)]
    struct Failure {
        description: String,
    }
    let cause = match serde_json::from_str(reply) {
        Ok(Reply { error: None }) => return Ok(()),
        Ok(Reply { error: Some(failure) }) => failure.description,
        Err(_) => "its reply could not be read".into(),
    };
    Err(Error::failed(format!("a NATS server did not store the revocations: {cause}")))
}
