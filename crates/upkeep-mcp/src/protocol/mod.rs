//! MCP's wire format: JSON-RPC messages, their framing as lines, and the specification's constants.

mod batch;
pub mod json;
mod lines;
mod message;
pub mod noise;
pub mod spec;

pub use batch::BatchResponses;
pub use lines::{Line, LineSplitter, MessageHead, READ_SIZE, too_long_reason};
pub use message::{Id, MAX_MESSAGE, Message, Payload};
pub use spec::{Revision, code, meta};
