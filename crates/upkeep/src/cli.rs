//! The list of commands, and the dispatch to each. A command's arguments are declared beside its
//! code, in `commands`. Doc comments here are the text of `--help`.

use clap::error::ContextValue;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use upkeep_client_core::restore;
use upkeep_core::error_text;

use crate::commands::daemon::DaemonCommand;
use crate::commands::{
    alert, answer, attach, cancel, check, completions, doctor, emit, exec, fleet, hub, init, logs,
    man, mcp, monitor, prune, run, runs, serve, signal, start, status, stop, top, tunnel, upgrade,
    wait, watch,
};
use crate::help::{self, examples};
use crate::{CommandResult, ExitStatus, GlobalArgs, output, scope};

/// The groups of `--help`. Each starts at the named command, in the order of [`Command`].
const GROUPS: [(&str, &str); 8] = [
    ("up", "Everyday commands:"),
    ("exec", "Service commands:"),
    ("upgrade", "Deployment commands:"),
    ("runs", "Task run commands:"),
    ("attest", "Approval and message commands:"),
    ("serve", "Dashboard and MCP commands:"),
    ("daemon", "Maintenance commands:"),
    ("completions", "Shell and editor commands:"),
];

const AFTER_HELP: &str = "\
Examples:
  upkeep init
  upkeep up
  upkeep logs -f

Exit codes: 0 success, 1 failed, 2 refused (nothing was changed).
State is kept in $UPKEEP_HOME, by default ~/.local/state/upkeep.";

/// A process supervisor for development stacks and small servers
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
    /// Start the project, apply config changes, and wait until it is ready
    #[command(after_help = examples(&["up", "up web worker", "up --file Procfile --foreground"]))]
    Up(start::UpArgs),
    /// Stop the project, dependents first
    #[command(after_help = examples(&["down", "down --run shop", "down --all"]))]
    Down(stop::DownArgs),
    /// Show the state of each service and task
    #[command(after_help = examples(&["status", "status web --json", "status --all"]))]
    Status(status::StatusArgs),
    /// Show the output of services and tasks
    #[command(after_help = examples(&[
        "logs -f",
        "logs web --since 10m --grep 'error|panic' -C 2",
        "logs web -n all --raw",
    ]))]
    Logs(logs::LogsArgs),
    /// Run tasks and what they need, or any command
    Run(run::RunArgs),
    /// Start a service and what it needs, or supervise any command
    Start(start::StartArgs),
    /// Stop services or tasks, and wait until their processes are gone
    #[command(after_help = examples(&["stop worker", "stop 'web#2'"]))]
    Stop(stop::StopArgs),
    /// Restart services with the current config
    #[command(after_help = examples(&["restart web worker"]))]
    Restart(start::RestartArgs),
    /// Show a live view of every project, with keys to control it
    #[command(after_help = top::HELP)]
    Top,
    /// Create an upkeep.toml, converting another tool's config if found
    Init(init::InitArgs),
    /// Check the config for errors
    #[command(after_help = examples(&["check", "check --file supervisord.conf --json"]))]
    Check(crate::scope::Pm2EnvArg),
    /// Run a command with a service's environment, folder and user
    Exec(exec::ExecArgs),
    /// Connect your terminal to a service, such as one in a debugger
    Attach(attach::AttachArgs),
    /// Send a signal to a service's main process
    #[command(after_help = examples(&["signal HUP proxy"]))]
    Signal(signal::SignalArgs),
    /// Wait until a service or task is ready, exits, or prints a line
    Wait(wait::WaitArgs),
    /// Deploy a new version, and roll back if it is not healthy
    Upgrade(upgrade::UpgradeArgs),
    /// Go back to a version that was deployed earlier
    Rollback(upgrade::RollbackArgs),
    /// Deploy to many hosts with a canary, and see them all at once
    #[command(after_help = examples(&[
        "fleet init ops --server a.example:4222",
        "fleet deploy app app.tar.gz --version 2 --on role=web",
        "fleet status",
    ]))]
    Fleet(fleet::FleetArgs),
    /// List projects and task runs
    #[command(after_help = examples(&["runs --json"]))]
    Runs,
    /// Wait until a run finishes or needs attention
    Watch(watch::WatchArgs),
    /// Print a run's event history
    #[command(after_help = examples(&["monitor", "monitor ci --json --filter 'kind=service-*'"]))]
    Monitor(monitor::MonitorArgs),
    /// Cancel a task run, or an upgrade that is in progress
    #[command(after_help = examples(&["cancel ci", "cancel"]))]
    Cancel(cancel::CancelArgs),
    /// Add, retry or remove tasks in a run, with JSON from stdin
    #[command(after_help = answer::EDIT_HELP)]
    Edit(answer::RunArg),
    /// List unfinished task runs that nobody is watching; exits 6 if any
    #[command(after_help = examples(&["unwatched --json"]))]
    Unwatched,
    /// Approve a gate, so that what needs it can start
    #[command(after_help = examples(&["attest ci approve"]))]
    Attest(answer::AttestArgs),
    /// Read the next message (surface) that a task left, questions first
    #[command(after_help = examples(&["next ci --json"]))]
    Next(answer::RunArg),
    /// Answer a task's question
    #[command(after_help = examples(&["reply ci s1 'use the staging database'"]))]
    Reply(answer::ReplyArgs),
    /// From a task or service: leave a message, or ask a question
    #[command(after_help = examples(&[
        "surface 'the cache is cold'",
        "surface --blocking 'which region?'",
    ]))]
    Surface(emit::SurfaceArgs),
    /// From a task or service: record a custom event
    #[command(after_help = examples(&["emit progress '{\"done\": 3}'"]))]
    Emit(emit::EmitArgs),
    /// Serve the dashboard, API and MCP servers over HTTP in the background
    #[command(after_help = examples(&["serve", "serve --listen 8080", "serve --off"]))]
    Serve(serve::ServeArgs),
    /// Connect an MCP client to a supervised server, or to upkeep itself
    #[command(subcommand, after_help = examples(&["mcp connect files", "mcp control"]))]
    Mcp(mcp::McpCommand),
    /// Make this machine's MCP servers available through a hub
    #[command(subcommand, after_help = examples(&["tunnel status", "tunnel logout"]))]
    Tunnel(tunnel::TunnelCommand),
    /// Run a hub, which serves tunnelled MCP servers over HTTP
    Hub(hub::HubArgs),
    /// Manage the background daemon, or install it to start at boot
    #[command(subcommand, after_help = examples(&["daemon status", "daemon install --dry-run"]))]
    Daemon(DaemonCommand),
    /// Find problems with upkeep on this machine, and suggest fixes
    Doctor(doctor::DoctorArgs),
    /// Replace a daemon that has died or is not responding
    #[command(after_help = examples(&["adopt ci"]))]
    Adopt(runs::AdoptArgs),
    /// Delete old logs and finished runs
    Prune(prune::PruneArgs),
    /// Test the config's alerts
    #[command(subcommand, after_help = examples(&["alert test"]))]
    Alert(alert::AlertCommand),
    /// Print a shell completion script
    Completions(completions::CompletionsArgs),
    /// Print the JSON Schema of upkeep.toml, for editors
    #[command(after_help = check::SCHEMA_HELP)]
    Schema,
    /// Print the man page, or write one for each command
    Man(man::ManArgs),
}

pub fn run() -> CommandResult {
    completions::complete_if_requested(Cli::command);
    let matches = help::group_commands(Cli::command(), &GROUPS).try_get_matches();
    let parsed = matches.and_then(|matches| Cli::from_arg_matches(&matches));
    let Cli { command, global } = parsed.unwrap_or_else(|error| exit_with_usage(error));
    let global = global.with_all_files();
    restore_removed_files(&command)?;
    match command {
        Command::Up(up) => up.run(&global),
        Command::Down(down) => down.run(&global),
        Command::Status(status) => status.run(&global),
        Command::Logs(logs) => logs.run(&global),
        Command::Run(run) => run.run(&global),
        Command::Start(start) => start.run(&global),
        Command::Stop(stop) => stop.run(&global),
        Command::Restart(restart) => restart.run(&global),
        Command::Top => top::run(&global),
        Command::Init(init) => init.run(&global),
        Command::Check(pm2) => check::run(pm2, &global),
        Command::Exec(exec) => exec.run(&global),
        Command::Attach(attach) => attach.run(&global),
        Command::Signal(signal) => signal.run(&global),
        Command::Wait(wait) => wait.run(&global),
        Command::Upgrade(upgrade) => upgrade.run(&global),
        Command::Rollback(rollback) => rollback.run(&global),
        Command::Fleet(fleet) => fleet.run(&global),
        Command::Runs => runs::list(&global),
        Command::Watch(watch) => watch.run(&global),
        Command::Monitor(monitor) => monitor.run(&global),
        Command::Cancel(cancel) => cancel.run(&global),
        Command::Edit(run) => run.edit(&global),
        Command::Unwatched => runs::unwatched(&global),
        Command::Attest(attest) => attest.run(&global),
        Command::Next(run) => run.next(&global),
        Command::Reply(reply) => reply.run(&global),
        Command::Surface(surface) => surface.run(&global),
        Command::Emit(emit) => emit.run(&global),
        Command::Serve(serve) => serve.run(&global),
        Command::Mcp(mcp) => mcp.run(&global),
        Command::Tunnel(tunnel) => tunnel.run(&global),
        Command::Hub(hub) => hub.run(&global),
        Command::Daemon(daemon) => daemon.run(&global),
        Command::Doctor(doctor) => doctor.run(&global),
        Command::Adopt(adopt) => adopt.run(&global),
        Command::Prune(prune) => prune.run(&global),
        Command::Alert(alert) => alert.run(&global),
        Command::Completions(completions) => completions.run(&global),
        Command::Schema => check::schema(&global),
        Command::Man(man) => man.run(Cli::command(), &global),
    }
}

/// Has the daemon rewrite any files deleted from its state folder, before a command reads them.
fn restore_removed_files(command: &Command) -> Result<(), upkeep_client::Error> {
    // A command that needs the home reports this error itself.
    let Ok(client) = scope::client() else { return Ok(()) };
    match command {
        Command::Init(_) | Command::Check(_) | Command::Hub(_) => Ok(()),
        Command::Completions(_) | Command::Schema | Command::Man(_) => Ok(()),
        // `doctor` must see the files as they are.
        Command::Doctor(_) => Ok(()),
        // The daemon restores the files itself.
        Command::Daemon(DaemonCommand::Run(_) | DaemonCommand::Watchdog) => Ok(()),
        Command::Daemon(_) => restore::reach_daemon(&client),
        _ => restore::restore_removed_files(&client),
    }
}

/// Prints a usage error, or the help or version that was asked for, and exits. clap quotes a bad
/// argument in full and unescaped, so the quote is shortened and made safe for a terminal first.
fn exit_with_usage(mut error: clap::Error) -> ! {
    let sanitized_quotes = error.context().filter_map(|(kind, value)| match value {
        ContextValue::String(text) => {
            Some((kind, error_text::sanitize_line(text))).filter(|(_, safe)| safe != text)
        }
        _ => None,
    });
    let replacements: Vec<_> = sanitized_quotes.collect();
    if replacements.is_empty() {
        error.exit();
    }
    for (kind, safe) in replacements {
        error.insert(kind, ContextValue::String(safe));
    }
    // A tip or the cause may quote the argument too. `to_string` drops clap's colours.
    output::note(error_text::sanitize_lines(error.render().to_string().trim_end()));
    std::process::exit(ExitStatus::REFUSED.code().into())
}
