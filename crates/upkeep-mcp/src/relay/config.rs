//! How a relay is set up.

use crate::protocol::Revision;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// One client, whose messages reach the child unchanged.
    Dedicated,
    /// Any number of clients. The relay does the handshake itself, and rewrites request ids.
    Shared,
    /// One client, in front of another relay. That relay speaks both revisions, so it is not probed.
    Proxy,
}

#[derive(Debug, Clone)]
pub struct RelayConfig {
    /// The server's name in error messages.
    pub name: String,
    pub role: Role,
    /// The revision to try first on a new child, when only stateless clients are waiting.
    pub first_revision: Revision,
    /// Whether a client or the child may have used an earlier relay, and still know its request ids.
    pub is_resumed: bool,
}
