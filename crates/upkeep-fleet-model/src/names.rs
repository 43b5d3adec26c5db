//! The names of fleets and hosts, and hosts' labels. They appear in file names and NATS subjects,
//! so parsing validates them.

use std::collections::BTreeMap;
use std::str::FromStr;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use upkeep_core::{NameError, NodeName};

/// What an operator has said of a host, such as `role=web`.
pub type Labels = BTreeMap<String, String>;

/// A fleet's random id, which keeps apart fleets that share a NATS account.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, Deserialize)]
#[display("{_0:08x}")]
pub struct FleetId(pub u32);

/// The name of a host, unique in its fleet. The rules are those of a service's name.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct HostName(NodeName);

impl HostName {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }
}

impl From<NodeName> for HostName {
    fn from(name: NodeName) -> Self {
        Self(name)
    }
}

impl From<HostName> for NodeName {
    fn from(name: HostName) -> Self {
        name.0
    }
}

impl FromStr for HostName {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        text.parse().map(Self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LabelError {
    #[error("a label is KEY=VALUE, such as role=web")]
    NoValue,
    #[error("`name` is the host's own name, and cannot be a label")]
    Reserved,
    #[error("a label's key and value are names, and {0}")]
    BadName(#[from] NameError),
}

/// Splits `KEY=VALUE`.
pub fn parse_label(text: &str) -> Result<(String, String), LabelError> {
    let (key, value) = text.split_once('=').ok_or(LabelError::NoValue)?;
    if key == "name" {
        return Err(LabelError::Reserved);
    }
    Ok((key.parse::<NodeName>()?.to_string(), value.parse::<NodeName>()?.to_string()))
}
