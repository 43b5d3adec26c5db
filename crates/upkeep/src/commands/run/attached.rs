//! Follows the task run that `upkeep run` created: prints its output and progress, asks its
//! questions, and cancels it on SIGINT or SIGTERM. A task run leases the services that its tasks
//! need, which keeps them up until it ends. A surface is a task's message or question.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use upkeep_client::{Event, InstanceId, NodeName, NodeStatus, Progress, Run};
use upkeep_client_core::tasks::{
    TaskOutput, TaskRunFollower, TaskRunUpdate, wait_for_leased_services,
};
use upkeep_core::{EventData, RunState};
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;

use super::prompt::Prompter;
use crate::render::logs::{LogFormat, LogPrinter};
use crate::render::progress::{self, FRAME_INTERVAL, MAX_LISTED};
use crate::render::summary;
use crate::{CliError, output};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutputMode {
    /// Output labelled by node, and a line as each node finishes.
    Graph,
    /// Only the output, as if the command had been run directly.
    Command,
    /// No output, so that stdout holds only the result.
    Json,
}

struct RunDisplay {
    mode: OutputMode,
    printer: LogPrinter,
    bar: ProgressBar,
    started: Instant,
    running: BTreeSet<InstanceId>,
    ready_services: BTreeSet<NodeName>,
    prompter: Prompter,
    /// The first error in printing, if any. The run continues despite the error.
    printed: io::Result<()>,
}

/// Calls `start` to create a run, and returns once the run has ended and released the services that
/// it leased. Also returns the first error in writing the output.
pub fn follow(
    start: impl FnOnce() -> Result<Run, CliError>,
    mode: OutputMode,
) -> Result<(Run, io::Result<()>), CliError> {
    // Catch signals before the run exists, so that Ctrl-C can never leave it running.
    let interrupt = Interrupt::catch()?;
    let run = start()?;
    let warn_still_running = |failure: CliError| {
        output::warning(&format!(
            "the run continues in the background\nhelp: `upkeep watch {}` waits for it",
            run.id()
        ));
        failure
    };
    let output = match mode {
        OutputMode::Graph => TaskOutput::Lines,
        OutputMode::Command => TaskOutput::Bytes,
        OutputMode::Json => TaskOutput::None,
    };
    let mut follower =
        TaskRunFollower::open(&run, output).map_err(|error| warn_still_running(error.into()))?;
    let printed =
        follow_until_done(&run, &mut follower, &interrupt, mode).map_err(warn_still_running)?;
    wait_for_leased_services(&run, &[interrupt.as_handle()])?;
    Ok((run, printed))
}

fn follow_until_done(
    run: &Run,
    follower: &mut TaskRunFollower,
    interrupt: &Interrupt,
    mode: OutputMode,
) -> Result<io::Result<()>, CliError> {
    let (mut display, mut is_cancelled) = (RunDisplay::new(mode), false);
    loop {
        let is_caught_up = display.show_updates(run, follower)?;
        if is_caught_up && follower.state().progress() != Some(Progress::Running) {
            display.prompter.hide();
            display.bar.finish_and_clear();
            display.printer.warn_of_missed(follower.missed_bytes);
            return Ok(display.printed);
        }
        if interrupt.take() {
            display.prompter.hide();
            display.bar.set_message("");
            if std::mem::replace(&mut is_cancelled, true) {
                return Err(CliError::failed("interrupted again while cancelling the run"));
            }
            display.bar.suspend(|| output::note(format_args!("cancelling {}", run.id())));
            run.cancel()?;
        }
        if !is_caught_up {
            continue;
        }
        let is_asking = display.prompter.ask(run, follower.state(), || display.bar.set_message(""));
        let is_drawn = !is_asking && display.draw(follower.state());
        let stdin = io::stdin();
        let mut handles = vec![interrupt.as_handle()];
        handles.extend(is_asking.then(|| stdin.as_handle()));
        let timeout = if is_drawn { FRAME_INTERVAL } else { Duration::MAX };
        let is_stdin_readable = follower.sleep(timeout, &handles)?.contains(&1);
        if is_stdin_readable {
            display.prompter.read_answer(run, follower.state());
        }
    }
}

impl RunDisplay {
    fn new(mode: OutputMode) -> Self {
        let bar = if mode == OutputMode::Command { ProgressBar::hidden() } else { progress::bar() };
        let printer = LogPrinter::new(LogFormat::Raw, std::iter::empty());
        let (started, running, prompter) = (Instant::now(), BTreeSet::new(), Prompter::new());
        let ready_services = BTreeSet::new();
        Self { mode, printer, bar, started, running, ready_services, prompter, printed: Ok(()) }
    }

    /// Prints new output and events for at most one frame. Returns whether it caught up.
    fn show_updates(
        &mut self,
        run: &Run,
        follower: &mut TaskRunFollower,
    ) -> Result<bool, CliError> {
        let Some(first) = follower.update()? else { return Ok(true) };
        self.bar.clone().suspend(|| {
            let (began, mut next) = (Instant::now(), Some(first));
            while let Some(update) = next {
                match update {
                    TaskRunUpdate::Line(line) => {
                        self.prompter.hide();
                        self.write(|printer| printer.print(&line));
                    }
                    TaskRunUpdate::Event(event) => self.show_event(run, &event, follower.state()),
                }
                if began.elapsed() > FRAME_INTERVAL {
                    self.write(LogPrinter::flush);
                    return Ok(false);
                }
                next = follower.update()?;
            }
            self.write(LogPrinter::flush);
            Ok(true)
        })
    }

    fn write(&mut self, write: impl FnOnce(&mut LogPrinter) -> io::Result<()>) {
        let result = output::ignore_broken_pipe(write(&mut self.printer));
        if self.printed.is_ok() {
            self.printed = result;
        }
    }

    fn show_event(&mut self, run: &Run, event: &Event, state: &RunState) {
        let Some(data) = event.parse_data() else { return };
        match (&data, &event.node) {
            (EventData::RunCreated(_), _) if self.mode == OutputMode::Graph => {
                let format = LogFormat::Text { is_labelled: true, timestamps: false };
                self.printer = LogPrinter::new(format, state.instances().map(|(id, _)| id));
            }
            (EventData::NodeSpawning { .. }, Some(id)) => drop(self.running.insert(id.clone())),
            (_, Some(id)) if data.exit_details().is_some() => drop(self.running.remove(id)),
            _ => {}
        }
        let is_message =
            matches!(data, EventData::SurfaceQueued(_) | EventData::DecisionPending(_));
        let is_shown = self.mode != OutputMode::Command || is_message || event.alarm;
        let line = summary::progress_line(run.id(), state, event, &data, &mut self.ready_services);
        if let Some(line) = line.filter(|_| is_shown) {
            self.prompter.hide();
            self.write(LogPrinter::flush);
            output::note(line);
        }
    }

    /// Redraws the list of running tasks. Returns whether the list is visible.
    fn draw(&self, state: &RunState) -> bool {
        if !self.bar.is_hidden() {
            let status = |id| state.node_status(id, upkeep_client_core::now());
            let listed: Vec<NodeStatus> =
                self.running.iter().take(MAX_LISTED).filter_map(status).collect();
            let more = self.running.len() - listed.len();
            self.bar.set_message(progress::live_list(&listed, more, self.started.elapsed()));
        }
        !self.bar.is_hidden()
    }
}
