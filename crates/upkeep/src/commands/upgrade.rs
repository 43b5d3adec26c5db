//! `upkeep upgrade` and `rollback`: change a release's version, and show the progress. A release is
//! an application whose versions upkeep deploys, and a plan is a loaded config.

use std::collections::BTreeMap;

use clap::Args;
use serde::Serialize;
use serde_json::json;
use upkeep_client::{Driver, NodeName, Run, UpgradeStatus, Version};
use upkeep_client_core::RunExt;
use upkeep_client_core::commands::preview;
use upkeep_client_core::release_upgrade::PendingUpgrade;
use upkeep_core::upgrade::{ReleaseSpec, UpgradeRecord, UpgradeRequest, UpgradeTarget};
use upkeep_core::{Assignment, Plan, closest_match};
use upkeep_model::plan::{Request, stored_env_files};
use upkeep_os::interrupt::Interrupt;
use upkeep_os::signal::Signal;
use upkeep_store::release_dir::ReleaseDir;

use super::options::{PlanArgs, print_dry_run};
use super::source::{parse_sha256, resolve_source};
use crate::render::{changes, releases};
use crate::scope::{ProjectScope, Purpose};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

const EXIT_CODES: &str = "\
Exit codes:
  0  SUCCESS: the new version is healthy
  1  FAILED: it failed before any running service was changed
  2  refused, and nothing was changed
  4  ROLLED_BACK: the new version failed, and the old one is healthy again
  8  ROLLBACK_NEEDED: the new version failed, and you must roll back by hand
  9  ROLLBACK_CRITICAL_FAILED: the new version failed, and so did the old one";

#[derive(Debug, Args)]
#[command(after_help = format!("{EXIT_CODES}

Examples:
  upkeep upgrade app ./dist --version 1.4.0
  upkeep upgrade app https://example.com/app-1.4.0.tar.gz --version 1.4.0
  upkeep upgrade app --status"))]
pub struct UpgradeArgs {
    /// A [release.NAME] in the config
    release: NodeName,
    /// The new version: a folder, a program, a .tar.gz, .tar.zst or .zip, or the URL of a file
    source: Option<String>,
    /// The name of the new version, such as 1.4.0
    #[arg(long, value_name = "V", required_unless_present = "status")]
    version: Option<Version>,
    /// The source's expected SHA-256 [default: read from SOURCE.sha256, if it exists]
    #[arg(long, value_name = "HEX", requires = "source", value_parser = parse_sha256)]
    sha256: Option<String>,
    /// Show the progress or result of the last upgrade
    #[arg(long, conflicts_with_all = ["source", "version", "detach", "dry_run", "update_env"])]
    status: bool,
    #[command(flatten)]
    options: DeployArgs,
}

#[derive(Debug, Args)]
#[command(after_help = format!("{EXIT_CODES}

Examples:
  upkeep rollback app
  upkeep rollback app --to 1.3.2"))]
pub struct RollbackArgs {
    /// A [release.NAME] in the config
    release: NodeName,
    /// The version to go back to [default: the last good version before the current one]
    #[arg(long, value_name = "V")]
    to: Option<Version>,
    #[command(flatten)]
    options: DeployArgs,
}

#[derive(Debug, Args)]
struct DeployArgs {
    /// Continue in the background instead of waiting for the result
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    plan: PlanArgs,
}

impl UpgradeArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let scope = self.options.plan.scope(Purpose::Inspect, global)?;
        let name = self.release;
        let Some(version) = self.version else { return status(&scope, &name, global) };
        let plan = scope.required_plan()?;
        crate::scope::certificates::check(&plan)?;
        let source =
            source_of(find_release(&plan, &name)?, self.source, &version, ["upgrade", "rollback"])?;
        let goal = UpgradeTarget::Upgrade { version, source, sha256: self.sha256 };
        submit(&scope, plan, name, goal, self.options, global)
    }
}

impl RollbackArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let scope = self.options.plan.scope(Purpose::Inspect, global)?;
        let plan = scope.required_plan()?;
        find_release(&plan, &self.release)?;
        submit(&scope, plan, self.release, UpgradeTarget::Rollback(self.to), self.options, global)
    }
}

fn submit(
    scope: &ProjectScope,
    plan: Plan,
    name: NodeName,
    goal: UpgradeTarget,
    options: DeployArgs,
    global: &GlobalArgs,
) -> CommandResult {
    let (environment, update) = (std::env::vars_os().collect(), scope.env_update);
    let env_files = match goal {
        UpgradeTarget::Rollback(_) => read_stored_env_files(scope, &plan, &name)?,
        UpgradeTarget::Upgrade { .. } => BTreeMap::new(),
    };
    let request =
        UpgradeRequest { plan, release: name.clone(), goal, environment, update, env_files };
    if options.plan.dry_run {
        let planned = preview(&scope.client, &scope.name, Request::Upgrade(&request))?;
        return print_dry_run(&scope.name, &planned, global);
    }
    let upgrading = PendingUpgrade::start(&scope.client, request)?;
    let (run, planned) = (upgrading.run.clone(), upgrading.planned().clone());
    releases::announce(&upgrading);
    let note = format!(
        "the upgrade continues in the background; `upkeep upgrade {name} --status` shows the \
         result, and `upkeep cancel {name}` ends it"
    );
    Interrupt::on([Signal::INT])?.exit_after(|| output::note(note));
    let record =
        if options.detach { upgrading.record } else { releases::follow(upgrading, &name)? };
    let mut report = json!(record);
    output::merge_json(&mut report, &planned);
    let exit = print_outcome(name.as_str(), &record, &report, global)?;
    note_restored_settings(&run, &name, &record);
    Ok(exit)
}

/// Prints a note if a rollback has restored settings that differ from the config.
pub(super) fn note_restored_settings(run: &Run, name: &NodeName, record: &UpgradeRecord) {
    let unapplied_config = || run.state().ok()?.releases.remove(name)?.unapplied_config;
    if record.status == UpgradeStatus::RolledBack && unapplied_config().is_some() {
        changes::note_restored_settings(name);
    }
}

/// What the env files in a release's stored settings hold now.
fn read_stored_env_files(
    scope: &ProjectScope,
    plan: &Plan,
    release: &NodeName,
) -> Result<BTreeMap<String, Vec<Assignment>>, CliError> {
    let (state, files) = scope.stored_state()?;
    let paths = stored_env_files(&state, &files, release);
    let contents = upkeep_config::read_env_files(&plan.dir, &scope.environment()?, paths)?;
    for path in contents.missing {
        output::warning(&format!(
            "the env file {path} was not found, so its stored values are kept"
        ));
    }
    Ok(contents.found)
}

/// Prints the result of an upgrade, of a release or of upkeep itself. `report` is its JSON form.
pub(super) fn print_outcome(
    name: &str,
    record: &UpgradeRecord,
    report: &impl Serialize,
    global: &GlobalArgs,
) -> CommandResult {
    global.print(report, releases::outcome(name, record))?;
    if global.json {
        releases::critical_warning(record).into_iter().for_each(output::note);
    }
    Ok(record.status.exit_code().map_or(ExitStatus::SUCCESS, ExitStatus))
}

/// Prints the last upgrade's record: from the journal, or else the copy in the release's folder.
fn status(scope: &ProjectScope, name: &NodeName, global: &GlobalArgs) -> CommandResult {
    let release = scope.state()?.releases.remove(name).unwrap_or_default();
    let notes = releases::notes(&Vec::from_iter(release.bad), release.unapplied_config.is_some());
    let record = match release.record {
        Some(record) => Some(record),
        None => {
            let plan = scope.required_plan()?;
            ReleaseDir(&find_release(&plan, name)?.dir).record().map_err(CliError::failed)?
        }
    };
    let record =
        record.ok_or_else(|| CliError::refused(format!("{name} has never been upgraded")))?;
    let has_daemon = || scope.client.daemon().is_ok_and(|daemon| daemon.driver == Driver::Active);
    if record.status.exit_code().is_none() && !has_daemon() {
        output::warning(
            "the upgrade is unfinished, and no daemon is working on it\n\
             help: `upkeep adopt` finishes or undoes it",
        );
    }
    global.succeed(&record, releases::record(name.as_str(), &record) + &notes)
}

/// Checks that a source was given unless the release has an `install` command. The help names the
/// `command` that was typed, and its counterpart `rollback`.
pub(super) fn source_of(
    release: &ReleaseSpec,
    source: Option<String>,
    version: &Version,
    [command, rollback]: [&str; 2],
) -> Result<Option<String>, CliError> {
    let name = &release.name;
    match (&release.install, source) {
        (Some(_), None) => Ok(None),
        (None, Some(source)) => resolve_source(source).map(Some),
        (Some(_install_command), Some(_source)) => Err(CliError::refused(format!(
            "{name} is installed by its `install` command, and takes no source\n\
             help: `upkeep {command} {name} --version {version}`"
        ))),
        (None, None) => Err(CliError::refused(format!(
            "no source was given for version {version}\n\
             help: `upkeep {command} {name} SOURCE --version {version}`; `upkeep {rollback}` \
             goes back to a version that was deployed earlier"
        ))),
    }
}

pub(super) fn find_release<'a>(
    plan: &'a Plan,
    name: &NodeName,
) -> Result<&'a ReleaseSpec, CliError> {
    plan.releases.iter().find(|release| release.name == *name).ok_or_else(|| {
        let names = || plan.releases.iter().map(|release| release.name.as_str());
        let node = plan.nodes.iter().find(|node| node.name == *name);
        let release_of_node = node.and_then(|node| node.release.as_ref()).map(NodeName::as_str);
        let help = match release_of_node.or_else(|| closest_match(name.as_str(), names())) {
            Some(close) => format!("did you mean `{close}`?"),
            None if plan.releases.is_empty() => {
                format!(
                    "add [release.{name}] to the config, and `release = \"{name}\"` to a service"
                )
            }
            None => format!("choose from {}", upkeep_text::list(names())),
        };
        CliError::refused(format!("there is no release named `{name}`\nhelp: {help}"))
    })
}
