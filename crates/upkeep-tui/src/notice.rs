//! The message in the footer about a command's progress or result.

use std::time::Duration;

use upkeep_client::Timestamp;

/// How long a success notice stays. Other notices stay until the next key.
const SUCCESS_NOTICE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub text: String,
    /// When the notice was first shown, by the clock of the status updates.
    since: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum NoticeKind {
    Busy,
    Success,
    Error,
}

impl Notice {
    pub fn new(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), since: None }
    }

    /// Whether the notice should go. The first call starts its timer.
    pub fn is_expired(&mut self, now: Timestamp) -> bool {
        let age = now.since(*self.since.get_or_insert(now));
        self.kind == NoticeKind::Success && age >= SUCCESS_NOTICE_TIMEOUT
    }
}
