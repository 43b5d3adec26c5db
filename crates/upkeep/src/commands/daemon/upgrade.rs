//! `upkeep daemon upgrade`: replaces the upkeep binary, and prints each step.

use clap::Args;
use upkeep_admin::self_upgrade;
use upkeep_client::Client;
use upkeep_core::upgrade::{Status, UpgradeRecord, Version};

use crate::commands::source::{parse_sha256, resolve_source};
use crate::commands::upgrade::print_outcome;
use crate::render::releases;
use crate::{CommandResult, ExitStatus, GlobalArgs, output};

const RELEASE_NAME: &str = "upkeep";

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  upkeep daemon upgrade ./upkeep

Exit codes: 0 upgraded, 1 failed before anything changed, 2 refused, 4 rolled back, 9 the \
rollback failed too.")]
pub struct UpgradeArgs {
    /// The new binary, a folder or archive that contains it, or a URL
    #[arg(required_unless_present_any = ["status", "drive"])]
    source: Option<String>,
    /// Fail unless the new binary is this version
    #[arg(long, value_name = "V")]
    version: Option<Version>,
    /// The source's expected SHA-256 [default: read from SOURCE.sha256, if it exists]
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    sha256: Option<String>,
    /// Require SOURCE.minisig, signed by this minisign key
    #[arg(long, value_name = "KEY")]
    public_key: Option<String>,
    /// Show the result of the last upgrade, and finish or undo one that was interrupted
    #[arg(long, conflicts_with_all = ["source", "version", "sha256", "public_key"])]
    status: bool,
    /// Run as the detached process that performs the upgrade
    #[arg(long, hide = true, exclusive = true)]
    drive: bool,
    /// Have the daemon begin the upgrade, and do not wait for it; for the fleet's agent
    #[arg(long, hide = true, requires = "source")]
    through_daemon: bool,
}

impl UpgradeArgs {
    pub fn run(self, client: &Client, global: &GlobalArgs) -> CommandResult {
        if self.drive {
            upkeep_os::daemon::set_name(c"upkeep-upgrade");
            self_upgrade::run_worker(client)?;
            return Ok(ExitStatus::SUCCESS);
        }
        let Some(source) = self.source else { return status(client, global) };
        let source = resolve_source(source)?;
        let Self { sha256, public_key, version, .. } = self;
        if self.through_daemon {
            self_upgrade::begin_through_daemon(client, source, sha256, public_key, version)?;
            return Ok(ExitStatus::SUCCESS);
        }
        let record =
            self_upgrade::run(client, source, sha256, public_key, version, &mut print_step)?;
        print_outcome(RELEASE_NAME, &record, &record, global)
    }
}

fn status(client: &Client, global: &GlobalArgs) -> CommandResult {
    if let Err(error) = self_upgrade::finish_abandoned(client, &mut print_step) {
        output::warning(&error.to_string());
    }
    let record = self_upgrade::last_record(client)?;
    let text = record.as_ref().map(|record| releases::record(RELEASE_NAME, record));
    global.succeed(&record, text.unwrap_or("upkeep has not been upgraded in this home".into()))
}

fn print_step(record: &UpgradeRecord) {
    let detail = record.detail.as_deref().unwrap_or_default();
    let more = if record.status == Status::RollingBack { "; restoring the old binary" } else { "" };
    output::note(releases::step(record.status, &format!("{detail}{more}")));
}
