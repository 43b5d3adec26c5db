//! Raising an alarm from a process other than the daemon, such as the gateway.

use upkeep_core::alert::HomeAlarm;
use upkeep_ipc::daemon::Request;
use upkeep_store::pending_alarms;

use super::{connection::Connection, status::READER_TIMEOUT};
use crate::Client;

/// Stores an alarm in the home, and tells the daemon. If none runs, the next daemon finds it.
pub fn raise_alarm(client: &Client, alarm: HomeAlarm) {
    // If the disk is full, the alarm travels in the request instead.
    let unstored = pending_alarms::write(&client.home, &alarm).is_err().then(|| Box::new(alarm));
    if let Ok(mut connection) = Connection::open(&client.home, READER_TIMEOUT) {
        // A daemon that answers too late still raises the alarm.
        let _ = connection.call(&Request::RaiseAlarms { unstored }, READER_TIMEOUT);
    }
}
