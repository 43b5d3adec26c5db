//! Reading the output of nodes.
//!
//! `instance_log` reads one log, `run_logs` merges the logs of a run by time, and `merged` merges
//! several runs into the [`Logs`] that callers iterate over.

mod cursor;
#[allow(missing_docs, reason = "not part of upkeep-client")]
mod ends;
mod instance_log;
mod latest_runs;
mod line;
mod merged;
mod new_runs;
#[allow(missing_docs, reason = "not part of upkeep-client")]
mod run_logs;
mod selection;
mod start;

pub use self::cursor::{LogCursor, LogCursorExt};
pub use self::ends::ProcessEnd;
pub(crate) use self::instance_log::InstanceLog;
pub use self::latest_runs::LatestRuns;
pub(crate) use self::line::tail;
pub use self::line::{LogLine, Stream};
pub use self::merged::{Logs, LogsExt};
pub use self::run_logs::LogEntry;
pub use self::start::LogStart;
