//! `upkeep signal`: sends a signal to a node's main process.

use clap::Args;
use serde_json::json;
use upkeep_client::InstanceId;
use upkeep_os::signal::Signal;

use crate::scope::{GlobRange, ProjectScope, Selection, Selector};
use crate::{CommandResult, GlobalArgs};

#[derive(Debug, Args)]
pub struct SignalArgs {
    /// A signal name such as HUP or SIGUSR1, or a number
    #[arg(value_name = "SIG", value_parser = parse_signal)]
    signal: Signal,
    /// A service or task, or one replica such as web#2
    name: Selector,
}

fn parse_signal(text: &str) -> Result<Signal, String> {
    text.parse::<Signal>().map_err(|error| {
        format!("{error}\nhelp: the signal comes before the name, as in `upkeep signal HUP web`")
    })
}

impl SignalArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let (scope, signal) = (ProjectScope::find(global)?, self.signal.name());
        let mut selected = scope.select(Selection::of(&[self.name]), GlobRange::Started)?;
        // Stopped members of a glob or a namespace are skipped, unless all of the members are stopped.
        let state = scope.state()?;
        let is_running =
            |name: &InstanceId| state.select(name).any(|id| state.current(id).is_some());
        if selected.iter().any(is_running) {
            selected.retain(is_running);
        }
        let mut nodes = Vec::new();
        for name in &selected {
            nodes.extend(scope.run_with(name)?.signal(name, &signal)?);
        }
        let names: Vec<String> = nodes.iter().map(ToString::to_string).collect();
        let report = json!({"run": scope.name, "signal": signal, "nodes": nodes});
        global.succeed(&report, format_args!("sent {signal} to {}", names.join(", ")))
    }
}
