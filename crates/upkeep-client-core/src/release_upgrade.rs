//! `upkeep upgrade`: asking the daemon to deploy a new version of a release, which is an
//! application of the user's, and following the progress in the journal.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use upkeep_core::upgrade::{Method, UpgradePlan, UpgradeRecord, UpgradeRequest, UpgradeStep};
use upkeep_core::{
    ChangeSet, EnvironmentUpdate, Event, EventData, InstanceId, NodeName, OnceCommand, StartMode,
    StartRequest,
};
use upkeep_ipc::daemon::Request;
use upkeep_store::journal::{self, Reader};

use crate::commands::outcome;
use crate::{Client, Error, ErrorExt, Result, Run, RunGuard, daemon, forwarder};

/// How often to ask the daemon for progress that it could not write to the journal.
const UNRECORDED_POLL_INTERVAL: Duration = Duration::from_secs(3);

/// An upgrade that the daemon has accepted. Dropping this does not cancel it.
pub struct PendingUpgrade {
    pub run: Run,
    plan: Box<UpgradePlan>,
    /// The upgrade's status, as of the last update.
    pub record: UpgradeRecord,
    /// The step of that record. `None` once the upgrade has ended.
    step: Option<UpgradeStep>,
    /// The instances that have been given a new process during the upgrade.
    spawned: BTreeSet<InstanceId>,
    reader: Reader,
    /// Follows the run's state, and keeps the daemon from exiting for being idle.
    guard: RunGuard,
    last_poll: Instant,
}

pub enum UpgradeUpdate {
    /// The upgrade has begun this step or, with none, has ended.
    Stepped(UpgradeRecord, Option<UpgradeStep>),
    /// A task or service has failed, with these last lines.
    Failed(InstanceId, Vec<String>),
    /// A service's old process has ended while it ran beside the new one.
    OldProcessEnded(InstanceId),
}

impl PendingUpgrade {
    /// Stores the request's plan in the project's run, and starts the upgrade.
    pub fn start(client: &Client, request: UpgradeRequest) -> Result<Self> {
        let UpgradeRequest { plan: config, release, environment, .. } = &request;
        let nodes = config.nodes.iter().filter(|node| node.release.as_ref() == Some(release));
        // `Offer` starts nothing. The reply names the project's run, which is created if need be.
        let offer = StartRequest {
            mode: StartMode::Offer,
            run: None,
            names: nodes.map(|node| node.name.clone().into()).collect(),
            plan: Some(config.clone()),
            environment: environment.clone(),
            update: EnvironmentUpdate::Nothing,
        };
        let (_, accepted) = daemon::send_command(client, &Request::Start(Box::new(offer)))?;
        let run = Run::new(client, accepted.cursor.run());

        let forwards_logs = forwarder::is_needed_by(config);
        let found = run.send_once_and_follow(OnceCommand::Upgrade(Box::new(request)))?;
        if forwards_logs {
            // The upgrade goes on in any case. `status` warns if the logs are not forwarded.
            let _ = forwarder::start(client);
        }
        match found.and_then(|(event, reader)| Some((event.parse_data()?, reader))) {
            Some((EventData::UpgradeRequested { plan, record }, reader)) => {
                let (guard, last_poll) = (RunGuard::new(&run)?, Instant::now());
                let step = Some(UpgradeStep::Requested);
                let spawned = BTreeSet::new();
                Ok(Self { run, plan, record, step, spawned, reader, guard, last_poll })
            }
            _ => Err(Error::failed("the daemon accepted the upgrade, but did not record it")),
        }
    }

    pub fn all_in(run: &Run) -> Result<Vec<Self>> {
        let (state, offset) = journal::load(&run.dir)?;
        let in_progress =
            state.releases.into_values().filter_map(|release| release.upgrade.zip(release.record));
        let mut all = Vec::new();
        for (upgrade, record) in in_progress {
            all.push(Self {
                run: run.clone(),
                plan: Box::new(upgrade.plan),
                record,
                step: Some(upgrade.step),
                spawned: BTreeSet::new(),
                reader: Reader::at(&run.dir, offset)?,
                guard: RunGuard::new(run)?,
                last_poll: Instant::now(),
            });
        }
        Ok(all)
    }

    pub fn release(&self) -> &NodeName {
        &self.plan.release
    }

    pub fn planned(&self) -> &ChangeSet {
        &self.plan.planned
    }

    /// Whether the new version is being fetched. A rollback only checks the files that it has kept.
    pub fn is_fetching(&self) -> bool {
        self.step == Some(UpgradeStep::Fetching) && self.record.method != Method::Rollback
    }

    /// Whether an instance is a task that the upgrade itself runs, such as the download.
    pub fn is_own_task(&self, id: &InstanceId) -> bool {
        self.plan.tasks.values().any(|task| task.name == *id.node())
    }

    /// The services that `up` would start, but that stay stopped while the release's others run.
    pub fn left_out(&self) -> Vec<&NodeName> {
        let services = self.guard.state().services_of(&self.plan.release);
        let started = services.filter(|(_, instance)| instance.wanted);
        let started = Vec::from_iter(started.map(|(id, _)| id.node()));
        let is_added =
            |name: &NodeName| self.plan.settings.added.iter().any(|id| id.node() == name);
        let is_left_out =
            |name: &&NodeName| !started.is_empty() && !started.contains(name) && !is_added(name);
        self.plan.services.iter().filter(is_left_out).collect()
    }

    /// Waits for updates, for at most `timeout`. Starts another daemon if the daemon has died.
    pub fn poll(&mut self, timeout: Duration) -> Result<Vec<UpgradeUpdate>> {
        self.guard.ensure_daemon()?;
        let mut updates = self.read()?;
        if updates.is_empty() {
            self.guard.wait(Some(timeout.min(UNRECORDED_POLL_INTERVAL)), &[])?;
            updates = self.read()?;
        }
        if updates.is_empty() && self.last_poll.elapsed() >= UNRECORDED_POLL_INTERVAL {
            self.last_poll = Instant::now();
            let releases = self.run.unrecorded().map(|newer| newer.state.releases);
            if let Some(release) = releases.and_then(|mut all| all.remove(&self.plan.release))
                && let Some(record) = release.record.filter(|record| *record != self.record)
            {
                updates.push(self.advance(record, release.upgrade.map(|upgrade| upgrade.step)));
            }
        }
        Ok(updates)
    }

    fn read(&mut self) -> Result<Vec<UpgradeUpdate>> {
        let mut updates = Vec::new();
        while self.record.status.exit_code().is_none()
            && let Some(event) = self.reader.next()?
        {
            updates.extend(self.interpret(&event));
        }
        Ok(updates)
    }

    fn interpret(&mut self, event: &Event) -> Option<UpgradeUpdate> {
        let (release, record, step) = match event.parse_data()? {
            EventData::UpgradeProgress(start) => (start.release, start.record, Some(start.step)),
            EventData::UpgradeSucceeded { release, record }
            | EventData::UpgradeFailed { release, record, .. } => (release, record, None),
            EventData::ServiceSpawned(_) => {
                self.spawned.extend(event.node.clone());
                return None;
            }
            data => return self.failure(event, &data),
        };
        (release == self.plan.release).then(|| self.advance(record, step))
    }

    /// The update for an event, if it is the failure of one of the release's processes.
    fn failure(&self, event: &Event, data: &EventData) -> Option<UpgradeUpdate> {
        let (id, UpgradePlan { release, settings, .. }) = (event.node.as_ref()?, &*self.plan);
        // The instance may have left the state already, so the plan's definitions count too.
        let stored = self.guard.state().nodes.get(id.node()).map(|node| &node.definition);
        let mut known = settings.new.iter().chain(&settings.old).chain(stored);
        let is_in_release = id.node().as_str().starts_with(&format!("{release}."))
            || known.any(|node| node.name == *id.node() && node.release.as_ref() == Some(release));
        let is_failure = event.alarm || event.data["outcome"] == "failed";
        let (_, end) = data.exit_details().filter(|_| is_in_release && is_failure)?;
        // A replica alternates between `web` and `web@b`. If only the other is new, `id` is old.
        let is_old = !self.spawned.contains(id) && self.spawned.contains(&id.counterpart());
        if is_old && matches!(data, EventData::ServiceCrashed(_) | EventData::ServiceExited(_)) {
            return Some(UpgradeUpdate::OldProcessEnded(id.primary()));
        }
        Some(UpgradeUpdate::Failed(id.primary(), outcome::last_lines(&self.run.dir, id, end)))
    }

    fn advance(&mut self, record: UpgradeRecord, step: Option<UpgradeStep>) -> UpgradeUpdate {
        (self.record, self.step) = (record.clone(), step);
        UpgradeUpdate::Stepped(record, step)
    }
}
