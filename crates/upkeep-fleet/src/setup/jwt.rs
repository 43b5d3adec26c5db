//! The signed tokens (JWTs) of NATS, and the `.creds` file that holds a user's token and key.
//!
//! A token is three parts in Base64, with dots between: a header, the claims, and an Ed25519
//! signature. Its keys are *nkeys*, whose private form is called a *seed*.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use nkeys::{KeyPair, KeyPairType};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::read_input;
use crate::{Error, ErrorExt, Result};

const HEADER: &str = r#"{"typ":"JWT","alg":"ed25519-nkey"}"#;

/// What a token says.
pub(super) struct Claims<'a> {
    /// The public key that the token is about.
    pub(super) subject: &'a str,
    pub(super) name: &'a str,
    /// Of two tokens for one account, a server keeps the one with the higher value.
    pub(super) issued_at: u64,
    /// The token's type, with its limits and permissions.
    pub(super) nats: Value,
}

impl Claims<'_> {
    pub(super) fn sign(mut self, issuer: &KeyPair) -> Result<String> {
        self.nats["version"] = 2.into();
        let mut claims = json!({
            "iss": issuer.public_key(), "sub": self.subject, "name": self.name,
            "iat": self.issued_at, "nats": self.nats,
        });
        // A server takes two tokens with the same id to be the same.
        claims["jti"] = hex::encode(Sha256::digest(claims.to_string())).into();
        let text = format!("{}.{}", BASE64.encode(HEADER), BASE64.encode(claims.to_string()));
        let signature = issuer.sign(text.as_bytes()).map_err(key_error)?;
        Ok(format!("{text}.{}", BASE64.encode(signature)))
    }
}

/// The claims of a token, if `issuer` has signed it.
pub(super) fn verified_claims(token: &str, issuer: &KeyPair) -> Option<Value> {
    let (text, signature) = token.rsplit_once('.')?;
    issuer.verify(text.as_bytes(), &BASE64.decode(signature).ok()?).ok()?;
    unverified_claims(token)
}

fn unverified_claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64.decode(token.split('.').nth(1)?).ok()?).ok()
}

pub(super) fn new_key(kind: KeyPairType) -> Result<KeyPair> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(key_error)?;
    KeyPair::new_from_raw(kind, bytes).map_err(key_error)
}

pub(super) fn seed_of(key: &KeyPair) -> Result<String> {
    key.seed().map_err(key_error)
}

/// The first seed of this kind that is alone on a line of `text`.
pub(super) fn find_seed(text: &str, kind: &KeyPairType) -> Option<KeyPair> {
    let mut keys = text.lines().filter_map(|line| KeyPair::from_seed(line.trim()).ok());
    keys.find(|key| key.key_pair_type() == *kind)
}

pub(super) fn key_error(cause: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot make or use a key: {cause}"))
}

/// A NATS user's `.creds` file.
#[derive(Debug, Clone)]
pub struct Credentials {
    pub text: String,
    /// The user's public key.
    pub user_key: String,
    /// The public key of the user's account.
    pub account: String,
}

impl Credentials {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_input(path)?).ok_or_else(|| {
            let path = path.display();
            Error::refused(format!("{path} does not have a NATS user's JWT and its seed"))
                .with_help("`nsc generate creds` writes such a file")
        })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let user = find_seed(text, &KeyPairType::User)?;
        text.lines().find_map(|line| Self::new(line.trim(), &user))
    }

    /// `None` unless `token` is about `user`.
    pub(super) fn new(token: &str, user: &KeyPair) -> Option<Self> {
        let user_key = user.public_key();
        let claims = unverified_claims(token).filter(|claims| claims["sub"] == user_key)?;
        // `issuer_account` is there if one of the account's signing keys has signed in its place.
        let account = claims["nats"]["issuer_account"].as_str().or(claims["iss"].as_str())?;
        let text = format!(
            "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
             -----BEGIN USER NKEY SEED-----\n{}\n------END USER NKEY SEED------\n",
            user.seed().ok()?
        );
        Some(Self { text, user_key, account: account.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token_for(user: &KeyPair, issuer: &KeyPair) -> String {
        let nats = json!({ "type": "user" });
        Claims { subject: &user.public_key(), name: "a", issued_at: 1, nats }.sign(issuer).unwrap()
    }

    #[test]
    fn a_token_is_verified_by_its_issuer_alone() {
        let (user, account) = (KeyPair::new_user(), KeyPair::new_account());
        let token = token_for(&user, &account);
        assert_eq!(verified_claims(&token, &account).unwrap()["sub"], user.public_key());
        assert_eq!(verified_claims(&token, &KeyPair::new_account()), None);
    }

    #[test]
    fn credentials_need_a_token_and_the_seed_of_the_same_user() {
        let (user, account) = (KeyPair::new_user(), KeyPair::new_account());
        let text = Credentials::new(&token_for(&user, &account), &user).unwrap().text;
        let parsed = Credentials::parse(&text.replace('\n', "\r\n")).unwrap();
        assert_eq!((parsed.user_key, parsed.account), (user.public_key(), account.public_key()));

        let other_seed = KeyPair::new_user().seed().unwrap();
        assert!(Credentials::parse(&text.replace(&user.seed().unwrap(), &other_seed)).is_none());
    }
}
