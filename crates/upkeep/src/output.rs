//! Printing. Results go to stdout and everything else to stderr. Only a terminal gets colour.
//! Text can quote untrusted input, so terminal control sequences other than colours are escaped.
//! Errors and warnings are also limited in length, and colours in them are escaped too.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anstream::AutoStream;
use serde::Serialize;
use serde_json::{Value, json};
use upkeep_core::error_text;
use upkeep_text::style::{BAD, DIM, HINT, WARN, paint};

static IS_COMPLETING: AtomicBool = AtomicBool::new(false);

/// Records that a shell is waiting for completions, so nothing may prompt the user.
pub fn set_completing() {
    IS_COMPLETING.store(true, Ordering::Relaxed);
}

pub fn is_completing() -> bool {
    IS_COMPLETING.load(Ordering::Relaxed)
}

/// Whether there is a user at a terminal who can answer a question.
pub fn can_prompt() -> bool {
    !is_completing() && io::stderr().is_terminal() && upkeep_os::terminal::can_read_stdin()
}

pub fn line(text: impl Display) -> io::Result<()> {
    // Buffer the text, because stdout is line-buffered and would write a table row by row.
    let mut buffer = AutoStream::new(Vec::new(), AutoStream::choice(&io::stdout()));
    writeln!(buffer, "{}", escape_except_colour(text))?;
    ignore_broken_pipe(io::stdout().write_all(&buffer.into_inner()))
}

/// Prints a file's contents: unchanged if stdout is redirected, and escaped on a terminal.
pub fn file_text(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() {
        return line(verbatim(text));
    }
    ignore_broken_pipe(writeln!(io::stdout(), "{text}"))
}

/// Escapes untrusted text such as a path, including its colour sequences.
pub fn verbatim(text: impl Display) -> String {
    error_text::escape(&text.to_string(), |rest| rest.starts_with('\n')).into_owned()
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    ignore_broken_pipe(io::stdout().write_all(&line))
}

pub fn merge_json(object: &mut Value, more: &impl Serialize) {
    if let (Value::Object(object), Value::Object(more)) = (object, json!(more)) {
        object.extend(more);
    }
}

/// A closed pipe must not change the command's exit code.
pub fn ignore_broken_pipe(written: io::Result<()>) -> io::Result<()> {
    let is_closed = written.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if is_closed { Ok(()) } else { written }
}

/// Prints a line to stderr. A write error is ignored, as there is nowhere to report it.
pub fn note(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{}", escape_except_colour(text));
}

pub fn warning(message: &str) {
    note(format_args!("{} {}", paint(WARN.bold(), "warning:"), style_message(message)));
}

pub fn error(message: &str) {
    note(format_args!("{} {}", paint(BAD.bold(), "error:"), style_message(message)));
}

fn style_message(message: &str) -> String {
    // Remove the colour from the bar beside quoted output, and restore it after escaping.
    let bar = paint(DIM, "│");
    error_text::sanitize_lines(&message.replace(&bar, "│"))
        .replace("\n  │", &format!("\n  {bar}"))
        .replace("\nhelp:", &format!("\n{}", paint(HINT.bold(), "help:")))
}

pub fn escape_except_colour(text: impl Display) -> String {
    let is_colour = |rest: &str| {
        let is_parameter = |c: char| c.is_ascii_digit() || c == ';';
        let codes = rest.strip_prefix("\x1b[");
        codes.is_some_and(|codes| codes.trim_start_matches(is_parameter).starts_with('m'))
    };
    // A final CR is for a terminal in raw mode.
    let is_allowed = |rest: &str| rest.starts_with('\n') || rest == "\r" || is_colour(rest);
    error_text::escape(&text.to_string(), is_allowed).into_owned()
}
