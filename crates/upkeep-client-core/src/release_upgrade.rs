//! Asking for an upgrade, and following it. The daemon drives it, so dropping this changes nothing.

use std::time::{Duration, Instant};

use upkeep_core::{
    ChangeSet, EnvironmentUpdate, Event, EventData, InstanceId, NodeName, OnceCommand, Request,
    StartMode, StartRequest,
    upgrade::{UpgradePlan, UpgradeRecord, UpgradeRequest},
};
use upkeep_store::journal::Reader;

use crate::{Client, Error, ErrorExt, Run, RunGuard, commands::outcome, daemon};

/// How often the daemon is asked whether the journal is behind.
const UNRECORDED_POLL_INTERVAL: Duration = Duration::from_secs(3);

/// An upgrade that the daemon has taken on.
pub struct PendingUpgrade {
    run: Run,
    mission: Box<UpgradePlan>,
    record: UpgradeRecord,
    reader: Reader,
    guard: RunGuard,
    last_poll: Instant,
}

/// Something that happened in an upgrade's run.
pub enum UpgradeUpdate {
    /// The upgrade has begun a step, or has ended.
    Stepped(UpgradeRecord),
    /// A task or service has failed, with these last lines.
    Failed(InstanceId, Vec<String>),
}

impl PendingUpgrade {
    /// Makes the plan known to its project's run, and has one of its releases moved.

    pub fn start(client: &Client, request: UpgradeRequest) -> Result<Self, Error> {
        let UpgradeRequest { plan, release, environment, .. } = &request;
        let nodes = plan.nodes.iter().filter(|node| node.release.as_ref() == Some(release));
        let offer = StartRequest {
            mode: StartMode::Offer,
            run: None,
            names: nodes.map(|node| node.name.clone().into()).collect(),
            plan: Some(plan.clone()),
            environment: environment.clone(),
            update: EnvironmentUpdate::Nothing,
        };
        let (_, accepted) = daemon::send_command(client, &Request::Start(Box::new(offer)))?;
        let run = Run::new(client, accepted.cursor.run());

        let found = run.send_once_and_follow(OnceCommand::Upgrade(Box::new(request)))?;
        match found.and_then(|(event, reader)| Some((event.parse_data()?, reader))) {
            Some((EventData::UpgradeRequested { plan: mission, record }, reader)) => {
                let (vigil, asked) = (RunGuard::new(&run)?, Instant::now());
                Ok(Self { run, mission, record, reader, guard: vigil, last_poll: asked })
            }
            _ => Err(Error::failed("the daemon took the upgrade, and did not record it")),
        }
    }
    /// Its run.
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// What it sets out to do.
    pub fn planned(&self) -> &ChangeSet {
        &self.mission.planned
    }

    /// Whether an instance is one that the upgrade runs for itself, such as its fetch.
    pub fn is_own_task(&self, id: &InstanceId) -> bool {
        self.mission.tasks.values().any(|task| task.name == *id.node())
    }

    /// The services that `up` would start, and that stay stopped beside others that run.
    pub fn left_out(&self) -> Vec<&NodeName> {
        let services = self.guard.state().services_of(&self.mission.release);
        let wanted = Vec::from_iter(services.filter(|(_, it)| it.wanted).map(|(id, _)| id.node()));
        let is_left_out = |name: &&NodeName| !wanted.is_empty() && !wanted.contains(name);
        self.mission.services.iter().filter(is_left_out).collect()
    }

    /// How it stands, as of the last news.
    pub fn record(&self) -> &UpgradeRecord {
        &self.record
    }

    /// Waits for news, but no longer than `timeout`. A daemon that has died is replaced.
    pub fn poll(&mut self, timeout: Duration) -> Result<Vec<UpgradeUpdate>, Error> {
        self.guard.ensure_daemon()?;
        let mut news = self.read()?;
        if news.is_empty() {
            self.guard.wait(Some(timeout.min(UNRECORDED_POLL_INTERVAL)), &[])?;
            news = self.read()?;
        }
        if news.is_empty() && self.last_poll.elapsed() >= UNRECORDED_POLL_INTERVAL {
            self.last_poll = Instant::now();
            let ahead = self
                .run
                .unrecorded()
                .and_then(|mut it| it.state.releases.remove(&self.mission.release));
            let record = ahead.and_then(|release| release.record).filter(|it| *it != self.record);
            news.extend(record.map(|record| self.step(record)));
        }
        Ok(news)
    }

    fn read(&mut self) -> Result<Vec<UpgradeUpdate>, Error> {
        let mut news = Vec::new();
        while self.record.status.exit_code().is_none()
            && let Some(event) = self.reader.next()?
        {
            news.extend(self.interpret(&event));
        }
        Ok(news)
    }

    fn interpret(&mut self, event: &Event) -> Option<UpgradeUpdate> {
        let (release, record) = match event.parse_data()? {
            EventData::UpgradeProgress(stride) => (stride.release, stride.record),
            EventData::UpgradeSucceeded { release, record }
            | EventData::UpgradeFailed { release, record, .. } => (release, record),
            fact => {
                let (id, state) = (event.node.clone()?, self.guard.state());
                let is_ours = id.node().as_str().starts_with(&format!("{}.", self.mission.release))
                    || state.definition(&id)?.release.as_ref() == Some(&self.mission.release);
                let is_failure = event.alarm || event.data["outcome"] == "failed";
                let (_, end) = fact.exit_details().filter(|_| is_ours && is_failure)?;
                return Some(UpgradeUpdate::Failed(
                    id.clone(),
                    outcome::last_lines(&self.run.dir, &id, end),
                ));
            }
        };
        (release == self.mission.release).then(|| self.step(record))
    }

    fn step(&mut self, record: UpgradeRecord) -> UpgradeUpdate {
        self.record = record.clone();
        UpgradeUpdate::Stepped(record)
    }
}
