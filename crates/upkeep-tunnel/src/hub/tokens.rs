//! Tokens, and who holds them.

use std::{collections::BTreeMap, fmt, io};

use sha2::{Digest, Sha256};
use upkeep_client::NodeName;
use upkeep_os::random;

use super::state_dir::TokenHashes;

/// Whom a token is for.
#[derive(Debug, Clone)]
pub enum TokenOwner {
    /// A `[device.NAME]`.
    Device(NodeName),
    /// A `[client.NAME]`.
    Client(NodeName),
}

impl TokenOwner {
    pub(super) fn name(&self) -> &str {
        let (Self::Device(name) | Self::Client(name)) = self;
        name.as_str()
    }

    /// The hashes of its kind.
    pub(super) fn hashes<'a>(
        &self,
        tokens: &'a mut TokenHashes,
    ) -> &'a mut BTreeMap<String, String> {
        match self {
            Self::Device(_) => &mut tokens.devices,
            Self::Client(_) => &mut tokens.clients,
        }
    }
}

impl fmt::Display for TokenOwner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Device(name) => write!(f, "[device.{name}]"),
            Self::Client(name) => write!(f, "[client.{name}]"),
        }
    }
}

/// A token of 256 random bits, and its hash.
pub fn generate() -> io::Result<(String, String)> {
    let token = format!("upk_{}", random::secret()?);
    Ok((token.clone(), hash(&token)))
}

/// A token cannot be guessed, so a quick hash will do. Nor does the time that it takes to look one
/// up tell anything about a token.
pub fn hash(token: &str) -> String {
    hex::encode(Sha256::digest(token))
}
