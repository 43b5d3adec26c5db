//! `upkeep tunnel`: logs this machine in to a hub or out of it, and shows the connection's state.

mod login;

use clap::Subcommand;
use upkeep_gateway::GatewayClient;

use crate::help::examples;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, render, scope};

#[derive(Debug, Subcommand)]
pub enum TunnelCommand {
    /// Save a hub's token, and keep a tunnel to the hub open in the background
    Login(login::LoginArgs),
    /// Show whether the tunnel is connected, and the state of its servers
    #[command(after_help = examples(&["tunnel status"]))]
    Status,
    /// Close the tunnel, stop its servers, and delete its token and stored values
    #[command(after_help = examples(&["tunnel logout"]))]
    Logout,
}

impl TunnelCommand {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let gateway = GatewayClient::new(scope::client()?).map_err(CliError::failed)?;
        match self {
            Self::Login(login) => login.run(&gateway, global)?,
            Self::Status => {
                let status = gateway.tunnel_status().map_err(CliError::failed)?;
                global.print(&status, render::tunnel::device(&status))?;
            }
            Self::Logout => {
                let was_in = gateway.log_out().map_err(CliError::failed)?;
                let status = gateway.tunnel_status().map_err(CliError::failed)?;
                let text = if was_in { "logged out" } else { "not logged in" };
                global.print(&status, text)?;
            }
        }
        Ok(ExitStatus::Success)
    }
}
