//! `monitor`.

use std::io::{BufWriter, Write};

use clap::Args;
use serde_json::json;
use upkeep_client::{RunId, Since};
use upkeep_core::Filter;

use crate::{CommandResult, ExitStatus, GlobalArgs, scope};

#[derive(Debug, Args)]
pub struct MonitorArgs {
    /// The run; by default the current project's
    #[arg(id = "which", value_name = "RUN", conflicts_with_all = ["file", "run"])]
    which: Option<RunId>,
    /// Start after this place, as printed by an earlier call or by `status --json`; `now` skips all
    #[arg(long, value_parser = super::watch::parse_event_cursor)]
    cursor: Option<Since>,
    /// Show only some events: kind=GLOB, node=GLOB, or != to exclude, joined by commas
    #[arg(long, value_name = "SPEC")]
    filter: Option<Filter>,
    /// Show the events that nodes have emitted too
    #[arg(long)]
    all: bool,
}

impl MonitorArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let run = scope::named_run(self.which.as_ref(), global)?;
        let mut events = run.events_since(&self.cursor.unwrap_or_default())?;
        let filter = self.filter.unwrap_or_default();
        let mut out = BufWriter::new(anstream::stdout().lock());
        for event in &mut events {
            match event? {
                event if !(self.all || event.is_own()) || !filter.shows(&event) => {}
                event if global.json => writeln!(out, "{}", json!(event))?,
                event => writeln!(out, "{}", upkeep_text::event::line(&event))?,
            }
        }
        if global.json {
            writeln!(out, "{}", json!({"cursor": events.cursor()}))?;
        } else {
            writeln!(out, "-- cursor {}", events.cursor())?;
        }
        out.flush()?;
        Ok(ExitStatus::Success)
    }
}
