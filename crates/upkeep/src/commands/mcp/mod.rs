//! `mcp`: the commands that an MCP client runs. Their stdout carries nothing but the protocol.

mod connect;

use clap::Subcommand;
pub use connect::{personal, plan_with};

use crate::{
    cli::Global,
    failure::{Code, Outcome},
    scope::Scope,
};

#[derive(Debug, Subcommand)]
pub enum Mcp {
    /// Stand in for a server's own command, so that the client outlives its crashes
    Connect(connect::Connect),
    /// Give an agent tools to start, stop, read and wait for services and task runs
    #[command(after_help = "Examples:\n  upkeep mcp control --file ~/app/upkeep.toml")]
    Control {
        /// Let the agent open gates, which otherwise wait for a person
        #[arg(long)]
        allow_gates: bool,
    },
}

impl Mcp {
    pub fn run(self, global: &Global) -> Outcome {
        match self {
            Self::Connect(connect) => connect.run(global),
            Self::Control { allow_gates } => control(allow_gates, global),
        }
    }
}

fn control(allow_gates: bool, global: &Global) -> Outcome {
    // A `--file` or `--run` that names nothing is refused now, and not at each call.
    Scope::find(global)?;
    let file = global.file.iter().flat_map(|file| ["--file".into(), file.into()]);
    let run = global.run.iter().map(|run| format!("--run={run}").into());
    upkeep_gateway::control(file.chain(run).collect(), allow_gates)?;
    Ok(Code::Success)
}
