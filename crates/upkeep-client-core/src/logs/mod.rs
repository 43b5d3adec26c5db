//! Reading the output of nodes.
//!
//! `source` reads one instance's log, `run_logs` merges the instances of a run by time, and `merged`
//! merges several runs into the [`Logs`] that callers iterate over.

mod cursor;
mod ends;
mod latest_runs;
mod line;
mod merged;
mod new_runs;
mod patience;
mod run_logs;
mod selection;
mod source;
mod start;

pub(crate) use self::source::Source;
pub use self::{
    cursor::LogCursor,
    ends::ProcessEnd,
    latest_runs::LatestRuns,
    line::{LogLine, Stream},
    merged::{Logs, LogsExt},
    run_logs::LogEntry,
    start::LogStart,
};
