//! The traits through which messages leave a relay for a client, and arrive from a child.

use std::rc::Rc;

use crate::protocol::{Id, Message, MessageHead};
use crate::runtime::Backlog;

/// Takes the messages for one client. No method may call back into the driver.
pub trait ClientSink {
    /// Queues a message. `call` is the id of the client's call that it belongs to, if any.
    fn deliver(&self, message: Message, call: Option<&Id>);

    fn backlog(&self) -> &Rc<Backlog>;

    /// Disconnects the client, which has fallen too far behind.
    fn evict(&self);
}

#[expect(async_fn_in_trait, reason = "the runtime has one thread, so no future needs to be `Send`")]
pub trait MessageSink {
    fn on_message(&self, message: Message);

    /// Called for a message that is invalid or too long, with as much as is known of it.
    fn on_invalid(&self, head: &MessageHead, reason: &str);

    async fn wait_for_room(&self);
}
