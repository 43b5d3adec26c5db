//! Runs a relay: feeds it inputs from clients and from its child, and carries out its effects.

mod inbox;
mod relay_driver;

pub use inbox::{ChildFuture, ChildLink, ChildSource, Outbound, StopMode};
pub use relay_driver::{ClientHandle, ClientSink, RelayDriver};
