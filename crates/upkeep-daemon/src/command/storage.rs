//! The steps of a command that wait for the disk, while the event loop keeps running. A project's
//! *standing run* holds its services. A run's *side files* hold its commands and environments.

use upkeep_core::{FileId, Plan, RunId};
use upkeep_model::Now;
use upkeep_os::process;
use upkeep_store::{
    FileError, config_paths, journal, projects, prune_policy, spare_inodes, task_runs,
};

use crate::event_loop::EventLoop;
use crate::run::RunDriver;

pub(super) async fn store_prune_policy(
    daemon: &mut EventLoop,
    plan: &Plan,
) -> Result<(), FileError> {
    let (home, key) = (daemon.runs.home.clone(), plan.project.key.clone());
    if let Some(policy) = plan.prune
        && daemon.run_blocking(move || prune_policy::update(&home, &key, &policy)).await?
    {
        daemon.pruner.policy_changed();
    }
    Ok(())
}

/// Returns the project's standing run, which is found or created unless it is `known`. Also records
/// the config's path, so that clients still find the run after a symlink on that path changes.
pub(super) async fn store_project(
    daemon: &mut EventLoop,
    plan: &Plan,
    known: Option<RunId>,
) -> Result<RunId, FileError> {
    store_prune_policy(daemon, plan).await?;
    let (home, project) = (daemon.runs.home.clone(), plan.project.clone());
    let store = move || {
        let run = known.map_or_else(|| projects::claim(&home, &project), Ok)?;
        let recorded = project.file.map(|file| config_paths::record(&home.run(&run), &file));
        if let Some(Err(error)) = recorded {
            tracing::warn!("{error}");
        }
        Ok(run)
    };
    daemon.run_blocking(store).await
}

/// Loads a run, after creating its journal if it has none.
pub(super) async fn open<'a>(
    daemon: &'a mut EventLoop,
    run: &RunId,
) -> Result<(Now, &'a mut RunDriver), FileError> {
    let home = daemon.runs.home.clone();
    let dir = home.run(run);
    if daemon.runs.get(run).is_none() && !dir.journal().exists() {
        let create = move || journal::Writer::open(&dir, &process::epoch()).map(drop);
        // On a full disk, this deletes empty files that were kept to reserve inodes, and retries.
        daemon.run_blocking(move || spare_inodes::retry_if_full(&home, &create)).await?;
    }
    let now = daemon.now();
    Ok((now, daemon.runs.load(now, run)?))
}

/// Loads a task run that is about to be created. Its folder is not durable before [`sync_task_run`].
pub(super) async fn open_task_run<'a>(
    daemon: &'a mut EventLoop,
    run: &RunId,
) -> Result<&'a mut RunDriver, FileError> {
    let home = daemon.runs.home.clone();
    let dir = home.run(run);
    if daemon.runs.get(run).is_none() && !dir.journal().exists() {
        let create = move || {
            spare_inodes::retry_if_full(&home, || task_runs::create(&home, &dir, &process::epoch()))
        };
        daemon.run_blocking(create).await?;
    }
    let now = daemon.now();
    daemon.runs.load(now, run)
}

/// Syncs the folders of a new task run, and its two side files.
pub(super) async fn sync_task_run<'a>(
    daemon: &'a mut EventLoop,
    run: &RunId,
    side_files: [FileId; 2],
) -> Result<(Now, &'a mut RunDriver), FileError> {
    let (home, dir) = (daemon.runs.home.clone(), daemon.runs.home.run(run));
    daemon.run_blocking(move || task_runs::sync_new(&home, &dir, &side_files)).await?;
    load_synced(daemon, run)
}

pub(super) async fn sync_side_files<'a>(
    daemon: &'a mut EventLoop,
    run: &RunId,
) -> Result<(Now, &'a mut RunDriver), FileError> {
    if let Some(sync) = daemon.runs.get(run).and_then(|driver| driver.files.sync_job()) {
        daemon.run_blocking(sync).await?;
    }
    load_synced(daemon, run)
}

fn load_synced<'a>(
    daemon: &'a mut EventLoop,
    run: &RunId,
) -> Result<(Now, &'a mut RunDriver), FileError> {
    let now = daemon.now();
    let driver = daemon.runs.load(now, run)?;
    driver.files.mark_synced();
    Ok((now, driver))
}
