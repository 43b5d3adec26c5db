//! The methods of [`Instances`], which does the I/O for a run's instances, that start a probe or a
//! search of the log for the line that shows a service to be ready. Each result goes to the model.

use std::rc::Rc;
use std::time::Duration;

use upkeep_core::InstanceId;
use upkeep_keeper::protocol::ReadyLine;
use upkeep_model::{Input, Notification, ProbeId, ProbeKind, ProbeResult};

use super::tasks::TaskKind;
use super::{Context, Instances, port_conflict};
use crate::launch_context::ContextError;
use crate::probe::output::{OutputWatch, Query};
use crate::probe::{self, PreparedProbe};

impl Instances {
    pub(super) fn probe(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        probe: ProbeId,
        kind: ProbeKind,
        timeout: Duration,
    ) {
        let finished = move |result| Input::ProbeFinished { probe, result };
        let prepared = match self.tasks.cached_probe(id, kind) {
            Some(prepared) => Ok(prepared),
            None => (self.require_probe_secrets(cx, id, kind))
                .and_then(|()| self.launch_context(cx, id))
                .and_then(|context| PreparedProbe::of_kind(kind, id, &context).map(Rc::new)),
        };
        let spawner = self.handles.spawner.clone();
        if kind == ProbeKind::PortConflict {
            // A proxy on the port is no conflict yet. The launch waits in case it is stopping.
            let proxy_port = self.port_held_by_proxy(cx, id);
            let is_held = |port| self.sockets.holds_port(port) || proxy_port == Some(port);
            let check = port_conflict::probe(prepared.ok(), cx.state(), &is_held, spawner, timeout);
            return match check.map(|check| async move { Some(finished(check.await)) }) {
                Ok(check) => self.tasks.spawn(id, TaskKind::Probe, check),
                Err(result) => cx.input(id, finished(result)),
            };
        }
        let prepared = match prepared {
            Ok(prepared) => prepared,
            Err(error) => return cx.input(id, finished(ProbeResult::NotRun(error.to_string()))),
        };
        self.tasks.cache_probe(id, kind, Rc::clone(&prepared));
        // A pass does not count if the main process is about to daemonize against the config.
        let must_confirm = kind == ProbeKind::Ready
            && cx.state().definition(id).is_some_and(|node| !node.policy.daemonizes)
            && cx.read_spec(id, |spec| spec.pidfile.is_none()) == Some(true);
        let main = cx.process(id).filter(|_| must_confirm).map(|process| process.pid);
        self.tasks.spawn(id, TaskKind::Probe, async move {
            let mut result = prepared.run(&spawner, timeout).await;
            if let Some(main) = main {
                result = probe::launcher::confirm(result, main).await;
            }
            Some(finished(result))
        });
    }

    /// Searches the log for `ready.output`, unless the keeper (the service's parent) does so.
    pub(super) fn watch_output(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        incarnation: u64,
    ) -> Result<(), ContextError> {
        let pattern = self.launch_context(cx, id)?.ready_pattern()?;
        let (Some(pattern), Some(process), Some(connection)) =
            (pattern, cx.process(id), self.keepers.connection(id))
        else {
            return Ok(());
        };
        // `None` if the keeper is too old to search, or took over from a killed keeper mid-search.
        let keeper_search = connection.incarnation().and_then(|last| last.ready_line);
        if keeper_search == Some(ReadyLine::searching(&pattern)) {
            return Ok(());
        }
        let (log, from) = (self.handles.dir.log(id), process.log_start);
        let watch = OutputWatch {
            query: Query { pattern, log, from, assumes_ready_if_missed: keeper_search.is_none() },
            keeper: connection.requests.clone(),
            output_grew: self.tasks.subscribe_to_output(id),
        };
        self.tasks.spawn(id, TaskKind::OutputWatch, async move {
            if !keeper_search.is_some_and(|line| line.is_found) {
                watch.matched().await.inspect_err(|error| tracing::error!("{error}")).ok()?;
            }
            Some(Input::Notified { incarnation, notification: Notification::OutputMatched })
        });
        Ok(())
    }
}
