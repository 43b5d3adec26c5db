//! The flags of every command that starts a rollout, and the steps from those flags to its end.

use clap::Args;
use serde_json::json;
use upkeep_client::RunId;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::rollout::{Draft, DriverTask};
use upkeep_fleet::runtime;
use upkeep_fleet_model::order::Action;
use upkeep_fleet_model::rollout::{HostCount, Pace};

use super::wait::WaitArgs;
use crate::commands::fleet::OnArg;
use crate::commands::options::DRY_RUN_NOTE;
use crate::render::rollout::preview;
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, scope};

#[derive(Debug, Args)]
pub struct RolloutArgs {
    #[command(flatten)]
    on: OnArg,
    /// How many hosts go first: a number, or a share such as 5%
    #[arg(long, value_name = "N", default_value_t = Pace::default().canary)]
    canary: HostCount,
    /// How many hosts go at a time after the canary: a number, or a share such as 20%
    #[arg(long, value_name = "N", default_value_t = Pace::default().batch,
          value_parser = HostCount::parse_batch)]
    batch: HostCount,
    /// After the canary, wait for `upkeep fleet approve`
    #[arg(long)]
    approve: bool,
    /// Show the hosts and what each would do, without doing it
    #[arg(long, conflicts_with_all = ["detach", "timeout"])]
    pub dry_run: bool,
    #[command(flatten)]
    wait: WaitArgs,
}

impl RolloutArgs {
    /// Rolls out what `action` returns. That may take long, as for a download, so it is called only
    /// once the hosts are known to exist.
    pub fn roll_out(
        self,
        project: RunId,
        folder: Folder,
        global: &GlobalArgs,
        action: impl AsyncFnOnce(&Draft<'_>) -> Result<Action, CliError>,
    ) -> CommandResult {
        let pace = Pace { canary: self.canary, batch: self.batch, needs_approval: self.approve };
        runtime::run(async {
            let fleet = Fleet::connect(folder).await?;
            let task = DriverTask::new(scope::client()?, &fleet, &project)?;
            let draft = Draft::new(&fleet, project, self.on.selector(), pace).await?;
            let action = action(&draft).await?;
            if self.dry_run {
                return dry_run(draft, action, global).await;
            }
            task.ensure_daemon()?;
            let rollout = draft.start(action).await?;
            let ended = self.wait.drive(&fleet, task, &rollout, global).await?;
            Ok(ended.exit_status())
        })
    }
}

async fn dry_run(draft: Draft<'_>, action: Action, global: &GlobalArgs) -> CommandResult {
    let planned = draft.preview(action).await?;
    let mut report = json!({"ok": planned.is_ok(), "dry_run": true});
    output::merge_json(&mut report, &planned);
    global.print_with(&report, || preview::text(&planned))?;
    output::note(DRY_RUN_NOTE);
    Ok(ExitStatus::success_if(planned.is_ok()))
}
