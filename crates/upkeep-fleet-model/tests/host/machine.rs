//! A make-believe host that takes steps at once. Its project has the service `api` in the release
//! `app`, and the service `cache` outside it.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use upkeep_core::NodeName;
use upkeep_core::upgrade::{Method, Status, UpgradeRecord, Version};
use upkeep_fleet_model::Signed;
use upkeep_fleet_model::host::{
    Facts, Next, ProjectState, Receipt, Refusal, Scope, ServiceFacts, Step, StepError,
};
use upkeep_fleet_model::order::{Action, Generation, Order, daemon_project};
use upkeep_fleet_model::report::Outcome;

/// When the agent is killed, counted in the steps that it is handed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kill {
    Before(usize),
    After(usize),
}

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub state: ProjectState,
    pub facts: Facts,
    /// The versions, and the texts of configs, that do not start here.
    pub broken: BTreeSet<String>,
    /// The version of each upgrade that has run its migration.
    pub migrations: Vec<String>,
    pub restarts: usize,
    pub steps: Vec<Step>,
    pub kill: Option<Kill>,
    clock: u64,
}

pub fn name(text: &str) -> NodeName {
    text.parse().expect("a name")
}

impl Machine {
    pub fn offer(&mut self, generation: u64, action: Action) -> Result<Receipt, Refusal> {
        let project = match action {
            Action::UpgradeDaemon { .. } => daemon_project(),
            _ => "shop".parse().expect("a name"),
        };
        let (host, generation) = ("web1".parse().expect("a name"), Generation(generation));
        self.state.accept(Order { host, project, generation, action }, Signed::default())
    }

    /// Carries out an order, and returns its outcome. `steps` then has the steps of that order.
    pub fn obey(&mut self, generation: u64, action: Action) -> Outcome {
        assert_eq!(self.offer(generation, action), Ok(Receipt::Accepted));
        self.steps.clear();
        self.work()
    }

    pub fn work(&mut self) -> Outcome {
        while let Next::Do(step) = self.state.advance(&self.facts) {
            let stored = serde_json::to_string(&self.state).expect("JSON");
            let number = self.steps.len();
            assert!(number < 20, "the order does not end: {:?}", self.steps);
            self.steps.push(step.clone());
            if self.kill != Some(Kill::Before(number)) {
                let result = self.take(step);
                self.state.finish(result);
            }
            if matches!(self.kill, Some(Kill::Before(at) | Kill::After(at)) if at == number) {
                self.state = serde_json::from_str(&stored).expect("a state");
            }
        }
        self.state.status().and_then(|status| status.outcome).expect("an outcome")
    }

    pub fn detail(&self) -> &str {
        &self.state.status().expect("an order").detail
    }

    /// The version of `app`, the config's text, and the services that are wanted.
    pub fn summary(&self) -> String {
        let version = self.current().map_or("-".into(), |version| version.to_string());
        let wanted = self.facts.services.iter().filter(|(_, service)| service.is_wanted);
        let wanted = Vec::from_iter(wanted.map(|(name, _)| name.as_str()));
        format!("{version} {} [{}]", self.config(), wanted.join(" "))
    }

    /// Also what somebody on the host does, when a test calls it.
    pub fn take(&mut self, step: Step) -> Result<(), StepError> {
        match step {
            Step::Download(artifact) if artifact.sha256 == "corrupt" => {
                return Err(StepError::Refused("the artifact is corrupt".into()));
            }
            Step::Download(_) => {}
            Step::WriteConfig(config) | Step::RestoreConfig(config) => {
                self.facts.config = Some(config)
            }
            Step::Upgrade(release) => {
                self.migrations.push(release.version.to_string());
                self.upgrade(Method::Source, release.version);
            }
            Step::Rollback { version, .. } => self.upgrade(Method::Rollback, version),
            Step::Up { scope, without } => {
                let cache = Scope::Services([name("cache")].into());
                self.set_wanted(if without.is_empty() { &scope } else { &cache }, true);
                if self.broken.contains(self.config()) {
                    return Err(StepError::Failed("cache did not start".into()));
                }
            }
            Step::Stop(scope) => self.set_wanted(&scope, false),
            Step::Restart(names) => {
                self.restarts += 1;
                let launch = self.restarts as u64;
                self.facts.launches.extend(names.iter().map(|id| (id.node().clone(), launch)));
            }
            Step::UpgradeDaemon { .. } | Step::RestoreDaemon => {
                self.facts.daemon_upgrade =
                    Some(self.record(Method::Source, None, Status::Success));
            }
        }
        Ok(())
    }

    fn config(&self) -> &str {
        self.facts.config.as_ref().map_or("-", |config| &config.files["upkeep.toml"])
    }

    fn current(&self) -> Option<Version> {
        self.facts.releases.get(&name("app"))?.current.clone()
    }

    fn upgrade(&mut self, method: Method, version: Version) {
        let status = match self.current() {
            _ if !self.broken.contains(version.as_str()) => Status::Success,
            None => Status::Failed,
            Some(old) if self.broken.contains(old.as_str()) => Status::RollbackCriticalFailed,
            Some(_) => Status::RolledBack,
        };
        let record = self.record(method, Some(version.clone()), status);
        let release = self.facts.releases.entry(name("app")).or_default();
        release.last_upgrade = Some(record);
        if status == Status::Success {
            release.kept.push(version.clone());
            release.current = Some(version);
        }
        if release.current.is_some() && (status == Status::Success || method == Method::Source) {
            self.set_wanted(&Scope::Services([name("api")].into()), true);
        }
    }

    fn record(&mut self, method: Method, target: Option<Version>, status: Status) -> UpgradeRecord {
        self.clock += 1;
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(self.clock);
        let mut record = UpgradeRecord::begin(method, target, None, now.into());
        (record.status, record.detail) = (status, Some(format!("it ended in {status}")));
        record
    }

    fn set_wanted(&mut self, scope: &Scope, is_wanted: bool) {
        for (service, release) in [(name("api"), Some(name("app"))), (name("cache"), None)] {
            let is_in_scope = match scope {
                Scope::Project => true,
                Scope::Services(names) => names.contains(&service),
            };
            if is_in_scope && (release.is_none() || self.current().is_some()) {
                self.facts.services.insert(service, ServiceFacts { release, is_wanted });
            }
        }
    }
}
