//! A *host*: a machine whose home (upkeep's state folder) has joined a fleet. What runs there from
//! then on is in [`crate::agent`].
//!
//! - [`join`] makes a home a host, and [`leave`] undoes that. [`HostContext`] is what joining stores.
//! - `claim` ties an invite to the one home that used it, and [`ReportWriter`] stores reports.
//! - [`service`] is the agent as a supervised service, and [`link`] says whether it reaches NATS.

pub(crate) mod claim;
mod context;
mod join;
pub(crate) mod leave;
pub mod link;
mod report_writer;
mod secrets;
pub mod service;

pub use self::context::HostContext;
pub use self::join::{join, rejoin};
pub use self::leave::{Left, leave};
pub use self::report_writer::{ReportWriter, Written};
pub(crate) use self::secrets::{all_secrets_of, mask_status, secrets_of};
