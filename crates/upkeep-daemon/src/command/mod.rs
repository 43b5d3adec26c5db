//! Routing each request to the run that it is about.

mod once;
mod prune;
mod start;

use tokio::sync::oneshot;
use upkeep_core::{Cursor, FileId, InstanceId, Requester, RunId, StartRequest};
use upkeep_ipc::daemon::{Accepted, Reply, Request, SpawnChildRequest};
use upkeep_model::{Input, Notification, Now, Targets, plan};
use upkeep_store::{journal, projects};

use crate::{
    daemon::Daemon,
    run::{self, RunDriver},
    server::queue::Command,
};

/// Why a request is not carried out, in words for the user.
pub(crate) enum RequestError {
    /// Nothing changed.
    Refused(String),
    /// It was tried.
    Failed(String),
}

impl<E: std::error::Error> From<E> for RequestError {
    fn from(error: E) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<RequestError> for Reply {
    fn from(denial: RequestError) -> Self {
        match denial {
            RequestError::Refused(message) => Self::Refused { message },
            RequestError::Failed(message) => Self::Failed { message },
        }
    }
}

impl RequestError {
    fn failed(error: impl std::error::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What became of a request that was not denied.
enum Taken {
    /// The run's driver answers it.
    On(RunId, Next),
    /// It was about a run that has no driver, or no longer one.
    Undriven(RunId),
    Done,
}

/// What an answer waits for.
enum Next {
    /// The run's journal, to be on disk.
    Acknowledge(Targets),
    /// A process of an MCP server, which inherits this environment.
    Host(Box<SpawnChildRequest>, Option<FileId>),
    /// The end of this incarnation.
    AwaitEnd(InstanceId, u64),
}

impl Daemon {
    /// Answers a request that changes nothing, and queues any other.
    pub fn receive(
        &mut self,
        now: Now,
        request: Request,
        by: Option<Requester>,
        answer: oneshot::Sender<Reply>,
    ) {
        let done = Reply::Done { pid: std::process::id() };
        let reply = match request {
            Request::Ping => done,
            Request::Hold => {
                self.stay_awake(now);
                done
            }
            Request::Unrecorded { run } => {
                match self.drivers.get(&run).and_then(RunDriver::unrecorded) {
                    Some(unrecorded) => Reply::Unrecorded(Box::new(unrecorded)),
                    None => done,
                }
            }
            Request::WaitForEvents(wish) => match self.drivers.get_mut(wish.after.run()) {
                Some(driver) => return driver.listen(now, wish, answer),
                None => Reply::Refused { message: "the daemon has no charge of it".into() },
            },
            command => return self.queue.push(Command::Request(Box::new(command), by, answer)),
        };
        let _ = answer.send(reply);
    }

    pub async fn answer(&mut self, request: Request, answer: oneshot::Sender<Reply>) {
        let taken = self.carry_out(request).await;
        let now = self.now();
        self.stay_awake(now);
        let reply = match taken {
            Ok(Taken::On(run, next)) => match (self.driver(now, &run), next) {
                (Ok(driver), Next::Acknowledge(targets)) => {
                    return driver.acknowledge(now, targets, answer);
                }
                (Ok(driver), Next::Host(request, environment)) => {
                    return driver.host(now, *request, environment, answer);
                }
                (Ok(driver), Next::AwaitEnd(id, number)) => {
                    return driver.await_parting(id, number, answer);
                }
                (Err(error), _) => RequestError::from(error).into(),
            },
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

    async fn carry_out(&mut self, request: Request) -> Result<Taken, RequestError> {
        let now = self.now();
        match request {
            Request::Ping
            | Request::Hold
            | Request::Unrecorded { .. }
            | Request::WaitForEvents(_) => Ok(Taken::Done),
            Request::Start(start) => {
                let (run, targets) = self.start(&start, None).await?;
                Ok(Taken::On(run, Next::Acknowledge(targets)))
            }
            Request::Once { run, token, command: order } => {
                let targets = self.order(&run, token, order).await?;
                Ok(Taken::On(run, Next::Acknowledge(targets)))
            }
            Request::Stop { run, names } => {
                self.with(now, &run, |it| Ok(it.model().stop(now, &names)?))
            }
            Request::StopThisRun { run, names } => {
                self.with(now, &run, |it| Ok(it.model().stop_this_run(now, &names)?))
            }
            Request::Down { run } => self.with(now, &run, |it| Ok(it.model().down(now))),
            Request::Halt { run } => self.with(now, &run, |it| Ok(it.model().halt(now))),
            Request::ForceStop { run } => self.with(now, &run, |it| Ok(it.model().force_stop(now))),
            Request::Signal { run, name, signal } => {
                self.with(now, &run, |it| it.signal(now, &name, &signal))
            }
            Request::SpawnChild(mut request) => {
                let (run, environment) = (self.existing(&request.run)?, request.environment.take());
                let driver = self.driver(now, &run)?;
                let environment = environment.map(|it| driver.store_environment(it)).transpose()?;
                self.sync_side_files(&run).await?;
                Ok(Taken::On(run, Next::Host(request, environment)))
            }
            Request::AwaitExit { run, instance, incarnation } => {
                Ok(Taken::On(self.existing(&run)?, Next::AwaitEnd(instance, incarnation)))
            }
            Request::StopChild { run, instance, incarnation, kill } => {
                let model = self.driver(now, &self.existing(&run)?)?.model();
                model.stop_mcp_server(now, &instance, Some(incarnation));
                if kill {
                    model.kill_mcp_server(now, &instance, incarnation);
                }
                Ok(Taken::Done)
            }
            Request::Attach { run, instance, incarnation, is_attached: is_there } => {
                let input = Input::Notified {
                    incarnation,
                    notification: Notification::ClientAttached(is_there),
                };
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
            Request::Prune { run, instances, journal_before } => {
                if let Some(offset) = journal_before {
                    let job = self.driver(now, &self.existing(&run)?)?.trim_before(offset)?;
                    self.off_loop(|| job.run()?.compaction).await.map_err(RequestError::failed)?;
                }
                let now = self.now();
                self.with(now, &run, |it| {
                    it.prune(now, instances).map_err(RequestError::failed)?;
                    Ok(Targets::default())
                })
            }
            Request::DeleteRun { run } => self.discard(now, run),
        }
    }

    /// `borrower` is the task run that it is for, if any.
    pub async fn start(
        &mut self,
        start: &StartRequest,
        borrower: Option<&RunId>,
    ) -> Result<(RunId, Targets), RequestError> {
        let run = match (start.run.as_ref().map(|run| self.existing(run)), &start.plan) {
            // A prune may have taken the run since the client looked.
            (known, Some(plan)) => self.store_project(plan, known.and_then(Result::ok)).await?,
            (Some(known), None) => known?,
            (None, None) => {
                return Err(RequestError::Refused("the request names no project".into()));
            }
        };
        let request =
            borrower.map_or(plan::Request::Start(start), |to| plan::Request::Lease(start, to));
        let draft = self.plan(&run, request).await?;
        let now = self.now();
        let targets = self.driver(now, &run)?.start(now, draft);
        Ok((run, targets))
    }

    /// A run that cannot go yet is acknowledged like any other, so its last sync is over by then.
    fn discard(&mut self, now: Now, run: RunId) -> Result<Taken, RequestError> {
        let dir = self.options.home.run(&run);
        let can_go = match self.drivers.get(&run) {
            Some(driver) if !driver.can_go() => {
                return self.with(now, &run, |_| Ok(Targets::default()));
            }
            Some(_) => true,
            None => run::is_abandoned(&dir, &journal::load(&dir)?.0),
        };
        if can_go {
            projects::release(&self.options.home, &run).map_err(RequestError::failed)?;
            self.drivers.remove(&run);
        }
        Ok(Taken::Undriven(run))
    }

    fn with(
        &mut self,
        now: Now,
        run: &RunId,
        command: impl FnOnce(&mut RunDriver) -> Result<Targets, RequestError>,
    ) -> Result<Taken, RequestError> {
        let run = self.existing(run)?;
        let targets = command(self.driver(now, &run)?)?;
        Ok(Taken::On(run, Next::Acknowledge(targets)))
    }

    pub fn existing(&self, run: &RunId) -> Result<RunId, RequestError> {
        if self.drivers.contains_key(run) || self.options.home.run(run).path().is_dir() {
            Ok(run.clone())
        } else {
            Err(RequestError::Refused(format!("there is no run named `{run}`")))
        }
    }
}
