//! The parent that stays PID 1, above a command that is a container's main process.
//!
//! It does next to nothing, so that nothing can make it crash: its end is the container's.

use std::{
    env, ffi::OsString, io, os::unix::process::CommandExt, process::Command, thread, time::Duration,
};

use upkeep_client::{Client, Exit};
use upkeep_os::{
    daemon::own_executable,
    init::{Heard, Init},
    process,
    signal::Signal,
};
use upkeep_store::{Home, daemon_state};

use crate::{
    failure::{Code, Failure, Outcome},
    output,
};

/// The wait before a daemon that crashed is replaced, so that one that cannot live costs little.
const PAUSE: Duration = Duration::from_millis(200);

/// Runs this very command as a child, passes signals on to it, and exits as it does.
pub fn above_command() -> Outcome {
    let init = Init::new().map_err(cannot_run)?;
    let child = init.spawn(&mut upkeep(env::args_os().skip(1))).map_err(cannot_run)?;
    loop {
        match init.listen() {
            Heard::Signal(signal) => init.pass_on(child, signal),
            Heard::Ended(pid, exit) if pid == child => return Ok(passed(exit)),
            Heard::Ended(..) => {}
        }
    }
}

/// The same for `daemon run`, which is replaced when it crashes. The services would die with the
/// container, so on INT or TERM they are first stopped in order, and left wanted.
pub fn above_daemon(client: &Client) -> Outcome {
    let init = Init::new().map_err(cannot_run)?;
    let start = || {
        let mut command = upkeep(env::args_os().skip(1));
        command.arg("--under-init");
        if env::var_os("UPKEEP_IDLE_EXIT").is_none() {
            command.env("UPKEEP_IDLE_EXIT", "never");
        }
        init.spawn(&mut command).map_err(cannot_run)
    };
    let (mut daemon, mut halt, mut is_ending, mut has_crashed) = (start()?, None, false, false);
    loop {
        match init.listen() {
            Heard::Signal(Signal::HUP) => {}
            Heard::Signal(_) if is_ending => init.pass_on(daemon, Signal::TERM),
            Heard::Signal(_) => {
                is_ending = true;
                halt = Some(init.spawn(&mut upkeep(["daemon", "halt"])).map_err(cannot_run)?);
            }
            Heard::Ended(pid, _) if Some(pid) == halt => {
                halt = None;
                init.pass_on(daemon, Signal::TERM);
            }
            Heard::Ended(pid, _) if pid != daemon => {}
            // A `daemon stop` that had to kill ends the container as a graceful one does.
            Heard::Ended(_, exit)
                if exit.code.is_none() && !is_ending && was_stopped(client, daemon) =>
            {
                return Ok(Code::Success);
            }
            Heard::Ended(_, exit) if exit.code.is_none() && (!is_ending || halt.is_some()) => {
                output::warning(&format!("the daemon {}; starting another", journalled(exit)));
                thread::sleep(PAUSE);
                (daemon, has_crashed) = (start()?, true);
            }
            // A command may have started a daemon first. Being an orphan, that is our child too.
            Heard::Ended(_, exit) if has_crashed && exit.code == Some(1) => {
                match client.daemon().ok().and_then(|other| other.pid) {
                    Some(other) => daemon = other,
                    None => return Ok(passed(exit)),
                }
            }
            Heard::Ended(_, exit) => return Ok(passed(exit)),
        }
    }
}

fn was_stopped(client: &Client, pid: u32) -> bool {
    let state = daemon_state::read(&Home::at(client.home())).ok().flatten();
    state.is_some_and(|it| it.pid == pid && it.user_requested_shutdown)
}

fn upkeep(arguments: impl IntoIterator<Item: Into<OsString>>) -> Command {
    let mut command = Command::new(own_executable());
    command.arg0("upkeep").args(arguments.into_iter().map(Into::into));
    command
}

fn journalled(exit: process::Exit) -> Exit {
    Exit { code: exit.code, signal: exit.signal }
}

fn passed(exit: process::Exit) -> Code {
    Code::of(journalled(exit))
}

fn cannot_run(cause: io::Error) -> Failure {
    Failure::failed(format!("cannot run as PID 1: {cause}\nhelp: upkeep needs /proc to be mounted"))
}
