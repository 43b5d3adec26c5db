//! Doing an upgrade's deeds in its release's folder: in order, off the main thread, and each only
//! once the events that led to it are on disk.

use std::path::Path;

use tokio::sync::{mpsc, oneshot};
use upkeep_core::{
    Backoff, InstanceId, LogOffsets, NodeName, upgrade::ROLLBACK_FAILED_MESSAGE, upgrade::Reason,
    upgrade::Status, upgrade::UpgradeError, upgrade::UpgradeRecord,
};
use upkeep_model::{Now, ReleaseOp, ReleaseOpKind, Retention};
use upkeep_os::lock::Lock;
use upkeep_store::{FileError, RunDir, log, release_dir::ReleaseDir};

use super::{RunDriver, journal_writer::Waiter};
use crate::{
    blocking,
    message::{RunMessage, RunSender},
};

/// How many lines, from the end, the output of `version` is searched in.
const VERSION_LINES: usize = 200;

/// The first and the longest wait before a conclusion that the folder refused is written again.
const RETRY: Backoff = Backoff::millis(1000, 30_000);

/// A deed, and what tells that its time has come.
type Job = (ReleaseOp, oneshot::Receiver<Option<String>>);

/// Does one upgrade's deeds. Dropping it gives up the folder's lock.
pub(crate) struct Worker {
    jobs: mpsc::UnboundedSender<Job>,
    lock: Option<Lock>,
}

impl RunDriver {
    pub(crate) fn hire(&mut self, release: &NodeName, dir: &Path, lock: Option<Lock>) {
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::task::spawn_local(work(queue, self.dir.clone(), self.postbox.clone()));
        // An upgrade that an earlier daemon began must be seen through, with the lock or without.
        let lock = lock.or_else(|| ReleaseDir(dir).lock().ok().flatten());
        self.workers.insert(release.clone(), Worker { jobs, lock });
    }

    pub(crate) fn take_on_deed(&mut self, now: Now, deed: ReleaseOp) {
        if !self.workers.contains_key(&deed.release) {
            self.hire(&deed.release, &deed.dir, None);
        }
        let (go_on, recorded) = oneshot::channel();
        self.once_durable(now, Waiter::Task(go_on));
        if let Some(worker) = self.workers.get(&deed.release) {
            let _ = worker.jobs.send((deed, recorded));
        }
    }

    pub(crate) fn dismiss_idle_workers(&mut self) {
        let releases = &self.model.state().releases;
        // A worker outlasts its upgrade, since it may still have the conclusion to write.
        self.workers.retain(|name, worker| {
            worker.lock.take_if(|_| releases.get(name).is_none_or(|it| it.upgrade.is_none()));
            releases.contains_key(name)
        });
    }
}

async fn work(mut jobs: mpsc::UnboundedReceiver<Job>, run: RunDir, postbox: RunSender) {
    while let Some((deed, recorded)) = jobs.recv().await {
        // With a journal that cannot be written it goes on: services must not stay down for that,
        // and whichever daemon concludes the upgrade sets the link by its own journal.
        let _ = recorded.await;
        let (copy, run) = (deed.clone(), run.clone());
        let Some(answer) = blocking::run(move || execute(copy, &run)).await else {
            continue;
        };
        let has_failed = answer.is_err();
        postbox.send(RunMessage::ReleaseOpDone(deed.release.clone(), deed.step_seq, answer)).await;
        if has_failed && matches!(deed.kind, ReleaseOpKind::Finish { .. }) {
            retry_conclusion(deed, &jobs).await;
        }
    }
}

/// Goes on until the folder takes it, or a later upgrade makes it out of date.
async fn retry_conclusion(deed: ReleaseOp, jobs: &mpsc::UnboundedReceiver<Job>) {
    let mut pause = RETRY.min;
    loop {
        tokio::time::sleep(pause).await;
        pause = RETRY.after(pause);
        let ReleaseOp { dir, kind: ReleaseOpKind::Finish { record, retention }, .. } = deed.clone()
        else {
            return;
        };
        let attempt = move || {
            let found = ReleaseDir(&dir).record().ok().flatten();
            let is_moot =
                !dir.is_dir() || found.is_some_and(|it| it.started_at > record.started_at);
            is_moot || conclude(ReleaseDir(&dir), &record, retention.as_ref()).is_ok()
        };
        if jobs.is_closed() || !jobs.is_empty() || blocking::run(attempt).await {
            return;
        }
    }
}

/// Sets the link and writes the record, each even if the other fails.
fn conclude(
    dir: ReleaseDir,
    record: &UpgradeRecord,
    kept: Option<&Retention>,
) -> Result<(), FileError> {
    kept.map_or(Ok(()), |it| dir.set_current(it.current.as_ref())).and(dir.write_record(record))
}

fn execute(
    ReleaseOp { release, dir, kind: work, .. }: ReleaseOp,
    run: &RunDir,
) -> Option<Result<(), UpgradeError>> {
    let dir = ReleaseDir(&dir);
    Some(match work {
        ReleaseOpKind::WriteRecord(record) => {
            warn(dir.write_record(&record));
            return None;
        }
        ReleaseOpKind::Link(version) => dir.swap(&version).map_err(|error| {
            let is_full = error.is_disk_full();
            UpgradeError::new(if is_full { Reason::DiskSpace } else { Reason::Install }, error)
        }),
        ReleaseOpKind::ReadFetchError(id, range) => {
            let last = lines(run, &id, range, 1).pop();
            last.and_then(|line| serde_json::from_str(&line).ok()).map_or(Ok(()), Err)
        }
        ReleaseOpKind::FindVersion(id, range, version) => {
            match lines(run, &id, range, VERSION_LINES).iter().any(|it| version.is_named_in(it)) {
                true => Ok(()),
                false => Err(UpgradeError::new(
                    Reason::Unhealthy,
                    format!("{id} did not print {version}"),
                )),
            }
        }
        ReleaseOpKind::Finish { record, retention } => {
            if let Some(Retention { current, spared, preferred, keep }) = &retention
                && dir.set_current(current.as_ref()).is_ok()
            {
                // Before the record, for which this may free the space.
                warn(dir.prune(spared, preferred, *keep));
            }
            let written = conclude(dir, &record, retention.as_ref());
            log_outcome(&format!("{}/{release}", run.id()), &record);
            written
                .inspect_err(|error| tracing::warn!("{error}; trying again"))
                .map_err(|error| UpgradeError::new(Reason::Install, error))
        }
    })
}

fn log_outcome(release: &str, record: &UpgradeRecord) {
    let (status, detail) = (record.status, record.detail.as_deref().unwrap_or_default());
    match status {
        Status::RollbackCriticalFailed => {
            tracing::error!("{ROLLBACK_FAILED_MESSAGE} for {release}: {detail}");
        }
        Status::Success => tracing::info!("the upgrade of {release} ended in {status}: {detail}"),
        _ => tracing::warn!("the upgrade of {release} ended in {status}: {detail}"),
    }
}

fn lines(
    run: &RunDir,
    id: &InstanceId,
    range: (LogOffsets, LogOffsets),
    count: usize,
) -> Vec<String> {
    let lines = log::tail(&run.log(id), range.0.into(), Some(range.1.into()), count);
    lines.iter().map(|line| String::from_utf8_lossy(&line.bytes).into()).collect()
}

fn warn(result: Result<(), FileError>) {
    result.unwrap_or_else(|error| tracing::warn!("{error}"));
}
