//! The command line. Each command's own arguments are declared beside its code.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use upkeep_client::RunId;

use crate::commands::{
    alert, answer, attach, completions, daemon, doctor, emit, exec, hub, init, logs, man, mcp,
    monitor, prune, run, runs, serve, signal, start, status, stop, top, tunnel, upgrade, wait,
    watch,
};
use crate::help;

const AFTER_HELP: &str = "\
Examples:
  upkeep init
  upkeep up
  upkeep logs -f

Exit codes: 0 success, 1 tried and failed, 2 refused with nothing changed.
State is kept in $UPKEEP_HOME, by default ~/.local/state/upkeep.";

/// A process supervisor that never says what it has not seen.
#[derive(Debug, Parser)]
#[command(name = "upkeep", version, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: GlobalArgs,
}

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

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Make the config true, and return when all is ready
    #[command(after_help = help::UP)]
    Up(start::UpArgs),
    /// Stop the project, in reverse order of needs
    #[command(after_help = help::DOWN)]
    Down(stop::DownArgs),
    /// Start a node and what it needs, or any command as a service
    Start(start::StartArgs),
    /// Stop nodes, and return when nothing is left of them
    #[command(after_help = help::STOP)]
    Stop(stop::StopArgs),
    /// Stop nodes and start them again, with the config as it is now
    #[command(after_help = help::RESTART)]
    Restart(start::RestartArgs),
    /// Send a signal to a node's main process
    #[command(after_help = help::SIGNAL)]
    Signal(signal::SignalArgs),
    /// Show each node's state, and why it waits
    #[command(after_help = help::STATUS)]
    Status(status::StatusArgs),
    /// Watch and control every project in the terminal
    Top(top::TopArgs),
    /// Show what nodes have printed
    #[command(after_help = help::LOGS)]
    Logs(logs::LogsArgs),
    /// Wait until a node is ready, has ended, or has printed something
    Wait(wait::WaitArgs),
    /// Run a command with a node's environment, folder and user
    Exec(exec::ExecArgs),
    /// Type to a service and see its output, as at a debugger's prompt
    Attach(attach::AttachArgs),
    /// Write an upkeep.toml, from another tool's config if there is one
    Init(init::InitArgs),
    /// Move a release to a new version, and back if that does not prove itself
    Upgrade(upgrade::UpgradeArgs),
    /// Move a release to a version that it has kept
    Rollback(upgrade::RollbackArgs),
    /// Check the config, and change nothing
    #[command(after_help = help::CHECK)]
    Check,
    /// Print a run's events, and the cursor to go on from
    #[command(after_help = help::MONITOR)]
    Monitor(monitor::MonitorArgs),
    /// Run tasks and gates with what they need, or any command
    Run(run::RunArgs),
    /// Wait until a run needs someone, and say why in the exit code
    Watch(watch::WatchArgs),
    /// List every run
    #[command(after_help = help::RUNS)]
    Runs,
    /// List the unfinished task runs that nobody watches; exits 6 if there are any
    #[command(after_help = help::UNWATCHED)]
    Unwatched,
    /// Get a daemon driving again, in place of one that is dead or silent
    #[command(after_help = help::ADOPT)]
    Adopt(runs::AdoptArgs),
    /// End what a task run has running, and stop it for good
    #[command(after_help = help::CANCEL)]
    Cancel(runs::CancelArgs),
    /// Open a gate
    #[command(after_help = help::ATTEST)]
    Attest(answer::AttestArgs),
    /// Read a run's next surface, blocking ones first
    #[command(after_help = help::NEXT)]
    Next(answer::RunArg),
    /// Answer a blocking surface
    #[command(after_help = help::REPLY)]
    Reply(answer::ReplyArgs),
    /// Change a task run, by JSON commands from stdin
    #[command(after_help = answer::EDIT_HELP)]
    Edit(answer::RunArg),
    /// Inside a node: leave a message for whoever supervises the run, or ask them something
    #[command(after_help = help::SURFACE)]
    Surface(emit::SurfaceArgs),
    /// Inside a node: write an event to the run's journal
    #[command(after_help = help::EMIT)]
    Emit(emit::EmitArgs),
    /// Be an MCP server, on stdin and stdout
    #[command(subcommand)]
    #[command(after_help = help::MCP)]
    Mcp(mcp::McpCommand),
    /// Serve the dashboard, the API and the MCP servers over HTTP, from now on
    #[command(after_help = help::SERVE)]
    Serve(serve::ServeArgs),
    /// Dial out to a hub, so that MCP servers here can be used from elsewhere
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  upkeep tunnel status\n  upkeep tunnel logout")]
    Tunnel(tunnel::TunnelCommand),
    /// Be the other end of tunnels, and serve their MCP servers over HTTP
    Hub(hub::HubArgs),
    /// Try out the config's alerts
    #[command(subcommand)]
    #[command(after_help = help::ALERT)]
    Alert(alert::AlertCommand),
    /// Look for what is wrong with upkeep on this machine, and say what to do
    Doctor(doctor::DoctorArgs),
    /// Remove the logs and records that are no longer of use
    Prune(prune::PruneArgs),
    /// Print the script that makes a shell complete commands and node names
    Completions(completions::CompletionsArgs),
    /// Print the JSON Schema of upkeep.toml, for editors
    #[command(after_help = help::SCHEMA)]
    Schema,
    /// Print the man page, or write one for each command
    Man(man::ManArgs),
    /// Manage the daemon, which otherwise starts by itself
    #[command(subcommand)]
    #[command(after_help = help::DAEMON)]
    Daemon(daemon::DaemonCommand),
}
