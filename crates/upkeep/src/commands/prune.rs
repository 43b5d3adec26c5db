//! `upkeep prune`: deletes old runs, logs and events, and lists what was deleted.

use std::time::Duration;

use bytesize::ByteSize;
use clap::Args;
use serde_json::json;
use upkeep_admin::prune::{Prunable, PrunableKind, PruneOptions, PruneReport, prune};
use upkeep_client::Run;
use upkeep_client_core::RunExt;
use upkeep_core::duration;

use crate::scope::{self, ProjectScope};
use crate::{CommandResult, ExitStatus, GlobalArgs, output};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep prune --dry-run

Prunes every project, unless --run or --file names one.")]
pub struct PruneArgs {
    /// Show what would be deleted, without deleting it
    #[arg(long)]
    dry_run: bool,
    /// Delete only what is older than this, such as 30d [default: 7d for events, 0s for the rest]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    older_than: Option<Duration>,
}

impl PruneArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let (Self { dry_run, older_than }, client) = (self, scope::client()?);
        let mut runs = client.runs()?;
        if let Some(id) = &global.run {
            runs = vec![client.run(id)?];
        } else if !global.files.is_empty() {
            let key = ProjectScope::find(global)?.project.key;
            let key_of = |run: &Run| Some(run.state().ok()?.project?.key);
            runs.retain(|run| key_of(run).as_ref() == Some(&key));
        }
        let PruneReport { removed, errors } =
            prune(&client, &runs, PruneOptions { older_than, dry_run });
        let errors: Vec<String> = errors.iter().map(ToString::to_string).collect();
        let (ok, bytes) = (errors.is_empty(), removed.iter().map(|item| item.bytes).sum());

        let (verb, free_verb) =
            if dry_run { ("would remove", "would free") } else { ("removed", "freed") };
        let line =
            |item: &Prunable| format!("{verb} {} ({})\n", describe(item), ByteSize(item.bytes));
        let mut text: String = removed.iter().map(line).collect();
        let total = format!("{free_verb} {}", ByteSize(bytes));
        text += if removed.is_empty() && ok { "nothing to prune" } else { &total };
        let json = json!({"ok": ok, "dry_run": dry_run, "bytes": bytes, "removed": removed, "errors": errors});
        errors.iter().for_each(|error| output::error(error));
        global.print(&json, text)?;
        Ok(ExitStatus::success_if(ok))
    }
}

fn describe(Prunable { run, what, .. }: &Prunable) -> String {
    let run = run.as_ref().map_or(String::new(), ToString::to_string);
    match what {
        PrunableKind::Run => format!("the run {run}, which is down and has no config"),
        PrunableKind::TaskRun => format!("the task run {run}, which has finished"),
        PrunableKind::Node { node } => format!("the node {run}/{node} and its logs"),
        PrunableKind::Journal { .. } => format!("old events of {run}"),
        PrunableKind::SideFiles => format!("unused stored settings of {run}"),
        PrunableKind::Trash => "the leftovers of an interrupted prune".into(),
    }
}
