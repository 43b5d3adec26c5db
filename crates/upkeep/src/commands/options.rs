//! The shared flags `--dry-run`, `--update-env` and `--env`, and the output of a dry run.

use std::ffi::OsString;

use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};
use serde_json::{Value, json};
use upkeep_client::{ChangeSet, RunId};
use upkeep_core::{EnvironmentUpdate, is_reserved_variable};

use crate::render::changes;
use crate::scope::{ProjectScope, Purpose};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

pub const DRY_RUN_NOTE: &str = "dry run: nothing was changed";

#[derive(Debug, Clone, Copy, Default, Args)]
pub struct PlanArgs {
    /// Show what would be started, restarted, stopped or run, without doing it
    #[arg(long)]
    pub dry_run: bool,
    /// Replace the project's stored environment variables with this shell's
    #[arg(long)]
    update_env: bool,
}

impl PlanArgs {
    pub fn scope(self, purpose: Purpose, global: &GlobalArgs) -> Result<ProjectScope, CliError> {
        let mut scope = ProjectScope::find_for(purpose, global)?;
        scope.env_update =
            if self.update_env { EnvironmentUpdate::All } else { EnvironmentUpdate::Named };
        Ok(scope)
    }
}

#[derive(Debug, Clone, Args)]
pub struct EnvArgs {
    /// Set a variable, overriding the config and the stored environment; can be repeated
    #[arg(short, long = "env", value_name = "NAME=VALUE",
          value_parser = OsStringValueParser::new().try_map(parse_assignment))]
    pub env: Vec<(OsString, OsString)>,
}

fn parse_assignment(text: OsString) -> Result<(OsString, OsString), String> {
    let mut parts =
        text.as_encoded_bytes().splitn(2, |byte| *byte == b'=').map(upkeep_os::os_str::from_bytes);
    match parts.next().filter(|name| !name.is_empty()).zip(parts.next()) {
        Some((name, _)) if is_reserved_variable(&name.to_string_lossy()) => {
            Err(format!("{} is set by upkeep itself", name.display()))
        }
        Some(assignment) => Ok(assignment),
        None => Err("expected NAME=VALUE".into()),
    }
}

pub fn dry_run_report(run: &RunId, planned: &ChangeSet) -> Value {
    let mut report = json!({"run": run, "ok": true, "dry_run": true});
    output::merge_json(&mut report, planned);
    report
}

pub fn print_dry_run(run: &RunId, planned: &ChangeSet, global: &GlobalArgs) -> CommandResult {
    global.print(&dry_run_report(run, planned), changes::dry_run(planned))?;
    changes::warn_of_unapplied(planned);
    output::note(DRY_RUN_NOTE);
    Ok(ExitStatus::SUCCESS)
}
