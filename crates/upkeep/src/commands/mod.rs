//! One module for each command, or for a few that are one underneath.

pub mod alert;
pub mod answer;
pub mod attach;
mod check;
pub mod completions;
pub mod daemon;
pub mod doctor;
pub mod emit;
pub mod exec;
mod foreground;
pub mod hub;
pub mod init;
pub mod logs;
pub mod man;
pub mod mcp;
pub mod monitor;
mod options;
pub mod prune;
pub mod run;
pub mod runs;
mod schema;
pub mod serve;
pub mod signal;
mod source;
pub mod start;
pub mod status;
pub mod stop;
pub mod top;
pub mod tunnel;
pub mod upgrade;
pub mod wait;
pub mod watch;

use upkeep_client_core::restore;

use crate::{
    cli::{Cli, Command},
    error::CommandResult,
};

pub fn dispatch(Cli { command, global }: Cli) -> CommandResult {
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
        Command::Man(man) => man.run(&global),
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
    let Ok(client) = crate::scope::client() else { return Ok(()) };
    match command {
        Command::Init(_)
        | Command::Completions(_)
        | Command::Schema
        | Command::Man(_)
        | Command::Check
        | Command::Hub(_) => Ok(()),
        // `doctor` reports the files as they are, and a daemon sees to them itself.
        Command::Doctor(_)
        | Command::Daemon(daemon::DaemonCommand::Run(_) | daemon::DaemonCommand::Watchdog) => {
            Ok(())
        }
        Command::Daemon(_) => restore::reach_daemon(&client),
        _ => restore::restore_removed_files(&client),
    }
}
