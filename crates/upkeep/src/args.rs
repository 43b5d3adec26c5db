//! The flags that every command accepts.

use std::path::PathBuf;

use clap::Args;
use upkeep_client::RunId;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// Use this config: an upkeep.toml, a Procfile, or a supervisord, pm2 or process-compose file
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "run")]
    pub file: Option<PathBuf>,
    /// Use this project or task run instead of the current project; `upkeep runs` lists them
    #[arg(long, global = true, value_name = "RUN")]
    pub run: Option<RunId>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}
