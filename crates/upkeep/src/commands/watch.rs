//! `watch`.

use std::{
    io::{self, Write},
    time::Duration,
};

use clap::Args;
use upkeep_client::{Condition, Filter, Frame, RunId, Since, WatchOptions};
use upkeep_core::duration;

use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, render, scope};

#[derive(Debug, Args)]
#[command(after_help = "\
Each frame is a line for people on stderr, and a line of JSON on stdout. The last has the cursor.

Examples:
  upkeep watch ci
  upkeep watch ci --until alarm --timeout 10m

Exit codes:
  0  settled          each node of a task run is done
  3  nothing-driving  it failed or was stopped, or the daemon is absent or silent
  4  surface-waiting  a gate or a blocking surface is unanswered
  7  alarm            there was an alarm past the cursor
  6  node-settled     a node was settled past the cursor
  5  elapsed          the time ran out
  2  it was refused, or its output was closed")]
pub struct WatchArgs {
    /// The run; by default the current project's
    #[arg(id = "which", value_name = "RUN", conflicts_with_all = ["file", "run"])]
    which: Option<RunId>,
    /// End the wait on this too: surface, alarm, node-settled or node=NAME; `settled` and
    /// `nothing-driving` always do
    #[arg(long, value_name = "CONDITION", default_value = "surface", value_delimiter = ',')]
    until: Vec<Condition>,
    /// Give up after this many seconds, or a time such as 5m; 0 reads once, and `none` never does
    #[arg(long, value_name = "SECONDS", default_value = "90", value_parser = parse_timeout)]
    timeout: Timeout,
    /// Print a heartbeat after each quiet spell of this length; 0 for none
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = duration::parse_or_seconds)]
    tick_interval: Duration,
    /// Start after this place, as printed by an earlier call; `now` skips the past
    #[arg(long, value_parser = parse_event_cursor)]
    cursor: Option<Since>,
    /// Show only some events: kind=GLOB, node=GLOB, or != to exclude, joined by commas
    #[arg(long, value_name = "SPEC")]
    filter: Option<Filter>,
}

/// Under another name, so that clap does not take it for an argument that may be left out.
type Timeout = Option<Duration>;

fn parse_timeout(text: &str) -> Result<Timeout, duration::ParseError> {
    if text == "none" { Ok(None) } else { duration::parse_or_seconds(text).map(Some) }
}

pub fn parse_event_cursor(text: &str) -> Result<Since, upkeep_client::CursorError> {
    if text == "now" { Ok(Since::Now) } else { text.parse().map(Since::Cursor) }
}

impl WatchArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let mut options = WatchOptions::default();
        (options.until, options.timeout) = (self.until, self.timeout);
        options.tick = Some(self.tick_interval);
        options.since = self.cursor.unwrap_or_default();
        options.filter = self.filter.unwrap_or_default();
        let mut watch = scope::named_run(self.which.as_ref(), global)?.watch(options)?;
        let closed = || CliError::refused("the output was closed");
        loop {
            match watch.poll()? {
                Some(frame) => {
                    print(&frame).map_err(|_| closed())?;
                    if let Frame::Return(end) = frame {
                        return Ok(ExitStatus::Other(end.exit));
                    }
                }
                None if upkeep_os::terminal::is_stdout_broken() => return Err(closed()),
                None => {}
            }
        }
    }
}

fn print(frame: &Frame) -> io::Result<()> {
    anstream::stderr().write_all((render::watch::line(frame) + "\n").as_bytes())?;
    // Unlike a result, a frame that nobody takes must be noticed: its cursor is lost with it.
    io::stdout().write_all((serde_json::to_string(frame)? + "\n").as_bytes())
}
