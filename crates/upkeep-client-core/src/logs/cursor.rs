//! [`LogCursor`], a position in the logs of several instances, and its text form.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use upkeep_core::{InstanceId, LogOffsets, RunId};

use crate::{Error, ErrorExt, Result};

const PREFIX: &str = "L1:";
const PARTIAL: &str = "/only";

pub(super) type Positions = BTreeMap<InstanceId, LogOffsets>;

/// Where a read of logs ended, written `L1:RUN:web=812+0,db=77+4096`. Each pair of numbers counts
/// the bytes of stdout and stderr before that position. Any further run follows a `/`, and `/only`
/// ends the cursor of a read that was limited to named nodes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogCursor {
    pub(super) runs: BTreeMap<RunId, Positions>,
    /// If true, the read left out the nodes that are not listed. If false, they had no output.
    pub(super) is_partial: bool,
}

impl LogCursor {
    pub(super) fn positions(&self, run: &RunId) -> Result<&Positions> {
        self.runs.get(run).ok_or_else(|| self.wrong_run_error(run))
    }

    pub(super) fn wrong_run_error(&self, expected: impl fmt::Display) -> Error {
        let runs: Vec<_> = self.runs.keys().map(RunId::as_str).collect();
        Error::refused(format!("the cursor is for the run {}, not {expected}", runs.join(" and ")))
    }

    /// Whether the read included this instance's node, in any run.
    pub(super) fn covers(&self, id: &InstanceId) -> bool {
        !self.is_partial
            || self.runs.values().flat_map(Positions::keys).any(|known| known.node() == id.node())
    }
}

/// The parts of [`LogCursor`] that only upkeep's own crates may use.
pub trait LogCursorExt {
    /// A cursor for one run. An instance that `positions` lacks is read from its beginning.
    fn at(run: RunId, positions: Positions) -> Self;
    /// The position in the log of each of the run's instances.
    fn into_positions(self, run: &RunId) -> Positions;
}

impl LogCursorExt for LogCursor {
    fn at(run: RunId, positions: Positions) -> Self {
        Self { runs: [(run, positions)].into(), is_partial: false }
    }

    fn into_positions(mut self, run: &RunId) -> Positions {
        self.runs.remove(run).unwrap_or_default()
    }
}

impl fmt::Display for LogCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (run, positions)) in self.runs.iter().enumerate() {
            write!(f, "{}{run}:", if index == 0 { PREFIX } else { "/" })?;
            for (index, (id, LogOffsets { out, err })) in positions.iter().enumerate() {
                write!(f, "{}{id}={out}+{err}", if index == 0 { "" } else { "," })?;
            }
        }
        f.write_str(if self.is_partial { PARTIAL } else { "" })
    }
}

impl FromStr for LogCursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let position = |entry: &str| {
            let (id, offsets) = entry.split_once('=')?;
            let (out, err) = offsets.split_once('+')?;
            Some((id.parse().ok()?, LogOffsets { out: out.parse().ok()?, err: err.parse().ok()? }))
        };
        let run = |part: &str| {
            let (run, entries) = part.split_once(':')?;
            let positions = entries.split_terminator(',').map(position).collect::<Option<_>>()?;
            Some((run.parse().ok()?, positions))
        };
        let (text, is_partial) =
            text.strip_suffix(PARTIAL).map_or((text, false), |rest| (rest, true));
        let runs = text.strip_prefix(PREFIX).and_then(|rest| rest.split('/').map(run).collect());
        runs.map(|runs| Self { runs, is_partial }).ok_or_else(|| {
            Error::refused("this is not a log cursor; `upkeep logs --json` ends with one")
        })
    }
}
