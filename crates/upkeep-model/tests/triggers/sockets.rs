//! `on_demand` and `idle_stop`: the clients of `web`, and the socket that its keeper holds.

use std::time::Duration;

use upkeep_core::{
    DormantState, EventData, InstanceId, NextAction, Policy, StartFailure, StopReason,
};
use upkeep_model::{Action, Input, Notification};

use crate::project::{BACKOFF, READY_DELAY, WEB, WORKER, id};
use crate::world::World;

/// The model cannot tell a client that connects this soon after a health probe from the probe.
const PROBE_BLIND_SPOT: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct ListenSocket {
    is_bound: bool,
    /// From when the daemon reports a waiting client.
    watched_from: Option<Duration>,
    has_waiting_client: bool,
    /// Whether any connection, even a probe's, has come since the keeper was last asked.
    has_new_connection: bool,
    last_accepted: Duration,
    open_until: Duration,
    last_probe: Option<Duration>,
    /// Whether a client or a command has given `web` a reason to start.
    may_start: bool,
}

impl ListenSocket {
    pub fn has_waiting_client(&self) -> bool {
        self.has_waiting_client
    }

    pub fn stop_watching(&mut self) {
        self.watched_from = None;
    }
}

impl World {
    fn web_policy(&self) -> &Policy {
        let web = self.config.nodes.iter().find(|node| node.name.as_str() == WEB);
        &web.expect("it is in the config").policy
    }

    /// A command or a boot starts an `on_demand` service only to replace a process, or by
    /// `restart`.
    pub fn permit_web_start(&mut self, is_restart: bool) {
        self.socket.may_start |=
            is_restart || !self.web_policy().on_demand || self.process(&id(WEB)).is_some();
    }

    pub fn connect_to_web(&mut self) {
        let is_hidden = self.socket.last_probe.is_some_and(|at| self.time <= at + PROBE_BLIND_SPOT);
        if !self.socket.is_bound || is_hidden {
            return;
        }
        self.log("CLIENT connects to web");
        if self.process(&id(WEB)).is_some_and(|process| !process.is_signalled) {
            return self.accept_client();
        }
        self.socket.has_waiting_client = true;
        if self.daemon.is_none()
            && self.state.instance(&id(WEB)).is_some_and(|web| web.dormant.is_some())
        {
            self.cover("demanded-with-no-daemon");
        }
    }

    fn accept_client(&mut self) {
        let longest = if self.has_fault(20) { 900 } else { 5 };
        let closes_at = self.time + self.random_delay(longest);
        let socket = &mut self.socket;
        (socket.has_waiting_client, socket.has_new_connection) = (false, true);
        (socket.last_accepted, socket.open_until) = (self.time, socket.open_until.max(closes_at));
    }

    pub fn on_launch_accept_client(&mut self, launched: &InstanceId) {
        if *launched == id(WEB) && self.socket.has_waiting_client {
            self.accept_client();
        }
    }

    pub fn on_exit_close_connections(&mut self, exited: &InstanceId) {
        if *exited == id(WEB) {
            self.socket.open_until = self.socket.open_until.min(self.time);
        }
    }

    pub fn report_waiting_client(&mut self) {
        let ListenSocket { has_waiting_client, watched_from, .. } = &mut self.socket;
        if watched_from.take_if(|from| *has_waiting_client && *from <= self.time).is_some() {
            self.send(&id(WEB), Input::ConnectionPending);
        }
    }

    pub fn act_on_socket(&mut self, action: Action) {
        let web = id(WEB);
        match action {
            Action::Listen { pause } => {
                if !self.socket.is_bound && self.has_fault(10) {
                    self.cover("bind-failed");
                    // The model reports the failure as a failed start.
                    self.socket.may_start = true;
                    let failure =
                        StartFailure { reason: "port-taken".into(), message: "taken".into() };
                    return self.send(&web, Input::Listening(Err(failure)));
                }
                (self.socket.is_bound, self.socket.watched_from) = (true, Some(self.time + pause));
                self.send(&web, Input::Listening(Ok(())));
            }
            Action::Launch { .. } => self.socket.is_bound = true,
            Action::Probe { .. } => {
                (self.socket.has_new_connection, self.socket.last_probe) = (true, Some(self.time));
            }
            Action::CheckSocketUse(incarnation) => {
                let is_new = std::mem::take(&mut self.socket.has_new_connection);
                let notification =
                    Notification::SocketUsed(is_new || self.socket.open_until > self.time);
                self.send(&web, Input::Notified { incarnation, notification });
            }
            Action::CancelPending => self.socket.stop_watching(),
            Action::RetireKeeper => {
                let will_start =
                    self.state.instance(&web).is_some_and(|web| web.is_start_pending());
                assert!(
                    !will_start || self.state.halted_for_shutdown,
                    "the socket was closed between processes"
                );
                self.socket =
                    ListenSocket { may_start: self.socket.may_start, ..ListenSocket::default() };
            }
            _ => {}
        }
    }

    pub fn check_socket_event(&mut self, about: &InstanceId, event: &EventData) {
        let Some(web) = self.state.instance(&id(WEB)).cloned() else { return };
        match event {
            EventData::NodeSpawning { .. } if about.node().as_str() == WORKER => {
                let needs_web = !self.state.nodes[about.node()].definition.needs.is_empty();
                if needs_web && web.dormant.is_some() {
                    assert!(
                        self.socket.is_bound,
                        "{about} starts before the socket of web is bound"
                    );
                    self.cover("dependent-of-dormant");
                }
            }
            _ if *about != id(WEB) => {}
            EventData::ServiceListening {} => {
                assert!(self.socket.is_bound, "the socket is not bound");
                self.socket.may_start = false;
            }
            EventData::ServiceDemanded {} => {
                assert!(self.socket.has_waiting_client, "no client is waiting");
                self.socket.may_start = true;
            }
            EventData::NodeSpawning { .. } if web.current.is_none() => {
                let may_start = std::mem::take(&mut self.socket.may_start);
                assert!(may_start || web.next == NextAction::Retry, "web starts with no client");
            }
            EventData::NodeStopping { reason: StopReason::Idle, .. } => self.check_idle_stop(),
            _ => {}
        }
    }

    fn check_idle_stop(&mut self) {
        let limit = self.web_policy().idle_stop.expect("only `idle_stop` stops an idle service");
        let ListenSocket { last_accepted, open_until, .. } = self.socket;
        let started = self.processes[&id(WEB)].started;
        assert!(self.time >= last_accepted.max(started) + limit, "web was used within its limit");
        // An open connection is seen only at each check, and there are ten in each period.
        assert!(
            self.time + limit / 5 >= open_until + limit,
            "a connection to web was open just now"
        );
        self.cover("idle-stop");
        if self.web_policy().health.is_some() {
            self.cover("idle-stop-despite-probes");
        }
    }

    pub fn check_socket(&mut self, daemon_started: Duration) {
        let web = id(WEB);
        if let Some(dormant) = self.state.instance(&web).and_then(|web| web.dormant) {
            assert_eq!((dormant, self.socket.is_bound), (DormantState::Listening, true));
            let is_watched =
                self.socket.watched_from.is_some_and(|from| from <= self.time + BACKOFF.min);
            assert!(is_watched, "a client of the dormant web would wait for ever");
        }
        let serving = self.process(&web).filter(|_| !self.is_stopping(&web));
        let Some((process, limit)) = serving.zip(self.web_policy().idle_stop) else { return };
        let counted_from = process.started.max(daemon_started) + READY_DELAY;
        let stops_by = counted_from.max(self.socket.open_until) + limit + limit * 3 / 10;
        assert!(self.time <= stops_by, "web is idle, and was not stopped");
        if self.socket.open_until > self.time && self.time > self.socket.last_accepted + limit {
            self.cover("kept-by-open-connection");
        }
    }
}
