//! MCP's wire format: JSON-RPC messages, their framing as lines, and the specification's constants.

mod batch;
pub mod json;
pub mod lines;
mod message;
pub mod noise;
pub mod spec;

pub use batch::BatchResponses;
pub use message::{Id, MAX_MESSAGE, Message, Payload};
