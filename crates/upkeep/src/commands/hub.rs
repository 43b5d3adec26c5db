//! `hub`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use upkeep_client::NodeName;
use upkeep_tunnel::hub::{self, TokenOwner};

use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, render};

#[derive(Debug, Args)]
#[command(after_help = "\
With no command, this is `hub run`.

Examples:
  upkeep hub issue device laptop > laptop.token
  upkeep hub")]
pub struct HubArgs {
    #[command(subcommand)]
    command: Option<HubCommand>,
    /// The hub's config
    #[arg(long, global = true, value_name = "FILE", default_value = "hub.toml")]
    config: PathBuf,
}

#[derive(Debug, Subcommand)]
enum HubCommand {
    /// Be the hub, in the foreground
    #[command(after_help = "Examples:\n  upkeep hub run --config /etc/upkeep/hub.toml")]
    Run,
    /// Print a new token for a device or a client, in place of any that it had
    #[command(
        after_help = "Examples:\n  upkeep hub issue device laptop\n  upkeep hub issue client me"
    )]
    Issue(HolderArgs),
    /// End the token of a device or a client, and its connections
    #[command(after_help = "Examples:\n  upkeep hub revoke device laptop")]
    Revoke(HolderArgs),
    /// Have the running hub read its config and its certificate again
    #[command(after_help = "Examples:\n  upkeep hub reload")]
    Reload,
    /// List the devices, and the states of their servers; exits 3 if no hub runs
    #[command(after_help = "Examples:\n  upkeep hub status --json")]
    Status,
}

#[derive(Debug, Args)]
struct HolderArgs {
    kind: HolderKind,
    /// Its name in the config
    name: NodeName,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum HolderKind {
    Device,
    Client,
}

impl HolderArgs {
    fn holder(self) -> TokenOwner {
        match self.kind {
            HolderKind::Device => TokenOwner::Device(self.name),
            HolderKind::Client => TokenOwner::Client(self.name),
        }
    }
}

impl HubArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if global.file.is_some() {
            return Err(CliError::refused("`--file` names a project\nhelp: use `--config`"));
        }
        let hub = hub::Hub::at(&self.config);
        let absent = || {
            let message = format!("no hub is running with {}", self.config.display());
            CliError::Message(ExitStatus::NotRunning, message)
        };
        match self.command.unwrap_or(HubCommand::Run) {
            HubCommand::Run => hub.run(|url| {
                // With nobody to read this, the hub serves all the same.
                let _ = output::result(
                    global.json,
                    &json!({ "url": url }),
                    format!("listening at {url}"),
                );
            })?,
            HubCommand::Issue(whose) => {
                let (token, trouble) = hub.issue(&whose.holder())?;
                output::result(global.json, &json!({ "token": token }), &token)?;
                if let Some(why) = trouble {
                    output::warning(&format!("the running hub has not reloaded: {why}"));
                }
            }
            HubCommand::Revoke(whose) => {
                hub.revoke(&whose.holder())?;
                output::result(global.json, &json!({ "revoked": true }), "revoked")?;
            }
            HubCommand::Reload => {
                output::result(global.json, &hub.reload()?.ok_or_else(absent)?, "reloaded")?
            }
            HubCommand::Status => {
                let status = hub.status()?.ok_or_else(absent)?;
                output::result(global.json, &status, render::tunnel::hub(&status))?;
            }
        }
        Ok(ExitStatus::Success)
    }
}

impl From<hub::Error> for CliError {
    fn from(error: hub::Error) -> Self {
        match error {
            hub::Error::Refused(why) => Self::refused(why),
            hub::Error::Failed(why) => Self::failed(why),
        }
    }
}
