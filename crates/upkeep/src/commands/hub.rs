//! `upkeep hub`: runs and administers a hub. Machines (devices) open tunnels to a hub, and MCP
//! clients reach the MCP servers of those devices through it.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use upkeep_client::NodeName;
use upkeep_tunnel::hub::{self, TokenOwner};

use crate::help::examples;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, render};

#[derive(Debug, Args)]
#[command(after_help = "\
`upkeep hub` alone is the same as `upkeep hub run`.

Examples:
  upkeep hub issue device laptop > laptop.token
  upkeep hub")]
pub struct HubArgs {
    #[command(subcommand)]
    command: Option<HubCommand>,
    /// The hub's config file
    #[arg(long, global = true, value_name = "FILE", default_value = "hub.toml")]
    config: PathBuf,
}

#[derive(Debug, Subcommand)]
enum HubCommand {
    /// Run the hub in the foreground
    #[command(after_help = examples(&["hub run --config /etc/upkeep/hub.toml"]))]
    Run,
    /// Print a new token for a device or client, replacing its old token
    #[command(after_help = examples(&["hub issue device laptop", "hub issue client me"]))]
    Issue(OwnerArgs),
    /// Revoke the token of a device or client, and close its connections
    #[command(after_help = examples(&["hub revoke device laptop"]))]
    Revoke(OwnerArgs),
    /// Reload the running hub's config and certificate
    #[command(after_help = examples(&["hub reload"]))]
    Reload,
    /// List the devices and their servers; exits 3 if no hub is running
    #[command(after_help = examples(&["hub status --json"]))]
    Status,
}

#[derive(Debug, Args)]
struct OwnerArgs {
    /// Who the token is for
    kind: OwnerKind,
    /// The device's or client's name in the hub's config
    name: NodeName,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum OwnerKind {
    Device,
    Client,
}

impl OwnerArgs {
    fn owner(self) -> TokenOwner {
        match self.kind {
            OwnerKind::Device => TokenOwner::Device(self.name),
            OwnerKind::Client => TokenOwner::Client(self.name),
        }
    }
}

impl HubArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if !global.files.is_empty() {
            return Err(CliError::refused(
                "`hub` does not accept `--file`\nhelp: name the hub's config with `--config`",
            ));
        }
        let hub = hub::Hub::at(&self.config);
        let no_hub = || {
            let message = format!("no hub is running with {}", self.config.display());
            CliError::Message(ExitStatus::NOT_RUNNING, message)
        };
        match self.command.unwrap_or(HubCommand::Run) {
            HubCommand::Run => hub.run(|url| {
                // The hub keeps serving even if stdout is closed.
                let _ = global.print(&json!({ "url": url }), format!("listening at {url}"));
            })?,
            HubCommand::Issue(args) => {
                let (token, reload_error) = hub.issue(&args.owner())?;
                global.print(&json!({ "token": token }), &token)?;
                if let Some(why) = reload_error {
                    output::warning(&format!("the running hub has not reloaded: {why}"));
                }
            }
            HubCommand::Revoke(args) => {
                hub.revoke(&args.owner())?;
                global.print(&json!({ "revoked": true }), "revoked")?;
            }
            HubCommand::Reload => global.print(&hub.reload()?.ok_or_else(no_hub)?, "reloaded")?,
            HubCommand::Status => {
                let status = hub.status()?.ok_or_else(no_hub)?;
                global.print(&status, render::tunnel::hub(&status))?;
            }
        }
        Ok(ExitStatus::SUCCESS)
    }
}

impl From<hub::Error> for CliError {
    fn from(error: hub::Error) -> Self {
        match error {
            hub::Error::Config(error) => error.into(),
            error if error.is_refusal() => Self::refused(error),
            error => Self::failed(error),
        }
    }
}
