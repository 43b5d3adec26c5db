//! Makes orders, sends them to one host, and waits for what that host reports of them.

use std::fs;

use upkeep_core::RunId;
use upkeep_fleet::operator::{Fleet, Folder};
use upkeep_fleet::{Result, runtime};
use upkeep_fleet_model::HostName;
use upkeep_fleet_model::order::{
    Action, Artifact, Generation, Order, ProjectConfig, ReleaseVersion,
};
use upkeep_fleet_model::report::{Outcome, Report};
use upkeep_testkit::fleet::{Host, Operator, sample};
use upkeep_testkit::wait_for;

use crate::fleet::fleet;

/// An operator, and the host `web1`.
pub struct Pair {
    pub ops: Operator,
    pub host: Host,
}

pub fn web1() -> HostName {
    "web1".parse().unwrap()
}

pub fn config(text: &str) -> ProjectConfig {
    ProjectConfig { files: [("upkeep.toml".into(), text.into())].into() }
}

pub fn order(generation: u64, action: Action) -> Order {
    Order {
        host: web1(),
        project: RunId::sanitized("app"),
        generation: Generation(generation),
        action,
    }
}

pub fn take_back(of: u64) -> Order {
    order(of + 1, Action::TakeBack { of: Generation(of) })
}

pub fn deploy_config(generation: u64, text: &str) -> Order {
    order(generation, Action::Deploy { config: config(text), release: None })
}

impl Pair {
    pub fn new() -> Self {
        let ops = fleet();
        Self { host: ops.add_host("web1", ""), ops }
    }

    pub fn with_fleet<T>(&self, work: impl AsyncFnOnce(&Fleet) -> Result<T>) -> T {
        let folder = Folder::at(&self.ops.path("ops")).unwrap();
        runtime::run(async { work(&Fleet::connect(folder).await?).await }).unwrap()
    }

    /// Puts a file in the fleet's folder, and uploads it, or `stored` in its place.
    pub fn upload(&self, file: &str, stored: Option<&[u8]>) -> Artifact {
        self.with_fleet(async |fleet| {
            let artifact = fleet.folder.add_artifact(&self.ops.path(file), file.into())?;
            if let Some(bytes) = stored {
                fs::write(fleet.folder.artifact_file(&artifact), bytes).unwrap();
            }
            fleet.upload_artifact(&artifact).await?;
            Ok(artifact)
        })
    }

    pub fn release(&self, version: &str) -> ReleaseVersion {
        self.ops.publish(version);
        let artifact = Some(self.upload(&format!("app-{version}.tar.gz"), None));
        ReleaseVersion { name: "app".parse().unwrap(), version: version.parse().unwrap(), artifact }
    }

    /// An order for a version of the sample, whose config ends with `more`.
    pub fn deploy(&self, generation: u64, version: &str, more: &str) -> Order {
        let config = config(&format!("{}{more}", sample::CONFIG));
        order(generation, Action::Deploy { config, release: Some(self.release(version)) })
    }

    pub fn send(&self, order: &Order) {
        self.with_fleet(async |fleet| {
            Ok(fleet.send_orders(&fleet.roster().await?, vec![order.clone()]).await?)
        });
    }

    #[track_caller]
    pub fn wait_for_report<T>(&self, what: &str, find: impl Fn(&Report) -> Option<T>) -> T {
        let report = || self.with_fleet(async |fleet| fleet.roster().await).reports.remove(&web1());
        wait_for(what, || find(&report()?.report))
    }

    /// Waits for the order to end in `expected`, and returns its detail.
    #[track_caller]
    pub fn expect(&self, order: &Order, expected: Outcome) -> String {
        let (outcome, detail) = self.wait_for_report("the order to end", |report| {
            let status = report.orders.get(&order.project)?;
            let outcome = status.outcome.filter(|_| status.generation == order.generation)?;
            Some((outcome, status.detail.clone()))
        });
        assert_eq!(outcome, expected, "{detail}");
        detail
    }

    #[track_caller]
    pub fn obey(&self, order: &Order, expected: Outcome) -> String {
        self.send(order);
        self.expect(order, expected)
    }

    /// Sends an order that must fail, with `cause` in its detail.
    #[track_caller]
    pub fn fail(&self, order: &Order, cause: &str) {
        let detail = self.obey(order, Outcome::Failed);
        assert!(detail.contains(cause), "{detail}");
    }
}
