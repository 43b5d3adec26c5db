//! An operator's handle to a fleet: the fleet's [`Folder`], with its keys, and a connection to NATS.
//!
//! - `records` reads and writes the operator's signed records, and keeps a copy of each in the folder.
//! - `hosts` reads the members and their reports, and `orders` sends orders.
//!
//! Any of these makes again what NATS has lost.

mod folder;
mod hosts;
mod orders;
mod records;

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;

pub use self::folder::Folder;
pub(crate) use self::hosts::check_selector;
pub use self::hosts::{RosterFeed, select};
pub use self::records::{Record, verify_record};
use crate::Result;
use crate::nats::{Connection, NatsError, Role, StreamInfo, StreamKind};
use crate::settings::Settings;
use crate::signing::{Signer, Verifier};

/// How long a command waits for NATS. Electing a leader takes up to about 10 seconds.
const AVAILABLE_TIMEOUT: Duration = Duration::from_secs(20);
const RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub struct Fleet {
    pub folder: Folder,
    pub settings: Settings,
    pub connection: Connection,
    pub signer: Signer,
    pub verifier: Verifier,
}

impl Fleet {
    /// Connects, and creates the streams that are missing. It fails at once if no server listens.
    pub async fn connect(folder: Folder) -> Result<Self> {
        let settings = folder.settings()?;
        let signer = folder.signer(&settings)?;
        let connection =
            Connection::open(&settings, &folder.credentials()?, Role::Operator).await?;
        let fleet = Self { verifier: settings.verifier(), folder, settings, connection, signer };
        retry(|| fleet.ensure_streams()).await?;
        Ok(fleet)
    }

    pub async fn ensure_streams(&self) -> Result<(), NatsError> {
        try_join_all(StreamKind::ALL.map(|kind| self.stream_info(kind))).await.map(drop)
    }

    /// Creates the stream first, if NATS has lost it.
    pub async fn stream_info(&self, kind: StreamKind) -> Result<StreamInfo, NatsError> {
        let stream = self.connection.stream(kind);
        match stream.info().await {
            Err(NatsError::NoStream) => {
                stream.create(self.settings.replicas).await?;
                stream.info().await
            }
            result => result,
        }
    }
}

/// Repeats `attempt` while its error is temporary, for as long as NATS may need to elect a leader.
pub async fn retry<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, NatsError>
where
    F: Future<Output = Result<T, NatsError>>,
{
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.is_temporary() && started.elapsed() < AVAILABLE_TIMEOUT => {
                tokio::time::sleep(RETRY_DELAY).await;
            }
            result => return result,
        }
    }
}
