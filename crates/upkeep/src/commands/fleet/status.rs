//! `upkeep fleet status`: the fleet's hosts, their versions and the rollouts, with trouble first.

use clap::Args;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::runtime;

use super::OnArg;
use crate::{CommandResult, ExitStatus, GlobalArgs, render};

#[derive(Debug, Args)]
pub struct StatusArgs {
    #[command(flatten)]
    on: OnArg,
    /// List every host and every problem, however many there are
    #[arg(long)]
    all: bool,
}

impl StatusArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let selector = self.on.selector();
        let status = runtime::run(async { Fleet::connect(folder).await?.status(&selector).await })?;
        global.print_with(&status, || render::fleet_status::text(&status, self.all))?;
        Ok(ExitStatus::SUCCESS)
    }
}
