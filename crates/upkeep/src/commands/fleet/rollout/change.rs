//! `fleet deploy`, `rollback`, `restart` and `daemon upgrade`. Each makes the action that a rollout
//! then carries out on the hosts. A release is an application whose versions upkeep deploys.

use clap::{Args, Subcommand};
use upkeep_client::{InstanceId, NodeName, Version};
use upkeep_fleet::operator::Folder;
use upkeep_fleet::rollout::Source;
use upkeep_fleet::runtime;
use upkeep_fleet_model::order::{Action, Artifact, ReleaseVersion, daemon_project};

use super::options::RolloutArgs;
use super::project::{self, Deployable};
use crate::commands::source::{parse_sha256, resolve_source};
use crate::commands::upgrade::{find_release, source_of};
use crate::render::{progress, releases};
use crate::{CliError, CommandResult, GlobalArgs, output};

#[derive(Debug, Args)]
pub struct DeployArgs {
    /// A [release.NAME] in the config; leave out to deploy the config alone
    #[arg(requires = "version")]
    release: Option<NodeName>,
    /// The new version: a folder, a program, a .tar.gz, .tar.zst or .zip, or the URL of a file
    source: Option<String>,
    /// The name of the new version, such as 1.4.0
    #[arg(long, value_name = "V", requires = "release")]
    version: Option<Version>,
    /// The source's expected SHA-256 [default: read from SOURCE.sha256, if it exists]
    #[arg(long, value_name = "HEX", requires = "source", value_parser = parse_sha256)]
    sha256: Option<String>,
    #[command(flatten)]
    rollout: RolloutArgs,
}

#[derive(Debug, Args)]
pub struct RollbackArgs {
    /// A release that the fleet has deployed
    release: NodeName,
    /// The version to go back to [default: the last good version before the current one]
    #[arg(long, value_name = "V")]
    to: Option<Version>,
    #[command(flatten)]
    rollout: RolloutArgs,
}

#[derive(Debug, Args)]
pub struct RestartArgs {
    /// Services or tasks, or single replicas such as web#2
    #[arg(value_name = "NAME", required = true)]
    names: Vec<InstanceId>,
    #[command(flatten)]
    rollout: RolloutArgs,
}

#[derive(Debug, Subcommand)]
pub enum DaemonCommand {
    /// Replace upkeep's binary, a few hosts at a time, without restarting any service
    #[command(after_help = super::help(&["fleet daemon upgrade ./upkeep --version 0.2.0"]))]
    Upgrade(DaemonUpgradeArgs),
}

#[derive(Debug, Args)]
pub struct DaemonUpgradeArgs {
    /// The new binary, a folder or archive that contains it, or a URL
    source: String,
    /// The new binary's version, which each host checks
    #[arg(long, value_name = "V")]
    version: Version,
    /// The source's expected SHA-256 [default: read from SOURCE.sha256, if it exists]
    #[arg(long, value_name = "HEX", value_parser = parse_sha256)]
    sha256: Option<String>,
    /// Require SOURCE.minisig, signed by this minisign key
    #[arg(long, value_name = "KEY")]
    public_key: Option<String>,
    #[command(flatten)]
    rollout: RolloutArgs,
}

impl DeployArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let Deployable { plan, config, local_paths } = Deployable::load(&folder, global)?;
        let project = plan.project.name.clone();
        let Some((name, version)) = self.release.zip(self.version) else {
            let action = Action::Deploy { config, release: None };
            return self.rollout.roll_out(project, folder, global, async |_| Ok(action));
        };
        let release = find_release(&plan, &name)?;
        let location =
            source_of(release, self.source, &version, ["fleet deploy", "fleet rollback"])?;
        let source = location.map(|location| Source {
            location,
            sha256: self.sha256,
            public_key: release.public_key.clone(),
            excluded: local_paths,
            is_dry_run: self.rollout.dry_run,
        });
        self.rollout.roll_out(project, folder.clone(), global, async |_| {
            let artifact = match source {
                Some(source) => Some(store(source, folder).await?),
                None => None,
            };
            Ok(Action::Deploy { config, release: Some(ReleaseVersion { name, version, artifact }) })
        })
    }
}

impl RollbackArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let Self { release, to, rollout } = self;
        rollout.roll_out(project::required_name(global)?, folder, global, async |draft| {
            Ok(draft.rollback(&release, to.as_ref())?)
        })
    }
}

impl RestartArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let (project, action) =
            (project::required_name(global)?, Action::Restart { names: self.names });
        self.rollout.roll_out(project, folder, global, async |_| Ok(action))
    }
}

impl DaemonUpgradeArgs {
    pub fn run(self, folder: Folder, global: &GlobalArgs) -> CommandResult {
        let Self { source, version, sha256, public_key, rollout } = self;
        let (location, is_dry_run) = (resolve_source(source)?, rollout.dry_run);
        let source = Source { location, sha256, public_key, excluded: Vec::new(), is_dry_run };
        rollout.roll_out(daemon_project(), folder.clone(), global, async |_| {
            Ok(Action::UpgradeDaemon { version, artifact: store(source, folder).await? })
        })
    }
}

/// Fetches and checks a source, and shows the progress on a terminal.
async fn store(source: Source, folder: Folder) -> Result<Artifact, CliError> {
    let stored = runtime::blocking(move || {
        let bar = progress::bar();
        source.store_in(&folder, &mut |step| bar.set_message(releases::fetch_step(step)))
    });
    let (artifact, left_out) = stored.await?;
    if !left_out.is_empty() {
        let paths = upkeep_text::list(left_out.iter().map(|path| output::verbatim(path.display())));
        output::note(format_args!(
            "leaving out of the artifact what is this machine's own: {paths}"
        ));
    }
    Ok(artifact)
}
