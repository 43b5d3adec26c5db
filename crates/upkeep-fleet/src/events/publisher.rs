//! The part of a host's agent that publishes the journals of the home's runs, a batch at a time.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};
use upkeep_client_core::ClientExt;
use upkeep_core::RunId;
use upkeep_fleet_model::events::{BatchHeader, Head, Outbox};
use upkeep_store::journal::ReadError;

use super::journal::{NextBatch, next_batch};
use crate::host::HostContext;
use crate::nats::{Connection, Expect, NatsError, Stream, StreamKind};
use crate::runtime::blocking;

/// How often every journal is looked at, in case a signal was missed or a read failed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// What the agent tells the publisher.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Signal {
    /// The run's journal has new events.
    Changed(RunId),
    /// NATS may not have what was published, so each journal is compared with it.
    Resync,
}

#[derive(Debug, thiserror::Error)]
enum PublishError {
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Journal(#[from] ReadError),
}

struct Publisher {
    context: Rc<HostContext>,
    connection: Connection,
    outbox: Outbox,
    /// The runs whose failure has been logged, and that have not been published since.
    failing: BTreeSet<RunId>,
}

/// Publishes the home's events for as long as it is polled.
pub async fn publish(
    context: Rc<HostContext>,
    connection: Connection,
    mut signals: UnboundedReceiver<Signal>,
) {
    let mut publisher =
        Publisher { context, connection, outbox: Outbox::default(), failing: BTreeSet::new() };
    let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
    let mut retry_delay = FIRST_RETRY_DELAY;
    loop {
        while let Ok(signal) = signals.try_recv() {
            publisher.receive(signal);
        }
        if next_sweep <= Instant::now() {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
            publisher.outbox.sweep(publisher.runs());
        }
        let wake_at = match publisher.outbox.next_run() {
            None => next_sweep,
            Some(run) => match publisher.take_turn(run).await {
                Ok(()) => {
                    retry_delay = FIRST_RETRY_DELAY;
                    continue;
                }
                Err(_) => {
                    let wake_at = Instant::now() + retry_delay.mul_f64(0.5 + fastrand::f64() / 2.0);
                    retry_delay = (retry_delay * 2).min(MAX_RETRY_DELAY);
                    wake_at
                }
            },
        };
        tokio::select! {
            Some(signal) = signals.recv() => publisher.receive(signal),
            () = sleep_until(wake_at) => {}
        }
    }
}

impl Publisher {
    fn receive(&mut self, signal: Signal) {
        match signal {
            Signal::Changed(run) => self.outbox.mark_changed(run),
            Signal::Resync => self.outbox.resync(self.runs()),
        }
    }

    /// The home's runs. If they cannot be listed, the next sweep tries again.
    fn runs(&self) -> BTreeSet<RunId> {
        self.context.client.home_dir().runs().into_iter().flatten().collect()
    }

    /// Publishes one batch of `run`. It fails only if NATS needs time, and the run is then queued
    /// again. After any other failure the run waits for its next change or the next sweep.
    async fn take_turn(&mut self, run: RunId) -> Result<(), NatsError> {
        match self.publish_batch(&run).await {
            Ok(()) => drop(self.failing.remove(&run)),
            Err(PublishError::Nats(error)) if error.is_temporary() => {
                self.outbox.failed(run);
                return Err(error);
            }
            Err(error) => {
                if self.failing.insert(run.clone()) {
                    eprintln!("cannot publish the events of {run}: {error}");
                }
            }
        }
        Ok(())
    }

    async fn publish_batch(&mut self, run: &RunId) -> Result<(), PublishError> {
        let HostContext { client, member, home_id, .. } = &*self.context;
        let stream = self.connection.stream(StreamKind::Events);
        let subject = self.connection.subjects.events(&member.name, home_id, run);
        let head = match self.outbox.head(run) {
            Some(head) => head,
            None => read_head(&stream, &subject).await?,
        };
        self.outbox.head_read(run.clone(), head);
        let dir = client.home_dir().run(run);
        if let Some(NextBatch { batch, has_more }) =
            blocking(move || next_batch(&dir, head)).await?
        {
            let sequence = stream.write(&subject, &batch, Expect::Last(head.sequence)).await?;
            self.outbox.stored(run.clone(), sequence, batch.span, has_more);
        }
        Ok(())
    }
}

async fn read_head(stream: &Stream, subject: &str) -> Result<Head, NatsError> {
    let Some(last) = stream.last(subject).await? else { return Ok(Head::default()) };
    let span = last.decode::<BatchHeader>().ok().map(|header| header.span);
    Ok(Head { sequence: last.sequence, span })
}
