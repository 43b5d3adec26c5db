//! `upkeep mcp`: the commands that an MCP client launches. Their stdout carries only MCP messages.

mod connect;

use clap::Subcommand;
pub use connect::{plan_with_server, user_scope};

use crate::help::examples;
use crate::scope::ProjectScope;
use crate::{CommandResult, ExitStatus, GlobalArgs};

#[derive(Debug, Subcommand)]
pub enum McpCommand {
    /// Connect stdin and stdout to a supervised MCP server; the session survives its crashes
    Connect(connect::ConnectArgs),
    /// Run an MCP server with tools to start, stop, inspect and wait for services and tasks
    #[command(after_help = examples(&["mcp control --file ~/app/upkeep.toml"]))]
    Control {
        /// Let the agent approve gates, which otherwise need a person
        #[arg(long)]
        allow_gates: bool,
    },
}

impl McpCommand {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        match self {
            Self::Connect(connect) => connect.run(global),
            Self::Control { allow_gates } => control(allow_gates, global),
        }
    }
}

fn control(allow_gates: bool, global: &GlobalArgs) -> CommandResult {
    // Reject a bad `--file` or `--run` now, and not on every tool call.
    ProjectScope::find(global)?;
    let file = global.file.iter().flat_map(|file| ["--file".into(), file.into()]);
    let run = global.run.iter().map(|run| format!("--run={run}").into());
    upkeep_gateway::control(file.chain(run).collect(), allow_gates)?;
    Ok(ExitStatus::Success)
}
