//! `fleet approve`, `resume` and `cancel`, which act on a rollout that has started, and the hidden
//! `fleet drive`, which is the task that advances one.

use clap::Args;
use upkeep_client::RunId;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::rollout::{Control, DriverTask, control, drive, unfinished_projects};
use upkeep_fleet::runtime;
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::rollout::{RolloutProgress, RolloutState};

use super::project;
use super::wait::{WaitArgs, Waited};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, scope};

#[derive(Debug, Args)]
pub struct ControlArgs {
    /// The rollout's project [default: the current project, or else the only one with a rollout]
    project: Option<RunId>,
    #[command(flatten)]
    wait: WaitArgs,
}

#[derive(Debug, Args)]
pub struct ResumeArgs {
    /// Go on without this host, which catches up when it is back; can be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    skip: Vec<HostName>,
    #[command(flatten)]
    rollout: ControlArgs,
}

#[derive(Debug, Args)]
pub struct DriveArgs {
    project: RunId,
}

impl ControlArgs {
    pub fn run(self, change: Control, folder: Folder, global: &GlobalArgs) -> CommandResult {
        runtime::run(async {
            let fleet = Fleet::connect(folder).await?;
            let project = match self.project {
                Some(project) => project,
                None => default_project(&fleet, global).await?,
            };
            let task = DriverTask::new(scope::client()?, &fleet, &project)?;
            let rollout = control(&fleet, &project, &change).await?;
            Ok(match (change, self.wait.drive(&fleet, task, &rollout, global).await?) {
                (Control::Cancel, Waited::Until(ended)) if is_undone(&ended) => ExitStatus::SUCCESS,
                (_, waited) => waited.exit_status(),
            })
        })
    }
}

/// Whether the rollout has halted, and has left no host that needs a person.
fn is_undone(progress: &RolloutProgress) -> bool {
    matches!(progress.state, RolloutState::Cancelled | RolloutState::Failed)
        && !progress.hosts.iter().any(|host| host.needs_person)
}

/// The current project. Outside of any project, the only one whose rollout is unfinished.
async fn default_project(fleet: &Fleet, global: &GlobalArgs) -> Result<RunId, CliError> {
    let (current, unfinished) = (project::find_name(global)?, unfinished_projects(fleet).await?);
    let problem = match (current, unfinished.as_slice()) {
        (Some(current), all) if all.is_empty() || all.contains(&current) => return Ok(current),
        (None, [only]) => return Ok(only.clone()),
        (None, []) => return Err(CliError::refused("no rollout is in progress")),
        (Some(current), _) => format!("{current} has no rollout in progress"),
        (None, _) => "several projects have a rollout in progress".into(),
    };
    let projects = upkeep_text::list(unfinished);
    Err(CliError::refused(format!("{problem}\nhelp: name the project, one of {projects}")))
}

impl ResumeArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        self.rollout.run(Control::Resume { skip: self.skip }, folder, global)
    }
}

impl DriveArgs {
    pub fn run(self, folder: Folder) -> CommandResult {
        // After a failure the daemon runs this again, which cannot help here.
        if folder.settings_file().try_exists().is_ok_and(|exists| !exists) {
            output::warning(&format!("the fleet's folder {} is gone", folder.path().display()));
            return Ok(ExitStatus::SUCCESS);
        }
        runtime::run(async {
            let fleet = Fleet::connect(folder).await?;
            drive(&fleet, &self.project, |line| output::note(line)).await?;
            Ok(ExitStatus::SUCCESS)
        })
    }
}
