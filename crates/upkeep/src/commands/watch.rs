//! `upkeep watch`: prints a run's events until a condition is met. The exit code says which. A
//! frame is one line of output: an event, a heartbeat, or the final `Return`.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use upkeep_client::{Condition, Filter, Frame, RunId, Since, WatchOptions};
use upkeep_core::duration;

use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, render, scope};

#[derive(Debug, Args)]
#[command(after_help = "\
Prints each event as text on stderr, and as a line of JSON on stdout. The last line has a cursor to
continue from.

Examples:
  upkeep watch ci
  upkeep watch ci --until alarm --timeout 10m

Exit codes:
  0  settled          every task in the run succeeded
  2  the command was refused, or its output was closed
  3  nothing-driving  the run failed or was stopped, or the daemon is down or not responding
  4  surface-waiting  a gate or a question is waiting for an answer
  5  elapsed          the timeout expired
  6  node-settled     a task or gate finished
  7  alarm            an alarm was raised, such as for a crash")]
pub struct WatchArgs {
    /// The run [default: the current project]
    #[arg(id = "which", value_name = "RUN", conflicts_with_all = ["file", "run"])]
    which: Option<RunId>,
    /// Also return on: surface, alarm, node-settled or node=NAME. `settled` and `nothing-driving`
    /// always return
    #[arg(long, value_name = "CONDITION", default_value = "surface", value_delimiter = ',')]
    until: Vec<Condition>,
    /// Give up after this long, such as 90 (seconds) or 5m; 0 checks once, `none` never gives up
    #[arg(long, value_name = "SECONDS", default_value = "90", value_parser = parse_timeout)]
    timeout: Timeout,
    /// Print a heartbeat after this long without events; 0 turns heartbeats off
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = duration::parse_or_seconds)]
    tick_interval: Duration,
    /// Start after a cursor printed by an earlier call; `now` skips past events
    #[arg(long, value_parser = parse_event_cursor)]
    cursor: Option<Since>,
    /// Show only matching events: kind=GLOB or node=GLOB, with != to exclude, separated by commas
    #[arg(long, value_name = "SPEC")]
    filter: Option<Filter>,
}

/// An alias, because clap would treat a field of type `Option` as an optional argument.
pub type Timeout = Option<Duration>;

pub fn parse_timeout(text: &str) -> Result<Timeout, duration::ParseError> {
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
                        return Ok(ExitStatus(end.exit));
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
    // Unlike other output, a broken pipe is an error here, because the caller loses the cursor.
    io::stdout().write_all((serde_json::to_string(frame)? + "\n").as_bytes())
}
