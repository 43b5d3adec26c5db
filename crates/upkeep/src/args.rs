//! The flags that every command accepts.

use std::path::PathBuf;

use clap::Args;
use upkeep_client::RunId;

#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// Use this config: upkeep's, a Procfile, or supervisord's, pm2's or process-compose's
    #[arg(long, global = true, value_name = "FILE", conflicts_with = "run")]
    pub file: Option<PathBuf>,
    /// Act on this run, and not on the current project
    #[arg(long, global = true, value_name = "RUN")]
    pub run: Option<RunId>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
}
