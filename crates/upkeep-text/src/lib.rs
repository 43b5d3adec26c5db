//! The wording that the commands, `top` and alerts share. It is internal, with no stable API.
//!
//! Each function turns a value into text for people, and prints nothing. [`event`] describes
//! journal events, [`alert`] sums them up in one line, [`node`] describes a node's status,
//! [`json_log`] shows a JSON log line, and [`style`] has the colours. The functions here format
//! counts, sizes, lists and times.

pub mod alert;
pub mod event;
pub mod json_log;
pub mod node;
pub mod style;

use std::fmt;
use std::time::{Duration, SystemTime};

use upkeep_core::{Driver, Exit, Timestamp, duration};
use upkeep_os::signal::Signal;

/// For example, `1 task` or `2 tasks`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// For example, `1.5MiB`. It has no space, so that it is one field in a table row.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string().replace(' ', "")
}

/// Joins the first few items with commas, and counts the rest.
pub fn list(items: impl IntoIterator<Item: fmt::Display>) -> String {
    const MAX_LISTED: usize = 8;
    let mut items = items.into_iter();
    let listed: Vec<String> =
        items.by_ref().take(MAX_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => listed.join(", "),
        more => format!("{} and {more} more", listed.join(", ")),
    }
}

/// A process's output, indented to go below a message about the process.
pub fn quote_lines(lines: &[String]) -> String {
    let bar = style::paint(style::DIM, "│");
    lines.iter().map(|line| format!("\n  {bar} {}", single_line(line))).collect()
}

/// `code 1`, `SIGKILL` or `unknown`.
pub fn exit(exit: Exit) -> String {
    match (exit.code, exit.signal) {
        (Some(code), _) => format!("code {code}"),
        (None, Some(number)) => Signal::from_number(number)
            .map_or(format!("signal {number}"), |signal| format!("SIG{signal}")),
        (None, None) => "unknown".into(),
    }
}

/// The local date and time, to the millisecond.
pub fn local_time(time: Timestamp) -> String {
    let time = jiff::Timestamp::try_from(SystemTime::from(time)).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T%.3f").to_string()
}

/// Makes untrusted text safe to print within a line: no colours, newlines or control characters.
pub fn single_line(text: &str) -> String {
    let text = console::strip_ansi_codes(text);
    text.trim_end_matches('\r')
        .replace('\n', " ↵ ")
        .replace(|c: char| c.is_control() && c != '\t', "\u{fffd}")
}

pub fn millis(millis: u64) -> String {
    duration::format(Duration::from_millis(millis))
}

/// A warning about the daemon, or `None` if it is working. `driver` is `None` if unknown.
pub fn daemon_warning(driver: Option<Driver>) -> Option<&'static str> {
    Some(match driver {
        Some(Driver::Active) => return None,
        Some(Driver::Silent) => {
            "The daemon is not responding, so services are not checked or restarted."
        }
        Some(_) => "No daemon is running, so nothing is restarted. Run `upkeep daemon start`.",
        None => "The daemon's socket cannot be reached, so its state is unknown.",
    })
}

pub fn join(parts: impl IntoIterator<Item = Option<String>>, separator: &str) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(separator)
}

pub fn wrap_if_some(before: &str, value: Option<impl fmt::Display>, after: &str) -> String {
    value.map_or(String::new(), |value| format!("{before}{value}{after}"))
}
