//! Prints log lines, and upkeep's notes on process exits. A service's output is passed through
//! unchanged, including its colours, except that a terminal gets JSON log entries in a readable form.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use anstyle::{AnsiColor, Style};
use console::measure_text_width;
use upkeep_client::{InstanceId, LogLine, Stream};
use upkeep_client_core::{LogEntry, ProcessEnd};
use upkeep_core::{EventData, Outcome, StopReason};
use upkeep_text::json_log::JsonLine;
use upkeep_text::style::{DIM, has_colour, paint};
use upkeep_text::{exit, local_time, millis, single_line};

use crate::output;

const LABEL_COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Blue, AnsiColor::Green, AnsiColor::Yellow];

/// Distinguishes upkeep's own lines from a process's output.
const NOTE_PREFIX: &str = "upkeep:";

#[derive(Debug, Clone, Copy)]
pub enum LogFormat {
    Text { is_labelled: bool, timestamps: bool },
    Raw,
    Json,
}

pub struct LogPrinter {
    format: LogFormat,
    out: BufWriter<Stdout>,
    has_colour: bool,
    /// Whether [`LogFormat::Text`] shows JSON log entries in a readable form.
    pub is_pretty: bool,
    labels: BTreeMap<InstanceId, String>,
    label_width: usize,
    reported_lost_bytes: u64,
}

impl LogPrinter {
    pub fn new<'a>(format: LogFormat, nodes: impl Iterator<Item = &'a InstanceId>) -> Self {
        Self {
            format,
            out: BufWriter::with_capacity(64 << 10, io::stdout()),
            has_colour: has_colour(&io::stdout()),
            is_pretty: io::stdout().is_terminal(),
            labels: BTreeMap::new(),
            label_width: nodes.map(|id| measure_text_width(&id.to_string())).max().unwrap_or(0),
            reported_lost_bytes: 0,
        }
    }

    pub fn print(&mut self, line: &LogLine) -> io::Result<()> {
        let newline: &[u8] = if line.terminated { b"\n" } else { b"" };
        match self.format {
            LogFormat::Raw if line.stream == Stream::Stderr => {
                self.out.flush()?;
                io::stderr().write_all(&[&line.bytes, newline].concat())
            }
            LogFormat::Raw => {
                self.out.write_all(&line.bytes).and_then(|()| self.out.write_all(newline))
            }
            LogFormat::Json => {
                serde_json::to_writer(&mut self.out, line)?;
                self.out.write_all(b"\n")
            }
            LogFormat::Text { is_labelled, timestamps } => {
                if timestamps {
                    let dim = self.style(DIM);
                    write!(self.out, "{dim}{}{dim:#} ", local_time(line.ts))?;
                }
                if is_labelled {
                    self.write_label(&line.node)?;
                }
                let readable = self.readable(line, timestamps);
                self.out.write_all(readable.as_ref().map_or(&*line.bytes, String::as_bytes))?;
                self.out.write_all(b"\n")
            }
        }
    }

    pub fn print_entry(&mut self, entry: &LogEntry) -> io::Result<()> {
        match entry {
            LogEntry::Line(line) => self.print(line),
            LogEntry::End(end) => {
                // Flush stdout first, since stdout and stderr may go to the same terminal or file.
                self.out.flush()?;
                let has_time = matches!(self.format, LogFormat::Text { timestamps: true, .. });
                let time = if has_time { local_time(end.ts) + " " } else { String::new() };
                output::note(paint(DIM, format!("{time}{NOTE_PREFIX} {}", describe_end(end))));
                Ok(())
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Warns of output lost to log rotation. `total` includes what earlier calls have reported.
    pub fn warn_of_missed(&mut self, total: u64) {
        if let lost @ 1.. = total - std::mem::replace(&mut self.reported_lost_bytes, total) {
            output::warning(&format!("{lost} bytes of output were lost to log rotation"));
        }
    }

    /// The entry's own time is replaced by the time of day, unless the line has a time already.
    fn readable(&self, line: &LogLine, has_time: bool) -> Option<String> {
        let entry = self.is_pretty.then(|| JsonLine::parse(&line.bytes)).flatten()?;
        let text = entry.readable(self.has_colour)?;
        let (dim, time) = (self.style(DIM), local_time(line.ts));
        let time_of_day = time.split_once(' ').filter(|_| !has_time).map(|(_, time)| time);
        Some(time_of_day.map(|time| format!("{dim}{time}{dim:#} ")).unwrap_or_default() + &text)
    }

    fn write_label(&mut self, node: &InstanceId) -> io::Result<()> {
        let style = self.style(LABEL_COLOURS[self.labels.len() % LABEL_COLOURS.len()].on_default());
        let width = self.label_width;
        let make = || format!("{style}{node:width$} |{style:#} ");
        self.out.write_all(self.labels.entry(node.clone()).or_insert_with(make).as_bytes())
    }

    fn style(&self, style: Style) -> Style {
        if self.has_colour { style } else { Style::new() }
    }
}

pub fn note(text: &str) {
    output::note(paint(DIM, format!("{NOTE_PREFIX} {text}")));
}

/// For example, `web crashed: code 1 after 2s; restarts in 1s`. An outgoing process is one that a
/// newer process is replacing. `NodeSettled` is a task's final result.
fn describe_end(ended: &ProcessEnd) -> String {
    let outgoing = if ended.is_outgoing { "the outgoing process of " } else { "" };
    let node = format!("{outgoing}{}", ended.node);
    let Some((outcome, end)) = ended.data.exit_details() else {
        return match ended.data {
            EventData::HomeCopied { .. } => {
                format!("{node} belongs to the original home, and not to this copy")
            }
            _ => format!("{node} ended when the machine restarted"),
        };
    };
    let message = match &ended.data {
        EventData::ServiceStartFailed { failure, .. } => Some(&failure.message),
        EventData::NodeRetrying { message, .. } | EventData::NodeSettled { message, .. } => {
            message.as_ref()
        }
        _ => None,
    };
    let verb = match (&ended.data, outcome) {
        (EventData::ServiceStartFailed { .. }, _) => "did not start",
        _ if end.cached => "did not run, because its result is cached",
        (EventData::NodeSettled { .. }, Outcome::Done) => "finished",
        (EventData::NodeSettled { .. }, Outcome::Skipped) => "was skipped",
        (EventData::NodeSettled { .. }, Outcome::Cancelled) => "was cancelled",
        (EventData::NodeSettled { .. } | EventData::NodeRetrying { .. }, _) => "failed",
        _ if ended.stop_reason.is_some() || outcome == Outcome::Stopped => "was stopped",
        (_, Outcome::Exited) => "exited",
        _ => "crashed",
    };
    // The message of a failed start already includes the exit status and the uptime.
    let shows_exit =
        end.log.is_some() && !matches!(ended.data, EventData::ServiceStartFailed { .. });
    let status = match end.exit {
        status if status == Default::default() => "status unknown".into(),
        status => exit(status),
    };
    let has_given_up = end.restart.is_some_and(|retry| retry.in_ms.is_none());
    let details = [
        shows_exit.then(|| format!("{status} after {}", millis(end.uptime_ms))),
        message.cloned().or_else(|| stop_cause(ended)).map(|why| single_line(&why)),
        end.killed.then(|| "it had to be killed".to_owned()),
        has_given_up.then(|| "giving up after too many restarts".to_owned()),
    ];
    let details = upkeep_text::join(details, "; ");
    let colon = if details.is_empty() { "" } else { ": " };
    format!("{node} {verb}{colon}{details}{}", upkeep_text::event::restart_suffix(end))
}

fn stop_cause(ended: &ProcessEnd) -> Option<String> {
    match ended.stop_reason? {
        StopReason::Requested => ended.changed_file.as_ref().map(|path| format!("{path} changed")),
        reason => Some(upkeep_text::event::stop_reason(reason).into()),
    }
}
