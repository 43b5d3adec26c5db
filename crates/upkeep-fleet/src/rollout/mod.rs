//! Carries out rollouts. A *rollout* is one change, such as a deploy, made to many hosts a few at a
//! time. Its record in NATS holds all of its state, and `upkeep_fleet_model::rollout` decides each
//! step.
//!
//! ```text
//! command ──writes──▶ record ◀──advances── driver ──orders──▶ hosts
//!    └─────follows──────┘                    ▲───────reports────┘
//! ```
//!
//! - A command makes its `source` into an artifact, and then has `start` write the record, or has
//!   `preview` ask the hosts for their plans. `control` approves, resumes or cancels.
//! - `task` has the operator's daemon run the *driver*, whose loop is in `drive`.
//! - `follow` reads the record until the rollout ends. Like the driver, it is woken by `notices`.
//! - `delivery` sends orders together with their artifacts, and `cleanup` deletes old artifacts.

mod cleanup;
mod control;
mod delivery;
mod drive;
mod follow;
mod notices;
mod preview;
mod source;
mod start;
mod task;

pub use self::control::{Control, control, unfinished_projects};
pub use self::drive::drive;
pub use self::follow::{Follower, Update};
pub use self::preview::{PlannedHost, Preview};
pub use self::source::Source;
pub use self::start::Draft;
pub use self::task::DriverTask;
