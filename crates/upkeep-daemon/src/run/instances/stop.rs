//! The methods of [`Instances`], which does the I/O for a run's instances, for the steps of a stop
//! that come before any signal. `incarnation` is the number of the process that is being stopped.

use upkeep_core::InstanceId;
use upkeep_model::{Input, StopRequestResult};

use super::exposed::Exposed;
use super::tasks::TaskKind;
use super::{Context, Instances};
use crate::probe;

impl Instances {
    /// Waits for the process's requests at upkeep's proxy to end, and with `streams` for its
    /// WebSockets and event streams too.
    pub(super) fn drain(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
        streams: bool,
    ) {
        let Some(exposed) = Exposed::of(&self.handles, cx.state(), id) else {
            return cx.input(id, Input::Drained { incarnation });
        };
        self.tasks.spawn(id, TaskKind::Drain, async move {
            exposed.drain(incarnation, streams).await;
            Some(Input::Drained { incarnation })
        });
    }

    /// Asks the service to stop, through its `stop.run` command or its control socket.
    pub(super) fn request_stop(&mut self, cx: &mut Context, id: &InstanceId, incarnation: u64) {
        let finished = move |result| Input::StopRequestFinished { incarnation, result };
        let can_be_asked =
            cx.read_spec(id, |spec| spec.stop_run.is_some() || spec.control.is_some());
        if can_be_asked == Some(false) {
            return cx.input(id, finished(StopRequestResult::NotConfigured));
        }
        let has_command = cx.read_spec(id, |spec| spec.stop_run.is_some()) == Some(true);
        let context = self.command_context(cx, id, has_command);
        // The PID of a command that has daemonized may belong to another process by now.
        let has_main = cx.state().current(id).is_some_and(|current| current.daemonized.is_none());
        let pid = cx.process(id).filter(|_| has_main).map(|process| process.pid);
        let (spawner, name) = (self.handles.spawner.clone(), id.clone());
        self.tasks.spawn(id, TaskKind::StopRequest, async move {
            let context = match context.await {
                Ok(context) => context,
                Err(error) => {
                    let cause = format!("the request to stop could not be made: {error}");
                    return Some(finished(StopRequestResult::Failed(cause)));
                }
            };
            Some(finished(match probe::stop_request::send(context, pid, &spawner).await {
                Ok(()) => StopRequestResult::Delivered,
                Err(error) => {
                    tracing::warn!("cannot ask {name} to stop: {error}");
                    StopRequestResult::Failed(error.to_string())
                }
            }))
        });
    }
}
