//! `mcp`: the commands that an MCP client runs. Their stdout carries nothing but the protocol.

mod connect;

use clap::Subcommand;

use crate::{CommandResult, ExitStatus, GlobalArgs, scope::ProjectScope};

pub use connect::{plan_with_server, user_scope};

#[derive(Debug, Subcommand)]
pub enum McpCommand {
    /// Stand in for a server's own command, so that the client outlives its crashes
    Connect(connect::ConnectArgs),
    /// Give an agent tools to start, stop, read and wait for services and task runs
    #[command(after_help = "Examples:\n  upkeep mcp control --file ~/app/upkeep.toml")]
    Control {
        /// Let the agent open gates, which otherwise wait for a person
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
    // A `--file` or `--run` that names nothing is refused now, and not at each call.
    ProjectScope::find(global)?;
    let file = global.file.iter().flat_map(|file| ["--file".into(), file.into()]);
    let run = global.run.iter().map(|run| format!("--run={run}").into());
    upkeep_gateway::control(file.chain(run).collect(), allow_gates)?;
    Ok(ExitStatus::Success)
}
