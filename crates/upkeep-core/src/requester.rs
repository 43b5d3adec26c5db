//! Records who gave a command, for the `by` field of events.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Who gave a command: a user of this machine, or the holder of an API token.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Requester {
    /// The user that the command ran as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user who ran the command with `sudo`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sudo_user: Option<String>,
    /// The name of the token. Never its value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

impl fmt::Display for Requester {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let user = self.user.as_deref().unwrap_or("someone");
        match (&self.token, &self.sudo_user) {
            (Some(token), _) => write!(f, "the {token} token"),
            (None, Some(sudo_user)) => write!(f, "{sudo_user} as {user}"),
            (None, None) => f.write_str(user),
        }
    }
}
