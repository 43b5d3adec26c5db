//! Socket activation: a service with `on_demand` or `idle_stop` is dormant, with no process, until
//! a client connects to the socket that its keeper holds.

use std::time::Duration;

use upkeep_core::{DormantState, EventData, InstanceId, RunState};

use crate::recorder::StateRecorder;
use crate::{Action, Input};

/// A process that exits this soon may not have accepted its connection, which would then start it
/// again in a tight loop.
const SHORT_UPTIME: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct DormantSocket {
    /// Whether this daemon has seen the socket bound.
    is_listening: bool,
}

pub(super) enum Activation {
    Unchanged,
    Listening(DormantSocket),
    /// A client has connected, so the instance is no longer dormant.
    ConnectionPending,
    /// The socket cannot be held. Give this input to a new incarnation, so that the failure is
    /// reported and retried like any failed start.
    Failed(Input),
}

impl DormantSocket {
    pub fn is_listening(&self) -> bool {
        self.is_listening
    }

    /// Whether a command has asked for the socket to be bound again, perhaps at a new address.
    pub fn is_stale(&self, recorded: DormantState) -> bool {
        self.is_listening && recorded == DormantState::Binding
    }

    pub fn handle(
        &self,
        recorder: &mut StateRecorder,
        id: &InstanceId,
        input: Input,
    ) -> Activation {
        let state = recorder.state();
        let Some(recorded) = state.instance(id).and_then(|instance| instance.dormant) else {
            return Activation::Unchanged;
        };
        match input {
            Input::KeeperConnected(_) => {
                recorder.act(id, Action::Listen { pause: pause(state, id) });
                Activation::Unchanged
            }
            Input::Listening(Ok(())) => {
                if recorded == DormantState::Binding {
                    recorder.record(Some(id), EventData::ServiceListening {});
                }
                Activation::Listening(Self { is_listening: true })
            }
            Input::ConnectionPending => {
                recorder.record(Some(id), EventData::ServiceDemanded {});
                Activation::ConnectionPending
            }
            Input::Listening(Err(failure)) => {
                let incarnation = state.incarnations + 1;
                Activation::Failed(Input::LaunchFailed { incarnation, failure })
            }
            Input::KeeperUnavailable(_) => Activation::Failed(input),
            _ => Activation::Unchanged,
        }
    }
}

/// How long to ignore connections before the service may start again.
fn pause(state: &RunState, id: &InstanceId) -> Duration {
    let last = state.instance(id).and_then(|instance| instance.last.as_ref());
    let uptime = last.map(|last| Duration::from_millis(last.details.uptime_ms));
    match (uptime, state.definition(id)) {
        (Some(uptime), Some(definition)) if uptime < SHORT_UPTIME => definition.policy.backoff.min,
        _ => Duration::ZERO,
    }
}
