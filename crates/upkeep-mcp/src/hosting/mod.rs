//! The gateway's side of MCP: a relay for each server of this home, whose children the daemon starts.

mod offers;
mod servers;
mod source;

pub use servers::{Servers, StdioClient};
