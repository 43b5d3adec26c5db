//! MCP hosting: each process of `tools` serves one client, and lives no longer than that client.

use upkeep_core::{EventData, InstanceId, InstanceSlot};

use crate::project::{TOOLS, id};
use crate::world::World;

#[derive(Default)]
pub struct McpClients {
    connected: Vec<Client>,
    /// The latest process whose client has gone.
    abandoned: Option<(InstanceId, u64)>,
}

struct Client {
    instance: InstanceId,
    /// `None` until the client's process has been launched.
    incarnation: Option<u64>,
    /// Whether `down` or a halt has given the model a reason to stop the client's process.
    expects_stop: bool,
}

impl McpClients {
    pub fn expect_stops(&mut self) {
        self.connected.iter_mut().for_each(|client| client.expects_stop = true);
    }

    fn holder(&self, instance: &InstanceId) -> Option<&Client> {
        self.connected.iter().find(|client| client.instance == *instance)
    }
}

impl World {
    pub fn connect_mcp_client(&mut self) {
        self.wake_and_settle();
        let (tools, abandoned) = (id(TOOLS), self.mcp.abandoned.clone());
        let replaces = abandoned.clone().map(|(instance, _)| instance).filter(|_| self.rng.bool());
        // The relay asks for one shared process, however many clients it has.
        let is_shared = self.rng.u8(..3) == 0 && self.mcp.holder(&tools).is_none();
        let slot =
            if is_shared { InstanceSlot::Shared } else { InstanceSlot::Dedicated { replaces } };
        let started = self.call("start_mcp_server", |run, now| {
            run.start_mcp_server(now, tools.node(), slot, None)
        });
        let Ok(instance) = started else {
            let is_down = self.state.nodes[tools.node()].environment.is_none();
            assert!(
                is_down || self.state.halted_for_shutdown,
                "a client was refused for no reason"
            );
            return self.cover("mcp-refused");
        };
        assert!(self.mcp.holder(&instance).is_none(), "two clients share {instance}");
        if self.process(&instance).is_some() {
            self.cover("mcp-replaced");
        }
        if self.state.unmet_needs(&tools).next().is_some() {
            self.cover("mcp-waits-for-need");
        }
        self.mcp.connected.push(Client {
            instance: instance.clone(),
            incarnation: None,
            expects_stop: false,
        });

        // A late request from the instance's previous client must not affect the new client.
        if let Some((_, old)) = abandoned.filter(|(old, _)| *old == instance) {
            self.cover("mcp-stale-stop");
            self.call("stale stop_mcp_server", |run, now| {
                run.stop_mcp_server(now, &instance, Some(old))
            });
        }
    }

    pub fn disconnect_mcp_client(&mut self) {
        if self.mcp.connected.is_empty() {
            return;
        }
        let (index, now) = (self.rng.usize(..self.mcp.connected.len()), Self::now_at(self.time));
        let Client { instance, incarnation, .. } = self.mcp.connected.remove(index);
        self.log(format_args!("CLIENT leaves {instance}"));
        self.wake().run.stop_mcp_server(now, &instance, incarnation);
        let Some(incarnation) = incarnation else { return };
        self.mcp.abandoned = Some((instance.clone(), incarnation));
        if self.has_fault(30) {
            self.wake().run.kill_mcp_server(now, &instance, incarnation);
            self.settle();
            assert!(
                self.daemon.is_none() || self.process(&instance).is_none(),
                "{instance} survives"
            );
            self.cover("mcp-killed");
        } else if self.rng.bool() {
            self.connect_mcp_client();
        }
    }

    /// Clients hold their processes through a connection to the daemon.
    pub fn disconnect_all_mcp_clients(&mut self) {
        if self.mcp.connected.iter().any(|client| client.incarnation.is_some()) {
            self.cover("mcp-orphaned");
        }
        self.mcp = McpClients::default();
    }

    pub fn check_mcp_launch(&mut self, instance: &InstanceId, incarnation: u64) {
        if self.state.is_mcp_server(instance) {
            let mut waiting =
                self.mcp.connected.iter_mut().filter(|client| client.incarnation.is_none());
            let client = waiting.find(|client| client.instance == *instance);
            client.expect("a server starts for no client").incarnation = Some(incarnation);
        }
    }

    pub fn check_mcp_event(&mut self, instance: &InstanceId, event: &EventData) {
        let Some(client) = self.mcp.holder(instance) else { return };
        match event {
            EventData::NodeStopping { incarnation, .. }
                if client.incarnation == Some(*incarnation) =>
            {
                assert!(client.expects_stop, "{instance} is stopped under its client");
            }
            EventData::ChildDismissed {} => panic!("{instance} is dismissed under its client"),
            EventData::ServiceExited(_) | EventData::ServiceCrashed(_) => self.cover("mcp-exited"),
            _ => {}
        }
    }

    /// Lets go of the clients whose process has ended, and checks that no process is left over.
    pub fn check_mcp_processes(&mut self) {
        let (state, processes) = (&self.state, &self.processes);
        self.mcp.connected.retain(|client| {
            let is_wanted =
                state.instance(&client.instance).is_some_and(|instance| instance.wanted);
            let has_ended =
                client.incarnation.is_some() && processes[&client.instance].ended.is_some();
            assert!(!(has_ended && is_wanted), "{} is wanted after its exit", client.instance);
            assert!(
                is_wanted || has_ended || client.expects_stop,
                "{} was dropped",
                client.instance
            );
            is_wanted
        });
        for instance in self.running().iter().filter(|id| state.is_mcp_server(id)) {
            let incarnation = Some(processes[instance].report.incarnation);
            let is_held =
                self.mcp.holder(instance).is_some_and(|client| client.incarnation == incarnation);
            assert!(is_held || self.is_stopping(instance), "{instance} has outlived its client");
        }
    }
}
