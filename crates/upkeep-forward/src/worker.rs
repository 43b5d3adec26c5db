//! A thread that follows the logs of one job, and delivers them in batches. A position is stored
//! only after the lines before it have been delivered, so a line may be sent twice but is not lost.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use upkeep_client_core::{
    Error, ErrorExt, LogCursor, LogCursorExt, LogLine, LogStart, Logs, LogsExt, Result, Run, RunExt,
};
use upkeep_store::RunDir;
use upkeep_store::forwarding::{self, Progress};

use crate::clean::clean;
use crate::destination;
use crate::job::Job;

const MAX_BATCH_BYTES: usize = 4 << 20;

/// The pause after a batch that was not full. It bounds how often a command runs.
const BATCH_INTERVAL: Duration = Duration::from_secs(1);

/// How long a worker waits for output before it looks whether it is to stop.
const STOP_POLL_INTERVAL: Duration = Duration::from_secs(1);

const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

/// A run's stored progress, which its workers share.
#[derive(Clone)]
pub struct SharedProgress {
    dir: RunDir,
    progress: Arc<Mutex<Progress>>,
}

impl SharedProgress {
    pub fn load(run: &Run) -> Self {
        Self { dir: run.dir().clone(), progress: Arc::new(forwarding::read(run.dir()).into()) }
    }

    /// If the file cannot be written, forwarding goes on, and a restart repeats some lines.
    pub fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let before = progress.clone();
        let result = change(&mut progress);
        let is_stored = *progress == before && self.dir.forwarding().exists();
        if !is_stored && let Err(error) = forwarding::write(&self.dir, &progress) {
            eprintln!("{error}");
        }
        result
    }
}

pub struct Worker {
    thread: JoinHandle<()>,
    is_stopped: Arc<AtomicBool>,
}

impl Worker {
    pub fn start(run: &Run, job: Job, progress: SharedProgress) -> Result<Self> {
        let is_stopped = Arc::<AtomicBool>::default();
        let task = Task { run: run.clone(), job, progress, is_stopped: is_stopped.clone() };
        let thread = thread::Builder::new().spawn(move || task.run());
        let thread =
            thread.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
        Ok(Self { thread, is_stopped })
    }

    /// The worker ends after the delivery that it is making, if any.
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.thread().unpark();
    }

    pub fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Task {
    run: Run,
    job: Job,
    progress: SharedProgress,
    is_stopped: Arc<AtomicBool>,
}

impl Task {
    /// After a failure, reading starts again at the stored position. The last job of a project that
    /// is down is not retried: what it could not send waits for the next `up`.
    fn run(self) {
        let mut delay = FIRST_RETRY_DELAY;
        while !self.is_stopped()
            && let Err(error) = self.forward(&mut delay)
        {
            let names = self.job.nodes.iter().map(|id| id.node().clone());
            let errors = names.map(|name| (name, error.to_string()));
            self.progress.update(|progress| progress.errors.extend(errors));
            if self.job.is_last {
                return;
            }
            thread::park_timeout(delay);
            delay = (delay * 2).min(MAX_RETRY_DELAY);
        }
    }

    fn forward(&self, retry_delay: &mut Duration) -> Result<()> {
        let positions = self.progress.update(|progress| {
            // A log that has been pruned starts again at offset 0.
            progress.positions.retain(|id, _| self.run.dir().log(id).exists());
            progress.positions.clone()
        });
        let start = LogStart::Cursor(LogCursor::at(self.run.id().clone(), positions));
        let mut logs = self.run.logs(&self.job.nodes, &start)?;
        logs.hold_partial_lines(!self.job.is_last);
        let mut counted_loss = 0;
        while !self.is_stopped() {
            let (mut batch, is_full) = next_batch(&mut logs)?;
            if !batch.is_empty() {
                clean(&mut batch, self.run.dir(), &self.job.destination)
                    .map_err(|cause| Error::failed(format!("cannot mask its secrets: {cause}")))?;
                destination::deliver(&self.job, self.run.id(), &batch).map_err(|cause| {
                    Error::failed(format!("{}: {cause}", self.job.destination.kind()))
                })?;
                *retry_delay = FIRST_RETRY_DELAY;
                self.record_delivery(&logs, logs.missed_bytes() - counted_loss);
                counted_loss = logs.missed_bytes();
            }
            match (is_full, self.job.is_last) {
                (true, _) => continue,
                (false, true) => break,
                (false, false) if batch.is_empty() => {}
                (false, false) => thread::park_timeout(BATCH_INTERVAL),
            }
            logs.wait(Some(STOP_POLL_INTERVAL))?;
        }
        Ok(())
    }

    fn record_delivery(&self, logs: &Logs, lost_bytes: u64) {
        let is_own = |id: &upkeep_core::InstanceId| self.job.nodes.iter().any(|it| it.selects(id));
        // The cursor also repeats the positions that other jobs had when this one started.
        let positions = logs.cursor().into_positions(self.run.id()).into_iter();
        self.progress.update(|progress| {
            progress.positions.extend(positions.filter(|(id, _)| is_own(id)));
            progress.errors.retain(|name, _| !is_own(&name.clone().into()));
            progress.lost_bytes += lost_bytes;
        });
    }

    fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Relaxed)
    }
}

/// The lines that are ready, and whether more were left for the next batch.
fn next_batch(logs: &mut Logs) -> Result<(Vec<LogLine>, bool)> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while bytes < MAX_BATCH_BYTES
        && let Some(line) = logs.next().transpose()?
    {
        bytes += line.bytes.len() + size_of::<LogLine>();
        batch.push(line);
    }
    Ok((batch, bytes >= MAX_BATCH_BYTES))
}
