//! `upkeep fleet watch`: prints the hosts' events until a condition is met. The exit code says
//! which. A frame is one line of output.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use upkeep_client::Filter;
use upkeep_core::duration;
use upkeep_fleet::events::Since;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::runtime;
use upkeep_fleet::watch::{Frame, Until, Watch, WatchOptions};

use super::OnArg;
use crate::commands::watch::{Timeout, parse_timeout};
use crate::{CliError, CommandResult, ExitStatus, render};

#[derive(Debug, Args)]
#[command(after_help = "\
Prints each event as text on stderr, and as a line of JSON on stdout. The last line has a cursor to
continue from.

Examples:
  upkeep fleet watch --until settled,surface --timeout 1h
  upkeep fleet watch --until alarm --cursor now --on role=web

Exit codes:
  0  settled          no rollout is active
  1  NATS could not be reached at the start
  2  the command was refused, or its output was closed
  3  nothing-driving  the rollout failed or was cancelled, or NATS has stopped answering
  4  surface-waiting  a rollout awaits approval, or is paused
  5  elapsed          the timeout expired
  7  alarm            an alarm was raised, such as for a crash or a silent host")]
pub struct WatchArgs {
    #[command(flatten)]
    on: OnArg,
    /// Return on: settled, surface or alarm. `nothing-driving` always returns
    #[arg(long, value_name = "CONDITION", default_value = "surface", value_delimiter = ',')]
    until: Vec<Until>,
    /// Give up after this long, such as 90 (seconds) or 5m; 0 checks once, `none` never gives up
    #[arg(long, value_name = "SECONDS", default_value = "90", value_parser = parse_timeout)]
    timeout: Timeout,
    /// Print a heartbeat after this long without events; 0 turns heartbeats off
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = duration::parse_or_seconds)]
    tick_interval: Duration,
    /// Start after a cursor printed by an earlier call; `now` skips past events
    #[arg(long)]
    cursor: Option<Since>,
    /// Show only matching events: kind=GLOB or node=GLOB, with != to exclude, separated by commas
    #[arg(long, value_name = "SPEC")]
    filter: Option<Filter>,
    /// Show every kind of event, also those that nodes have emitted
    #[arg(long)]
    all: bool,
}

impl WatchArgs {
    pub fn run(self, folder: Folder) -> CommandResult {
        let options = WatchOptions {
            until: self.until,
            timeout: self.timeout,
            tick: self.tick_interval,
            since: self.cursor.unwrap_or_default(),
            selector: self.on.selector(),
            filter: self.filter.unwrap_or_default(),
            shows_all: self.all,
        };
        runtime::run(print_frames(folder, options))
    }
}

async fn print_frames(folder: Folder, options: WatchOptions) -> CommandResult {
    let mut watch = Watch::start(Fleet::connect(folder).await?, options).await?;
    let closed = || CliError::refused("the output was closed");
    loop {
        for frame in watch.poll().await? {
            print(&frame).map_err(|_| closed())?;
            if let Frame::Return(end) = frame {
                return Ok(ExitStatus(end.exit));
            }
        }
        if upkeep_os::terminal::is_stdout_broken() {
            return Err(closed());
        }
    }
}

fn print(frame: &Frame) -> io::Result<()> {
    anstream::stderr().write_all((render::fleet_watch::line(frame) + "\n").as_bytes())?;
    // Unlike other output, a broken pipe is an error here, because the caller loses the cursor.
    io::stdout().write_all((serde_json::to_string(frame)? + "\n").as_bytes())
}
