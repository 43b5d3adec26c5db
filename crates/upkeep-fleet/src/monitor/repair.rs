//! Keeps NATS in step with the fleet's folder: its records, revocations and catch-up orders, all of
//! which NATS forgets when it loses its storage. A repair that finds nothing lost writes nothing.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::task::{self, JoinHandle};
use upkeep_core::Timestamp;
use upkeep_fleet_model::history::History;
use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::monitor::updated_members;
use upkeep_fleet_model::rollout::Rollout;
use upkeep_fleet_model::roster::Roster;

use super::ErrorLog;
use crate::Result;
use crate::operator::Fleet;

/// How often to repair with no sign of a loss. One server of a cluster can lose its storage unseen.
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Runs one repair at a time, as a task of its own, so that a long upload delays no alarm.
#[derive(Default)]
pub(super) struct Repairs {
    running: Option<JoinHandle<Result<()>>>,
    /// `None` if a repair is due now.
    due: Option<Instant>,
    /// The signs at the start of the last repair.
    signs: Signs,
    log: ErrorLog,
}

/// A change to any of these calls for a repair.
#[derive(Default, PartialEq)]
struct Signs {
    storage_created_at: Timestamp,
    is_rebuilding: bool,
    updated_members: Vec<Member>,
}

impl Repairs {
    /// Makes a repair due, as after an outage.
    pub fn request(&mut self) {
        self.due = None;
    }

    pub async fn start_if_due(&mut self, fleet: Rc<Fleet>, roster: &Roster) {
        if let Some(task) = self.running.take_if(|task| task.is_finished()) {
            let result = task.await.expect("a repair has panicked");
            self.log.note("bring NATS up to date", &result);
            if result.is_err() {
                self.due = Some(Instant::now() + RETRY_DELAY);
            }
        }
        let signs = Signs {
            storage_created_at: roster.created_at,
            is_rebuilding: roster.is_rebuilding(),
            updated_members: updated_members(roster),
        };
        let is_due = signs != self.signs || self.due.is_none_or(|due| due <= Instant::now());
        if is_due && self.running.is_none() {
            self.running = Some(task::spawn_local(repair(fleet, roster.clone())));
            (self.signs, self.due) = (signs, Some(Instant::now() + INTERVAL));
        }
    }
}

async fn repair(fleet: Rc<Fleet>, roster: Roster) -> Result<()> {
    fleet.ensure_streams().await?;
    // The steps are independent, and one that keeps failing must not hold up the others.
    let records = restore_records(&fleet).await;
    let members = update_members(&fleet, &roster).await;
    let revocations = fleet.push_revocations().await;
    let catch_ups = fleet.send_catch_ups(&roster).await;
    records.and(members).and(revocations).and(catch_ups)
}

async fn restore_records(fleet: &Fleet) -> Result<()> {
    let count = fleet.restore::<Member>().await?
        + fleet.restore::<History>().await?
        + fleet.restore::<Rollout>().await?;
    if count > 0 {
        eprintln!("put back {} that NATS had lost", upkeep_text::count(count, "record"));
    }
    Ok(())
}

async fn update_members(fleet: &Fleet, roster: &Roster) -> Result<()> {
    for updated in updated_members(roster) {
        let mut record = fleet.read::<Member>(updated.name.as_str()).await?;
        // A record that has changed is left for the next repair. One that is lost is not written,
        // since that would replace another operator's copy, which may hold a revocation.
        if record.value.as_ref() == roster.members.get(&updated.name) {
            fleet.write(&mut record, updated).await?;
        }
    }
    Ok(())
}
