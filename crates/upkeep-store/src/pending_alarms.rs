//! Alarms that were raised outside the daemon, until a daemon has recorded them.
//!
//! There is one file for each kind, so a later alarm replaces one that still waits.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use upkeep_core::alert::HomeAlarm;

use crate::error::{FileError, IoContext};
use crate::home::Home;
use crate::{files, json};

const VERSION: u32 = 1;
const TUNNEL: &str = "alarm-tunnel.json";
const UPGRADE: &str = "alarm-upgrade.json";

#[derive(Serialize, Deserialize)]
struct Stored {
    alarm: HomeAlarm,
}

/// Stores an alarm. It outlasts a power cut.
pub fn write(home: &Home, alarm: &HomeAlarm) -> Result<(), FileError> {
    json::write_versioned(&path(home, alarm), VERSION, &Stored { alarm: alarm.clone() })
}

/// Each alarm that waits, or why it cannot be read.
pub fn read_all(home: &Home) -> Vec<Result<HomeAlarm, FileError>> {
    let read = |name| json::read(&home.path().join(name), VERSION).map(|it: Stored| it.alarm);
    [TUNNEL, UPGRADE].into_iter().filter_map(|it| json::optional(read(it)).transpose()).collect()
}

/// Removes an alarm, if it is stored.
pub fn remove(home: &Home, alarm: &HomeAlarm) -> Result<(), FileError> {
    let path = path(home, alarm);
    files::remove(&path).context("remove", &path)
}

fn path(home: &Home, alarm: &HomeAlarm) -> PathBuf {
    home.path().join(match alarm {
        HomeAlarm::TunnelRevoked { .. } => TUNNEL,
        HomeAlarm::DaemonUpgradeFailed(_) => UPGRADE,
    })
}
