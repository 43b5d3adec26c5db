//! The keys with which an operator issues NATS credentials, and revokes them.
//!
//! The servers trust a *NATS operator*, which signs *accounts*, which sign *users*. A fleet has one
//! account, and each host is a user. Servers take changes to accounts from the *system account*.

use std::collections::BTreeSet;
use std::path::Path;

use nkeys::{KeyPair, KeyPairType};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use upkeep_core::Timestamp;
use upkeep_fleet_model::{FleetId, HostName};
use upkeep_store::json;

use super::jwt::{self, Claims, Credentials, key_error, new_key, seed_of};
use super::read_input;
use crate::nats::Subjects;
use crate::operator::Folder;
use crate::{Error, ErrorExt, Result};

const FILE_NAME: &str = "nats.json";
const UNLIMITED: i64 = -1;

/// A revocation covers the tokens that were issued up to its time. With a time in the year 2286,
/// the operators' clocks do not matter.
const REVOKED_UNTIL: u64 = 9_999_999_999;

/// What `keys/nats.json` holds.
#[derive(Serialize, Deserialize)]
pub struct Authority {
    /// The public key of the fleet's account.
    pub(super) account: String,
    /// The seed of the account, or of one of its signing keys.
    account_seed: String,
    /// `None` if the servers existed before the fleet.
    pub(super) servers: Option<ServerKeys>,
}

/// The keys to servers that `init` has configured.
#[derive(Serialize, Deserialize)]
pub(super) struct ServerKeys {
    operator_seed: String,
    /// A user of the system account, who may only read and replace the fleet's account.
    pub(super) system_credentials: String,
}

/// The tokens that a server's config starts with. None of them is secret.
pub(super) struct ServerTrust {
    pub(super) operator_token: String,
    pub(super) system_account: String,
    pub(super) system_token: String,
    pub(super) account: String,
    pub(super) account_token: String,
}

impl Authority {
    /// Makes the whole chain, for new servers.
    pub(super) fn generate() -> Result<(Self, ServerTrust)> {
        let operator = new_key(KeyPairType::Operator)?;
        let (system, account) = (new_key(KeyPairType::Account)?, new_key(KeyPairType::Account)?);
        let (system_account, account_seed) = (system.public_key(), seed_of(&account)?);
        let account = account.public_key();

        let permissions = json!({
            "pub": { "allow": [lookup_subject(&account), update_subject(&account)] },
            "sub": { "allow": ["_INBOX.>"] },
        });
        let system_credentials = new_user(&system, &system_account, "revoker", permissions)?.text;
        let servers = ServerKeys { operator_seed: seed_of(&operator)?, system_credentials };

        let sign = |subject: &str, name: &str, nats| {
            Claims { subject, name, issued_at: unix_time(), nats }.sign(&operator)
        };
        let operator_claims = json!({ "type": "operator", "system_account": system_account });
        let trust = ServerTrust {
            operator_token: sign(&operator.public_key(), "upkeep", operator_claims)?,
            system_token: sign(&system_account, "system", account_claims())?,
            system_account,
            account_token: servers.account_token(&account, &BTreeSet::new())?,
            account: account.clone(),
        };
        Ok((Self { account, account_seed, servers: Some(servers) }, trust))
    }

    /// For an account that exists. `seed_file` has its seed, or that of one of its signing keys.
    pub(super) fn of_account(account: String, seed_file: &Path) -> Result<Self> {
        let key = jwt::find_seed(&read_input(seed_file)?, &KeyPairType::Account);
        let key = key.ok_or_else(|| {
            let path = seed_file.display();
            Error::refused(format!(
                "{path} does not have a NATS account's seed, which starts with SA"
            ))
        })?;
        Ok(Self { account, account_seed: seed_of(&key)?, servers: None })
    }

    /// `None` if the fleet's operators cannot issue credentials.
    pub fn load(folder: &Folder) -> Result<Option<Self>> {
        let read = json::read(&folder.key_file(FILE_NAME), Folder::VERSION);
        json::optional(read).map_err(Error::refused)
    }

    pub(super) fn save(&self, folder: &Folder) -> Result<()> {
        Ok(json::write_versioned(&folder.key_file(FILE_NAME), Folder::VERSION, self)?)
    }

    /// A new user who may do anything in the account.
    pub(super) fn operator_credentials(&self) -> Result<Credentials> {
        self.new_user("operator", json!({}))
    }

    /// A new user who may reach only this host's subjects and the artifacts.
    pub fn host_credentials(&self, fleet: FleetId, host: &HostName) -> Result<Credentials> {
        let permissions = Subjects(fleet).host_permissions(host);
        let permissions = json!({
            "pub": { "allow": permissions.publish },
            "sub": { "allow": permissions.subscribe },
            // One answer to each query, within the server's default time.
            "resp": { "max": 1, "ttl": 0 },
        });
        self.new_user(host.as_str(), permissions)
    }

    fn new_user(&self, name: &str, permissions: Value) -> Result<Credentials> {
        let issuer = KeyPair::from_seed(&self.account_seed).map_err(key_error)?;
        new_user(&issuer, &self.account, name, permissions)
    }
}

impl ServerKeys {
    /// The token of the fleet's account, under which the users with these keys are refused.
    pub(super) fn account_token(
        &self,
        account: &str,
        revoked: &BTreeSet<String>,
    ) -> Result<String> {
        let mut nats = account_claims();
        // Any of these turns JetStream on. The fleet keeps nothing in memory, and has no consumers.
        nats["limits"]["disk_storage"] = UNLIMITED.into();
        nats["limits"]["streams"] = UNLIMITED.into();
        let revocations = revoked.iter().map(|key| (key.clone(), REVOKED_UNTIL.into()));
        nats["revocations"] = Map::from_iter(revocations).into();
        // The set only grows, so its size tells servers which token is the later, without a clock.
        let issued_at = revoked.len() as u64 + 1;
        Claims { subject: account, name: "fleet", issued_at, nats }.sign(&self.operator()?)
    }

    /// The user keys that an account's token revokes. None, unless these keys have signed it.
    pub(super) fn revoked_in(&self, token: &str) -> Result<BTreeSet<String>> {
        let claims = jwt::verified_claims(token, &self.operator()?).unwrap_or_default();
        let revocations = claims["nats"]["revocations"].as_object();
        Ok(revocations.into_iter().flat_map(Map::keys).cloned().collect())
    }

    fn operator(&self) -> Result<KeyPair> {
        KeyPair::from_seed(&self.operator_seed).map_err(key_error)
    }
}

/// Where a user of the system account asks for an account's token.
pub(super) fn lookup_subject(account: &str) -> String {
    format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.LOOKUP")
}

/// Where a user of the system account sends an account's new token to every server.
pub(super) fn update_subject(account: &str) -> String {
    format!("$SYS.REQ.ACCOUNT.{account}.CLAIMS.UPDATE")
}

/// A limit that is left out is zero.
fn account_claims() -> Value {
    let limits = json!({
        "subs": UNLIMITED, "data": UNLIMITED, "payload": UNLIMITED, "conn": UNLIMITED,
        "imports": UNLIMITED, "exports": UNLIMITED, "wildcards": true,
    });
    json!({ "type": "account", "limits": limits })
}

fn new_user(
    issuer: &KeyPair,
    account: &str,
    name: &str,
    permissions: Value,
) -> Result<Credentials> {
    let mut nats = permissions;
    nats["type"] = "user".into();
    for limit in ["subs", "data", "payload"] {
        nats[limit] = UNLIMITED.into();
    }
    if issuer.public_key() != account {
        nats["issuer_account"] = account.into();
    }
    let user = new_key(KeyPairType::User)?;
    let claims = Claims { subject: &user.public_key(), name, issued_at: unix_time(), nats };
    let token = claims.sign(issuer)?;
    Ok(Credentials::new(&token, &user).expect("the token is about this user"))
}

fn unix_time() -> u64 {
    upkeep_client_core::now().since(Timestamp::default()).as_secs()
}
