//! What nodes have printed, by the page or as it comes.

use std::{os::fd::AsFd, time::Duration};

use serde::Serialize;
use upkeep_client::{LogLine, LogStart, Logs, Run};
use upkeep_client_core::LogsExt;

use super::{Answer, Answered, Call, Fault, Sink, sse::require_kept};

const DEFAULT_LINES: usize = 100;

/// How many lines a page has at most, and how many bytes of them end it early.
const PAGE: (usize, usize) = (10_000, 8 << 20);

/// The same for a message of a stream.
const MESSAGE: (usize, usize) = (500, 256 << 10);

/// How long a stream that has caught up lets lines gather.
const REST: Duration = Duration::from_millis(50);

#[derive(Serialize)]
struct Page {
    lines: Vec<LogLine>,
    cursor: String,
    missed_bytes: u64,
}

pub fn read(call: &Call) -> Answered {
    let (run, names, lines) = (call.run()?, call.all("node")?, call.count("lines")?);
    let (start, most) = match call.cursor()? {
        Some(cursor) => (LogStart::Cursor(cursor), lines.unwrap_or(PAGE.0)),
        None => (LogStart::Last(lines.unwrap_or(DEFAULT_LINES)), PAGE.0),
    };
    let mut logs = run.logs(&names, &start).map_err(Fault::of_reading)?;
    if call.wants_stream() {
        return Ok(Answer::Stream(Box::new(move |sink| follow(&run, logs, sink))));
    }
    Answer::json(&Page::read(&mut logs, (most, PAGE.1))?)
}

fn follow(run: &Run, mut logs: Logs, sink: &Sink) -> Result<(), Fault> {
    logs.await_ends(true);
    // The first message is sent even if it is empty, for its cursor.
    let mut is_first = true;
    loop {
        let page = Page::read(&mut logs, MESSAGE)?;
        let has_news = !page.lines.is_empty() || page.missed_bytes > 0;
        if std::mem::take(&mut is_first) || has_news {
            sink.message(&page, &page.cursor)?;
            continue;
        }
        require_kept(run)?;
        sink.rest(REST)?;
        if logs.wait_or(None, &[sink.as_fd()])? {
            return Ok(());
        }
    }
}

impl Page {
    fn read(logs: &mut Logs, (most_lines, most_bytes): (usize, usize)) -> Result<Self, Fault> {
        let (mut lines, mut size, missed) = (Vec::new(), 0, logs.missed_bytes());
        while lines.len() < most_lines
            && size < most_bytes
            && let Some(line) = logs.next()
        {
            let line = line?;
            size += line.bytes.len();
            lines.push(line);
        }
        let (cursor, missed_bytes) = (logs.cursor().to_string(), logs.missed_bytes() - missed);
        Ok(Self { lines, cursor, missed_bytes })
    }
}
