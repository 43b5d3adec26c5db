//! `upkeep fleet revoke`: removes hosts from the fleet, and makes their credentials useless.

use clap::{ArgGroup, Args};
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::setup::RevokedHost;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::selector::Selector;
use upkeep_text::style::{GOOD, paint};

use super::OnArg;
use crate::help::examples;
use crate::{CliError, CommandResult, GlobalArgs, output};

#[derive(Debug, Args)]
#[command(
    group = ArgGroup::new("hosts").args(["names", "on"]).required(true),
    after_help = examples(&["fleet revoke web1", "fleet revoke --on zone=b"])
)]
pub struct RevokeArgs {
    /// The hosts to revoke; their services keep running
    #[arg(value_name = "NAME")]
    names: Vec<HostName>,
    #[command(flatten)]
    on: OnArg,
}

impl RevokeArgs {
    pub fn run(self, global: &GlobalArgs, folder: Folder) -> CommandResult {
        let names = Vec::from_iter(self.names.iter().map(ToString::to_string));
        let named = Selector::try_from(names).map_err(CliError::refused)?;
        let selector = Selector::join([named, self.on.selector()]);
        let revoked = upkeep_fleet::runtime::run(async {
            Fleet::connect(folder).await?.revoke(&selector).await
        })?;
        if !revoked.enforced {
            let users = revoked.hosts.iter().map(|it| format!("\n  {}: {}", it.name, it.user_key));
            output::warning(&format!(
                "upkeep does not manage these NATS servers, so they still accept these users:{}\n\
                 help: revoke each there too, as with `nsc revocations add-user`",
                String::from_iter(users)
            ));
        }
        global.succeed(&revoked, Vec::from_iter(revoked.hosts.iter().map(line)).join("\n"))
    }
}

fn line(RevokedHost { name, was_revoked, .. }: &RevokedHost) -> String {
    let mark = paint(GOOD, "✓");
    if *was_revoked {
        format!("{mark} {name} was already revoked")
    } else {
        format!("{mark} revoked {name}")
    }
}
