//! Routing each request to the run that it is about.

use std::collections::BTreeSet;

use tokio::sync::oneshot;
use upkeep_model::{Input, Notice, Now, Targets};
use upkeep_protocol::{
    Accepted, Cursor, HostRequest, InstanceId, Reply, Request, Requester, RunId, StartRequest,
};
use upkeep_store::{journal, projects};

use crate::{
    daemon::Daemon,
    driver::{self, Driver},
};

/// Why a request is not carried out, in words for the user.
pub(crate) enum Denial {
    /// Nothing changed.
    Refused(String),
    /// It was tried.
    Failed(String),
}

impl<E: std::error::Error> From<E> for Denial {
    fn from(error: E) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<Denial> for Reply {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::Refused(message) => Self::Refused { message },
            Denial::Failed(message) => Self::Failed { message },
        }
    }
}

impl Denial {
    fn failed(error: impl std::error::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What became of a request that was not denied.
enum Taken<'a> {
    /// Its answer waits until the run's journal is on disk.
    On(&'a mut Driver, Targets),
    /// It waits for a process of an MCP server.
    Host(&'a mut Driver, HostRequest),
    /// It waits for the end of this one.
    Parting(&'a mut Driver, InstanceId, u64),
    /// It was about a run that has no driver, or no longer one.
    Undriven(RunId),
    Done,
}

impl Daemon {
    /// Answers a request, and marks the events that record it with who made it.
    pub fn answer_for(
        &mut self,
        now: Now,
        request: Request,
        by: Option<Requester>,
        answer: oneshot::Sender<Reply>,
    ) {
        self.requester = by;
        self.answer(now, request, answer);
        if self.requester.take().is_some() {
            self.drivers.values_mut().for_each(|driver| driver.model().set_requester(None));
        }
    }

    fn answer(&mut self, now: Now, request: Request, answer: oneshot::Sender<Reply>) {
        if let Request::Unrecorded { run } = &request
            && let Some(unrecorded) = self.drivers.get(run).and_then(Driver::unrecorded)
        {
            return drop(answer.send(Reply::Unrecorded(Box::new(unrecorded))));
        }
        if let Request::Listen(wish) = &request
            && let Some(driver) = self.drivers.get_mut(wish.after.run())
        {
            return driver.listen(now, wish.clone(), answer);
        }
        if !matches!(request, Request::Ping | Request::Unrecorded { .. } | Request::Listen(_)) {
            self.stay_awake(now);
            if let Some(lobby) = &mut self.lobby {
                return lobby.hold(request, self.requester.take(), answer);
            }
        }
        let reply = match self.carry_out(now, request) {
            Ok(Taken::Host(driver, request)) => return driver.host(now, request, answer),
            Ok(Taken::Parting(driver, id, number)) => {
                return driver.await_parting(id, number, answer);
            }
            Ok(Taken::On(driver, targets)) => return driver.acknowledge(now, targets, answer),
            Ok(Taken::Done) => Reply::Done { pid: std::process::id() },
            Ok(Taken::Undriven(run)) => Reply::Accepted(Accepted {
                cursor: Cursor::new(run, 0),
                starting: Vec::new(),
                stopping: Vec::new(),
                unrecorded: None,
                planned: Default::default(),
            }),
            Err(denial) => denial.into(),
        };
        let _ = answer.send(reply);
    }

    fn carry_out(&mut self, now: Now, request: Request) -> Result<Taken<'_>, Denial> {
        match request {
            Request::Ping | Request::Hold | Request::Unrecorded { .. } => Ok(Taken::Done),
            Request::Listen(_) => Err(Denial::Refused("the daemon has no charge of it".into())),
            Request::Start(start) => {
                self.start(now, *start, None).map(|(it, targets)| Taken::On(it, targets))
            }
            Request::Order { run, token, order } => {
                self.order(now, &run, token, order).map(|(it, targets)| Taken::On(it, targets))
            }
            Request::Stop { run, names } => {
                self.with(now, &run, |it| Ok(it.model().stop(now, &names)?))
            }
            Request::StopThisRun { run, names } => {
                self.with(now, &run, |it| Ok(it.model().stop_this_run(now, &names)?))
            }
            Request::Down { run } => self.with(now, &run, |it| Ok(it.model().down(now))),
            Request::Halt { run } => self.with(now, &run, |it| Ok(it.model().halt(now))),
            Request::Hurry { run } => self.with(now, &run, |it| Ok(it.model().hurry(now))),
            Request::Signal { run, name, signal } => {
                self.with(now, &run, |it| it.signal(&name, &signal))
            }
            Request::Host(request) => {
                Ok(Taken::Host(self.driver(now, &self.existing(&request.run)?)?, *request))
            }
            Request::AwaitParting { run, instance, incarnation } => {
                Ok(Taken::Parting(self.driver(now, &self.existing(&run)?)?, instance, incarnation))
            }
            Request::Dismiss { run, instance, incarnation, kill } => {
                let model = self.driver(now, &self.existing(&run)?)?.model();
                model.dismiss(now, &instance, Some(incarnation));
                if kill {
                    model.evict(now, &instance, incarnation);
                }
                Ok(Taken::Done)
            }
            Request::Attend { run, instance, incarnation, is_there } => {
                let input = Input::Noticed { incarnation, notice: Notice::Attended(is_there) };
                self.driver(now, &self.existing(&run)?)?.model().handle(now, &instance, input);
                Ok(Taken::Done)
            }
            Request::RaiseAlarms { unstored } => {
                self.raise_home_alarms(now, unstored.map(|alarm| *alarm));
                Ok(Taken::Done)
            }
            Request::Resume => {
                self.drivers.values_mut().for_each(|driver| driver.model().resume(now));
                Ok(Taken::Done)
            }
            Request::Prune { run, instances, journal_before } => self.with(now, &run, |it| {
                it.prune(now, instances, journal_before).map_err(Denial::failed)?;
                Ok(Targets::default())
            }),
            Request::Discard { run } => self.discard(now, run),
        }
    }

    /// `borrower` is the task run that it is for, if any.
    pub fn start(
        &mut self,
        now: Now,
        start: StartRequest,
        borrower: Option<&RunId>,
    ) -> Result<(&mut Driver, Targets), Denial> {
        start.plan.iter().try_for_each(|plan| self.apply_prune_policy(plan))?;
        let run = match (start.run.as_ref().map(|run| self.existing(run)), &start.plan) {
            (Some(Ok(run)), _) => run,
            // A prune may have taken the run since the client looked.
            (_, Some(plan)) => projects::claim(&self.options.home, &plan.project)?,
            (Some(Err(unknown)), None) => return Err(unknown),
            (None, None) => return Err(Denial::Refused("the request names no project".into())),
        };
        let others = self.drivers.iter().filter(|(other, _)| **other != run);
        let elsewhere: BTreeSet<u16> = others.flat_map(|(_, driver)| driver.ports()).collect();
        let driver = self.driver(now, &run)?;
        let targets = driver.start(now, &start, elsewhere, borrower)?;
        Ok((driver, targets))
    }

    /// A run that cannot go yet is acknowledged like any other, so its last sync is over by then.
    fn discard(&mut self, now: Now, run: RunId) -> Result<Taken<'_>, Denial> {
        let dir = self.options.home.run(&run);
        let can_go = match self.drivers.get(&run) {
            Some(driver) if !driver.can_go() => {
                return self.with(now, &run, |_| Ok(Targets::default()));
            }
            Some(_) => true,
            None => driver::is_abandoned(&dir, &journal::load(&dir)?.0),
        };
        if can_go {
            projects::release(&self.options.home, &run).map_err(Denial::failed)?;
            self.drivers.remove(&run);
        }
        Ok(Taken::Undriven(run))
    }

    fn with(
        &mut self,
        now: Now,
        run: &RunId,
        command: impl FnOnce(&mut Driver) -> Result<Targets, Denial>,
    ) -> Result<Taken<'_>, Denial> {
        let run = self.existing(run)?;
        let driver = self.driver(now, &run)?;
        let targets = command(driver)?;
        Ok(Taken::On(driver, targets))
    }

    pub fn existing(&self, run: &RunId) -> Result<RunId, Denial> {
        if self.drivers.contains_key(run) || self.options.home.run(run).path().is_dir() {
            Ok(run.clone())
        } else {
            Err(Denial::Refused(format!("there is no run named `{run}`")))
        }
    }
}
