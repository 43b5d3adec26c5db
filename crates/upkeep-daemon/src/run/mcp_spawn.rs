//! The clients that wait for a process of an MCP server to exist, or to end.

use std::{collections::BTreeMap, fs};

use tokio::sync::oneshot;
use upkeep_core::{Environment, FileId, InstanceId};
use upkeep_ipc::daemon::{Reply, SpawnChildRequest};
use upkeep_keeper::RelayPipes;
use upkeep_model::Now;
use upkeep_store::FileError;

use super::RunDriver;
use crate::command::RequestError;

#[derive(Default)]
pub(crate) struct Tenants {
    arriving: BTreeMap<InstanceId, Arrival>,
    /// By the incarnation that each waits for.
    staying: BTreeMap<u64, (InstanceId, oneshot::Sender<Reply>)>,
}

struct Arrival {
    pipes: Pipes,
    /// Any incarnation above this number is the one that it asked for.
    floor: u64,
    answer: oneshot::Sender<Reply>,
}

/// Their names are of no more use once the launch is over, even if the client has died meanwhile.
struct Pipes(RelayPipes);

impl Drop for Pipes {
    fn drop(&mut self) {
        let _ = [&self.0.input, &self.0.output].map(fs::remove_file);
    }
}

impl RunDriver {
    pub fn store_environment(&mut self, environment: Environment) -> Result<FileId, FileError> {
        self.files.put_environment(environment)
    }

    /// `environment` is the side file of the one that came with the request.
    pub fn host(
        &mut self,
        now: Now,
        request: SpawnChildRequest,
        environment: Option<FileId>,
        answer: oneshot::Sender<Reply>,
    ) {
        let SpawnChildRequest { node, slot: seat, pipes, .. } = request;
        let [input, output] = self.dir.relay(pipes);
        let (pipes, floor) = (Pipes(RelayPipes { input, output }), self.state().incarnations);
        match self.model.start_mcp_server(now, &node, seat, environment).map_err(RequestError::from)
        {
            Ok(id) => {
                let ousted = self.tenants.arriving.insert(id, Arrival { pipes, floor, answer });
                if let Some(ousted) = ousted {
                    let message = format!("another client has asked for {node} meanwhile");
                    let _ = ousted.answer.send(Reply::Failed { message });
                }
            }
            Err(denial) => drop(answer.send(denial.into())),
        }
    }

    pub fn await_parting(&mut self, id: InstanceId, number: u64, answer: oneshot::Sender<Reply>) {
        self.tenants.staying.insert(number, (id, answer));
    }

    pub(crate) fn relay_of(&self, id: &InstanceId) -> Option<RelayPipes> {
        Some(self.tenants.arriving.get(id)?.pipes.0.clone())
    }

    /// Gives up on the processes that wait for a need which is not coming.
    pub(crate) fn turn_away_blocked(&mut self, now: Now) {
        let state = self.model.state();
        let waits = |id: &InstanceId| state.unmet_needs(id).next().is_some();
        if !self.tenants.arriving.keys().any(waits) {
            return;
        }
        let blockers = state.blockers();
        let blocked = self.tenants.arriving.keys().filter_map(|id| {
            let culprit = blockers.get(id.node())?;
            Some((id.clone(), format!("{} needs {culprit}, which is not up", id.node())))
        });
        for (id, message) in blocked.collect::<Vec<_>>() {
            if let Some(arrival) = self.tenants.arriving.remove(&id) {
                let _ = arrival.answer.send(Reply::Failed { message });
            }
            self.model.stop_mcp_server(now, &id, None);
        }
    }

    /// Tells each client what it waits to hear, now that the journal has it.
    pub(crate) fn answer_tenants(&mut self) {
        let state = self.model.state();
        let parted = |id: &InstanceId, is_it: &dyn Fn(u64) -> bool| {
            let last = state.instance(id).and_then(|instance| instance.last.as_ref());
            let ending = last.filter(|last| is_it(last.details.incarnation)).cloned().map(Box::new);
            Reply::Exited { instance: id.clone(), exit: ending }
        };

        let is_over = |number: &u64, (id, _): &mut (InstanceId, _)| {
            state.current(id).is_none_or(|current| current.number != *number)
        };
        for (number, (id, answer)) in self.tenants.staying.extract_if(.., is_over) {
            let _ = answer.send(parted(&id, &|it| it == number));
        }

        let process = |id: &InstanceId, arrival: &Arrival| {
            state.current(id)?.process.as_ref().filter(|it| it.incarnation > arrival.floor)
        };
        let has_news = |id: &InstanceId, arrival: &mut Arrival| {
            process(id, arrival).is_some() || state.instance(id).is_none_or(|it| !it.wanted)
        };
        for (id, arrival) in self.tenants.arriving.extract_if(.., has_news) {
            let reply = match process(&id, &arrival) {
                Some(it) => {
                    Reply::ChildSpawned { instance: id, incarnation: it.incarnation, pid: it.pid }
                }
                None => parted(&id, &|it| it > arrival.floor),
            };
            let _ = arrival.answer.send(reply);
        }
    }
}
