//! The methods of [`Instances`], which does the I/O for a run's instances, that launch a process.
//! An incarnation is one such process, numbered from one restart to the next.
//!
//! The steps are in file order. A step that must wait sends the run's driver a message, and the
//! driver calls the next step. The last step asks the keeper, the process's parent, to spawn it.

use upkeep_core::{InstanceId, RunState, StartFailure};
use upkeep_keeper::Request;
use upkeep_model::Input;
use upkeep_model::plan::Isolation;
use upkeep_os::port;

use super::exposed::Exposed;
use super::{Context, Instances, port_conflict, spawn_request};
use crate::keeper::log_expiry;
use crate::launch_context::ContextError;
use crate::message::{PendingLaunch, RunMessage};
use crate::run::journal_writer::ReleasedLaunch;

impl Instances {
    /// Goes on with a launch that waited for its event to reach the disk, unless that sync failed.
    pub fn launch_after_sync(&mut self, cx: &mut Context, (launch, failure): ReleasedLaunch) {
        let Some(failure) = failure else { return self.launch(cx, launch) };
        let failure =
            StartFailure::resource_shortage(format!("its start could not be recorded: {failure}"));
        cx.input(&launch.id, Input::LaunchFailed { incarnation: launch.incarnation, failure });
    }

    /// If the instance has secrets, this is called again once they have been read.
    pub(super) fn launch(&mut self, cx: &mut Context, launch: PendingLaunch) {
        let Some(launch) = self.read_secrets(cx, launch) else { return };
        let Some(port) = self.port_held_by_proxy(cx, &launch.id) else {
            return self.bind_and_launch(cx, launch);
        };
        tokio::task::spawn_local(self.send_once_released(port, RunMessage::PortReleased(launch)));
    }

    /// Binds the instance's socket if upkeep `listens` for it, or else checks its port. A service
    /// with `expose` then waits for its proxy, which holds the public address, before the launch.
    pub fn bind_and_launch(&mut self, cx: &mut Context, launch: PendingLaunch) {
        let id = &launch.id;
        if !self.is_current(cx, &launch) || is_stopping(cx.state(), id) {
            return self.finish_launch(cx, launch, Ok(()));
        }
        let definition = cx.state().definition(id).filter(|definition| !definition.policy.listens);
        let port = definition.and_then(|definition| definition.port_of(id));
        let busy_port = port.filter(|port| !port::is_free(*port));
        let (held, sender) = (self.hold_socket(cx, id), self.handles.sender.clone());
        let (exposed, since) = (Exposed::of(&self.handles, cx.state(), id), cx.now.wall);
        let is_address_ready = held.is_ok() && busy_port.is_none();
        if is_address_ready && exposed.is_none() {
            return self.finish_launch(cx, launch, Ok(()));
        }
        let cancelled = self.tasks.cancelled(id);
        tokio::task::spawn_local(async move {
            let result = match held {
                Err(error) => Err(error.explain().await),
                Ok(()) => port_conflict::find(busy_port).await.map_or(Ok(()), Err),
            };
            let result = match (result, exposed) {
                (Ok(()), Some(exposed)) => exposed.wait_to_launch(since, cancelled).await,
                (result, _) => result,
            };
            sender.send(RunMessage::PortChecked(launch, result)).await;
        });
    }

    /// Sends the launch to the keeper, unless it became out of date while it waited.
    pub fn finish_launch(
        &mut self,
        cx: &mut Context,
        launch: PendingLaunch,
        checked: Result<(), StartFailure>,
    ) {
        if self.is_current(cx, &launch) {
            let PendingLaunch { id, incarnation, .. } = launch;
            match checked.and_then(|()| self.spawn_request(cx, &id, incarnation)) {
                Ok(request) => self.keepers.send(&id, request),
                Err(failure) => cx.input(&id, Input::LaunchFailed { incarnation, failure }),
            }
        }
    }

    /// Whether the keeper connection and the incarnation are still those that `launch` was for.
    pub(super) fn is_current(&self, cx: &Context, launch: &PendingLaunch) -> bool {
        let (connection, current) =
            (self.keepers.connection(&launch.id), cx.state().current(&launch.id));
        connection.is_some_and(|connection| connection.number == launch.connection)
            && current.is_some_and(|current| current.number == launch.incarnation)
    }

    fn spawn_request(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<Request, StartFailure> {
        if is_stopping(cx.state(), id) {
            return Err(stopped_before_launch());
        }
        if let Some(connection) = self.keepers.connection(id) {
            cx.read_spec(id, |spec| connection.check_supports(spec)).transpose()?;
        }
        let context = self.launch_context(cx, id)?;
        let definition =
            cx.state().definition(id).ok_or_else(|| ContextError::Incomplete(id.clone()))?;
        if let Some(refusal) = Isolation::launch_refusal(cx.state(), &context.env.env) {
            return Err(spawn_request::failure(refusal));
        }
        let has_config = cx.state().project.as_ref().is_some_and(|project| project.file.is_some());
        context.create_data_folder(has_config && !definition.ad_hoc)?;
        self.outdate_results(cx, id)?;
        if context.spec.log.max_age.is_some() {
            log_expiry::track(self.handles.dir.instance(id));
        }
        spawn_request::build(&context, definition, incarnation, cx.mcp_clients.pipes(id))
    }
}

pub(super) fn stopped_before_launch() -> StartFailure {
    spawn_request::failure("it was stopped before it ran")
}

pub(super) fn is_stopping(state: &RunState, id: &InstanceId) -> bool {
    state.current(id).is_some_and(|current| current.stopping.is_some())
}
