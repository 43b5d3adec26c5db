//! `daemon logs`.

use std::{io, os::fd::AsFd};

use clap::Args;
use serde_json::{Value, json};
use upkeep_client::{Client, Timestamp};
use upkeep_os::interrupt::Interrupt;
use upkeep_os::watch::Watcher;
use upkeep_store::{Home, daemon_log::Reader};

use crate::{
    cli::Global,
    commands::logs::parse_lines,
    failure::{Code, Failure, Outcome},
    output,
};

#[derive(Debug, Args)]
pub struct Logs {
    /// Go on showing lines as they come, from this daemon and later ones
    #[arg(short, long)]
    follow: bool,
    /// The last N lines, or `all`
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_lines, default_value = "100")]
    lines: usize,
}

impl Logs {
    pub fn run(self, client: &Client, global: &Global) -> Outcome {
        let home = Home::at(client.home());
        let mut reader = Reader::new(&home);
        let mut show = |most: usize| -> Result<(), Failure> {
            let bytes = reader.read_new_lines().map_err(Failure::failed)?;
            let text = String::from_utf8_lossy(&bytes);
            for line in text.lines().skip(text.lines().count().saturating_sub(most)) {
                output::result(global.json, &parse(line), output::verbatim(line))?;
            }
            Ok(())
        };
        if !self.follow {
            return show(self.lines).map(|()| Code::Success);
        }

        let failed = |cause: io::Error| {
            Failure::failed(format!("cannot watch {}: {cause}", home.path().display()))
        };
        let (interrupt, mut watcher) = (Interrupt::catch()?, Watcher::new());
        if !home.path().exists() {
            home.create().map_err(Failure::refused)?;
        }
        watcher.add(home.path()).map_err(failed)?;
        show(self.lines)?;
        let pipe = output::pipe();
        let endings: Vec<_> = pipe.iter().map(AsFd::as_fd).chain([interrupt.as_fd()]).collect();
        while watcher.wait(None, &endings).map_err(failed)?.ready.is_empty() {
            show(usize::MAX)?;
        }
        Ok(Code::Success)
    }
}

/// A line that goes on from the one before, or that the runtime wrote, has no time or level.
fn parse(line: &str) -> Value {
    let stamped = || {
        let (time, rest) = line.split_once(' ')?;
        let time: Timestamp = serde_json::from_value(time.into()).ok()?;
        let (level, message) = rest.trim_start().split_once(' ')?;
        Some(json!({"ts": time, "level": level.to_lowercase(), "message": message}))
    };
    stamped().unwrap_or_else(|| json!({"ts": null, "level": null, "message": line}))
}
