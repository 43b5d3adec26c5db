//! The async tasks that work for an instance, such as its current probe. An instance has at most
//! one task of each kind, and each task's result is an input for the model.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::{Notify, watch};
use upkeep_core::InstanceId;
use upkeep_model::{Input, ProbeKind};

use crate::message::{RunMessage, RunSender};
use crate::probe::PreparedProbe;
use crate::task::AbortOnDrop;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TaskKind {
    Probe,
    /// Searches the log for the line that means that the service is ready.
    OutputWatch,
    StopRequest,
    /// Waits for the connection that starts a service which has no process yet.
    Listen,
    /// Waits for the requests in flight to end, before a stop.
    Drain,
    /// Asks the proxy whether the service has had requests, for `idle_stop`.
    UseCheck,
    /// Looks up or stores a task's cached result.
    Cache,
}

pub(super) struct InstanceTasks {
    sender: RunSender,
    instances: BTreeMap<InstanceId, Tasks>,
}

#[derive(Default)]
struct Tasks {
    running: BTreeMap<TaskKind, AbortOnDrop>,
    /// The last probe, so that repeating it does not build the environment again.
    probe: Option<(ProbeKind, Rc<PreparedProbe>)>,
    output_grew: Option<Rc<Notify>>,
    /// How many requests the proxy had counted at the last check of the service's use.
    last_arrived: Rc<Cell<Option<u64>>>,
    /// Never sends. Its receivers learn that it has been dropped.
    cancellation: watch::Sender<()>,
}

impl InstanceTasks {
    pub fn new(sender: RunSender) -> Self {
        Self { sender, instances: BTreeMap::new() }
    }

    /// Starts `work`, and cancels the instance's earlier task of that kind.
    pub fn spawn(
        &mut self,
        id: &InstanceId,
        kind: TaskKind,
        work: impl Future<Output = Option<Input>> + 'static,
    ) {
        let (instance, sender) = (id.clone(), self.sender.clone());
        let task = AbortOnDrop::spawn(async move {
            if let Some(input) = work.await {
                sender.send(RunMessage::Input(instance, input)).await;
            }
        });
        self.of(id).running.insert(kind, task);
    }

    pub fn cancel_all(&mut self, id: &InstanceId) {
        self.instances.remove(id);
    }

    /// Completes at the next [`Self::cancel_all`], for work that must report that it was cancelled.
    pub fn cancelled(&mut self, id: &InstanceId) -> impl Future<Output = ()> + use<> {
        let mut cancellation = self.of(id).cancellation.subscribe();
        async move {
            let _ = cancellation.changed().await;
        }
    }

    pub fn cached_probe(&self, id: &InstanceId, kind: ProbeKind) -> Option<Rc<PreparedProbe>> {
        let (cached_kind, probe) = self.instances.get(id)?.probe.as_ref()?;
        (*cached_kind == kind).then(|| Rc::clone(probe))
    }

    pub fn cache_probe(&mut self, id: &InstanceId, kind: ProbeKind, probe: Rc<PreparedProbe>) {
        self.of(id).probe = Some((kind, probe));
    }

    pub fn last_arrived(&mut self, id: &InstanceId) -> Rc<Cell<Option<u64>>> {
        Rc::clone(&self.of(id).last_arrived)
    }

    pub fn subscribe_to_output(&mut self, id: &InstanceId) -> Rc<Notify> {
        Rc::clone(self.of(id).output_grew.insert(Rc::default()))
    }

    pub fn notify_output(&self, id: &InstanceId) {
        if let Some(Tasks { output_grew: Some(notify), .. }) = self.instances.get(id) {
            notify.notify_one();
        }
    }

    fn of(&mut self, id: &InstanceId) -> &mut Tasks {
        self.instances.entry(id.clone()).or_default()
    }
}
