//! `upkeep attach`: relays this terminal's input to a service, and the service's output back.

pub(super) mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::Duration;

use clap::Args;
use upkeep_client::{InstanceId, LogStart, Run};
use upkeep_client_core::LatestRuns;
use upkeep_client_core::console::Console;
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;
use upkeep_os::signal::Signal;
use upkeep_os::terminal::{RawMode, copy_size_to};

use self::terminal::{TerminalModes, find_detach_key};
use crate::scope::{ProjectScope, Selector};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output};

/// How long to wait before writing again to a process that is not reading its input.
const WRITE_RETRY_DELAY: Duration = Duration::from_millis(20);

/// Keyboard input beyond this is dropped, so that the detach key is always read.
const MAX_BUFFERED_INPUT: usize = 1 << 20;

#[derive(Debug, Args)]
#[command(after_help = "\
With `tty = true`, every key goes to the service, including Ctrl-C; press Ctrl-] to detach.
Otherwise each line goes to the service's stdin; press Ctrl-C or Ctrl-D to detach.
Health checks are paused while you are attached.

Examples:
  upkeep attach web
  echo reload | upkeep attach worker")]
pub struct AttachArgs {
    /// A service, one replica such as web#2, or a task that has a terminal
    name: Selector,
}

enum AttachEnd {
    Detached,
    ProcessExited,
}

impl AttachArgs {
    pub fn run(self, global: &GlobalArgs) -> CommandResult {
        if global.json {
            return Err(CliError::refused(
                "`attach` does not support `--json`\nhelp: use `upkeep logs -f --json`",
            ));
        }
        let scope = ProjectScope::find(global)?;
        let name = scope.select_one(&self.name)?;
        let mut console = Console::attach(&find_run(&name, &scope, global)?, &name)?;
        let stop = Interrupt::on([Signal::INT, Signal::TERM, Signal::HUP])?;
        let resize = Interrupt::on([Signal::WINCH])?;

        let is_interactive = io::stdin().is_terminal();
        let raw_mode = (is_interactive && console.is_terminal).then(RawMode::enter).transpose()?;
        if is_interactive {
            let key = if raw_mode.is_some() { "Ctrl-]" } else { "Ctrl-C" };
            output::note(format_args!("attached to {}; press {key} to detach\r", console.instance));
        }
        let mut modes = TerminalModes::default();
        let end = relay(&mut console, &mut modes, raw_mode.is_some(), &stop, &resize);
        if io::stdout().is_terminal() {
            let reset = if console.is_terminal { modes.reset_sequence() } else { String::new() };
            // The cursor is usually at the service's prompt, so start a new line.
            let _ = write_stdout(format!("{reset}\r\n").as_bytes());
        }
        drop(raw_mode);
        let name = &console.instance;
        match end? {
            AttachEnd::Detached if !is_interactive => {}
            AttachEnd::Detached => output::note(format_args!("detached; {name} is still running")),
            AttachEnd::ProcessExited => output::note(format_args!("{name} has exited")),
        }
        Ok(ExitStatus::SUCCESS)
    }
}

/// Without `--run`, a task is looked for in the run where it last ran.
fn find_run(name: &InstanceId, scope: &ProjectScope, global: &GlobalArgs) -> Result<Run, CliError> {
    if global.run.is_none() {
        let names = std::slice::from_ref(name);
        let runs = LatestRuns::find(&scope.client, &scope.project.key, names)?;
        let latest = runs.locate(name, &LogStart::Beginning)?;
        if let Some((run, _)) = latest.filter(|(run, _)| !run.is_standing()) {
            return Ok(run);
        }
    }
    scope.run_with(name).cloned()
}

fn relay(
    console: &mut Console,
    modes: &mut TerminalModes,
    is_raw: bool,
    stop: &Interrupt,
    resize: &Interrupt,
) -> Result<AttachEnd, CliError> {
    let failed =
        |cause: io::Error| CliError::failed(format!("lost the connection to the service: {cause}"));
    // Bypass the buffer of `io::Stdin`, which would hide pending keys from `wait`.
    let mut stdin = File::from(io::stdin().duplicate().map_err(failed)?);
    let (mut unsent, mut is_stdin_open, mut is_resized) = (Vec::new(), true, is_raw);
    loop {
        if std::mem::take(&mut is_resized) {
            copy_size_to(&console.input).map_err(failed)?;
        }
        let has_ended = console.has_ended();
        let service_output = console.read()?;
        modes.track(&service_output);
        write_stdout(&service_output)?;
        match console.input.write(&unsent) {
            Ok(written) => drop(unsent.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            // The process has closed its input. Its exit is reported below.
            Err(_) => unsent.clear(),
        }
        let is_input_finished = !is_stdin_open && unsent.is_empty();
        if has_ended && service_output.is_empty() {
            return Ok(AttachEnd::ProcessExited);
        } else if stop.take() || is_input_finished {
            return Ok(AttachEnd::Detached);
        }

        let takes_input = is_stdin_open && (is_raw || unsent.is_empty());
        // stdin is last, so that it can be left out while no input is taken.
        let handles = [stop.as_handle(), resize.as_handle(), stdin.as_handle()];
        let retry_delay = (!unsent.is_empty()).then_some(WRITE_RETRY_DELAY);
        let timeout = if service_output.is_empty() { retry_delay } else { Some(Duration::ZERO) };
        let ready =
            console.wait(timeout, &handles[..2 + usize::from(takes_input)]).map_err(failed)?;
        is_resized = resize.take() && is_raw;
        let is_stdin_readable = ready.contains(&2);
        if is_stdin_readable {
            let mut buffer = [0; 4096];
            let count = stdin.read(&mut buffer).map_err(failed)?;
            let detach_key_at = find_detach_key(&buffer[..count]).filter(|_| is_raw);
            let keys = &buffer[..detach_key_at.unwrap_or(count)];
            unsent.extend(&keys[..keys.len().min(MAX_BUFFERED_INPUT - unsent.len())]);
            is_stdin_open = count > 0;
            if detach_key_at.is_some() {
                let _ = console.input.write(&unsent);
                return Ok(AttachEnd::Detached);
            }
        }
    }
}

fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush())
}
