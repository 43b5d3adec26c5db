//! What the daemon holds for each instance.

pub mod impairment;
pub mod recovery;
pub mod slots;
mod socket_activation;
