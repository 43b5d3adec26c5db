//! Where each of the model's actions goes.

pub(crate) mod accounts;
pub(crate) mod keeper_state;
pub(crate) mod keepers;
pub(crate) mod listen_sockets;
pub(crate) mod occupant;
pub(crate) mod port_owner;
pub(crate) mod probes;
pub(crate) mod spawn_request;

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    thread,
};

use upkeep_core::InstanceId;
use upkeep_keeper::Request;
use upkeep_model::{Action, Input, Notification, Now};
use upkeep_os::{process::TreeMemory, signal::Signal};

use super::{RunDriver, journal_writer::Waiter};
use crate::message::{PendingLaunch, RunMessage};

/// The main processes of the trees that a thread is measuring.
static MEASURING: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

impl RunDriver {
    pub(crate) fn act(&mut self, now: Now, id: &InstanceId, action: Action) {
        match action {
            Action::ConnectKeeper => self.attach_with_account(now, id),
            Action::RetireKeeper => self.retire(id),
            Action::Launch { incarnation, durably } => {
                let Some(connection) = self.connection(id).map(|it| it.number) else { return };
                let order = PendingLaunch { id: id.clone(), incarnation, connection };
                if durably {
                    self.once_durable(now, Waiter::Launch(order));
                } else {
                    self.launch(now, order);
                }
            }
            Action::Probe { probe, kind: question, timeout } => {
                self.probe(now, id, probe, question, timeout)
            }
            Action::WatchOutput(incarnation) => {
                if let Err(error) = self.watch_output(id, incarnation) {
                    tracing::error!("cannot watch the output of {id}: {error}");
                }
            }
            Action::RequestStop(incarnation) => self.request_stop(now, id, incarnation),
            Action::SignalStop { incarnation, main_only } => {
                let signal = self.with_spec(id, |spec| spec.stop_signal.parse().ok());
                let signal = signal.ok().flatten().unwrap_or(Signal::TERM);
                self.tell(id, Request::Terminate { incarnation, signal, main_only });
            }
            Action::Kill { incarnation, main_only } => {
                self.tell(id, Request::Kill { incarnation, main_only })
            }
            Action::SpareLeftovers(incarnation) => self.tell(id, Request::Release { incarnation }),
            Action::Listen { pause } => self.listen_for_demand(now, id, pause),
            Action::CheckSocketUse(_) => self.tell(id, Request::QueryActivity),
            Action::MeasureMemory(incarnation) => self.measure_memory(id, incarnation),
            Action::CancelPending => drop(self.helpers.remove(id)),
        }
    }

    /// Tells the model how much memory a tree uses, unless it cannot be over its limit. Finding
    /// that out can be slow, so it is done off the main loop.
    fn measure_memory(&self, id: &InstanceId, incarnation: u64) {
        let state = self.state();
        let limit = state.definition(id).and_then(|it| it.policy.max_memory).unwrap_or(u64::MAX);
        let Some(process) = state.current(id).and_then(|it| it.process.as_ref()) else { return };
        let (pid, keeper) = (process.pid, process.keeper_pid);
        let (postbox, instance) = (self.postbox.clone(), id.clone());
        let measuring = || MEASURING.lock().unwrap_or_else(PoisonError::into_inner);
        // A reading can take longer than the time between two, and threads must not pile up.
        if !measuring().insert(pid) {
            return;
        }
        let measure = move || {
            if let Some(tree) =
                TreeMemory::of(pid, keeper).filter(|tree| tree.upper_bound() > limit)
            {
                let notice = Notification::MemoryUsage(tree.measure());
                postbox.blocking_send(RunMessage::Input(
                    instance,
                    Input::Notified { incarnation, notification: notice },
                ));
            }
            measuring().remove(&pid);
        };
        if let Err(error) = thread::Builder::new().name("memory".into()).spawn(measure) {
            tracing::warn!("cannot measure the memory of {id}: {error}");
            measuring().remove(&pid);
        }
    }
}
