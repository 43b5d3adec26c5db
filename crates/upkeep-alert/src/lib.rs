//! Delivers one event to one alert. It is internal, with no stable API.
//!
//! Each delivery runs in a *sender*: a short-lived copy of the `upkeep` binary. The sender reads
//! the service's output, runs the user's command and talks to other hosts, so the daemon does none
//! of that. Anything that may be secret reaches the sender on its stdin.
//!
//! - The caller builds the sender's [`job()`], runs it, and passes the result to [`parse_outcome`].
//!   The daemon runs the job itself, and `upkeep alert test` uses [`send_all`].
//! - The sender starts at [`sender_main`]. It builds a `payload`, and passes that to a `command` or
//!   a `webhook`, as JSON or in the format of `slack`.

mod command;
mod environment;
mod job;
mod payload;
mod sender;
mod slack;
mod webhook;

pub use environment::secret_reads;
pub use job::{DeliveryFailure, job, own_variables, parse_outcome, send_all};
pub use sender::main as sender_main;
