//! Decides what to send to a run's alerts, and when. The daemon does the sending.
//!
//! - [`AlertDispatcher`] delivers each alert's events in order and at least once. It keeps one
//!   `queue` for each alert, so that a failing alert does not delay the others.
//! - [`Heartbeats`] times the signals for dead man's switches.
//! - `incidents` reminds an alert that has `repeat` of an incident, and reports its resolution.
//! - [`AlertUpdate`] says whether a command replaces the alerts.
//! - `matching` recognises an alert after the config has changed.

mod dispatcher;
mod heartbeats;
mod incidents;
mod matching;
mod queue;
mod update;

pub use self::dispatcher::AlertDispatcher;
pub use self::heartbeats::Heartbeats;
pub(crate) use self::incidents::report_incidents;
pub use self::queue::{AttemptId, BACKOFF, DeliveryOp, DeliveryReport, DeliveryResult};
pub use self::update::{AlertUpdate, applied_config};
