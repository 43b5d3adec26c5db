//! The methods of [`Instances`], which does the I/O for a run's instances, that connect to keepers
//! and pass their reports to the model. A keeper is the parent process of one instance. It outlives
//! the daemon, and begins each connection with a "hello" that has its whole state.

use upkeep_core::{InstanceId, Kind};
use upkeep_keeper::RecoveryHint;
use upkeep_model::{Input, Notification};
use upkeep_os::account::{Account, AccountError};
use upkeep_os::launch::LaunchError;

use super::keepers::Connection;
use super::{Context, Instances, keeper_state, spawn_request};
use crate::keeper::connection::KeeperEvent;
use crate::keeper::log_expiry;
use crate::launch_context::AccountName;

#[derive(Clone, Copy)]
enum ReportKind {
    Hello,
    Update,
}

impl Instances {
    /// Connects the instances that were waiting for this lookup of their user and group.
    pub fn on_account(
        &mut self,
        cx: &mut Context,
        name: AccountName,
        result: Option<Result<Account, AccountError>>,
    ) {
        self.accounts.on_result(name, result).iter().for_each(|id| self.connect(cx, id));
    }

    pub(super) fn connect(&mut self, cx: &mut Context, id: &InstanceId) {
        if !self.keepers.contains(id) {
            self.keepers.connect(id, recovery_hint(cx, id), &self.handles);
        } else if !self.keepers.replace_if_outdated(cx.state(), id) {
            self.forward_keeper_state(cx, id, ReportKind::Hello);
        }
    }

    pub(super) fn retire(&mut self, cx: &mut Context, id: &InstanceId) {
        if cx.read_spec(id, |spec| spec.log.max_age).flatten().is_some() {
            log_expiry::track(self.handles.dir.instance(id));
        }
        self.accounts.stop_waiting(id);
        self.sockets.release(id, &self.keepers);
        self.tasks.cancel_all(id);
        self.clusters.forget(id);
        // A service that has failed may still be restarted by a rollback, its files or its schedule.
        let is_service = cx.state().definition(id).is_some_and(|node| node.kind == Kind::Service);
        if !(is_service && cx.state().instance(id).is_some_and(|instance| instance.wanted)) {
            self.secrets.forget(id);
        }
        self.keepers.retire(id);
    }

    /// `task` numbers the connection task that sent the event. An earlier task's event is ignored.
    pub fn on_keeper_event(
        &mut self,
        cx: &mut Context,
        id: &InstanceId,
        task: u64,
        event: KeeperEvent,
    ) {
        if !self.keepers.record(id, task, &event) {
            return;
        }
        match event {
            KeeperEvent::Connected(_) => {}
            KeeperEvent::Hello { holds, secrets, .. } => {
                self.secrets.inherit(id, secrets);
                self.accounts.stop_waiting(id);
                self.sockets.on_hello(cx.state(), id, holds, &self.keepers);
                self.forward_keeper_state(cx, id, ReportKind::Hello);
            }
            KeeperEvent::State(_) => self.forward_keeper_state(cx, id, ReportKind::Update),
            KeeperEvent::Output => self.tasks.notify_output(id),
            KeeperEvent::Activity(is_used) => {
                if let Some(incarnation) = cx.state().current(id).map(|current| current.number) {
                    let notification = Notification::SocketUsed(is_used);
                    cx.input(id, Input::Notified { incarnation, notification });
                }
            }
            KeeperEvent::Disconnected => {
                let run = self.handles.dir.id();
                tracing::warn!("lost the keeper of {run}/{id}; starting another");
                cx.input(id, Input::KeeperLost);
            }
            KeeperEvent::Unavailable(reason) => cx.input(id, Input::KeeperUnavailable(reason)),
        }
    }

    fn forward_keeper_state(&mut self, cx: &mut Context, id: &InstanceId, kind: ReportKind) {
        let Some(Connection { state: Some((pid, keeper)), missing, .. }) =
            self.keepers.connection(id)
        else {
            return;
        };
        // The config keys that the keeper ignores, because it is too old to have their features.
        let pending = match missing[..] {
            [] => None,
            _ => cx.read_spec(id, |spec| keeper_state::pending_settings(missing, spec)),
        };
        let (state, pending) = (cx.model.state(), pending.unwrap_or_default());
        let explain = |error: &LaunchError| {
            let layers = cx.files.layers(state, id).ok()?;
            let context = self.accounts.launch_context(layers).ok()?;
            Some(context.explain(error, &context.spec.run))
        };
        let report = keeper_state::process_report(state, id, *pid, keeper, pending, explain);
        let report = match kind {
            ReportKind::Hello => Some(Input::KeeperConnected(report)),
            ReportKind::Update => report.map(Input::Report),
        };
        let is_alive = keeper.incarnation.as_ref().is_some_and(|last| last.phase.is_alive());
        let last = keeper.incarnation.as_ref();
        // The report on the workers of a Node.js cluster, if the service is one.
        let cluster = last.and_then(|last| self.clusters.follow(&self.handles, id, last));

        // A process's notifications come after the report of its start, and before that of its end.
        let notifications = self.keepers.take_notifications(state, id);
        let notifications = cluster.into_iter().chain(notifications);
        let (before, after) = if is_alive { (report, None) } else { (None, report) };
        before.into_iter().chain(notifications).chain(after).for_each(|input| cx.input(id, input));
        self.keepers.set_hint(id, recovery_hint(cx, id));
    }
}

/// What the journal knows of the instance's process, for a keeper whose own record is damaged.
fn recovery_hint(cx: &mut Context, id: &InstanceId) -> Option<RecoveryHint> {
    let process = cx.process(id)?;
    let (incarnation, identity) = (process.incarnation, process.identity.parse().ok()?);
    let log = spawn_request::retention(cx.read_spec(id, |spec| spec.log).unwrap_or_default());
    Some(RecoveryHint { incarnation, identity, log })
}
