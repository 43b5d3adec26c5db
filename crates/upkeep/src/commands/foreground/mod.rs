//! `upkeep up --foreground`: starts the project, and stays until it has stopped.
//!
//! The daemon supervises as usual. The main thread keeps a daemon running, turns signals into
//! `down`, and decides when to exit. Output is printed by another thread, in `stream`, so that a
//! blocked stdout cannot delay a shutdown.

mod stream;

use std::collections::BTreeSet;
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use upkeep_client::{Driver, ErrorKind, InstanceId, Run};
use upkeep_client_core::commands::submit;
use upkeep_client_core::{RunExt, RunGuard};
use upkeep_core::{ProjectOutcome, StartMode};
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;
use upkeep_os::poll::{self, Interest};
use upkeep_os::signal::Signal;
use upkeep_store::{alerts, journal};
use upkeep_text::event::replicas;

use self::stream::{OutputThread, StartPoint};
use super::options::PlanArgs;
use super::start::start_request;
use crate::scope::{Pm2EnvArg, ProjectScope, Purpose, Selection};
use crate::{CliError, CommandResult, ExitStatus, GlobalArgs, output, pid1, render};

/// How long to wait for undelivered alerts once the project is down.
const ALERT_TIMEOUT: Duration = Duration::from_secs(10);
const ALERT_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// How long to wait for the last output to be written, after a signal.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub fn run(
    selection: Selection<'_>,
    options: PlanArgs,
    pm2: Pm2EnvArg,
    global: &GlobalArgs,
) -> CommandResult {
    if upkeep_os::init::is_pid1() {
        // PID 1 runs this command again as its child, and only forwards signals and reaps orphans.
        return pid1::run_command();
    }
    upkeep_os::daemon::set_name(c"upkeep");
    let mut scope = options.scope(Purpose::Up, global)?;
    scope.pm2_env = pm2.pm2_env;
    let mut plan = scope.required_plan()?;
    let names = scope.select_for_up(selection, &mut plan)?;
    let term_signals =
        [Signal::TERM].into_iter().chain(Some(Signal::HUP).filter(|hup| !hup.is_ignored()));
    let signals = [Interrupt::on([Signal::INT])?, Interrupt::on(term_signals)?];
    let loaded = scope.run.as_ref().map(|run| journal::load(run.dir())).transpose();
    let start = StartPoint { time: SystemTime::now(), journal: loaded.map_err(CliError::failed)? };
    let is_dry_run = false;
    let request = start_request(&scope, StartMode::Up, Some(plan), names, is_dry_run)?;
    let pending = submit(&scope.client, scope.run.as_ref(), request)?;
    render::changes::announce(pending.planned());
    let run = scope.client.run(pending.run())?;
    drop(pending);

    let stream = OutputThread::start(run.clone(), start, global.json)?;
    let guard = RunGuard::new(&run)?;
    let mut foreground =
        Foreground { scope, run, guard, signals, stream, state: ForegroundState::Running };
    let outcome = foreground.wait_for_outcome()?;
    if matches!(outcome, ProjectOutcome::Ended(_)) {
        // Nodes that wait for a failed dependency would otherwise keep the daemon from exiting.
        foreground.take_down()?;
    }
    foreground.wait_for_alerts()?;
    foreground.finish(&outcome, global)
}

#[derive(PartialEq)]
enum ForegroundState {
    Running,
    Stopping,
    Killing,
}

struct Foreground {
    scope: ProjectScope,
    run: Run,
    /// Follows the run's state, and starts a daemon whenever there is none.
    guard: RunGuard,
    /// SIGINT, then SIGTERM and SIGHUP. Only a SIGINT during the stop kills the processes.
    signals: [Interrupt; 2],
    stream: OutputThread,
    state: ForegroundState,
}

impl Foreground {
    fn wait_for_outcome(&mut self) -> Result<ProjectOutcome, CliError> {
        let (mut is_printing, mut has_warned) = (true, false);
        loop {
            match self.guard.ensure_daemon() {
                Err(error) if !has_warned => {
                    output::warning(&format!("services are not being supervised: {error}"));
                    has_warned = true;
                }
                result => has_warned = result.is_err(),
            }
            // Check the outcome again after a sync: the daemon may be about to restart a node.
            if self.guard.state().project_outcome().is_some()
                && self.guard.sync()?
                && let Some(outcome) = self.guard.state().project_outcome()
            {
                return Ok(outcome);
            }
            if self.state == ForegroundState::Killing {
                self.guard.force_stop();
            }
            self.stream.wake();

            let mut extra_handles = Vec::from_iter(self.signals.iter().map(AsHandle::as_handle));
            extra_handles.extend(is_printing.then(|| self.stream.as_handle()));
            // Indexes into `extra_handles`: 0 and 1 are the signals, and 2 is the output thread.
            let ready = self.guard.wait(None, &extra_handles)?;
            let (is_sigint, has_output_ended) = (ready.contains(&0), ready.contains(&2));
            is_printing &= !has_output_ended;
            // A closed stdout stops the project, as a signal does.
            if !ready.is_empty() {
                self.handle_stop_request(is_sigint)?;
            }
        }
    }

    fn handle_stop_request(&mut self, is_sigint: bool) -> Result<(), CliError> {
        self.take_down()?;
        // Discard signals that arrived meanwhile. A wrapper such as npm forwards the same Ctrl-C,
        // which must not count as a second one.
        self.signals.iter().for_each(|signal| _ = signal.take());
        match self.state {
            ForegroundState::Running => {
                let hint = if is_sigint { "; press Ctrl-C again to kill it" } else { "" };
                stream::print_note(format_args!("stopping {}{hint}", self.run.id()));
                self.state = ForegroundState::Stopping;
            }
            ForegroundState::Stopping if is_sigint => {
                stream::print_note("killing the remaining processes");
                self.state = ForegroundState::Killing;
            }
            _ => {}
        }
        Ok(())
    }

    /// Runs `down`. A `Silent` (unresponsive) daemon is replaced, so no service is left behind.
    fn take_down(&self) -> Result<(), CliError> {
        // Checked before `down`, whose own timeout is longer than a container's grace period.
        if self.scope.client.daemon().is_ok_and(|daemon| daemon.driver == Driver::Silent) {
            self.scope.client.stop_daemon()?;
        }
        match self.run.down() {
            Err(error) if error.kind() == ErrorKind::Silent => {
                self.scope.client.stop_daemon()?;
                self.run.down()?
            }
            result => result?,
        };
        Ok(())
    }

    /// Waits for pending alerts, because in a container the daemon dies when this command exits.
    fn wait_for_alerts(&mut self) -> Result<(), CliError> {
        let deadline = Instant::now() + ALERT_TIMEOUT;
        while alerts::any_undelivered(self.run.dir(), self.guard.state()) {
            self.stream.wake();
            let signals = self.signals.each_ref().map(AsHandle::as_handle);
            let can_wait = Instant::now() < deadline && self.guard.ensure_daemon().is_ok();
            if !can_wait || !self.guard.wait(Some(ALERT_POLL_INTERVAL), &signals)?.is_empty() {
                break;
            }
        }
        Ok(())
    }

    fn finish(self, outcome: &ProjectOutcome, global: &GlobalArgs) -> CommandResult {
        let Self { run, guard, signals, stream, state, .. } = self;
        stream.finish();
        let output_done = || ((), Interest::read(&stream));
        let signalled = signals.each_ref().map(|signal| ((), Interest::read(signal)));
        // If the project ended by itself, wait for a slow reader of stdout, unless a signal comes.
        if state == ForegroundState::Running {
            let _ = poll::wait(signalled.into_iter().chain([output_done()]), None);
        }
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        let is_flushed =
            poll::wait([output_done()], Some(deadline)).is_ok_and(|ready| !ready.is_empty());

        let (code, reason, nodes, text) = match outcome {
            ProjectOutcome::Stopped => (ExitStatus::SUCCESS, "stopped", &[][..], "is down".into()),
            ProjectOutcome::Ended(failed) if failed.is_empty() => {
                (ExitStatus::SUCCESS, "ended", &[][..], "has ended".into())
            }
            ProjectOutcome::Ended(failed) => {
                let text = format!(
                    "has nothing left to run: {} failed or never started",
                    replicas(failed)
                );
                (ExitStatus::FAILED, "failed", &failed[..], text)
            }
            ProjectOutcome::Stuck(stuck) => {
                let text = format!("is not down: {} could not be stopped", replicas(stuck));
                (ExitStatus::FAILED, "stuck", &stuck[..], text)
            }
            ProjectOutcome::CriticalFailure(failed_node, exit) => {
                let code = if exit.is_success() {
                    ExitStatus::FAILED
                } else {
                    ExitStatus::from_exit(*exit)
                };
                let text =
                    format!("is down, because {} failed and is critical", failed_node.primary());
                (code, "critical", std::slice::from_ref(failed_node), text)
            }
        };
        // The output is still blocked, so a further message could block too.
        if !is_flushed {
            return Ok(code);
        }
        let status = alerts::status(run.dir(), guard.state());
        for alert in status.iter().filter(|alert| alert.undelivered > 0) {
            output::warning(&upkeep_text::alert::problem(alert).unwrap_or_default());
        }
        match code {
            ExitStatus::SUCCESS => stream::print_note(format_args!("{} {text}", run.id())),
            _ => output::error(&format!("{} {text}", run.id())),
        }
        let nodes = BTreeSet::from_iter(nodes.iter().map(InstanceId::primary));
        let report =
            json!({"run": run.id(), "exit": code.code(), "reason": reason, "nodes": nodes});
        // A closed pipe must not change the exit code.
        let _ = global.print_json(&report);
        Ok(code)
    }
}
