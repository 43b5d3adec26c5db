//! Commands that must not take effect twice, such as creating a task run or answering a question.
//! The first event of such a command carries the client's token. If the reply is lost, the client
//! looks for that token in the journal.
//!
//! A task run is one `upkeep run`. It *leases* the services that it needs: they are kept up for it
//! in the project's *standing run*. A run's commands and environments are stored in *side files*.

use upkeep_core::{
    Edit, Environment, Kind, Node, OnceCommand, ReopenRequest, RunId, RunRequest, StartRequest,
    StoredSpecs,
};
use upkeep_model::plan::{self, Isolation, PlanContext};
use upkeep_model::{CommandError, Now, Run, Targets, TaskSelection, admission, cross_run};
use upkeep_os::port;
use upkeep_store::projects;

use super::{start, storage};
use crate::error::RequestError;
use crate::event_loop::EventLoop;

pub(super) async fn execute(
    daemon: &mut EventLoop,
    run: &RunId,
    token: String,
    command: OnceCommand,
) -> Result<Targets, RequestError> {
    match command {
        OnceCommand::Create(request) => create(daemon, run, token, *request).await,
        OnceCommand::Edit(batch) => edit(daemon, run, token, batch, None).await,
        OnceCommand::Reopen(request) => {
            let ReopenRequest { batch, specs, environment } = *request;
            edit(daemon, run, token, Ok(batch), Some((specs, environment))).await
        }
        OnceCommand::Upgrade(request) => {
            start::upgrade(daemon, run, token, &request).await.map(|()| Targets::default())
        }
        command => {
            let now = daemon.now();
            let driver = daemon.runs.load_existing(now, run)?;
            // Like a stop, these work on a full disk. `Adopt` only makes the daemon load the run.
            if !matches!(command, OnceCommand::Adopt | OnceCommand::Cancel) {
                driver.check_room()?;
            }
            // An answer to a question of a leased node also goes to the standing run that has it.
            let forwarded = driver.model.forward_answer(&command);
            let targets = driver.model.with_token(token, |model| apply(model, now, command))?;
            if let Some((answer, project)) = forwarded.zip(driver.state().project.clone())
                && let Some(standing) = daemon.runs.standing_run(&project.key)
            {
                // This fails only if the question has just been answered in that run too.
                let _ = apply(&mut daemon.runs.load(now, &standing)?.model, now, answer);
            }
            Ok(targets)
        }
    }
}

/// The commands that need only the model. A surface is a node's message; a gate awaits approval.
fn apply(model: &mut Run, now: Now, command: OnceCommand) -> Result<Targets, CommandError> {
    match command {
        OnceCommand::Cancel => return model.cancel(now),
        OnceCommand::Attest { gate, note } => model.attest(now, &gate, note)?,
        OnceCommand::Surface { node, draft } => model.raise_surface(now, &node, draft)?,
        OnceCommand::Next => model.read_next_surface(now),
        OnceCommand::Reply { surface, text } => model.reply(now, surface, text)?,
        OnceCommand::Emit { node, kind, data } => model.emit(now, &node, kind, data)?,
        OnceCommand::RecordFleetEvent(data) => model.record_fleet_event(now, *data),
        OnceCommand::Adopt
        | OnceCommand::Create(_)
        | OnceCommand::Edit(_)
        | OnceCommand::Reopen(_)
        | OnceCommand::Upgrade(_) => {}
    }
    Ok(Targets::default())
}

/// Creates a task run. Its leased services are started first, because only this request has their
/// config. If the run is not created after all, its leases end like those of a finished run.
async fn create(
    daemon: &mut EventLoop,
    run: &RunId,
    token: String,
    request: RunRequest,
) -> Result<Targets, RequestError> {
    let is_id_in_use = projects::is_in_use(&daemon.runs.home.run(run))?;
    admission::check_new_run(run, &request, is_id_in_use)?;
    let RunRequest { plan, environment, .. } = &request;
    let TaskSelection { nodes, leases } = TaskSelection::for_request(&request)?;
    storage::store_prune_policy(daemon, plan).await?;
    if !leases.is_empty() {
        let lease = cross_run::lease_request(leases, environment.clone());
        start::start(daemon, &StartRequest { plan: Some(plan.clone()), ..lease }, Some(run))
            .await?;
    }
    let found = projects::find(&daemon.runs.home, &plan.project.key)?;
    let (standing, files) =
        found.as_ref().map(|id| daemon.runs.state_with_files(id)).unwrap_or_default();
    // The URLs hold the name that the standing run has, or will get.
    let standing_id = match found {
        Some(id) => id,
        None => projects::free_name(&daemon.runs.home, &plan.project.name)?,
    };
    let context = PlanContext {
        other_ports: daemon.runs.addresses_except(run).ports,
        other_endpoints: daemon.runs.addresses_except(&standing_id).endpoints,
        run: standing_id,
        files,
        is_port_free: port::is_free,
        seed: fastrand::u64(..),
        home_seed: daemon.runs.home.seed(),
        ..PlanContext::default()
    };
    // This comes before the run's folder is made, so that a refusal leaves nothing behind.
    let isolate = || Isolation::plan(&request, &nodes, &standing, &context);
    let isolation = request.isolated.then(isolate).transpose()?;
    let nodes = isolation.as_ref().map_or(&nodes, |isolation| &isolation.nodes);
    let driver = storage::open_task_run(daemon, run).await?;
    driver.check_room()?;
    let mut config = plan::task_run(request, nodes, &standing, &context, |specs, environment| {
        driver.files.put_task_run(specs, environment).map_err(RequestError::from)
    })?;
    if let Some(isolation) = isolation {
        isolation.assign_addresses(&mut config);
    }
    let side_files = [config.spec_file, config.environment];
    let (now, driver) = storage::sync_task_run(daemon, run, side_files).await?;
    Ok(driver.model.with_token(token, |model| model.create_task_run(now, config)))
}

/// Applies a batch of edits to a task run, or records why the client could not parse the batch.
/// A finished run has deleted its side files, so it needs new ones from `reopening`.
async fn edit(
    daemon: &mut EventLoop,
    run: &RunId,
    token: String,
    batch: Result<Vec<Edit<Node>>, String>,
    reopening: Option<(StoredSpecs, Environment)>,
) -> Result<Targets, RequestError> {
    let now = daemon.now();
    let project = daemon.runs.load_existing(now, run)?.state().project.clone();
    let standing = project.and_then(|project| daemon.runs.standing_state(&project.key));
    let nodes = standing.into_iter().flat_map(|state| state.nodes.into_values());
    let services = nodes.filter(|node| node.definition.kind == Kind::Service);
    let services = services.map(|service| service.definition.name).collect();

    let driver = daemon.runs.load(now, run)?;
    driver.check_room()?;
    let must_reopen = batch.is_ok() && admission::must_reopen(driver.state(), reopening.is_some())?;
    let new_files = match reopening.filter(|_| must_reopen) {
        Some((specs, environment)) => Some(driver.files.put_task_run(specs, environment)?),
        None => None,
    };
    let spec_file = driver.state().task_run.as_ref().map(|task_run| task_run.spec_file);
    let spec_file = new_files.map(|(specs, _)| specs).or(spec_file);
    let batch = match batch {
        Ok(batch) => Ok(driver.files.put_edits(batch, spec_file)?),
        Err(parse_error) => Err(parse_error),
    };
    let (now, driver) = storage::sync_side_files(daemon, run).await?;
    if batch.is_ok() {
        // Checked again, because the run may have finished during the sync.
        admission::must_reopen(driver.state(), new_files.is_some())?;
    }
    Ok(driver.model.with_token(token, |model| model.edit(now, batch, new_files, &services)))
}
