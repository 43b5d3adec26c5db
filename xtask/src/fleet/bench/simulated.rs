//! Simulated hosts, all on one thread. Each is a member with its own credentials and its own TLS
//! connection, and stores its reports with the agent's own code.
//!
//! A simulated host has no daemon and no journal. It reports the runs of the fleet's one real host,
//! and says at once that each order has succeeded.

use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use upkeep_fleet::host::ReportWriter;
use upkeep_fleet::nats::{Connection, Role, codec};
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::runtime;
use upkeep_fleet::setup::Authority;
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::order::IssuedOrder;
use upkeep_fleet_model::report::{OrderStatus, Outcome, Report};
use upkeep_fleet_model::{HostName, Signed};

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct SimulatedHosts {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

struct SimulatedHost {
    name: HostName,
    connection: Connection,
    report: Report,
}

impl SimulatedHosts {
    /// Adds `count` hosts to the fleet of this folder, and returns once all are connected.
    pub fn start(folder: &Path, count: u16) -> Result<Self> {
        let folder = Folder::at(folder)?;
        let ((stop, stopped), (ready, is_ready)) = (oneshot::channel(), oneshot::channel());
        let thread = thread::spawn(move || runtime::run(simulate(folder, count, ready, stopped)));
        let hosts = Self { stop, thread };
        match is_ready.blocking_recv() {
            Ok(()) => Ok(hosts),
            Err(_) => hosts.stop().and(Err(anyhow!("the simulated hosts have ended"))),
        }
    }

    pub fn stop(self) -> Result<()> {
        drop(self.stop);
        self.thread.join().ok().context("the simulated hosts have panicked")?
    }
}

async fn simulate(
    folder: Folder,
    count: u16,
    ready: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
) -> Result<()> {
    let fleet = Fleet::connect(folder).await?;
    let authority = Authority::load(&fleet.folder)?.context("the fleet has no account key")?;
    let (_, real) = fleet.roster().await?.reports.pop_first().context("no host has reported")?;
    let mut hosts = Vec::new();
    for number in 1..=count {
        let name = format!("sim{number}").parse()?;
        hosts.push(SimulatedHost::join(&fleet, &authority, name, &real.report).await?);
    }
    let mut running = FuturesUnordered::from_iter(hosts.into_iter().map(|host| host.run(&fleet)));
    let _ = ready.send(());
    tokio::select! {
        _ = stopped => Ok(()),
        Some(failure) = running.next() => failure,
    }
}

impl SimulatedHost {
    /// Writes the member's record as `fleet invite` does, without reading all others first.
    async fn join(
        fleet: &Fleet,
        authority: &Authority,
        name: HostName,
        real: &Report,
    ) -> Result<Self> {
        let credentials = authority.host_credentials(fleet.settings.id, &name)?;
        let member = Member {
            name: name.clone(),
            labels: [("role".into(), "web".into())].into(),
            user_key: credentials.user_key,
            invited_at: SystemTime::now().into(),
            home: None,
            revoked_at: None,
            former_keys: Vec::new(),
        };
        fleet.update(name.as_str(), |_| Ok(member.clone())).await?;
        let report = Report {
            member: fleet.signer.sign(&member),
            home: format!("{:032x}", fastrand::u128(..)),
            ..real.clone()
        };
        let role = Role::Host(&name);
        let connection = Connection::open(&fleet.settings, &credentials.text, role).await?;
        Ok(Self { name, connection, report })
    }

    /// Returns only with an error.
    async fn run(mut self, fleet: &Fleet) -> Result<()> {
        let heartbeat = fleet.settings.heartbeat();
        let mut writer = ReportWriter::new(&self.connection, &fleet.settings, &self.name);
        let subject = self.connection.subjects.orders(&self.name);
        let mut orders = self.connection.subscribe(subject).await?;
        // Real hosts do not report in step.
        let mut due = Instant::now() + heartbeat.mul_f64(fastrand::f64());
        loop {
            tokio::select! {
                () = sleep_until(due) => {}
                Some(message) = orders.next() => {
                    self.obey(fleet.verifier.verify(&codec::decode::<Signed>(&message.payload)?)?);
                }
            }
            due = match writer.write(&self.report).await {
                Ok(_) => Instant::now() + heartbeat,
                Err(error) if error.is_temporary() => Instant::now() + RETRY_DELAY,
                Err(error) => return Err(error).context(self.name),
            };
        }
    }

    fn obey(&mut self, IssuedOrder { order, proof, .. }: IssuedOrder) {
        let status = OrderStatus {
            generation: order.generation,
            proof,
            outcome: Some(Outcome::Success),
            detail: String::new(),
            run: Some(order.project.clone()),
        };
        self.report.orders.insert(order.project, status);
    }
}
