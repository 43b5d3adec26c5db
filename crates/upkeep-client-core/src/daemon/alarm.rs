//! Raising an alarm from outside the daemon.

use upkeep_core::{Request, alert::HomeAlarm};
use upkeep_store::pending_alarms;

use super::{connection::Connection, status::READER_TIMEOUT};
use crate::Client;

/// Has the daemon record an alarm. If none answers, the next one finds it in the home.
pub fn raise_alarm(client: &Client, alarm: HomeAlarm) {
    // The full disk that keeps it from being stored may be what it is about.
    let unstored = pending_alarms::write(&client.home, &alarm).is_err().then(|| Box::new(alarm));
    if let Ok(mut connection) = Connection::open(&client.home, READER_TIMEOUT) {
        // A daemon that is slow to answer still carries it out.
        let _ = connection.call(&Request::RaiseAlarms { unstored }, READER_TIMEOUT);
    }
}
