//! Formats the results and progress of commands for people. Wording that `top` or alerts also use
//! is in `upkeep-text`.

pub mod changes;
pub mod fleet_status;
pub mod fleet_watch;
pub mod logs;
pub mod progress;
pub mod releases;
pub mod rollout;
pub mod runs;
pub mod status;
pub mod summary;
pub mod table;
pub mod tunnel;
pub mod watch;
