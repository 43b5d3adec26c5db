//! The thread that prints the nodes' output, and among it what upkeep has to say.

use std::{
    collections::{BTreeSet, VecDeque},
    fmt::Display,
    io::{self, Write},
    net::Shutdown,
    thread,
    time::{Duration, SystemTime},
};

use serde_json::json;
use upkeep_client::{Cursor, Event, Events, LogStart, Logs, NodeName, Run};
use upkeep_client_core::LogsExt;
use upkeep_core::{EventData, RunState};
use upkeep_os::{handle::AsHandle, handle::BorrowedHandle, socket::LocalStream};
use upkeep_text::{style::BAD, style::BOLD, style::paint};

use crate::{CliError, output, render, render::logs::LogFormat, render::logs::LogPrinter};

/// The kinds that are shown besides alarms.
const SHOWN_KINDS: [&str; 6] = [
    "service-started",
    "service-recovered",
    "service-stopped",
    "node-settled",
    "alert-failing",
    "alert-skipped",
];

/// The wait after an error, such as a full disk under stdout.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Where things stood before the command was sent.
pub struct StartPoint {
    pub time: SystemTime,
    pub journal: Option<(RunState, u64)>,
}

/// The handle on the thread. It is readable once that has ended, as it does when stdout closes.
pub struct OutputThread(LocalStream);

impl OutputThread {
    pub fn start(run: Run, start: StartPoint, as_json: bool) -> Result<Self, CliError> {
        let failed = |error| CliError::failed(format!("cannot stream the logs: {error}"));
        let (ours, bell) = LocalStream::pair().map_err(failed)?;
        ours.set_nonblocking(true).and_then(|()| bell.set_nonblocking(true)).map_err(failed)?;
        let (state, offset) = start.journal.unwrap_or_default();
        let events = run.events(Some(&Cursor::new(run.id().clone(), offset)))?;
        let logs = run.logs(&[], &LogStart::Since(start.time))?;
        let form = if as_json {
            LogFormat::Json
        } else {
            LogFormat::Text { is_labelled: true, timestamps: false }
        };
        let printer = LogPrinter::new(form, logs.nodes());
        let (news, blocked, missed) = Default::default();
        let copier = Streamer {
            run,
            events,
            state,
            unprinted: news,
            logs,
            printer,
            wakeup: bell,
            as_json,
            blocked,
            missed,
        };
        thread::Builder::new().spawn(|| copier.run()).map_err(failed)?;
        Ok(Self(ours))
    }

    /// Says that there may be new events. A bell that is full has been rung enough.
    pub fn wake(&self) {
        let _ = (&self.0).write(&[0]);
    }

    /// Has the thread print what there is, and end.
    pub fn finish(&self) {
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl AsHandle for OutputThread {
    fn as_handle(&self) -> BorrowedHandle<'_> {
        self.0.as_handle()
    }
}

/// Prints a line of upkeep's own among those of the nodes.
pub fn print_note(text: impl Display) {
    output::note(format_args!("{} {text}", paint(BOLD, "upkeep:")));
}

struct Streamer {
    run: Run,
    events: Events,
    /// The fold of the events that have been read.
    state: RunState,
    /// Those of them that have yet to be shown.
    unprinted: VecDeque<Event>,
    logs: Logs,
    printer: LogPrinter,
    wakeup: LocalStream,
    as_json: bool,
    /// The nodes that were last said to be blocked.
    blocked: BTreeSet<NodeName>,
    missed: u64,
}

impl Streamer {
    fn run(mut self) {
        let mut has_warned = false;
        loop {
            let is_last = io::copy(&mut self.wakeup, &mut io::sink()).is_ok();
            match self.step(is_last) {
                Err(CliError::BrokenPipe) => return,
                // Losing the copy of the logs is no reason to stop what writes them.
                Err(failure) if !is_last => {
                    if !std::mem::replace(&mut has_warned, true) {
                        failure.report();
                    }
                    thread::sleep(RETRY_DELAY);
                }
                _ if is_last => return,
                _ => has_warned = false,
            }
        }
    }

    /// Events are read before the logs, so that a process's last words come before its end.
    fn step(&mut self, is_last: bool) -> Result<(), CliError> {
        self.read_events()?;
        let has_news = !self.unprinted.is_empty();
        self.logs
            .wait_or((is_last || has_news).then_some(Duration::ZERO), &[self.wakeup.as_handle()])?;
        if is_last {
            self.logs.hold_partial_lines(false);
        }
        self.print_logs()?;
        self.print_events(|_| true)?;
        if has_news {
            self.print_newly_blocked();
        }
        Ok(())
    }

    fn read_events(&mut self) -> Result<(), CliError> {
        while let Some(event) = self.events.next() {
            if event.is_err() {
                // The reader may have been so slow that the journal was trimmed past this place.
                self.events = self.run.events(None)?;
            }
            let event = event?;
            if event.seq > self.state.seq {
                self.state.apply(&event);
                let is_shown = event.alarm || SHOWN_KINDS.contains(&event.kind.as_str());
                self.unprinted.extend((is_shown && event.is_own()).then_some(event));
            }
        }
        Ok(())
    }

    /// Prints the lines that there are, and the news that came before the last.
    fn print_logs(&mut self) -> Result<(), CliError> {
        while let Some(line) = self.logs.next() {
            let line = line?;
            self.print_events(|event| event.ts < line.ts)?;
            self.printer.print(&line)?;
        }
        self.printer.flush()?;
        render::logs::warn_of_missed(&self.logs, &mut self.missed);
        Ok(())
    }

    fn print_events(&mut self, is_due: impl Fn(&Event) -> bool) -> io::Result<()> {
        while let Some(event) = self.unprinted.front().filter(|event| is_due(event)) {
            self.printer.flush()?;
            self.print_event(event)?;
            self.unprinted.pop_front();
        }
        Ok(())
    }

    fn print_event(&self, event: &Event) -> io::Result<()> {
        if self.as_json {
            return output::json(&json!({"event": event}));
        }
        match (event.parse_data(), &event.node) {
            (Some(EventData::ServiceStarted { .. }), Some(id)) => {
                let port = self.state.definition(id).and_then(|it| it.port_of(id));
                let port = port.map_or(String::new(), |port| format!(" on port {port}"));
                print_note(format_args!("{id} is ready{port}"));
            }
            _ if event.alarm => print_note(paint(BAD, upkeep_text::alert::headline(event))),
            _ => print_note(upkeep_text::alert::headline(event)),
        }
        Ok(())
    }

    fn print_newly_blocked(&mut self) {
        let blockers = self.state.blockers();
        for (node, culprit) in blockers.iter().filter(|(node, _)| !self.blocked.contains(**node)) {
            print_note(format_args!("{node} is blocked by {culprit}"));
        }
        self.blocked = blockers.into_keys().cloned().collect();
    }
}
