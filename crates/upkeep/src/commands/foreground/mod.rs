//! `up --foreground`: a command that lasts as long as its project does.
//!
//! The daemon supervises as it always does. This thread sees to it that there is one, turns signals
//! into `down`, and judges when all is over. Printing is another thread's job, in `stream`, so that
//! a reader who stops reading holds up neither.

mod stream;

use std::{
    os::fd::AsFd,
    time::{Duration, Instant, SystemTime},
};

use serde_json::json;
use upkeep_client::{Driver, ErrorKind, InstanceId, Run};
use upkeep_client_core::{RunExt, Vigil, commands::submit};
use upkeep_core::{ProjectOutcome, StartMode};
use upkeep_os::interrupt::Interrupt;
use upkeep_os::{
    poll::{self, Interest},
    signal::Signal,
};
use upkeep_store::{alerts, journal};

use self::stream::{Start, Stream};
use super::{options::PlanOptions, start::request};
use crate::{
    cli::Global,
    failure::{Code, Failure, Outcome},
    output, pid1, render,
    scope::{Purpose, Scope},
};

/// How long undelivered alerts are given once the project is down, and how often they are looked at.
const ALERT_PATIENCE: Duration = Duration::from_secs(10);
const ALERT_LOOK: Duration = Duration::from_millis(50);

/// How long a reader is given to take the last lines, once a signal has come.
const READER_PATIENCE: Duration = Duration::from_secs(2);

pub fn run(names: Vec<InstanceId>, options: PlanOptions, global: &Global) -> Outcome {
    if upkeep_os::init::is_pid1() {
        return pid1::run_command();
    }
    upkeep_os::daemon::set_name(c"upkeep");
    let scope = Scope::find_for(Purpose::Up, global)?.updating(options.update());
    let plan = scope.required_plan()?;
    let others = [Signal::TERM].into_iter().chain(Some(Signal::HUP).filter(|it| !it.is_ignored()));
    let signals = Signals { int: Interrupt::on([Signal::INT])?, others: Interrupt::on(others)? };
    let before = scope.run.as_ref().map(|run| journal::load(run.dir())).transpose();
    let start = Start { time: SystemTime::now(), journal: before.map_err(Failure::failed)? };
    let request = request(&scope, StartMode::Up, Some(plan), names)?;
    let pending = submit(&scope.client, scope.run.as_ref(), request)?;
    render::changes::announce(pending.planned());
    let run = scope.client.run(pending.run())?;
    drop(pending);

    let stream = Stream::start(run.clone(), start, global.json)?;
    let vigil = Vigil::new(&run)?;
    let mut host = Host { scope, run, vigil, signals, stream, mood: Mood::Serving };
    let fate = host.attend()?;
    if matches!(fate, ProjectOutcome::Ended(_)) {
        // What is blocked would otherwise stay wanted, and keep the daemon awake for good.
        host.take_down()?;
    }
    host.outwait_alerts()?;
    host.conclude(&fate, global)
}

struct Signals {
    int: Interrupt,
    others: Interrupt,
}

#[derive(PartialEq)]
enum Mood {
    Serving,
    Stopping,
    Killing,
}

struct Host {
    scope: Scope,
    run: Run,
    vigil: Vigil,
    signals: Signals,
    stream: Stream,
    mood: Mood,
}

impl Host {
    fn attend(&mut self) -> Result<ProjectOutcome, Failure> {
        let (mut has_reader, mut has_warned) = (true, false);
        loop {
            match self.vigil.secure_daemon() {
                Err(error) if !has_warned => {
                    output::warning(&format!("nothing is supervised for now: {error}"));
                    has_warned = true;
                }
                secured => has_warned = secured.is_err(),
            }
            if self.vigil.state().project_outcome().is_some()
                && self.vigil.confirm()?
                && let Some(fate) = self.vigil.state().project_outcome()
            {
                return Ok(fate);
            }
            if self.mood == Mood::Killing {
                self.vigil.hurry();
            }
            self.stream.ring();

            let mut also = vec![self.signals.int.as_fd(), self.signals.others.as_fd()];
            also.extend(has_reader.then(|| self.stream.as_fd()));
            let ready = self.vigil.wait(None, &also)?;
            has_reader &= !ready.contains(&2);
            if !ready.is_empty() {
                self.stop(ready.contains(&0))?;
            }
        }
    }

    fn stop(&mut self, is_int: bool) -> Result<(), Failure> {
        self.take_down()?;
        // A wrapper such as npm passes on a Ctrl-C that has come already. That is not a second one.
        self.signals.int.take();
        self.signals.others.take();
        match self.mood {
            Mood::Serving => {
                let hint = if is_int { "; Ctrl-C again kills what is left" } else { "" };
                stream::say(format_args!("stopping {}{hint}", self.run.id()));
                self.mood = Mood::Stopping;
            }
            Mood::Stopping if is_int => {
                stream::say("killing what is left");
                self.mood = Mood::Killing;
            }
            _ => {}
        }
        Ok(())
    }

    /// A daemon that hangs must not be the reason that services are left behind.
    fn take_down(&self) -> Result<(), Failure> {
        // A command would wait for it for longer than a container is given to stop.
        if self.scope.client.daemon().is_ok_and(|daemon| daemon.driver == Driver::Silent) {
            self.scope.client.stop_daemon()?;
        }
        if let Err(error) = self.run.down() {
            if error.kind() != ErrorKind::Silent {
                return Err(error.into());
            }
            self.scope.client.stop_daemon()?;
            self.run.down()?;
        }
        Ok(())
    }

    /// In a container the daemon ends when this command does.
    fn outwait_alerts(&mut self) -> Result<(), Failure> {
        let deadline = Instant::now() + ALERT_PATIENCE;
        while alerts::any_undelivered(self.run.dir(), self.vigil.state()) {
            self.stream.ring();
            let also = [self.signals.int.as_fd(), self.signals.others.as_fd()];
            if Instant::now() >= deadline
                || self.vigil.secure_daemon().is_err()
                || !self.vigil.wait(Some(ALERT_LOOK), &also)?.is_empty()
            {
                break;
            }
        }
        Ok(())
    }

    fn conclude(self, fate: &ProjectOutcome, global: &Global) -> Outcome {
        let Self { run, vigil, signals, stream, mood, .. } = self;
        stream.finish();
        let done = || (true, Interest::read(&stream));
        let signalled = [&signals.int, &signals.others].map(|it| (false, Interest::read(it)));
        if mood == Mood::Serving {
            let _ = poll::wait(signalled.into_iter().chain([done()]), None);
        }
        let deadline = Instant::now() + READER_PATIENCE;
        let is_read = poll::wait([done()], Some(deadline)).is_ok_and(|it| !it.is_empty());

        let names = |ids: &[InstanceId]| render::list(ids);
        let (code, reason, nodes, text) = match fate {
            ProjectOutcome::Stopped => (Code::Success, "stopped", &[][..], "is down".into()),
            ProjectOutcome::Ended(failed) if failed.is_empty() => {
                (Code::Success, "ended", &[][..], "has ended".into())
            }
            ProjectOutcome::Ended(failed) => {
                let text =
                    format!("has nothing left to run: {} failed or never ran", names(failed));
                (Code::Failed, "failed", &failed[..], text)
            }
            ProjectOutcome::Stuck(stuck) => {
                let text = format!("is not down: {} could not be ended", names(stuck));
                (Code::Failed, "stuck", &stuck[..], text)
            }
            ProjectOutcome::CriticalFailure(culprit, exit) => {
                let code = if exit.is_success() { Code::Failed } else { Code::of(*exit) };
                let text = format!("is down, because {culprit} failed and it cannot do without it");
                (code, "critical", std::slice::from_ref(culprit), text)
            }
        };
        if !is_read {
            return Ok(code);
        }
        let status = alerts::status(run.dir(), vigil.state());
        for alert in status.iter().filter(|alert| alert.undelivered > 0) {
            output::warning(&render::alert::remark(alert).unwrap_or_default());
        }
        match code {
            Code::Success => stream::say(format_args!("{} {text}", run.id())),
            _ => output::error(&format!("{} {text}", run.id())),
        }
        if global.json {
            let exit = code.number();
            // A reader that has gone must not change the exit code.
            let _ = output::json(
                &json!({"run": run.id(), "exit": exit, "reason": reason, "nodes": nodes}),
            );
        }
        Ok(code)
    }
}
