//! A value that an operator has signed. The keys, and so signing and verifying, are in
//! `upkeep-fleet`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A type that operators sign.
pub trait Signable: Serialize + DeserializeOwned {
    /// Part of what is signed, so that a value of one type cannot be passed off as another.
    const KIND: &'static str;
}

/// A value as JSON, with a signature that has not been checked.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Signed {
    pub body: String,
    /// Ed25519, in Base64.
    pub signature: String,
}
