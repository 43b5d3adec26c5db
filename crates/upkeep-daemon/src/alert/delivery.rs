//! Sends one event or heartbeat to an alert, which is a user's command or webhook. The alert's
//! settings are read from a side file: a file beside the journal, for what may be secret.
//!
//! A short-lived sender process reads the service's output, runs the command and contacts other
//! hosts, so the daemon does none of that. Secrets reach that process only on its stdin.

use upkeep_core::alert::{AlertId, PendingRange, SendError, SendRequest, StoredAlerts};
use upkeep_core::{
    Environment, Event, EventData, FileId, InstanceId, LogOffsets, RunState, SecretValues,
};
use upkeep_model::alerts::{DeliveryReport, DeliveryResult};
use upkeep_store::alerts::{self, NextEvent};
use upkeep_store::side_files::SideFileDir;
use upkeep_store::{FileError, RunDir, journal};

use crate::handles::RunHandles;
use crate::keeper::spawner::Spawner;
use crate::message::SyncReceiver;
use crate::{blocking, secrets};

/// An event's `data` is left out above this size, which only the event of a huge plan reaches.
const MAX_EVENT_DATA: usize = 64 << 10;

pub(super) struct AlertSender {
    id: AlertId,
    dir: RunDir,
    spawner: Spawner,
    alerts_file: FileId,
    /// The variables that upkeep sets, such as `UPKEEP_RUN`.
    builtin: Environment,
}

impl AlertSender {
    pub fn new(handles: &RunHandles, state: &RunState, id: AlertId) -> Self {
        let RunHandles { home, dir, spawner, .. } = handles;
        let builtin = upkeep_alert::own_variables(home, dir.id(), state.ports(), state.urls());
        let alerts_file = state.alerts.file.unwrap_or_default();
        Self { id, dir: dir.clone(), spawner: spawner.clone(), alerts_file, builtin }
    }

    /// Sends the oldest event of `range`. It first waits for the journal to be `synced`, so that
    /// the alert's saved progress is never ahead of the journal, even after a power cut.
    pub async fn deliver(self, range: PendingRange, synced: SyncReceiver) -> DeliveryReport {
        let (sync_failure, offset) = (synced.await.ok().flatten(), range.from);
        let failed = |reason: String| {
            let result = DeliveryResult::Failed(reason.into());
            DeliveryReport { lost: 0, offset, result }
        };
        let spawner = self.spawner.clone();
        let (found, request) = match blocking::run(move || self.read_pending(&range)).await {
            Ok(next) => next,
            Err(error) => return failed(error.to_string()),
        };
        let (offset, result) = match (found.next.zip(request), sync_failure) {
            (Some(((event, end), request)), _) => match send(request, &spawner).await {
                Ok(()) => (end, DeliveryResult::Delivered(event.seq)),
                Err(SendError { is_rejection: true, reason, .. }) => {
                    let is_about_alert = event.kind.starts_with("alert-");
                    (end, DeliveryResult::Rejected { seq: event.seq, is_about_alert, reason })
                }
                Err(error) => (found.from, DeliveryResult::Failed(error)),
            },
            (None, Some(cause)) => {
                return failed(format!("the journal cannot be written: {cause}"));
            }
            (None, None) => (found.from, DeliveryResult::NoEvent),
        };
        DeliveryReport { lost: found.lost, offset, result }
    }

    pub async fn send_heartbeat(self) -> Result<(), SendError> {
        let spawner = self.spawner.clone();
        let request = blocking::run(move || self.read_request()).await;
        let request = request.map_err(|error| error.to_string())?;
        send(request.ok_or("its settings are missing")?, &spawner).await
    }

    /// A request with no event, which is a heartbeat. `None` if the side file lacks the alert.
    fn read_request(&self) -> Result<Option<SendRequest>, FileError> {
        let StoredAlerts { env, alerts } = SideFileDir::of(&self.dir).get(self.alerts_file)?;
        Ok(alerts.into_iter().find(|(id, _)| *id == self.id).map(|(_, alert)| {
            let builtin = self.builtin.clone();
            SendRequest {
                env,
                builtin,
                alert,
                event: None,
                log: None,
                is_test: false,
                secrets: SecretValues::default(),
            }
        }))
    }

    fn read_pending(
        &self,
        range: &PendingRange,
    ) -> Result<(NextEvent, Option<SendRequest>), FileError> {
        let (request, found) = (self.read_request()?, alerts::find_next(&self.dir, range)?);
        let request = request.zip(found.next.clone()).map(|(request, (mut event, _))| {
            let log = event.node.as_ref().and_then(|id| log_range(&event, id, &self.dir));
            if event.data.to_string().len() > MAX_EVENT_DATA {
                event.data = serde_json::json!({});
            }
            SendRequest { event: Some(event), log, ..request }
        });
        Ok((found, request))
    }
}

async fn send(mut request: SendRequest, spawner: &Spawner) -> Result<(), SendError> {
    let reads = upkeep_alert::secret_reads(&request).map_err(|error| error.to_string())?;
    request.secrets = secrets::read(&reads, spawner).await.map_err(|error| error.to_string())?;
    let timeout = request.alert.timeout;
    let sending = async { spawner.run_job(&upkeep_alert::job(&request)?).await };
    let outcome = tokio::time::timeout(timeout, sending).await.ok();
    upkeep_alert::parse_outcome(outcome, timeout).map_err(|failure| failure.error)
}

/// Where in the log the output of the event's process starts and ends. Only exit events record
/// that. For other events the range is known only while the process is the instance's latest.
fn log_range(
    event: &Event,
    id: &InstanceId,
    dir: &RunDir,
) -> Option<(LogOffsets, Option<LogOffsets>)> {
    let data = event.parse_data()?;
    if let EventData::IncidentReminder(report) = &data {
        return log_range(&report.last.to_event(event), id, dir);
    }
    let ended = |(from, to)| (from, Some(to));
    if let Some((_, details)) = data.exit_details() {
        return details.log.map(ended);
    }
    let (state, _) = journal::load(dir).ok()?;
    let (instance, number) = (state.instance(id)?, event.data["incarnation"].as_u64());
    if let Some(current) = state.current(id).filter(|current| Some(current.number) == number) {
        return Some((current.process.as_ref()?.log_start, None));
    }
    let last = instance.last.as_ref()?;
    let gave_up = matches!(data, EventData::ServiceGaveUp { .. }) && last.at <= event.ts;
    let is_about_last = gave_up || Some(last.details.incarnation) == number;
    last.details.log.filter(|_| is_about_last).map(ended)
}
