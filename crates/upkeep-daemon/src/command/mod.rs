//! Executes commands: the requests that change a run. A run's *driver* does its I/O, and its
//! *model* decides. An incarnation is one launch of a process. A *child* is an MCP server process.
//!
//! Commands run one at a time. While a command waits for the disk, the event loop keeps running, so
//! a run's state may change across any `await` here. The reply is sent once the command's events
//! are synced, which does not delay the next command.

mod once;
mod proxy;
mod prune;
mod self_upgrade;
mod signal;
mod start;
mod storage;

use upkeep_core::{Cursor, FileId, InstanceId, RunId};
use upkeep_ipc::daemon::{Accepted, Reply, Request, SpawnChildRequest};
use upkeep_model::{Input, Notification, Now, Targets};

use crate::error::RequestError;
use crate::event_loop::EventLoop;
use crate::message::{self, Command, ReplySender};
use crate::run::Runs;

enum Response {
    Immediate(Reply),
    Deferred(RunId, Wait),
}

enum Wait {
    JournalSync(Targets),
    /// A new process of an MCP server, which inherits the stored environment with this ID.
    Spawn(Box<SpawnChildRequest>, Option<FileId>),
    /// The beginning of the stop of the instance's process with this incarnation number.
    Stop(InstanceId, u64),
    /// The exit of the instance's process with this incarnation number.
    Exit(InstanceId, u64),
}

pub(crate) async fn execute(daemon: &mut EventLoop, command: Command) {
    match command {
        Command::Request(request, by, reply) => {
            daemon.runs.requester = by;
            let response = dispatch(daemon, *request).await;
            let now = daemon.now();
            daemon.stay_awake(now);
            respond(&mut daemon.runs, now, response, reply);
        }
        Command::Prune(batch, reply) => drop(reply.send(prune::remove_expired(daemon, batch))),
        Command::Lease(task_run) => start::grant_leases(daemon, &task_run).await,
        Command::StartProxy(address, mode) => proxy::start(daemon, address, mode).await,
    }
}

fn respond(
    runs: &mut Runs,
    now: Now,
    response: Result<Response, RequestError>,
    reply: ReplySender,
) {
    let (driver, wait) = match response {
        Ok(Response::Deferred(run, wait)) => (runs.load(now, &run), wait),
        Ok(Response::Immediate(answer)) => return drop(reply.send(answer)),
        Err(error) => return drop(reply.send(error.into())),
    };
    match (driver, wait) {
        (Ok(driver), Wait::JournalSync(targets)) => driver.acknowledge(now, targets, reply),
        (Ok(driver), Wait::Spawn(request, file)) => driver.mcp_clients.spawn(
            now,
            &mut driver.model,
            &driver.files.dir,
            *request,
            file,
            reply,
        ),
        (Ok(driver), Wait::Stop(id, incarnation)) => {
            driver.mcp_clients.wait_for_stop(id, incarnation, reply)
        }
        (Ok(driver), Wait::Exit(id, incarnation)) => {
            driver.mcp_clients.wait_for_exit(id, incarnation, reply)
        }
        (Err(error), _) => drop(reply.send(RequestError::from(error).into())),
    }
}

async fn dispatch(daemon: &mut EventLoop, request: Request) -> Result<Response, RequestError> {
    let now = daemon.now();
    let done = Ok(Response::Immediate(message::done()));
    let (targets, run) = match request {
        Request::Stop { run, .. } | Request::Down { run }
            if daemon.runs.is_proxy_run(&run) && daemon.runs.proxies.has_routes() =>
        {
            return Err(proxy::refuse_stop(&run));
        }
        // A halt stops a run for a shutdown, to be resumed later. The run that holds the proxies is
        // never halted: each proxy stops once the services behind it have stopped.
        Request::Halt { run } if daemon.runs.is_proxy_run(&run) => {
            let has_routes = daemon.runs.proxies.has_routes();
            let model = &mut daemon.runs.load_existing(now, &run)?.model;
            (if has_routes { Targets::default() } else { model.down(now) }, run)
        }
        Request::Start(request) => start::start(daemon, &request, None).await?,
        Request::Once { run, token, command } => {
            (once::execute(daemon, &run, token, command).await?, run)
        }
        Request::Stop { run, names } => {
            (daemon.runs.load_existing(now, &run)?.model.stop(now, &names)?, run)
        }
        Request::StopThisRun { run, names } => {
            (daemon.runs.load_existing(now, &run)?.model.stop_this_run(now, &names)?, run)
        }
        Request::Down { run } => (daemon.runs.load_existing(now, &run)?.model.down(now), run),
        Request::Halt { run } => (daemon.runs.load_existing(now, &run)?.model.halt(now), run),
        Request::ForceStop { run } => {
            (daemon.runs.load_existing(now, &run)?.model.force_stop(now), run)
        }
        Request::Signal { run, name, signal } => {
            let model = &mut daemon.runs.load_existing(now, &run)?.model;
            (signal::send(now, model, &name, &signal)?, run)
        }
        Request::Prune { run, instances, journal_before } => {
            prune::prune(daemon, now, &run, instances, journal_before).await?;
            (Targets::default(), run)
        }
        // A run in use is not deleted. The reply waits for its journal's sync, which may be all
        // that keeps it in use, so the client's next attempt can succeed.
        Request::DeleteRun { run } if daemon.runs.is_in_use(&run) => (Targets::default(), run),
        Request::DeleteRun { run } => {
            prune::delete_run(&mut daemon.runs, &run)?;
            let (starting, stopping, planned) = Default::default();
            let cursor = Cursor::new(run, 0);
            let accepted = Accepted { cursor, starting, stopping, planned, unrecorded: None };
            return Ok(Response::Immediate(Reply::Accepted(accepted)));
        }
        Request::SpawnChild(mut request) => {
            let (run, environment) = (request.run.clone(), request.environment.take());
            let files = &mut daemon.runs.load_existing(now, &run)?.files;
            let file = environment.map(|variables| files.put_environment(variables)).transpose()?;
            storage::sync_side_files(daemon, &run).await?;
            return Ok(Response::Deferred(run, Wait::Spawn(request, file)));
        }
        Request::AwaitStop { run, instance, incarnation } => {
            daemon.runs.check_exists(&run)?;
            return Ok(Response::Deferred(run, Wait::Stop(instance, incarnation)));
        }
        Request::AwaitExit { run, instance, incarnation } => {
            daemon.runs.check_exists(&run)?;
            return Ok(Response::Deferred(run, Wait::Exit(instance, incarnation)));
        }
        Request::StopChild { run, instance, incarnation, kill } => {
            let model = &mut daemon.runs.load_existing(now, &run)?.model;
            model.stop_mcp_server(now, &instance, Some(incarnation));
            if kill {
                model.kill_mcp_server(now, &instance, incarnation);
            }
            return done;
        }
        Request::Attach { run, instance, incarnation, is_attached } => {
            let notification = Notification::ClientAttached(is_attached);
            let input = Input::Notified { incarnation, notification };
            daemon.runs.load_existing(now, &run)?.model.handle(now, &instance, input);
            return done;
        }
        Request::RaiseAlarms { unstored } => {
            daemon.runs.raise_home_alarms(now, unstored.map(|alarm| *alarm));
            return done;
        }
        Request::StartUpgradeWorker => {
            let home = daemon.runs.home.clone();
            daemon.run_blocking(move || self_upgrade::start_worker(&home)).await?;
            return done;
        }
        Request::Resume => {
            daemon.runs.iter_mut().for_each(|driver| driver.model.resume(now));
            return done;
        }
        // The event loop answers these without queuing them.
        Request::Ping | Request::Hold | Request::Unrecorded { .. } | Request::WaitForEvents(_) => {
            return done;
        }
    };
    Ok(Response::Deferred(run, Wait::JournalSync(targets)))
}
