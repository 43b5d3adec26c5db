//! The commands that change a fleet's hosts. Each works through a *rollout*: one change, made first
//! to the *canary* hosts and then to the others in batches.
//!
//! - `change` has the commands that start a rollout, and `options` the flags that they share.
//! - `control` has the commands for a rollout that has started, and the hidden one that drives it.
//! - `project` finds the project and its config, and `wait` follows a rollout to its end.

mod change;
mod control;
mod options;
pub(super) mod project;
mod wait;

use clap::Subcommand;
use upkeep_fleet::operator::Folder;
use upkeep_fleet::rollout::Control;

use self::change::{DaemonCommand, DeployArgs, RestartArgs, RollbackArgs};
use self::control::{ControlArgs, DriveArgs, ResumeArgs};
use crate::help::examples;
use crate::{CommandResult, GlobalArgs};

const EXIT_CODES: &str = "\
Exit codes:
  0  every chosen host succeeded
  1  it failed, or was cancelled, before any running service was changed; or a restart failed
  2  refused, and nothing was changed
  3  the command stopped waiting, and the rollout has not finished
  4  it failed, or was cancelled, and the hosts are back as they were
  5  it succeeded, but some hosts were skipped
  8  a host may still have the change, and needs a person
  9  a host failed, and so did its old version";

#[derive(Debug, Subcommand)]
pub enum RolloutCommand {
    /// Deploy a new version or config: to a canary first, and then in batches
    #[command(after_help = help(&[
        "fleet deploy app app.tar.gz --version 2 --on role=web --canary 1 --batch 20%",
        "fleet deploy app ./dist --version 2 --approve",
        "fleet deploy --dry-run",
    ]))]
    Deploy(DeployArgs),
    /// Take hosts back to a version that was deployed earlier
    #[command(after_help = help(&["fleet rollback app", "fleet rollback app --to 1 --batch 50%"]))]
    Rollback(RollbackArgs),
    /// Restart services, a few hosts at a time
    #[command(after_help = help(&["fleet restart api --on role=web"]))]
    Restart(RestartArgs),
    /// Let a rollout go on past its canary
    #[command(after_help = help(&["fleet approve", "fleet approve shop --detach"]))]
    Approve(ControlArgs),
    /// Drive a rollout from this machine, and wait for its end
    #[command(after_help = help(&["fleet resume", "fleet resume shop --skip web3"]))]
    Resume(ResumeArgs),
    /// Halt a rollout, and take back the hosts that it has changed
    #[command(after_help = examples(&["fleet cancel", "fleet cancel shop"]))]
    Cancel(ControlArgs),
    /// Upgrade upkeep itself on the hosts
    #[command(subcommand, after_help = examples(&["fleet daemon upgrade ./upkeep --version 0.2.0"]))]
    Daemon(DaemonCommand),
    /// Run as the task that drives a rollout
    #[command(hide = true)]
    Drive(DriveArgs),
}

impl RolloutCommand {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        match self {
            Self::Deploy(deploy) => deploy.run(folder, global),
            Self::Rollback(rollback) => rollback.run(folder, global),
            Self::Restart(restart) => restart.run(folder, global),
            Self::Approve(approve) => approve.run(Control::Approve, folder, global),
            Self::Resume(resume) => resume.run(folder, global),
            Self::Cancel(cancel) => cancel.run(Control::Cancel, folder, global),
            Self::Daemon(DaemonCommand::Upgrade(upgrade)) => upgrade.run(folder, global),
            Self::Drive(drive) => drive.run(folder),
        }
    }
}

fn help(commands: &[&str]) -> String {
    format!("{EXIT_CODES}\n\n{}", examples(commands))
}
