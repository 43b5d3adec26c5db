//! The fleet's *monitor*: a service on an operator's machine that reads the fleet every second.
//!
//! It records alarms in its own project's journal, from where that project's alerts send them.
//! `upkeep_fleet_model::monitor` decides which. Beside that, `repair` puts back what NATS has lost.

mod repair;

use std::time::{Duration, Instant};

use tokio::time::sleep;
use upkeep_client::Run;
use upkeep_client_core::{ClientExt, Principal, RunExt, record_fleet_event};
use upkeep_core::EventData;
use upkeep_core::alert::FleetAlarms;
use upkeep_core::error_text::sanitize_line;
use upkeep_fleet_model::monitor::Monitor;

use self::repair::Repairs;
use crate::Result;
use crate::operator::Folder;
use crate::runtime::blocking;
use crate::view::FleetView;

const READ_INTERVAL: Duration = Duration::from_secs(1);

/// Monitors the fleet in `folder`, and records events in `run`. It returns only if it cannot start.
pub async fn run(folder: Folder, run: Run) -> Result<()> {
    let settings = folder.settings()?;
    folder.signer(&settings)?;
    let run = run.client().clone().on_behalf_of(Principal::Upkeep).run(run.id())?;
    let mut journal = Journal { alarms: run.state()?.fleet, run, log: ErrorLog::default() };
    let (mut view, started) = (FleetView::new(folder), Instant::now());
    let (mut monitor, mut repairs) = (Monitor::default(), Repairs::default());
    let mut read_log = ErrorLog::default();
    loop {
        let (read, alarms) = (view.refresh().await, &journal.alarms);
        read_log.note("read the fleet", &read);
        let events = match read {
            Ok(fleet) => {
                repairs.start_if_due(fleet, view.roster()).await;
                let mut events = monitor.read_succeeded(alarms, view.roster());
                let rollouts = view.projects().rollouts.values();
                events.extend(
                    rollouts.flat_map(|it| monitor.rollout_events(alarms, it, view.roster())),
                );
                events
            }
            Err(error) => {
                repairs.request();
                let (now, reason) = (started.elapsed(), error.to_string());
                Vec::from_iter(monitor.read_failed(alarms, now, settings.heartbeat(), &reason))
            }
        };
        for event in events {
            journal.record(event).await;
        }
        sleep(READ_INTERVAL).await;
    }
}

/// The journal of the monitor's project, and the alarms that are open in it.
struct Journal {
    run: Run,
    alarms: FleetAlarms,
    log: ErrorLog,
}

impl Journal {
    /// An event that cannot be recorded is still news at the next read, and so is tried again.
    async fn record(&mut self, event: EventData) {
        let (run, sent) = (self.run.clone(), event.clone());
        let recorded = blocking(move || record_fleet_event(&run, sent)).await;
        self.log.note("record an event", &recorded);
        if recorded.is_ok() {
            self.alarms.apply(&event);
        }
    }
}

/// Prints an error once for as long as it keeps coming, and says when it has stopped.
#[derive(Debug, Default)]
struct ErrorLog(Option<String>);

impl ErrorLog {
    fn note<T>(&mut self, action: &str, result: &Result<T>) {
        let error = result.as_ref().err().map(|error| sanitize_line(&error.to_string()));
        match &error {
            _ if error == self.0 => {}
            Some(error) => eprintln!("cannot {action}: {error}"),
            None => eprintln!("can {action} again"),
        }
        self.0 = error;
    }
}
