//! The tasks that ask things of a live incarnation: probes, the output watch, the stop request.

use std::{error::Error, rc::Rc, time::Duration};

use tokio::sync::Notify;
use upkeep_core::{InstanceId, Probe, Spec};
use upkeep_keeper::{Job, JobOutcome, protocol::ReadyLine};
use upkeep_model::{Input, Notification, Now, ProbeId, ProbeKind, ProbeResult};

use super::spawn_request::unknown;
use crate::{
    ContextError, LaunchContext,
    keeper::{job, spawner::Spawner},
    launch_context,
    message::{AbortOnDrop, RunMessage},
    probe::{
        self, PreparedProbe,
        output::{OutputWatch, Query},
    },
    run::RunDriver,
};

/// What is being asked of one incarnation. Dropping it gives up on all of that.
#[derive(Default)]
pub(crate) struct Helpers {
    check: Option<(ProbeKind, Rc<PreparedProbe>)>,
    pub probe: Option<AbortOnDrop>,
    output: Option<(Rc<Notify>, AbortOnDrop)>,
    stop_request: Option<AbortOnDrop>,
    pub demand: Option<AbortOnDrop>,
}

impl RunDriver {
    pub(crate) fn probe(
        &mut self,
        now: Now,
        id: &InstanceId,
        probe: ProbeId,
        question: ProbeKind,
        timeout: Duration,
    ) {
        if question == ProbeKind::PortConflict {
            return self.look_for_occupant(now, id, probe, timeout);
        }
        let check = match self.check(id, question) {
            Ok(check) => check,
            Err(error) => {
                let verdict = ProbeResult::NotRun(error.to_string());
                return self.model.handle(now, id, Input::ProbeFinished { probe, result: verdict });
            }
        };
        let (forge, asked) = (self.forge.clone(), Rc::clone(&check));
        let may_daemonize = |spec: &Spec| spec.pidfile.is_none();
        let is_doubted =
            question == ProbeKind::Ready && self.with_spec(id, may_daemonize).unwrap_or(false);
        let process = self.state().current(id).and_then(|current| current.process.as_ref());
        let main = process.filter(|_| is_doubted).map(|process| process.pid);
        let task = self.answer_with(id, async move {
            let mut verdict = asked.run(&forge, timeout).await;
            if let Some(main) = main {
                verdict = probe::launcher::confirm(verdict, main).await;
            }
            Some(Input::ProbeFinished { probe, result: verdict })
        });
        let helpers = self.helpers.entry(id.clone()).or_default();
        (helpers.check, helpers.probe) = (Some((question, check)), Some(task));
    }

    pub(crate) fn check(
        &mut self,
        id: &InstanceId,
        question: ProbeKind,
    ) -> Result<Rc<PreparedProbe>, ContextError> {
        let last = self.helpers.get(id).and_then(|helpers| helpers.check.as_ref());
        if let Some((_, check)) = last.filter(|(asked, _)| *asked == question) {
            return Ok(Rc::clone(check));
        }
        let site = self.site(id)?;
        let probe = match question {
            ProbeKind::Ready | ProbeKind::PortConflict => site.spec.ready.as_ref(),
            // An implied check repeats the ready probe.
            ProbeKind::Health => site.spec.health.as_ref().or(site.spec.ready.as_ref()),
            ProbeKind::Control => Some(&Probe::Control),
        };
        PreparedProbe::new(probe.ok_or_else(|| unknown(id))?, &site).map(Rc::new)
    }

    pub(crate) fn watch_output(
        &mut self,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<(), ContextError> {
        let site = self.site(id)?;
        let process = self.state().current(id).and_then(|current| current.process.as_ref());
        let (Some(pattern), Some(process), Some(connection)) =
            (ready_pattern(&site)?, process, self.connection(id))
        else {
            return Ok(());
        };
        let in_keeper = connection.ready_line();
        if in_keeper == Some(ReadyLine::searching(&pattern)) {
            return Ok(());
        }
        let is_found = in_keeper.is_some_and(|line| line.is_found);
        let (log, from) = (self.dir.log(id), process.log_start.into());
        let watch = OutputWatch {
            query: Query { pattern, log, from, assumes_ready_if_missed: in_keeper.is_none() },
            keeper: connection.requests.clone(),
            output_grew: Rc::default(),
        };
        let bell = Rc::clone(&watch.output_grew);
        let task = self.answer_with(id, async move {
            if !is_found {
                watch.matched().await.inspect_err(|error| tracing::error!("{error}")).ok()?;
            }
            Some(Input::Notified { incarnation, notification: Notification::OutputMatched })
        });
        self.helpers.entry(id.clone()).or_default().output = Some((bell, task));
        Ok(())
    }

    pub(crate) fn ring_output_bell(&self, id: &InstanceId) {
        if let Some((bell, _)) = self.helpers.get(id).and_then(|helpers| helpers.output.as_ref()) {
            bell.notify_one();
        }
    }

    pub(crate) fn request_stop(&mut self, now: Now, id: &InstanceId, incarnation: u64) {
        let done = move |delivered| Input::StopRequestFinished { incarnation, delivered };
        let can_be_asked =
            self.with_spec(id, |spec| spec.stop_run.is_some() || spec.control.is_some());
        let Some(site) = can_be_asked.unwrap_or(false).then(|| self.site(id).ok()).flatten() else {
            return self.model.handle(now, id, done(false));
        };
        let process = self.state().current(id).and_then(|current| current.process.as_ref());
        let (pid, forge, name) =
            (process.map(|process| process.pid), self.forge.clone(), id.clone());
        let task = self.answer_with(id, async move {
            let asked = ask_to_stop(site, pid, &forge).await;
            let asked = asked.inspect_err(|why| tracing::warn!("cannot ask {name} to stop: {why}"));
            Some(done(asked.is_ok()))
        });
        self.helpers.entry(id.clone()).or_default().stop_request = Some(task);
    }

    /// Runs `work`, and gives its result to the model.
    pub(crate) fn answer_with(
        &self,
        id: &InstanceId,
        work: impl Future<Output = Option<Input>> + 'static,
    ) -> AbortOnDrop {
        let (id, postbox) = (id.clone(), self.postbox.clone());
        AbortOnDrop::spawn(async move {
            if let Some(input) = work.await {
                postbox.send(RunMessage::Input(id, input)).await;
            }
        })
    }
}

/// The regular expression of `ready.output`, with its variables filled in.
pub(crate) fn ready_pattern(site: &LaunchContext) -> Result<Option<String>, ContextError> {
    let Some(Probe::Output(pattern)) = &site.spec.ready else { return Ok(None) };
    Ok(Some(site.env.expand(pattern)?.to_string_lossy().into_owned()))
}

/// Asks by `stop.run` if there is one, and otherwise on the control socket.
async fn ask_to_stop(
    mut site: LaunchContext,
    pid: Option<u32>,
    forge: &Spawner,
) -> Result<(), Box<dyn Error>> {
    let Some(command) = &site.spec.stop_run else {
        return Ok(probe::request_stop(&probe::control_path(&site)?).await?);
    };
    if let Some(pid) = pid {
        site.env.set("UPKEEP_PID", pid.to_string());
    }
    let job = Job { launch: site.launch(command)?, stdin: Vec::new(), keep_leftovers: false };
    match job::run(forge, &job).await? {
        JobOutcome::Finished { exit, .. } if exit.code == Some(0) => Ok(()),
        JobOutcome::Finished { exit, .. } => {
            Err(format!("`stop.run` {}", launch_context::exit(exit)).into())
        }
        JobOutcome::Unlaunchable { error } => Err(site.explain(&error, command).into()),
    }
}
