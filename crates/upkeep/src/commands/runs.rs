//! `upkeep runs`, `unwatched`, `adopt` and `cancel`: list runs, and act on a whole run.

use clap::Args;
use serde_json::json;
use upkeep_client::{Overview, Progress, RunId};
use upkeep_client_core::RunExt;
use upkeep_client_core::tasks::{Overviews, wait_for_leased_services};
use upkeep_text::around;

use crate::render::{self, progress};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, scope};

#[derive(Debug, Args)]
pub struct AdoptArgs {
    /// Fail unless the daemon can supervise this run
    #[arg(id = "which", value_name = "RUN", conflicts_with = "run")]
    which: Option<RunId>,
}

#[derive(Debug, Args)]
pub struct CancelArgs {
    /// The task run's name, from `upkeep runs`
    #[arg(id = "which", value_name = "RUN", conflicts_with_all = ["file", "run"])]
    which: RunId,
}

pub fn list(global: &GlobalArgs) -> CommandResult {
    print_table(&overviews()?, "nothing has been started yet", global)?;
    Ok(ExitStatus::Success)
}

pub fn unwatched(global: &GlobalArgs) -> CommandResult {
    let mut all = overviews()?;
    all.runs.retain(Overview::is_unwatched);
    print_table(&all, "every unfinished run is being watched", global)?;
    Ok(if all.runs.is_empty() { ExitStatus::Success } else { ExitStatus::Unwatched })
}

fn overviews() -> Result<Overviews, CliError> {
    Ok(Overviews::read(&scope::client()?, |error| output::warning(&error.to_string()))?)
}

fn print_table(all: &Overviews, if_none: &str, global: &GlobalArgs) -> Result<(), CliError> {
    let text = || match (&all.runs[..], &all.unreadable[..]) {
        ([], []) => if_none.into(),
        ([], _) => "none found, but some runs could not be read".into(),
        (runs, _) => render::runs::table(runs),
    };
    Ok(global.print_with(all, text)?)
}

impl AdoptArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let (client, run) = (scope::client()?, self.which.as_ref().or(global.run.as_ref()));
        let replaced = match run {
            Some(id) => client.run(id)?.adopt()?,
            None => client.adopt()?,
        };
        let pid = client.daemon()?.pid;
        let text = format!(
            "{}the daemon{} is supervising {}",
            if replaced { "replaced a daemon that was not responding; " } else { "" },
            around(" (pid ", pid, ")"),
            run.map_or("every run".into(), ToString::to_string),
        );
        global.succeed(&json!({"run": run, "pid": pid, "replaced": replaced}), text)
    }
}

impl CancelArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let run = scope::client()?.run(&self.which)?;
        let was_over = matches!(run.state()?.progress(), Some(Progress::Done | Progress::Stopped));
        let ok = was_over || progress::follow(run.cancel()?, global.json)?.ok;
        if ok && !was_over {
            wait_for_leased_services(&run, &[])?;
        }
        let progress = run.overview()?.progress;
        let text = format!("{} is {}{progress}", run.id(), if was_over { "already " } else { "" });
        global.print(&json!({"run": run.id(), "ok": ok, "progress": progress}), text)?;
        Ok(ExitStatus::success_if(ok))
    }
}
