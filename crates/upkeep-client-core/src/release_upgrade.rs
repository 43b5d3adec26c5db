//! Asking the daemon to upgrade a release of the user's services, and following the progress.

use std::time::{Duration, Instant};

use upkeep_core::{
    ChangeSet, EnvironmentUpdate, Event, EventData, InstanceId, NodeName, OnceCommand, Request,
    StartMode, StartRequest,
    upgrade::{UpgradePlan, UpgradeRecord, UpgradeRequest},
};
use upkeep_store::journal::Reader;

use crate::{Client, Error, ErrorExt, Run, RunGuard, commands::outcome, daemon};

/// How often the daemon is asked for progress that it could not write to the journal.
const UNRECORDED_POLL_INTERVAL: Duration = Duration::from_secs(3);

/// An upgrade that the daemon has accepted. Dropping this does not cancel it.
pub struct PendingUpgrade {
    run: Run,
    mission: Box<UpgradePlan>,
    record: UpgradeRecord,
    reader: Reader,
    guard: RunGuard,
    last_poll: Instant,
}
pub enum UpgradeUpdate {
    /// The upgrade has begun a step, or has ended.
    Stepped(UpgradeRecord),
    /// A task or service has failed, with these last lines.
    Failed(InstanceId, Vec<String>),
}

impl PendingUpgrade {
    /// Stores the request's plan in the project's run, and starts the upgrade.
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
    pub fn run(&self) -> &Run {
        &self.run
    }

    /// The changes that the upgrade plans to make.
    pub fn planned(&self) -> &ChangeSet {
        &self.mission.planned
    }

    /// Whether an instance is a task that the upgrade itself runs, such as the download.
    pub fn is_own_task(&self, id: &InstanceId) -> bool {
        self.mission.tasks.values().any(|task| task.name == *id.node())
    }

    /// The services that `up` would start, but that stay stopped while the release's others run.
    pub fn left_out(&self) -> Vec<&NodeName> {
        let services = self.guard.state().services_of(&self.mission.release);
        let wanted = Vec::from_iter(
            services.filter(|(_, instance)| instance.wanted).map(|(id, _)| id.node()),
        );
        let is_left_out = |name: &&NodeName| !wanted.is_empty() && !wanted.contains(name);
        self.mission.services.iter().filter(is_left_out).collect()
    }

    /// The upgrade's record, as of the last update.
    pub fn record(&self) -> &UpgradeRecord {
        &self.record
    }

    /// Waits for updates, for at most `timeout`. Starts another daemon if the daemon has died.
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
                .and_then(|mut unrecorded| unrecorded.state.releases.remove(&self.mission.release));
            let record =
                ahead.and_then(|release| release.record).filter(|record| *record != self.record);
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
