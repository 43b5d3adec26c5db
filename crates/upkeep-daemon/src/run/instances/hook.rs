//! Runs a hook: the user's `before_stop` or `after_ready` command, while a rollout replaces a
//! service's replicas one by one. [`Instances`] does the I/O that the model asks for in a run.

use std::path::PathBuf;
use std::time::Duration;

use upkeep_core::{InstanceId, duration};
use upkeep_keeper::JobOutcome;
use upkeep_model::{Hook, Input};
use upkeep_store::atomic;

use super::{Context, Instances};
use crate::blocking;
use crate::handles::RunHandles;
use crate::launch_context::{self, LaunchContext};
use crate::message::RunMessage;

impl Instances {
    /// A hook runs to its end even if its instance stops, so its task cannot be cancelled.
    pub(super) fn run_hook(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
        hook: Hook,
        timeout: Duration,
    ) {
        let context = self.command_context(cx, id, true);
        let pid = cx.process(id).map(|main| main.pid);
        let (handles, id) = (self.handles.clone(), id.clone());
        tokio::task::spawn_local(async move {
            let result = match context.await {
                Ok(context) => run(&handles, &id, hook, context, pid, timeout).await,
                Err(error) => Err(not_run(error)),
            };
            let finished = Input::HookFinished { incarnation, hook, result };
            handles.sender.send(RunMessage::Input(id, finished)).await;
        });
    }
}

/// `pid` is the instance's main process. The error completes the sentence "The command …".
async fn run(
    handles: &RunHandles,
    id: &InstanceId,
    hook: Hook,
    mut context: LaunchContext,
    pid: Option<u32>,
    timeout: Duration,
) -> Result<(), String> {
    let command = match hook {
        Hook::BeforeStop => &context.spec.before_stop,
        Hook::AfterReady => &context.spec.after_ready,
    };
    // The spec lacks the command if the process started before the config had this hook.
    let Some(command) = command else { return Ok(()) };
    context.env.set("UPKEEP_REPLICA", id.replica().unwrap_or(1).to_string());
    if let Some(pid) = pid {
        context.env.set("UPKEEP_PID", pid.to_string());
    }
    let job = context.job(command).map_err(not_run)?;
    let Ok(outcome) = tokio::time::timeout(timeout, handles.spawner.run_job(&job)).await else {
        return Err(format!("did not finish within {}", duration::format(timeout)));
    };
    match outcome.map_err(not_run)? {
        JobOutcome::Finished { exit, .. } if exit.code == Some(0) => Ok(()),
        JobOutcome::Finished { exit, output, .. } => {
            let path = handles.dir.instance(id).join(format!("{hook}.log"));
            let hint = save(path, output).await.unwrap_or_default();
            Err(format!("{}{hint}", launch_context::exit(exit)))
        }
        JobOutcome::Unlaunchable { error } => Err(not_run(context.explain(&error, command))),
    }
}

fn not_run(cause: impl std::fmt::Display) -> String {
    format!("could not be run: {cause}")
}

/// Output may be secret, so the journal only says where it is.
async fn save(path: PathBuf, output: String) -> Option<String> {
    if output.is_empty() {
        return None;
    }
    let hint = format!(" (its output is in {})", path.display());
    blocking::run(move || atomic::write_unsynced(&path, output.as_bytes())).await.ok()?;
    Some(hint)
}
