//! `upkeep fleet invite`: makes a host a member of the fleet, and prints what it joins with.

use std::path::PathBuf;

use clap::Args;
use serde_json::json;
use upkeep_client::ErrorKind;
use upkeep_fleet::ErrorExt;
use upkeep_fleet::nats::{Permissions, Subjects};
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::setup::Credentials;
use upkeep_fleet_model::{HostName, Labels, parse_label};

use crate::help::examples;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Args)]
#[command(after_help = examples(&[
    "fleet invite web1 --label role=web --label zone=a > web1.invite",
    "fleet invite web2 | ssh web2 upkeep fleet join - --root /srv",
]))]
pub struct InviteArgs {
    /// The host's name in the fleet
    name: HostName,
    /// A label by which `--on` can choose the host
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label, value_delimiter = ',')]
    label: Vec<(String, String)>,
    /// The host's NATS credentials, for a fleet that cannot issue them
    #[arg(long, value_name = "FILE")]
    creds: Option<PathBuf>,
    /// Only print the NATS permissions that such credentials need
    #[arg(long, conflicts_with = "creds")]
    permissions: bool,
}

impl InviteArgs {
    pub fn run(self, global: &GlobalArgs, folder: Folder) -> CommandResult {
        let name = &self.name;
        if self.permissions {
            let Permissions { publish, subscribe } =
                Subjects(folder.settings()?.id).host_permissions(name);
            let permissions =
                json!({ "publish": publish, "subscribe": subscribe, "allow_responses": true });
            return global.succeed(&permissions, format!("{permissions:#}"));
        }
        let labels = unique_labels(self.label)?;
        let given = self.creds.as_deref().map(Credentials::read).transpose()?;
        let invited = upkeep_fleet::runtime::run(async {
            connect(folder).await?.invite(name, labels, given).await
        })?;
        output::file_text(&invited.invite.to_text())?;
        if invited.has_replaced_invite {
            output::note(format_args!("revoked the earlier invite of {name}, which was not used"));
        }
        invited.warnings.iter().for_each(|warning| output::warning(warning));
        Ok(ExitStatus::SUCCESS)
    }
}

/// `invite` is the first command after `init`, so the servers may not have been started yet.
async fn connect(folder: Folder) -> upkeep_fleet::Result<Fleet> {
    let help = format!("if NATS is not running, `upkeep up --file {}`", folder.path().display());
    Fleet::connect(folder).await.map_err(|error| match error.kind() {
        ErrorKind::Failed => error.with_help(help),
        _ => error,
    })
}

fn unique_labels(pairs: Vec<(String, String)>) -> Result<Labels, CliError> {
    let mut labels = Labels::new();
    for (key, value) in pairs {
        if labels.insert(key.clone(), value).is_some() {
            return Err(CliError::refused(format!(
                "the label `{key}` is given twice, and a host has one value for each"
            )));
        }
    }
    Ok(labels)
}
