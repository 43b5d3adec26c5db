//! The fleet that the lane's steps share, and what must hold of it between two steps.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use upkeep_testkit::fleet::{Host, Operator, sample};
use upkeep_testkit::{Load, Site};

use super::cluster::Cluster;
use super::event_audit::EventAudit;
use super::network::{Machine, Network};
use super::status_audit::StatusAudit;
use crate::support::eventually;

/// Where every host exposes the service. Each has its own network, so they do not collide.
const PORT: u16 = 8000;

/// The fields are in the order in which they must be dropped.
pub struct Testbed {
    status_audit: StatusAudit,
    event_audit: EventAudit,
    /// In the order in which a rollout takes them.
    pub hosts: [WebHost; 5],
    pub operator: Arc<Operator>,
    pub cluster: Cluster,
    last_version: Cell<u32>,
}

/// A host on a machine of its own.
pub struct WebHost {
    pub name: String,
    host: Host,
    pub machine: Machine,
}

impl Testbed {
    /// A fleet whose hosts all run the first version of the testkit's sample project.
    pub fn start(binary: &Path) -> Result<Self> {
        let mut network = Network::create()?;
        let operator = Arc::new(Operator::new(binary));
        let exposed = format!("expose = {PORT}\norder = 'start-first'");
        operator.config(sample::CONFIG.replace("port = 'auto'", &exposed));
        let cluster = Cluster::start(binary, &mut network, &operator)?;
        operator.ok("up --file ops");
        let mut add_host =
            |number| WebHost::join(binary, network.add_machine()?, &operator, number);
        let testbed = Self {
            hosts: [add_host(1)?, add_host(2)?, add_host(3)?, add_host(4)?, add_host(5)?],
            status_audit: StatusAudit::start(operator.clone()),
            event_audit: EventAudit::start(operator.clone()),
            operator,
            cluster,
            last_version: Cell::new(0),
        };
        let version = testbed.new_version();
        testbed.operator.ok(&testbed.deploy_command(&version, "--batch 100%"));
        testbed.expect_everywhere(&version)?;
        Ok(testbed)
    }

    /// A version that has never been deployed.
    pub fn new_version(&self) -> String {
        self.last_version.set(self.last_version.get() + 1);
        self.last_version.get().to_string()
    }

    /// The version that the first host serves.
    pub fn current_version(&self) -> Result<String> {
        Ok(self.hosts[0].page()?["version"].as_str().context("a page has no version")?.into())
    }

    /// The arguments of `upkeep` that deploy `version`, and print the outcome as JSON.
    pub fn deploy_command(&self, version: &str, flags: &str) -> String {
        format!("{} --on role=web --json {flags}", self.operator.publish(version))
    }

    pub fn expect_everywhere(&self, version: &str) -> Result<()> {
        self.hosts.iter().try_for_each(|host| host.expect_version(version))
    }

    /// Checks all that must hold once a rollout has ended.
    pub fn audit(&self) -> Result<()> {
        for host in &self.hosts {
            let migrations = host.migrations();
            let is_each_once = BTreeSet::from_iter(&migrations).len() == migrations.len();
            ensure!(is_each_once, "{} has run a migration twice: {migrations:?}", host.name);
        }
        eventually(|| {
            let status = self.operator.try_status().context("`fleet status` fails")?;
            self.hosts.iter().try_for_each(|host| host.compare_with(&status))
        })?;
        self.status_audit.check(&self.hosts)?;
        self.event_audit.check(&self.hosts)
    }
}

impl WebHost {
    fn join(binary: &Path, machine: Machine, operator: &Operator, number: u8) -> Result<Self> {
        let (name, mut host) = (format!("web{number}"), Host::new(binary));
        host.set_launcher(machine.launcher());
        host.join(&operator.invite(&name, "role=web")).exits(0);
        operator.wait_for_host_state(&name, "online");
        Ok(Self { name, host, machine })
    }

    /// Constant requests to the exposed service.
    pub fn load(&self) -> Result<Load> {
        self.machine.inside(|| Ok(Load::start(&Site::on(PORT))))
    }

    /// What the exposed service answers: JSON with its `version` and `pid`.
    pub fn page(&self) -> Result<Value> {
        self.machine.inside(|| Ok(Site::on(PORT).page()))
    }

    pub fn expect_version(&self, version: &str) -> Result<()> {
        let page = self.page()?;
        ensure!(page["version"] == version, "{} does not serve {version}: {page}", self.name);
        Ok(())
    }

    pub fn has_migrated(&self, version: &str) -> bool {
        self.migrations().iter().any(|migrated| migrated == version)
    }

    /// Fails unless `fleet status` says of the service what the host's own `status` does.
    fn compare_with(&self, status: &Value) -> Result<()> {
        let entry = find(&status["hosts"], "name", &self.name)?;
        let shown = find(&find(&entry["runs"], "run", "app")?["nodes"], "name", "api")?;
        let real = self.node("api");
        let is_same = ["state", "pid", "version"].iter().all(|key| shown[key] == real[key]);
        ensure!(is_same, "the fleet shows {shown} on {}, which has {real}", self.name);
        Ok(())
    }
}

impl Deref for WebHost {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

/// The items of a JSON array. Anything else has none.
pub fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

/// The object in `array` whose `key` is `value`.
pub fn find<'a>(array: &'a Value, key: &str, value: &str) -> Result<&'a Value> {
    let found = items(array).find(|item| item[key] == value);
    found.with_context(|| format!("no {key} is {value} in {array}"))
}
