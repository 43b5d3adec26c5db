//! Watching a child be greeted. No message is changed or held back for that.
//!
//! A child outlives its link, and its hub's memory. Some servers refuse a second `initialize`, so the
//! next hub is told how the first one went.

use upkeep_mcp::protocol::{Id, Message, spec};

use crate::wire::frame::Handshake;

/// The longest answer that is kept. Those of all servers must fit into one hello.
const MAX_ANSWER: usize = 12 << 10;

#[derive(Default)]
pub enum Witness {
    #[default]
    Ungreeted,
    Asked {
        id: Id,
        method: String,
    },
    /// It waits for `notifications/initialized`.
    Answered(Handshake),
    Greeted(Handshake),
    /// It went some other way, and there is nothing to tell.
    Over,
}

impl Witness {
    pub fn handshake(&self) -> Option<&Handshake> {
        if let Self::Greeted(handshake) = self { Some(handshake) } else { None }
    }

    pub fn hub_said(&mut self, text: &str) {
        let message = || Message::parse(text.into()).ok();
        match self {
            Self::Ungreeted => {
                let opening =
                    message().filter(|it| it.is(spec::INITIALIZE) || it.is(spec::DISCOVER));
                let asked = opening.and_then(|it| {
                    Some(Self::Asked { id: it.id()?.clone(), method: it.method()?.into() })
                });
                *self = asked.unwrap_or(Self::Over);
            }
            Self::Answered(handshake) if message().is_some_and(|it| it.is(spec::INITIALIZED)) => {
                *self = Self::Greeted(handshake.clone());
            }
            _ => {}
        }
    }

    pub fn child_said(&mut self, message: &Message) {
        if let Self::Asked { id, method } = self
            && message.is_response()
            && message.id() == Some(id)
        {
            let handshake = Handshake { method: method.clone(), answer: message.text().into() };
            *self = match method.as_str() {
                _ if message.is_error() || message.text().len() > MAX_ANSWER => Self::Over,
                spec::INITIALIZE => Self::Answered(handshake),
                _ => Self::Greeted(handshake),
            };
        }
    }
}
