//! Watching a child that the daemon has started for us: its process, and the daemon's word on it.

use std::{future, io, time::Duration};
use upkeep_client::{Client, InstanceId, RunId};
use upkeep_client_core::hosting::{self, ChildHandle, ExitReport};
use upkeep_os::{
    async_io::ReadinessWatcher,
    process::{Identity, Process},
    signal::Signal,
};

use crate::{driver::StopMode, runtime::blocking};

/// How long the calls of a child that has ended wait for the daemon to say why.
pub const EXIT_RECORD_TIMEOUT: Duration = Duration::from_millis(500);

/// The most noise that is logged of one read.
const MAX_NOISE: usize = 1 << 20;

/// Adds to a child's log the lines of its stdout that were no messages.
pub async fn log_noise(client: &Client, run: &RunId, instance: &InstanceId, mut noise: Vec<u8>) {
    if noise.pop().is_some() {
        noise.truncate(MAX_NOISE);
        let (client, run, instance) = (client.clone(), run.clone(), instance.clone());
        blocking(move || hosting::append_to_log(&client, &run, &instance, &noise)).await;
    }
}

/// A child's main process. Nothing else tells of its end in time: its descendants may hold its pipes
/// open, and the daemon records the end only after theirs.
pub enum ExitWatcher {
    Watched(Process, ReadinessWatcher),
    /// It had ended by the time that we looked.
    Gone,
    /// The system gives no handle on it.
    Unknown,
}

impl ExitWatcher {
    pub fn of(pid: u32) -> io::Result<Self> {
        Ok(match Identity::of(pid).and_then(|it| Process::open(&it)) {
            Ok(Some(process)) => {
                ReadinessWatcher::new(&process).map(|bell| Self::Watched(process, bell))?
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => Self::Unknown,
            Ok(None) | Err(_) => Self::Gone,
        })
    }

    pub fn has_exited(&self) -> bool {
        match self {
            Self::Watched(process, _) => process.wait_timeout(Duration::ZERO).unwrap_or(true),
            Self::Gone => true,
            Self::Unknown => false,
        }
    }

    pub async fn exited(&self) {
        match self {
            Self::Watched(_, bell) => drop(bell.readable().await),
            Self::Gone => {}
            Self::Unknown => future::pending().await,
        }
    }

    pub fn kill(&self) {
        if let Self::Watched(process, _) = self {
            let _ = process.signal(Signal::KILL);
        }
    }
}

/// A tether that can be awaited.
pub enum AsyncChildHandle {
    Held {
        tether: ChildHandle,
        signal: ReadinessWatcher,
    },
    Parted(ExitReport),
    /// The daemon has gone. The child serves on, until the next daemon ends it.
    Dropped,
}

impl AsyncChildHandle {
    pub fn new(tether: ChildHandle) -> io::Result<Self> {
        Ok(Self::Held { signal: ReadinessWatcher::new(&tether)?, tether })
    }

    pub fn stop(&self, wish: StopMode) {
        match (self, wish) {
            (Self::Held { tether, .. }, StopMode::Graceful) => tether.stop(),
            (Self::Held { tether, .. }, StopMode::Kill) => tether.kill(),
            _ => {}
        }
    }

    async fn settle(&mut self) {
        if let Self::Held { signal, .. } = self {
            drop(signal.readable().await);
            // The daemon's line has come, so this does not wait.
            if let Self::Held { tether, .. } = std::mem::replace(self, Self::Dropped) {
                *self = tether.wait().map_or(Self::Dropped, Self::Parted);
            }
        }
    }

    /// Waits until the child's end is in the journal.
    pub async fn parted(&mut self) {
        self.settle().await;
        if matches!(self, Self::Dropped) {
            future::pending::<()>().await;
        }
    }

    /// The same, unless the daemon goes first.
    pub async fn end(mut self) -> Option<ExitReport> {
        self.settle().await;
        if let Self::Parted(parting) = self { Some(parting) } else { None }
    }
}
