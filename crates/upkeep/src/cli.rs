//! The command line. Each command's own arguments are declared beside its code.

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use upkeep_client_core::restore;

use crate::{
    CommandResult, GlobalArgs,
    commands::{
        alert, answer, attach, check, completions,
        daemon::{self, DaemonCommand},
        doctor, emit, exec, hub, init, logs, man, mcp, monitor, prune, run, runs, schema, serve,
        signal, start, status, stop, top, tunnel, upgrade, wait, watch,
    },
    help, scope, usage_error,
};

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
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: GlobalArgs,
}

#[derive(Debug, Subcommand)]
enum Command {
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
    Daemon(DaemonCommand),
}

/// Parses the command line, and runs the command.
pub fn run() -> CommandResult {
    completions::complete_if_requested(Cli::command);
    let matches = Cli::command().try_get_matches();
    let parsed = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    let Cli { command, global } = parsed.unwrap_or_else(|error| usage_error::exit(error));
    restore_removed_files(&command)?;
    match command {
        Command::Up(up) => up.run(&global),
        Command::Down(down) => down.run(&global),
        Command::Start(start) => start.run(&global),
        Command::Stop(stop) => stop.run(&global),
        Command::Restart(restart) => restart.run(&global),
        Command::Signal(signal) => signal.run(&global),
        Command::Status(status) => status.run(&global),
        Command::Top(top) => top.run(&global),
        Command::Logs(logs) => logs.run(&global),
        Command::Wait(wait) => wait.run(&global),
        Command::Exec(exec) => exec.run(&global),
        Command::Attach(attach) => attach.run(&global),
        Command::Init(init) => init.run(&global),
        Command::Completions(completions) => completions.run(&global),
        Command::Schema => schema::run(&global),
        Command::Man(man) => man.run(Cli::command(), &global),
        Command::Upgrade(upgrade) => upgrade.run(&global),
        Command::Rollback(rollback) => rollback.run(&global),
        Command::Check => check::run(&global),
        Command::Run(run) => run.run(&global),
        Command::Watch(watch) => watch.run(&global),
        Command::Runs => runs::list(&global),
        Command::Unwatched => runs::unwatched(&global),
        Command::Adopt(adopt) => adopt.run(&global),
        Command::Cancel(cancel) => cancel.run(&global),
        Command::Attest(attest) => attest.run(&global),
        Command::Next(which) => which.next(&global),
        Command::Reply(reply) => reply.run(&global),
        Command::Edit(which) => which.edit(&global),
        Command::Surface(surface) => surface.run(&global),
        Command::Emit(emit) => emit.run(&global),
        Command::Monitor(monitor) => monitor.run(&global),
        Command::Mcp(mcp) => mcp.run(&global),
        Command::Serve(serve) => serve.run(&global),
        Command::Tunnel(tunnel) => tunnel.run(&global),
        Command::Hub(hub) => hub.run(&global),
        Command::Alert(alert) => alert.run(&global),
        Command::Doctor(doctor) => doctor.run(&global),
        Command::Prune(prune) => prune.run(&global),
        Command::Daemon(daemon) => daemon.run(&global),
    }
}

/// Makes the home's files whole, as far as the command goes by them.
fn restore_removed_files(command: &Command) -> Result<(), upkeep_client::Error> {
    // A command that needs a home says for itself why it has none.
    let Ok(client) = scope::client() else { return Ok(()) };
    match command {
        Command::Init(_)
        | Command::Completions(_)
        | Command::Schema
        | Command::Man(_)
        | Command::Check
        | Command::Hub(_) => Ok(()),
        // `doctor` reports the files as they are, and a daemon sees to them itself.
        Command::Doctor(_) | Command::Daemon(DaemonCommand::Run(_) | DaemonCommand::Watchdog) => {
            Ok(())
        }
        Command::Daemon(_) => restore::reach_daemon(&client),
        _ => restore::restore_removed_files(&client),
    }
}
