//! `upkeep run --watch`: runs the tasks again whenever one of their `inputs` changes. A run that is
//! in progress is never cut short for a change, because a task may not be safe to stop halfway.

use std::path::Path;

use upkeep_client::NodeName;
use upkeep_core::{Node, Plan};
use upkeep_files::{InputWatcher, TaskCache, TaskFiles};
use upkeep_model::TaskSelection;
use upkeep_model::task_cache::tasks_with_inputs;
use upkeep_os::handle::AsHandle;
use upkeep_os::interrupt::Interrupt;
use upkeep_store::Home;
use upkeep_text::single_line;
use upkeep_text::style::{DIM, paint};

use super::Outcome;
use crate::{CliError, CommandResult, output};

/// If inputs change during this many runs in a row, the tasks are taken to be changing them.
const MAX_RUNS_IN_A_ROW: u32 = 5;

/// The files of the named tasks and of their needs. Fails if there is nothing to watch.
pub fn watched_files(
    home: &Home,
    plan: &Plan,
    names: &[NodeName],
) -> Result<Vec<TaskCache>, CliError> {
    TaskSelection::of(plan, names).map_err(CliError::refused)?;
    let tasks = tasks_with_inputs(plan, names);
    if tasks.is_empty() {
        return Err(CliError::refused(
            "there is nothing to watch, because none of these tasks has `inputs`\n\
             help: list what a task reads, as in `inputs = [\"src\"]`",
        ));
    }
    let cache_of = |task: &Node| {
        let files = TaskFiles::new(home, &plan.dir, &task.spec);
        TaskCache::new(home, &plan.project.key, &task.name, files)
    };
    Ok(tasks.into_iter().map(cache_of).collect())
}

/// Calls `run` until a signal comes, and returns its last result. `load` reads the config, which may
/// change between runs. After the first run, an error is only reported.
pub(super) fn repeat(
    load: impl Fn() -> Result<Vec<TaskCache>, CliError>,
    run: impl Fn() -> Result<Outcome, CliError>,
) -> CommandResult {
    let (mut watcher, mut tasks) = (InputWatcher::default(), load()?);
    watcher.reset(&tasks).map_err(cannot_watch)?;
    let interrupt = Interrupt::catch()?;
    let (mut outcome, mut runs_in_a_row) = (run()?, 0);
    while !outcome.is_interrupted && !interrupt.take() {
        let changed = watcher.changed_file().map_err(cannot_watch)?;
        runs_in_a_row = if changed.is_some() { runs_in_a_row + 1 } else { 0 };
        if let Some(file) = changed.filter(|_| runs_in_a_row >= MAX_RUNS_IN_A_ROW) {
            output::warning(&format!(
                "inputs change during every run, this time {}, so the tasks wait for another change\n\
                 help: if a task writes it, add it to that task's `outputs`",
                describe(&file)
            ));
            watcher.accept_changes().map_err(cannot_watch)?;
        }
        output::note(paint(DIM, "waiting for changes; Ctrl-C ends this"));
        let Some(file) = watcher.wait(&[interrupt.as_handle()]).map_err(cannot_watch)? else {
            break;
        };
        output::note(format_args!("\n{} changed", describe(&file)));
        // If the config is broken now, the run says so, and the same files stay watched.
        tasks = load().unwrap_or(tasks);
        watcher.reset(&tasks).map_err(cannot_watch)?;
        if interrupt.take() {
            break;
        }
        outcome = run().unwrap_or_else(|error| error.report().into());
    }
    Ok(outcome.status)
}

fn describe(file: &Path) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    single_line(&file.strip_prefix(here).unwrap_or(file).to_string_lossy())
}

fn cannot_watch(error: upkeep_files::Error) -> CliError {
    CliError::failed(format!("cannot watch the inputs: {error}"))
}
