//! Follows the task run that `upkeep run` created: prints its output and progress, asks its
//! questions, and cancels it on SIGINT or SIGTERM. While the target (the one task that was named) runs,
//! the user's terminal may be relayed to it. A task run leases the services that its tasks need, which
//! keeps them up until it ends. A surface is a task's message or question.

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use upkeep_client::{Event, InstanceId, LogLine, NodeName, NodeStatus, Progress, Run};
use upkeep_client_core::tasks::{
    TaskOutput, TaskRunFollower, TaskRunUpdate, wait_for_leased_services,
};
use upkeep_core::{CacheUse, EventData, RunState};
use upkeep_files::RecordDir;
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;
use upkeep_store::Home;

use super::prompt::Prompter;
use super::terminal::TerminalRelay;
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

/// What following a run to its end has shown.
pub struct Followed {
    /// The first error in writing the output, if any.
    pub printed: io::Result<()>,
    /// Whether Ctrl-C has ended the target. This process gets no signal from that key.
    pub is_interrupted: bool,
}

struct RunDisplay {
    home: Home,
    mode: OutputMode,
    printer: LogPrinter,
    bar: ProgressBar,
    /// Asking a suspended `bar` whether it is hidden would deadlock.
    has_bar: bool,
    started: Instant,
    running: BTreeSet<InstanceId>,
    ready_services: BTreeSet<NodeName>,
    prompter: Prompter,
    /// Set while a task whose terminal is relayed has a process.
    relay: Option<TerminalRelay>,
    /// Whether Ctrl-C has ended that process.
    is_interrupted: bool,
    /// Whether the task's `retries` would then start another.
    is_retry_unwanted: bool,
    /// The first error in printing, if any. The run continues despite the error.
    printed: io::Result<()>,
}

/// Calls `start` to create a run, and returns once the run has ended and released the services that
/// it leased.
pub fn follow(
    home: &Home,
    start: impl FnOnce() -> Result<Run, CliError>,
    mode: OutputMode,
) -> Result<(Run, Followed), CliError> {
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
    let display = RunDisplay::new(home, mode);
    let followed =
        follow_until_done(&run, &mut follower, &interrupt, display).map_err(warn_still_running)?;
    wait_for_leased_services(&run, &[interrupt.as_handle()])?;
    Ok((run, followed))
}

fn follow_until_done(
    run: &Run,
    follower: &mut TaskRunFollower,
    interrupt: &Interrupt,
    mut display: RunDisplay,
) -> Result<Followed, CliError> {
    let mut is_cancelled = false;
    loop {
        let is_caught_up = display.show_updates(run, follower)?;
        if is_caught_up && follower.state().progress() != Some(Progress::Running) {
            display.prompter.hide();
            display.bar.finish_and_clear();
            display.printer.warn_of_missed(follower.missed_bytes);
            return Ok(Followed {
                printed: display.printed,
                is_interrupted: display.is_interrupted,
            });
        }
        if interrupt.take() || std::mem::take(&mut display.is_retry_unwanted) {
            display.make_room();
            display.bar.set_message("");
            if std::mem::replace(&mut is_cancelled, true) {
                return Err(CliError::failed("interrupted again while cancelling the run"));
            }
            display.bar.suspend(|| output::note(format_args!("cancelling {}", run.id())));
            run.cancel()?;
        }
        if is_caught_up {
            display.wait(run, follower, interrupt)?;
        } else {
            // Ctrl-C must reach a task that prints without a pause.
            display.pass_keys();
        }
    }
}

impl RunDisplay {
    fn new(home: &Home, mode: OutputMode) -> Self {
        let bar = if mode == OutputMode::Command { ProgressBar::hidden() } else { progress::bar() };
        let printer = LogPrinter::new(LogFormat::Raw, std::iter::empty());
        Self {
            home: home.clone(),
            mode,
            printer,
            has_bar: !bar.is_hidden(),
            bar,
            started: Instant::now(),
            running: BTreeSet::new(),
            ready_services: BTreeSet::new(),
            prompter: Prompter::new(),
            relay: None,
            is_interrupted: false,
            is_retry_unwanted: false,
            printed: Ok(()),
        }
    }

    /// Sleeps until there may be more to show. What the user types meanwhile answers an open
    /// question, or else goes to the task whose terminal is relayed.
    fn wait(
        &mut self,
        run: &Run,
        follower: &mut TaskRunFollower,
        interrupt: &Interrupt,
    ) -> Result<(), CliError> {
        let is_asking = self.prompter.ask(run, follower.state(), || {
            self.bar.set_message("");
            // The bar skips a redraw that comes soon after the last, and would stay on the screen.
            self.bar.force_draw();
            self.relay.iter_mut().for_each(TerminalRelay::pause);
        });
        if is_asking {
            let stdin = io::stdin();
            let handles = [stdin.as_handle(), interrupt.as_handle()];
            if follower.sleep(Duration::MAX, &handles)?.contains(&0) {
                self.prompter.read_answer(run, follower.state());
            }
            return Ok(());
        }
        self.pass_keys();
        let next_frame = self.draw(follower.state()).then_some(FRAME_INTERVAL);
        let timeout = next_frame.or(self.relay.as_ref().and_then(TerminalRelay::retry_in));
        let mut handles = vec![interrupt.as_handle()];
        handles.extend(self.relay.iter().flat_map(TerminalRelay::handles));
        follower.sleep(timeout.unwrap_or(Duration::MAX), &handles)?;
        Ok(())
    }

    fn pass_keys(&mut self) {
        if let Some(relay) = &mut self.relay {
            relay.read_keys();
            relay.resume();
        }
    }

    /// Prints new output and events for at most one frame. Returns whether it caught up.
    fn show_updates(
        &mut self,
        run: &Run,
        follower: &mut TaskRunFollower,
    ) -> Result<bool, CliError> {
        let Some(first) = follower.update()? else { return Ok(true) };
        let is_caught_up = self.bar.clone().suspend(|| -> Result<bool, CliError> {
            let (began, mut next) = (Instant::now(), Some(first));
            while let Some(update) = next {
                match update {
                    TaskRunUpdate::Line(line) => self.show_line(&line),
                    TaskRunUpdate::Event(event) => self.show_event(run, &event, follower),
                }
                if began.elapsed() > FRAME_INTERVAL || self.is_bar_in_the_way() {
                    self.flush();
                    return Ok(false);
                }
                next = follower.update()?;
            }
            self.flush();
            Ok(true)
        })?;
        if self.is_bar_in_the_way() {
            std::mem::replace(&mut self.bar, ProgressBar::hidden()).finish_and_clear();
            self.has_bar = false;
        }
        Ok(is_caught_up)
    }

    /// Whether the list of running tasks would be drawn over a task that has the terminal.
    fn is_bar_in_the_way(&self) -> bool {
        self.relay.is_some() && self.has_bar
    }

    fn show_line(&mut self, line: &LogLine) {
        let written = match self.relay.as_mut().filter(|relay| relay.task == line.node) {
            Some(relay) => {
                self.prompter.hide();
                self.printer.flush().and_then(|()| relay.print(line))
            }
            None => {
                self.make_room();
                self.printer.print(line)
            }
        };
        self.keep_first_error(written);
    }

    /// Prepares the terminal for a line that does not come from a relayed terminal.
    fn make_room(&mut self) {
        self.prompter.hide();
        self.relay.iter_mut().for_each(TerminalRelay::pause);
    }

    fn flush(&mut self) {
        let relayed = self.relay.iter_mut().try_for_each(TerminalRelay::flush);
        let labelled = self.printer.flush();
        self.keep_first_error(relayed.and(labelled));
    }

    fn keep_first_error(&mut self, written: io::Result<()>) {
        if self.printed.is_ok() {
            self.printed = output::ignore_broken_pipe(written);
        }
    }

    fn show_event(&mut self, run: &Run, event: &Event, follower: &TaskRunFollower) {
        let (Some(data), state) = (event.parse_data(), follower.state()) else { return };
        match (&data, &event.node) {
            (EventData::RunCreated(_), _) if self.mode == OutputMode::Graph => {
                let format = LogFormat::Text { is_labelled: true, timestamps: false };
                self.printer = LogPrinter::new(format, state.instances().map(|(id, _)| id));
            }
            (EventData::NodeSpawning { .. }, Some(id)) => drop(self.running.insert(id.clone())),
            (EventData::NodeStarted(_), Some(id)) if follower.has_relayed_terminal(id) => {
                self.prompter.hide();
                self.flush();
                let cache = self.cache_of(state, id);
                self.relay.insert(TerminalRelay::new(run, id.clone(), cache)).resume();
            }
            (_, Some(id)) if data.exit_details().is_some() => drop(self.running.remove(id)),
            _ => {}
        }
        let has_relay_ended = self.end_relay(event, &data);
        let is_message =
            matches!(data, EventData::SurfaceQueued(_) | EventData::DecisionPending(_));
        let is_shown = self.mode != OutputMode::Command || is_message || event.alarm;
        let line = summary::progress_line(run.id(), state, event, &data, &mut self.ready_services);
        if let Some(line) = line.filter(|_| is_shown) {
            self.make_room();
            self.flush();
            output::note(line);
        }
        self.relay.take_if(|_| has_relay_ended);
    }

    /// Where the result of a task will be stored, if it is to be cached.
    fn cache_of(&self, state: &RunState, task: &InstanceId) -> Option<RecordDir> {
        let (project, policy) = (state.project.as_ref()?, &state.definition(task)?.policy);
        let is_cached = policy.cache != CacheUse::Never && !state.is_isolated();
        is_cached.then(|| RecordDir::of(&self.home, &project.key, task.node()))
    }

    /// Cleans up and returns true, if the event is the exit of the process that has the terminal.
    fn end_relay(&mut self, event: &Event, data: &EventData) -> bool {
        let relay = self.relay.as_mut().filter(|relay| event.node.as_ref() == Some(&relay.task));
        let Some((relay, (_, end))) = relay.zip(data.exit_details()) else { return false };
        self.is_interrupted = relay.was_interrupted();
        self.is_retry_unwanted = self.is_interrupted && end.restart.is_some();
        let written = relay.clean_up_after(end.exit);
        self.keep_first_error(written);
        true
    }

    /// Redraws the list of running tasks. Returns whether the list is visible.
    fn draw(&self, state: &RunState) -> bool {
        if self.has_bar {
            let status = |id| state.node_status(id, upkeep_client_core::now());
            let listed: Vec<NodeStatus> =
                self.running.iter().take(MAX_LISTED).filter_map(status).collect();
            let more = self.running.len() - listed.len();
            self.bar.set_message(progress::live_list(&listed, more, self.started.elapsed()));
        }
        self.has_bar
    }
}
