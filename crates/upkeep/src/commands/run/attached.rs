//! Staying with a run until it is over: its output, its progress, its questions, and INT.

use std::{
    collections::BTreeSet,
    io,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use indicatif::ProgressBar;
use upkeep_client::{Event, InstanceId, NodeStatus, Progress, Run};
use upkeep_client_core::tasks::{Attachment, Output, Update, await_return};
use upkeep_core::{EventData, RunState};
use upkeep_os::interrupt::Interrupt;

use super::prompt::Prompter;
use crate::{
    failure::Failure,
    output,
    render::{
        logs::{Form, Printer},
        progress::{self, FRAME, MAX_LISTED},
        summary,
    },
};

/// How a run is shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Labelled lines of output, and a line for each node as it is settled.
    Graph,
    /// The output alone, as if the command had been run directly.
    Command,
    /// No output, so that stdout holds only the result.
    Json,
}

struct Screen {
    style: Style,
    printer: Printer,
    bar: ProgressBar,
    started: Instant,
    working: BTreeSet<InstanceId>,
    prompter: Prompter,
    /// How writing the output has gone. The run does not stop for that.
    written: io::Result<()>,
}

/// Makes a run with `start`, and returns once it is over and has let go of its services.
/// Also gives the first error in writing its output.
pub fn follow(
    start: impl FnOnce() -> Result<Run, Failure>,
    style: Style,
) -> Result<(Run, io::Result<()>), Failure> {
    // Caught first, so that there is no moment at which INT would leave a run behind.
    let interrupt = Interrupt::catch()?;
    let run = start()?;
    let lost = |failure: Failure| {
        output::warning(&format!(
            "the run goes on\nhelp: `upkeep watch {}` waits for it",
            run.id()
        ));
        failure
    };
    let output = match style {
        Style::Graph => Output::Lines,
        Style::Command => Output::Bytes,
        Style::Json => Output::None,
    };
    let mut attachment = Attachment::open(run, output).map_err(|error| lost(error.into()))?;
    let written = stay(&run, &mut attachment, &interrupt, style).map_err(lost)?;
    if attachment.missed_bytes() > 0 {
        let missed = attachment.missed_bytes();
        output::warning(&format!("{missed} bytes were rotated away before they could be shown"));
    }
    await_return(run, &[interrupt.as_fd()])?;
    Ok((run, written))
}

fn stay(
    run: &Run,
    attachment: &mut Attachment,
    interrupt: &Interrupt,
    style: Style,
) -> Result<io::Result<()>, Failure> {
    let (mut screen, mut is_cancelled) = (Screen::new(style), false);
    loop {
        let is_caught_up = screen.show_updates(run, attachment)?;
        if is_caught_up && attachment.state().progress() != Some(Progress::Running) {
            screen.prompter.step_aside();
            return Ok(std::mem::replace(&mut screen.written, Ok(())));
        }
        if interrupt.take() {
            screen.prompter.step_aside();
            screen.bar.set_message("");
            if std::mem::replace(&mut is_cancelled, true) {
                return Err(Failure::failed(
                    "interrupted again, while the run was being cancelled",
                ));
            }
            screen.bar.suspend(|| output::note(format_args!("cancelling {}", run.id())));
            run.cancel()?;
        }
        if !is_caught_up {
            continue;
        }
        let is_asking = screen.prompter.ask(run, attachment.state(), || screen.bar.set_message(""));
        let is_drawn = !is_asking && screen.draw(attachment.state());
        let stdin = io::stdin();
        let handles: Vec<_> =
            [interrupt.as_fd()].into_iter().chain(is_asking.then(|| stdin.as_fd())).collect();
        if attachment.sleep(if is_drawn { FRAME } else { Duration::MAX }, &handles)?.contains(&1) {
            screen.prompter.take_answer(run, attachment.state());
        }
    }
}

impl Screen {
    fn new(style: Style) -> Self {
        let bar = if style == Style::Command { ProgressBar::hidden() } else { progress::bar() };
        let printer = Printer::new(Form::Raw, std::iter::empty());
        let (started, working, prompter) = (Instant::now(), BTreeSet::new(), Prompter::new());
        Self { style, printer, bar, started, working, prompter, written: Ok(()) }
    }

    /// Shows what is new, for one frame at most. Says whether that was all.
    fn show_updates(&mut self, run: &Run, attachment: &mut Attachment) -> Result<bool, Failure> {
        let Some(first) = attachment.update()? else { return Ok(true) };
        self.bar.clone().suspend(|| {
            let (began, mut next) = (Instant::now(), Some(first));
            while let Some(update) = next {
                match update {
                    Update::Line(line) => {
                        self.prompter.step_aside();
                        self.write(|printer| printer.print(&line));
                    }
                    Update::Event(event) => self.show_event(run, &event, attachment.state()),
                }
                if began.elapsed() > FRAME {
                    self.write(Printer::flush);
                    return Ok(false);
                }
                next = attachment.update()?;
            }
            self.write(Printer::flush);
            Ok(true)
        })
    }

    fn write(&mut self, write: impl FnOnce(&mut Printer) -> io::Result<()>) {
        let written = output::unless_closed(write(&mut self.printer));
        if self.written.is_ok() {
            self.written = written;
        }
    }

    fn show_event(&mut self, run: &Run, event: &Event, state: &RunState) {
        let Some(fact) = event.parse_data() else { return };
        match (&fact, &event.node) {
            (EventData::RunCreated(_), _) if self.style == Style::Graph => {
                let form = Form::Text { is_labelled: true, timestamps: false };
                self.printer = Printer::new(form, state.instances().map(|(id, _)| id));
            }
            (EventData::NodeSpawning { .. }, Some(id)) => drop(self.working.insert(id.clone())),
            (_, Some(id)) if fact.exit_details().is_some() => drop(self.working.remove(id)),
            _ => {}
        }
        let is_message =
            matches!(fact, EventData::SurfaceQueued(_) | EventData::DecisionPending(_));
        let is_news = self.style != Style::Command || is_message || event.alarm;
        if let Some(line) = summary::progress_line(run.id(), event, &fact).filter(|_| is_news) {
            self.prompter.step_aside();
            self.write(Printer::flush);
            output::note(line);
        }
    }

    /// Says whether there is a live list to keep moving.
    fn draw(&self, state: &RunState) -> bool {
        if !self.bar.is_hidden() {
            let status = |id| NodeStatus::of(state, id, std::time::SystemTime::now().into());
            let listed: Vec<NodeStatus> =
                self.working.iter().take(MAX_LISTED).filter_map(status).collect();
            let more = self.working.len() - listed.len().min(self.working.len());
            self.bar.set_message(progress::live_list(&listed, more, self.started.elapsed()));
        }
        !self.bar.is_hidden()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
