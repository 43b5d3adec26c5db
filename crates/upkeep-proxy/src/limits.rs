//! The limits on what clients can make the proxy hold or wait for.

use std::time::Duration;

/// The most bytes in the head of a request or a response.
pub const MAX_HEAD: usize = 64 << 10;

/// The most requests that one HTTP/2 connection has open at once.
pub const MAX_H2_STREAMS: u32 = 128;

/// How long to wait before another try, after a refusal or a shortage.
pub const RETRY_DELAY: Duration = Duration::from_millis(50);

/// The limits that are too long or too large for a test to reach.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// How long a new connection has for its TLS handshake and the head of its first request.
    pub first_head: Duration,
    /// How long a connection has, after a response, to send the whole head of its next request.
    pub idle: Duration,
    /// How long a client may send none of a request's body, or read none of a response.
    pub stall: Duration,
    /// How long a request waits, at least, while every backend refuses connections.
    pub refused: Duration,
    /// With more connections than this, no more are accepted, and idle ones are closed.
    pub connections: usize,
    /// The most requests that wait for one service.
    pub waiting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            first_head: Duration::from_secs(30),
            // Longer than the 60 s of most load balancers, so that one in front closes first.
            idle: Duration::from_secs(75),
            stall: Duration::from_secs(60),
            refused: Duration::from_secs(5),
            connections: 32_768,
            waiting: 4096,
        }
    }
}
