//! Giving an event to an alert's command.

use std::{
    io::Write,
    process::{self, Stdio},
    thread,
};

use upkeep_core::{CommandLine, Exit, ResolvedEnv};
use upkeep_os::launch::DEFAULT_PATH;

/// What the command prints may hold secrets, so it is dropped unless a person `is_watching`.
pub fn run(
    run: &CommandLine,
    at: &ResolvedEnv,
    input: &str,
    is_watching: bool,
) -> Result<(), String> {
    let argv = at.argv(run).map_err(|error| error.to_string())?;
    let (program, arguments) = argv.split_first().ok_or("its command is empty")?;
    std::env::set_current_dir(&at.dir)
        .map_err(|error| format!("cannot enter the project's folder: {}", error.kind()))?;
    let output = || if is_watching { Stdio::inherit() } else { Stdio::null() };
    let mut command = process::Command::new(program);
    command.args(arguments).env_clear().env("PATH", DEFAULT_PATH).envs(at.env.iter());
    let child = command.stdin(Stdio::piped()).stdout(output()).stderr(output()).spawn();
    let mut child = child.map_err(|error| format!("cannot run its command: {error}"))?;

    // A command need not read its input, and what it leaves behind may hold the pipe unread.
    let (stdin, input) = (child.stdin.take(), input.to_owned());
    let feed = move || stdin.map(|mut stdin| stdin.write_all(input.as_bytes()));
    thread::Builder::new()
        .spawn(feed)
        .map_err(|error| format!("cannot write to its command: {error}"))?;
    match child.wait().map_err(|error| format!("cannot wait for its command: {error}"))? {
        status if status.success() => Ok(()),
        status => {
            let upkeep_os::process::Exit { code, signal } = status.into();
            Err(format!("its command {}", Exit { code, signal }))
        }
    }
}
