//! `upkeep fleet init`: writes a new fleet's folder, and says how to start its servers.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use clap::{ArgGroup, Args};
use serde_json::json;
use upkeep_core::duration;
use upkeep_fleet::operator::Folder;
use upkeep_fleet::settings::DEFAULT_HEARTBEAT;
use upkeep_fleet::setup::{self, ExistingNats, InitOptions, ServerAddress, ServerFolder};
use upkeep_text::style::{GOOD, paint};

use crate::help::examples;
use crate::{CommandResult, GlobalArgs, output};

const EXISTING_HEADING: &str = "For a NATS that exists already";

#[derive(Debug, Args)]
#[command(
    group = ArgGroup::new("is_existing").args(["existing", "creds", "ca"]).multiple(true),
    after_help = examples(&[
        "fleet init ops --server a.example:4222",
        "fleet init ops --server a.example,b.example,c.example",
        "fleet init ops --server nats.example --creds me.creds --account-key account.nk",
    ])
)]
pub struct InitArgs {
    /// The folder to make, for the fleet's keys and configs
    folder: PathBuf,
    /// Where hosts reach a NATS server; give 3 or 5 for a cluster
    #[arg(long, required = true, value_name = "HOST:PORT", value_delimiter = ',')]
    server: Vec<ServerAddress>,
    /// Connect without TLS, so that the network can read configs, releases and logs
    #[arg(long)]
    no_tls: bool,
    /// How often a host reports when nothing changes [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    heartbeat: Option<Duration>,
    /// Configure no server; implied by --creds and --ca
    #[arg(long, help_heading = EXISTING_HEADING)]
    existing: bool,
    /// The operator's NATS credentials
    #[arg(long, value_name = "FILE", help_heading = EXISTING_HEADING)]
    creds: Option<PathBuf>,
    /// The certificates to trust, in place of the system's
    #[arg(long, value_name = "FILE", conflicts_with = "no_tls", help_heading = EXISTING_HEADING)]
    ca: Option<PathBuf>,
    /// The seed of the account's signing key, with which `invite` issues credentials
    #[arg(long, value_name = "FILE", requires = "creds", help_heading = EXISTING_HEADING)]
    account_key: Option<PathBuf>,
    /// How many servers keep a copy of the fleet's data [default: 3 with 3 servers or more, else 1]
    #[arg(long, value_name = "N", requires = "is_existing", help_heading = EXISTING_HEADING)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
}

impl InitArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        let folder = Folder::at(&self.folder)?;
        let is_existing = self.existing || self.creds.is_some() || self.ca.is_some();
        let options = InitOptions {
            servers: self.server,
            tls: !self.no_tls,
            heartbeat: self.heartbeat.unwrap_or(DEFAULT_HEARTBEAT),
            existing: is_existing.then_some(ExistingNats {
                credentials: self.creds,
                ca: self.ca,
                account_key: self.account_key,
                replicas: self.replicas.map(usize::from),
            }),
            upkeep: own_program().unwrap_or("upkeep".into()),
        };
        let made = upkeep_fleet::runtime::run(setup::init(&folder, options))?;
        made.warnings.iter().for_each(|warning| output::warning(warning));
        let servers = made.servers.iter().map(|server| {
            json!({
                "name": server.name,
                "address": server.address.to_string(),
                "folder": folder.path().join("servers").join(&server.name).to_string_lossy(),
                "local": server.is_local,
            })
        });
        let result = json!({
            "id": made.settings.id.to_string(),
            "folder": folder.path().to_string_lossy(),
            "servers": Vec::from_iter(servers),
        });
        global.succeed(&result, next_steps(&self.folder, &made.servers))
    }
}

/// This program's path, unless the name `upkeep` finds it. The name also works on other machines.
fn own_program() -> Option<String> {
    let own = env::current_exe().and_then(fs::canonicalize).ok()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|dir| dir.join("upkeep").canonicalize().ok());
    own.to_str().filter(|_| found.as_ref() != Some(&own)).map(String::from)
}

fn next_steps(folder: &Path, servers: &[ServerFolder]) -> String {
    let folder = output::verbatim(folder.display());
    let mut steps = Vec::from_iter(servers.iter().filter(|it| !it.is_local).map(|server| {
        let ServerFolder { name, address, .. } = server;
        format!("copy {folder}/servers/{name} to {address}, and run `upkeep up` in it there")
    }));
    steps.push(format!("upkeep up --file {folder}"));
    steps.push(format!("upkeep fleet --fleet {folder} invite NAME > NAME.invite"));
    format!(
        "{} made the fleet in {folder}, which has its keys: keep it private, and back it up\n\
         Next:\n  {}",
        paint(GOOD, "✓"),
        steps.join("\n  ")
    )
}
