//! Relays the user's terminal to the target of `upkeep run`, which is the one task that was named.
//!
//! The target is not a child of this process, and outlives it. So it has a pseudo-terminal of its own.
//! Its output arrives through its log like any other, and this file passes on keys and the window's
//! size. Meanwhile the user's terminal is in raw mode, so Ctrl-C is a key like any other.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use upkeep_client::{Exit, InstanceId, LogLine, Run};
use upkeep_client_core::RunExt;
use upkeep_core::TerminalSize;
use upkeep_files::RecordDir;
use upkeep_os::handle::{AsHandle, BorrowedHandle};
use upkeep_os::interrupt::Interrupt;
use upkeep_os::poll::{self, Interest};
use upkeep_os::signal::Signal;
use upkeep_os::terminal::{self, RawMode};

use crate::commands::attach::terminal::TerminalModes;
use crate::output;
use crate::render::logs::{LogFormat, LogPrinter};

/// How long to wait before writing again to a task that is not reading its input.
const WRITE_RETRY_DELAY: Duration = Duration::from_millis(20);

/// No more keys are read while the task has left this many unread.
const MAX_UNSENT: usize = 1 << 20;

/// The size for a terminal that reports none.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

const CTRL_C: u8 = 0x03;

/// The size of the user's terminal, unless a standard stream is redirected or this is a background job.
pub fn size_to_relay() -> Option<TerminalSize> {
    let (columns, rows) = terminal::size().unwrap_or(DEFAULT_SIZE);
    (output::can_prompt() && io::stdout().is_terminal()).then_some(TerminalSize { columns, rows })
}

/// The connection between the user's terminal and one process of the target.
pub struct TerminalRelay {
    pub task: InstanceId,
    /// The folder in which the task's keeper, its parent process, hands out the task's terminal.
    folder: PathBuf,
    /// Where the task's result will be stored, if it has `inputs`.
    cache: Option<RecordDir>,
    /// Writes never block. `None` until the keeper has handed it out.
    task_input: Option<File>,
    /// Stdin without the buffer of `io::Stdin`, which would hide waiting keys. `None` once it ends.
    keyboard: Option<File>,
    resized: Option<Interrupt>,
    raw_mode: Option<RawMode>,
    unsent: Vec<u8>,
    last_key: Option<u8>,
    printer: LogPrinter,
    modes: TerminalModes,
    is_in_line: bool,
}

impl TerminalRelay {
    pub fn new(run: &Run, task: InstanceId, cache: Option<RecordDir>) -> Self {
        Self {
            folder: run.dir().instance(&task),
            task,
            cache,
            task_input: None,
            keyboard: io::stdin().duplicate().ok().map(File::from),
            resized: Interrupt::on([Signal::WINCH]).ok(),
            raw_mode: None,
            unsent: Vec::new(),
            last_key: None,
            printer: LogPrinter::new(LogFormat::Raw, std::iter::empty()),
            modes: TerminalModes::default(),
            is_in_line: false,
        }
    }

    /// Hands the terminal to the task, and passes on a new size and any unsent keys. A step that
    /// fails, as when the task's keeper is being replaced, is tried again by the next call.
    pub fn resume(&mut self) {
        let is_new = self.task_input.is_none();
        if is_new {
            self.task_input = upkeep_keeper::open_terminal(&self.folder).ok();
        }
        let is_resized = self.resized.as_ref().is_some_and(Interrupt::take);
        let Some(task_input) = &mut self.task_input else { return };
        if is_new || is_resized {
            let _ = terminal::copy_size_to(&*task_input);
        }
        // A background job that changed the terminal's mode would be suspended.
        if self.raw_mode.is_none() && terminal::can_read_stdin() {
            self.raw_mode = RawMode::enter().ok();
        }
        if !self.unsent.is_empty() {
            match task_input.write(&self.unsent) {
                Ok(written) => drop(self.unsent.drain(..written)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                // The task has closed its terminal.
                Err(_) => self.unsent.clear(),
            }
        }
    }

    /// Takes the terminal back until [`Self::resume`], for upkeep's own lines and questions.
    pub fn pause(&mut self) {
        // A lasting error is reported by the next call of `flush`.
        let _ = self.printer.flush();
        self.raw_mode = None;
        if std::mem::take(&mut self.is_in_line) {
            output::note("");
        }
    }

    /// The handles that are readable when there are keys or a new size to pass on.
    pub fn handles(&self) -> impl Iterator<Item = BorrowedHandle<'_>> {
        let keyboard = self.keyboard.as_ref().filter(|_| self.takes_keys());
        keyboard
            .map(AsHandle::as_handle)
            .into_iter()
            .chain(self.resized.as_ref().map(AsHandle::as_handle))
    }

    /// How soon to call [`Self::resume`], even if no handle is readable.
    pub fn retry_in(&self) -> Option<Duration> {
        (!self.unsent.is_empty()).then_some(WRITE_RETRY_DELAY)
    }

    /// Reads the keys that are waiting, if any, for the next [`Self::resume`].
    pub fn read_keys(&mut self) {
        let Some(mut keyboard) = self.keyboard.as_ref().filter(|_| self.takes_keys()) else {
            return;
        };
        if !poll::wait_for(Interest::read(keyboard), Duration::ZERO).unwrap_or(false) {
            return;
        }
        let mut buffer = [0; 4096];
        match keyboard.read(&mut buffer) {
            Ok(count @ 1..) => {
                if let Some(cache) = self.cache.take_if(|_| buffer[..count].contains(&CTRL_C)) {
                    // The key must reach the task even if the home cannot be written to.
                    let _ = cache.note_interruption();
                }
                self.unsent.extend(&buffer[..count]);
                self.last_key = self.unsent.last().copied();
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            // The user's terminal has been closed.
            Ok(0) | Err(_) => self.keyboard = None,
        }
    }

    fn takes_keys(&self) -> bool {
        self.raw_mode.is_some() && self.unsent.len() < MAX_UNSENT
    }

    /// Whether the last key that the user typed was Ctrl-C.
    pub fn was_interrupted(&self) -> bool {
        self.last_key == Some(CTRL_C)
    }

    /// Writes the task's output as it is.
    pub fn print(&mut self, line: &LogLine) -> io::Result<()> {
        if self.raw_mode.is_none() && self.task_input.is_some() {
            self.resume();
        }
        self.modes.track(&line.bytes);
        self.is_in_line = !line.terminated;
        self.printer.print(line)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.printer.flush()
    }

    /// Undoes what the task has done to the screen, if a signal kept the task from doing that itself.
    pub fn clean_up_after(&mut self, exit: Exit) -> io::Result<()> {
        self.printer.flush()?;
        if exit.signal.is_none() {
            return Ok(());
        }
        let (mut stdout, reset) = (io::stdout(), self.modes.reset_sequence());
        let written = stdout.write_all(reset.as_bytes()).and_then(|()| stdout.flush());
        // The cursor is usually behind a `^C`.
        self.pause();
        written
    }
}
