//! One try at the oldest event that an alert is owed.

use tokio::sync::oneshot;
use upkeep_core::{
    Environment, Event, EventData, FileId, InstanceId, LogOffsets,
    alert::{AlertId, PendingRange, SendError, SendRequest, StoredAlerts},
};
use upkeep_model::alerts::{AttemptId, DeliveryReport, DeliveryResult};
use upkeep_store::{FileError, RunDir, alerts, journal, side_files::SideFileDir};

use crate::{
    blocking,
    keeper::{job, spawner::Spawner},
};

/// An event's `data` is left out above this size, which only that of a huge plan reaches.
const MAX_EVENT_DATA: usize = 64 << 10;

/// What became of a chore.
pub(crate) enum AlertResult {
    Attempted(AttemptId, DeliveryReport),
    Saved(bool),
    Heartbeat(AttemptId, Result<(), SendError>),
}

/// All that a try needs.
pub(crate) struct DeliveryAttempt {
    pub dir: RunDir,
    pub alerts_file: FileId,
    pub claim: PendingRange,
    pub own_variables: Environment,
}

impl DeliveryAttempt {
    /// `recorded` says when the journal is on disk, or why it is not. Progress that ran ahead of
    /// the disk would, after a power cut, pass over the events that get the lost ones' numbers.
    pub async fn run(
        self,
        recorded: oneshot::Receiver<Option<String>>,
        forge: Spawner,
    ) -> DeliveryReport {
        let (unrecorded, from) = (recorded.await.ok().flatten(), self.claim.from);
        let failed = |why: String| DeliveryReport {
            lost: 0,
            offset: from,
            result: DeliveryResult::Failed(why.into()),
        };
        let (found, order) = match blocking::run(|| self.prepare()).await {
            Ok(prepared) => prepared,
            Err(error) => return failed(error.to_string()),
        };
        let (offset, result) = match (found.next.zip(order), unrecorded) {
            (Some(((event, end), order)), _) => match send(&order, &forge).await {
                Ok(()) => (end, DeliveryResult::Delivered(event.seq)),
                Err(SendError { is_rejection: true, reason, .. }) => {
                    let is_about_alert = event.kind.starts_with("alert-");
                    (end, DeliveryResult::Rejected { seq: event.seq, is_about_alert, reason })
                }
                Err(error) => (found.from, DeliveryResult::Failed(error)),
            },
            (None, Some(cause)) => return failed(format!("its events are not recorded: {cause}")),
            (None, None) => (found.from, DeliveryResult::NoEvent),
        };
        DeliveryReport { lost: found.lost, offset, result }
    }

    fn prepare(self) -> Result<(alerts::NextEvent, Option<SendRequest>), FileError> {
        let StoredAlerts { env: surroundings, alerts } =
            SideFileDir::of(&self.dir).get(self.alerts_file)?;
        let alert = alerts.into_iter().find(|(id, _)| *id == self.claim.subscription().id);
        let found = alerts::find_next(&self.dir, &self.claim)?;
        let order = found.next.as_ref().zip(alert).map(|((event, _), (_, alert))| {
            let log = event.node.as_ref().and_then(|id| log_range(event, id, &self.dir));
            let mut event = event.clone();
            if event.data.to_string().len() > MAX_EVENT_DATA {
                event.data = serde_json::json!({});
            }
            SendRequest {
                env: surroundings,
                builtin: self.own_variables,
                alert,
                event: Some(event),
                log,
                is_test: false,
            }
        });
        Ok((found, order))
    }
}

/// Requests the `heartbeat` of one of the alerts in `book`.
pub(crate) async fn send_heartbeat(
    dir: RunDir,
    (book, id): (FileId, AlertId),
    own: Environment,
    forge: Spawner,
) -> Result<(), SendError> {
    let read = blocking::run(move || SideFileDir::of(&dir).get(book)).await;
    let StoredAlerts { env: surroundings, alerts } = read.map_err(|error| error.to_string())?;
    let (_, alert) = alerts.into_iter().find(|it| it.0 == id).ok_or("its settings are missing")?;
    send(
        &SendRequest {
            env: surroundings,
            builtin: own,
            alert,
            event: None,
            log: None,
            is_test: false,
        },
        &forge,
    )
    .await
}

async fn send(order: &SendRequest, forge: &Spawner) -> Result<(), SendError> {
    let timeout = order.alert.timeout;
    let sending = async { job::run(forge, &upkeep_alert::job(order)?).await };
    let outcome = tokio::time::timeout(timeout, sending).await.ok();
    upkeep_alert::parse_outcome(outcome, timeout).map_err(|failure| failure.error)
}

/// Where the output of the incarnation that an event is about lies. An event that is not its end
/// does not say, so it has some only while that incarnation is the instance's latest.
fn log_range(
    event: &Event,
    id: &InstanceId,
    dir: &RunDir,
) -> Option<(LogOffsets, Option<LogOffsets>)> {
    let fact = event.parse_data()?;
    if let EventData::IncidentReminder(report) = &fact {
        return log_range(&report.last.to_event(event), id, dir);
    }
    let ended = |(from, to)| (from, Some(to));
    if let Some((_, end)) = fact.exit_details() {
        return end.log.map(ended);
    }
    let (state, _) = journal::load(dir).ok()?;
    let (instance, number) = (state.instance(id)?, event.data["incarnation"].as_u64());
    if let Some(current) = instance.current.as_ref().filter(|it| Some(it.number) == number) {
        return Some((current.process.as_ref()?.log_start, None));
    }
    let last = instance.last.as_ref()?;
    let gave_up = matches!(fact, EventData::ServiceGaveUp { .. }) && last.at <= event.ts;
    last.details.log.filter(|_| gave_up || Some(last.details.incarnation) == number).map(ended)
}
