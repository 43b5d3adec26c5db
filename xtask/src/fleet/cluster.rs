//! The fleet's three NATS servers. Each runs under an upkeep of its own, on its own machine, from a
//! copy of the folder that `fleet init` wrote for it.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_fleet::nats::StreamKind;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::runtime;
use upkeep_testkit::Sandbox;
use upkeep_testkit::fleet::{HEARTBEAT, Operator, nats_server, wipe_server};

use super::network::{Machine, Network};
use crate::support::eventually;

const SERVERS: usize = 3;

pub struct Cluster {
    pub servers: Vec<Server>,
    folder: Folder,
}

pub struct Server {
    name: String,
    sandbox: Sandbox,
    pub machine: Machine,
}

impl Cluster {
    /// Has `operator` run `fleet init`, and starts the servers.
    pub fn start(binary: &Path, network: &mut Network, operator: &Operator) -> Result<Self> {
        let machines = (0..SERVERS).map(|_| network.add_machine()).collect::<Result<Vec<_>>>()?;
        let addresses = machines.iter().map(|machine| format!("--server={}", machine.address()));
        operator.upkeep("fleet init ops --heartbeat").arg(HEARTBEAT).args(addresses).ok();
        let mut servers = Vec::new();
        for (number, machine) in (1..).zip(machines) {
            let (name, mut sandbox) = (format!("nats{number}"), Sandbox::new(binary));
            sandbox.set_launcher(machine.launcher());
            symlink(nats_server(), sandbox.root().join("bin/nats-server"))?;
            let files = operator.path(format!("ops/servers/{name}/."));
            sandbox.program("cp").arg("--archive").arg(files).arg(".").ok();
            servers.push(Server { name, sandbox, machine });
        }
        let cluster = Self { servers, folder: Folder::at(&operator.path("ops"))? };
        cluster.restore()?;
        Ok(cluster)
    }

    /// Starts the servers that are down, and waits until each has caught up with every stream.
    pub fn restore(&self) -> Result<()> {
        self.start_servers();
        eventually(|| {
            for state in self.replication()? {
                let replicas = state["replicas"].as_array().into_iter().flatten();
                let followers = replicas.filter(|replica| replica["current"] == true).count();
                ensure!(followers == SERVERS - 1, "a stream lacks a replica: {state}");
            }
            Ok(())
        })
    }

    /// Starts the servers that are down, and asks nothing of them.
    pub fn start_servers(&self) {
        let starts = Vec::from_iter(self.servers.iter().map(|server| server.sandbox.spawn("up")));
        starts.into_iter().for_each(|start| drop(start.finish().exits(0)));
    }

    /// The server that leads the stream in which rollouts are kept.
    pub fn leader(&self) -> Result<&Server> {
        let states = StreamKind::ALL.into_iter().zip(self.replication()?);
        let mut states = states.filter(|(kind, _)| *kind == StreamKind::Records);
        let (_, state) = states.next().context("there is no stream of records")?;
        let leader = self.servers.iter().find(|server| state["leader"] == server.name);
        leader.with_context(|| format!("no server leads: {state}"))
    }

    /// What NATS says of the leader and the other replicas of each of [`StreamKind::ALL`].
    fn replication(&self) -> Result<Vec<Value>> {
        runtime::run(async {
            let connection = Fleet::connect(self.folder.clone()).await?.connection;
            let mut states = Vec::new();
            for kind in StreamKind::ALL {
                let name = connection.subjects.stream_name(kind);
                let subject = format!("$JS.API.STREAM.INFO.{name}");
                let reply = connection.client.request(subject, "{}".into()).await?;
                states.push(serde_json::from_slice::<Value>(&reply.payload)?["cluster"].take());
            }
            Ok(states)
        })
    }
}

impl Server {
    /// Kills the server together with the upkeep that would restart it.
    pub fn kill(&self) {
        self.sandbox.kill_all();
    }

    pub fn kill_and_wipe(&self) {
        self.kill();
        wipe_server(self.sandbox.dir());
    }
}
