//! Lines of output. What a service wrote is passed on as it is, its colours too.

use std::{
    collections::BTreeMap,
    io::{self, BufWriter, Stdout, Write},
};

use anstyle::{AnsiColor, Style};
use console::measure_text_width;
use upkeep_client::{InstanceId, LogLine, Logs, Stream};

use super::{
    local_time,
    style::{DIM, has_colour},
};

const LABEL_COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Magenta, AnsiColor::Blue, AnsiColor::Green, AnsiColor::Yellow];

#[derive(Debug, Clone, Copy)]
pub enum Form {
    Text { is_labelled: bool, timestamps: bool },
    Raw,
    Json,
}

pub struct Printer {
    form: Form,
    out: BufWriter<Stdout>,
    has_colour: bool,
    labels: BTreeMap<InstanceId, String>,
    label_width: usize,
}

impl Printer {
    pub fn new<'a>(form: Form, nodes: impl Iterator<Item = &'a InstanceId>) -> Self {
        Self {
            form,
            out: BufWriter::with_capacity(64 << 10, io::stdout()),
            has_colour: has_colour(&io::stdout()),
            labels: BTreeMap::new(),
            label_width: nodes.map(|id| measure_text_width(&id.to_string())).max().unwrap_or(0),
        }
    }

    pub fn print(&mut self, line: &LogLine) -> io::Result<()> {
        let newline: &[u8] = if line.terminated { b"\n" } else { b"" };
        match self.form {
            Form::Raw if line.stream == Stream::Stderr => {
                self.out.flush()?;
                io::stderr().write_all(&[&line.bytes, newline].concat())
            }
            Form::Raw => self.out.write_all(&line.bytes).and_then(|()| self.out.write_all(newline)),
            Form::Json => {
                serde_json::to_writer(&mut self.out, line)?;
                self.out.write_all(b"\n")
            }
            Form::Text { is_labelled, timestamps } => {
                if timestamps {
                    let dim = self.style(DIM);
                    write!(self.out, "{dim}{}{dim:#} ", local_time(line.ts))?;
                }
                if is_labelled {
                    self.label(&line.node)?;
                }
                self.out.write_all(&line.bytes)?;
                self.out.write_all(b"\n")
            }
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn label(&mut self, node: &InstanceId) -> io::Result<()> {
        let style = self.style(LABEL_COLOURS[self.labels.len() % LABEL_COLOURS.len()].on_default());
        let width = self.label_width;
        let make = || format!("{style}{node:width$} |{style:#} ");
        self.out.write_all(self.labels.entry(node.clone()).or_insert_with(make).as_bytes())
    }

    fn style(&self, style: Style) -> Style {
        if self.has_colour { style } else { Style::new() }
    }
}

/// Says what was rotated away beyond the bytes that have been `said` already.
pub fn warn_of_missed(logs: &Logs, said: &mut u64) {
    let lost = logs.missed_bytes() - std::mem::replace(said, logs.missed_bytes());
    if lost > 0 {
        crate::output::warning(&format!(
            "{lost} bytes were rotated away before they could be read"
        ));
    }
}
