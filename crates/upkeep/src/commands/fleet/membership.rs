//! `upkeep fleet join` and `leave`: make this machine a host of a fleet, and undo that. A host's
//! *agent* is the service that reports to the fleet and takes its orders.

use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::json;
use upkeep_client_core::{Client, ClientExt};
use upkeep_fleet::invite::Invite;
use upkeep_fleet::operator::{Fleet, Folder, select};
use upkeep_fleet::query::{self, Query};
use upkeep_fleet::{host, runtime};
use upkeep_fleet_model::HostName;
use upkeep_store::installation;

use super::OnArg;
use crate::help::examples;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, scope};

#[derive(Debug, Args)]
#[command(after_help = examples(&["fleet join web1.invite --root /srv", "fleet join"]))]
pub struct JoinArgs {
    /// The file that `fleet invite` printed, or - for stdin; with none, start this host's agent again
    #[arg(value_name = "INVITE", requires = "root")]
    invite: Option<PathBuf>,
    /// The folder in which the fleet may deploy projects
    #[arg(long, value_name = "FOLDER", requires = "invite")]
    root: Option<PathBuf>,
}

#[derive(Debug, Args)]
#[command(mut_arg("on", |on| on.help("As an operator, have these hosts leave, and not this machine")))]
#[command(after_help = examples(&["fleet leave", "fleet leave --on web1"]))]
pub struct LeaveArgs {
    #[command(flatten)]
    on: OnArg,
}

impl JoinArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let client = scope::client()?;
        let host = match self.invite.as_deref().zip(self.root.as_deref()) {
            Some((invite, root)) => host::join(&client, Invite::read(invite)?, root)?,
            None => host::rejoin(&client)?,
        };
        let (name, fleet, root) = (&host.member.name, &host.settings.name, host.root.as_path());
        let json =
            json!({"fleet": fleet, "host": name, "labels": host.member.labels, "root": root});
        let text = format!(
            "this machine is the host {name} of the fleet {fleet}, which deploys under {}",
            root.display()
        );
        global.print(&json, output::verbatim(text))?;
        if let Some(file) = self.invite.filter(|file| file != Path::new("-") && file.is_file()) {
            let file = output::verbatim(file.display());
            output::note(format_args!("delete {file}, which holds this host's credentials"));
        }
        if matches!(installation::read(client.home_dir()), Ok(None)) {
            output::note("`upkeep daemon install` makes the host come back after a reboot");
        }
        Ok(ExitStatus::SUCCESS)
    }
}

impl LeaveArgs {
    /// `folder` finds the fleet's folder, which only an operator has.
    pub fn run(
        self,
        folder: impl FnOnce() -> Result<Folder, CliError>,
        global: &GlobalArgs,
    ) -> CommandResult {
        if self.on.selector().is_everything() {
            return leave_here(global);
        }
        runtime::run(self.have_hosts_leave(folder()?, global))
    }

    async fn have_hosts_leave(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let fleet = Fleet::connect(folder).await?;
        let (roster, selector) = (fleet.roster().await?, self.on.selector());
        let (online, away): (Vec<_>, Vec<_>) =
            select(&roster, &selector)?.into_iter().partition(|host| host.is_online);
        let online = Vec::from_iter(online.iter().map(|host| host.name()));
        let unreachable = Vec::from_iter(away.iter().map(|host| host.name()));
        let (mut left, mut failed) = (Vec::new(), Vec::new());
        let answers = query::ask_each(&fleet, &online, &Query::Leave).await;
        // A host that has left is revoked, which may cut it off before it has answered.
        let afterwards = fleet.roster().await?;
        for (name, answer) in answers {
            match answer {
                Err(error) if afterwards.host(name).is_some() => {
                    output::error(&format!("{name}: {error}"));
                    failed.push(name);
                }
                _ => left.push(name),
            }
        }
        global.print_json(&json!({"left": left, "unreachable": unreachable, "failed": failed}))?;
        for name in left.iter().filter(|_| !global.json) {
            output::line(has_left(name))?;
        }
        if !unreachable.is_empty() {
            output::warning(&format!(
                "unreachable, and so still in the fleet: {}\n\
                 help: `upkeep fleet revoke` removes a host without its help",
                upkeep_text::list(&unreachable)
            ));
        }
        let has_only_skipped = failed.is_empty() && !unreachable.is_empty();
        Ok(if has_only_skipped {
            ExitStatus::TIMED_OUT
        } else {
            ExitStatus::success_if(failed.is_empty())
        })
    }
}

/// Prints a warning if this machine is a host that is not reporting to its fleet.
pub fn warn_unless_reporting(client: &Client) {
    if let Err(error) = host::link::check(client) {
        output::warning(&error.to_string());
    }
}

fn leave_here(global: &GlobalArgs) -> CommandResult {
    let Some(host::Left { host, untold }) = host::leave(&scope::client()?)? else {
        return global.succeed(&json!({"left": [], "told": false}), "this machine is in no fleet");
    };
    if let Some(cause) = &untold {
        let name = host.as_ref().map_or("NAME", HostName::as_str);
        output::warning(&format!(
            "the fleet could not be told, and will show this host as unreachable: {cause}\n\
             help: an operator removes it with `upkeep fleet revoke {name}`"
        ));
    }
    let text = host.as_ref().map_or_else(|| has_left("this machine"), has_left);
    global.succeed(&json!({"left": host.as_slice(), "told": untold.is_none()}), text)
}

fn has_left(who: impl std::fmt::Display) -> String {
    format!("{who} has left the fleet; its services keep running")
}
