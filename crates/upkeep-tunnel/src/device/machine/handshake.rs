//! Watching a child be greeted. No message is changed or held back for that.
//!
//! A child outlives its link, and its hub's memory. Some servers refuse a second `initialize`, so the
//! next hub is told how the first one went.

use upkeep_mcp::protocol::{Id, Message, spec};

use crate::wire::frame::Handshake;

/// The longest answer that is kept. Those of all servers must fit into one hello.
const MAX_RESPONSE: usize = 12 << 10;

#[derive(Default)]
pub enum HandshakeObserver {
    #[default]
    NotStarted,
    Requested {
        id: Id,
        method: String,
    },
    /// It waits for `notifications/initialized`.
    Answered(Handshake),
    Complete(Handshake),
    /// It went some other way, and there is nothing to tell.
    Unknown,
}

impl HandshakeObserver {
    pub fn handshake(&self) -> Option<&Handshake> {
        if let Self::Complete(handshake) = self { Some(handshake) } else { None }
    }

    pub fn on_hub_message(&mut self, text: &str) {
        let message = || Message::parse(text.into()).ok();
        match self {
            Self::NotStarted => {
                let opening = message()
                    .filter(|it| it.has_method(spec::INITIALIZE) || it.has_method(spec::DISCOVER));
                let asked = opening.and_then(|it| {
                    Some(Self::Requested { id: it.id()?.clone(), method: it.method()?.into() })
                });
                *self = asked.unwrap_or(Self::Unknown);
            }
            Self::Answered(handshake)
                if message().is_some_and(|it| it.has_method(spec::INITIALIZED)) =>
            {
                *self = Self::Complete(handshake.clone());
            }
            _ => {}
        }
    }

    pub fn on_child_message(&mut self, message: &Message) {
        if let Self::Requested { id, method } = self
            && message.is_response()
            && message.id() == Some(id)
        {
            let handshake = Handshake { method: method.clone(), answer: message.text().into() };
            *self = match method.as_str() {
                _ if message.is_error() || message.text().len() > MAX_RESPONSE => Self::Unknown,
                spec::INITIALIZE => Self::Answered(handshake),
                _ => Self::Complete(handshake),
            };
        }
    }
}
