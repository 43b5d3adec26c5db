//! `hub`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use upkeep_client::NodeName;
use upkeep_tunnel::hub::{self, Holder};

use crate::{
    cli::Global,
    failure::{Code, Failure, Outcome},
    output, render,
};

#[derive(Debug, Args)]
#[command(after_help = "\
With no command, this is `hub run`.

Examples:
  upkeep hub issue device laptop > laptop.token
  upkeep hub")]
pub struct Hub {
    #[command(subcommand)]
    command: Option<Command>,
    /// The hub's config
    #[arg(long, global = true, value_name = "FILE", default_value = "hub.toml")]
    config: PathBuf,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Be the hub, in the foreground
    #[command(after_help = "Examples:\n  upkeep hub run --config /etc/upkeep/hub.toml")]
    Run,
    /// Print a new token for a device or a client, in place of any that it had
    #[command(
        after_help = "Examples:\n  upkeep hub issue device laptop\n  upkeep hub issue client me"
    )]
    Issue(Whose),
    /// End the token of a device or a client, and its connections
    #[command(after_help = "Examples:\n  upkeep hub revoke device laptop")]
    Revoke(Whose),
    /// Have the running hub read its config and its certificate again
    #[command(after_help = "Examples:\n  upkeep hub reload")]
    Reload,
    /// List the devices, and the states of their servers; exits 3 if no hub runs
    #[command(after_help = "Examples:\n  upkeep hub status --json")]
    Status,
}

#[derive(Debug, Args)]
struct Whose {
    kind: Kind,
    /// Its name in the config
    name: NodeName,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Kind {
    Device,
    Client,
}

impl Whose {
    fn holder(self) -> Holder {
        match self.kind {
            Kind::Device => Holder::Device(self.name),
            Kind::Client => Holder::Client(self.name),
        }
    }
}

impl Hub {
    pub fn run(self, global: &Global) -> Outcome {
        if global.file.is_some() {
            return Err(Failure::refused("`--file` names a project\nhelp: use `--config`"));
        }
        let hub = hub::Hub::at(&self.config);
        let absent = || {
            let message = format!("no hub is running with {}", self.config.display());
            Failure::Message(Code::NotRunning, message)
        };
        match self.command.unwrap_or(Command::Run) {
            Command::Run => hub.run(|url| {
                // With nobody to read this, the hub serves all the same.
                let _ = output::result(
                    global.json,
                    &json!({ "url": url }),
                    format!("listening at {url}"),
                );
            })?,
            Command::Issue(whose) => {
                let (token, trouble) = hub.issue(&whose.holder())?;
                output::result(global.json, &json!({ "token": token }), &token)?;
                if let Some(why) = trouble {
                    output::warning(&format!("the running hub has not reloaded: {why}"));
                }
            }
            Command::Revoke(whose) => {
                hub.revoke(&whose.holder())?;
                output::result(global.json, &json!({ "revoked": true }), "revoked")?;
            }
            Command::Reload => {
                output::result(global.json, &hub.reload()?.ok_or_else(absent)?, "reloaded")?
            }
            Command::Status => {
                let status = hub.status()?.ok_or_else(absent)?;
                output::result(global.json, &status, render::tunnel::hub(&status))?;
            }
        }
        Ok(Code::Success)
    }
}

impl From<hub::Error> for Failure {
    fn from(error: hub::Error) -> Self {
        match error {
            hub::Error::Refused(why) => Self::refused(why),
            hub::Error::Failed(why) => Self::failed(why),
        }
    }
}
