//! Handing an event to a sender: a short-lived copy of this program, run by an errand.
//!
//! The sender reads the service's output, runs the user's command and talks to other hosts, so the
//! daemon does none of that. All that may be secret reaches it on its stdin.

mod delivery;

pub(crate) use self::delivery::{AlertResult, DeliveryAttempt, send_heartbeat};
