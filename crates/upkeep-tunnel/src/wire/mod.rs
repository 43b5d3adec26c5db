//! The protocol between a device and a hub: its frames, and the WebSocket that carries them.

pub mod frame;
pub mod socket;
