//! `upkeep fleet`: the commands that set up a fleet of hosts, show it, and deploy to it.

mod init;
mod invite;
mod logs;
mod membership;
mod monitor;
mod revoke;
mod rollout;
mod status;
mod watch;

use std::env;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use upkeep_fleet::operator::Folder;
use upkeep_fleet_model::selector::Selector;

pub use self::membership::warn_unless_reporting;
use crate::{CliError, CommandResult, GlobalArgs};

#[derive(Debug, Args)]
pub struct FleetArgs {
    /// The fleet's folder, which `fleet init` made [default: $UPKEEP_FLEET]
    #[arg(long, global = true, value_name = "FOLDER")]
    fleet: Option<PathBuf>,
    #[command(subcommand)]
    command: FleetCommand,
}

#[derive(Debug, Subcommand)]
enum FleetCommand {
    /// Make a fleet's folder, with its keys and the config of its NATS servers
    Init(init::InitArgs),
    /// Print the invite with which one machine joins the fleet
    Invite(invite::InviteArgs),
    /// Remove hosts from the fleet, and revoke their credentials
    Revoke(revoke::RevokeArgs),
    /// Make this machine a host of a fleet, with an invite
    Join(membership::JoinArgs),
    /// Take this machine out of its fleet; its services keep running
    Leave(membership::LeaveArgs),
    /// Show the hosts, their versions and the rollouts, with trouble first
    #[command(after_help = crate::help::examples(&["fleet status", "fleet status --on role=web --all"]))]
    Status(status::StatusArgs),
    /// Raise the fleet's alarms, and repair NATS after a loss; the fleet's project runs this
    #[command(after_help = crate::help::examples(&["fleet monitor --fleet ops"]))]
    Monitor,
    /// Show or follow the project's output on its hosts
    Logs(logs::LogsArgs),
    /// Print the hosts' events until a rollout ends or waits, or an alarm is raised
    Watch(watch::WatchArgs),

    #[command(flatten)]
    Rollout(rollout::RolloutCommand),
}

/// The `--on` of the commands that act on some of the hosts.
#[derive(Debug, Clone, Args)]
struct OnArg {
    /// Only these hosts: names, KEY=VALUE or KEY!=VALUE, with commas between; `*` matches anything
    #[arg(long, value_name = "HOSTS")]
    on: Vec<Selector>,
}

impl OnArg {
    fn selector(&self) -> Selector {
        Selector::join(self.on.iter().cloned())
    }
}

impl FleetArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let folder = || find_folder(self.fleet.clone());
        match self.command {
            FleetCommand::Init(args) => args.run(global),
            FleetCommand::Invite(args) => args.run(global, folder()?),
            FleetCommand::Revoke(args) => args.run(global, folder()?),
            FleetCommand::Join(join) => join.run(global),
            FleetCommand::Leave(leave) => leave.run(folder, global),
            FleetCommand::Status(status) => status.run(folder()?, global),
            FleetCommand::Monitor => monitor::run(folder()?),
            FleetCommand::Logs(logs) => logs.run(folder()?, global),
            FleetCommand::Watch(args) => args.run(folder()?),

            FleetCommand::Rollout(command) => command.run(folder()?, global),
        }
    }
}

/// The value of `--fleet`, or else of `UPKEEP_FLEET`.
pub fn named_path(flag: Option<PathBuf>) -> Option<PathBuf> {
    flag.or_else(|| env::var_os("UPKEEP_FLEET").filter(|it| !it.is_empty()).map(PathBuf::from))
}

/// The folder that `--fleet` or `UPKEEP_FLEET` names.
pub fn find_folder(flag: Option<PathBuf>) -> Result<Folder, CliError> {
    let path = named_path(flag).ok_or_else(|| {
        CliError::refused(
            "no fleet was named\n\
             help: give its folder with --fleet or UPKEEP_FLEET; `upkeep fleet init` makes one",
        )
    })?;
    Ok(Folder::at(&path)?)
}
