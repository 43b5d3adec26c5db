//! Rosters for unit tests, with a heartbeat of five seconds.

use std::time::{Duration, SystemTime};

use upkeep_core::{Driver, Timestamp};

use crate::member::Member;
use crate::report::Report;
use crate::roster::{Roster, StoredReport};

pub const HEARTBEAT: Duration = Duration::from_secs(5);

pub fn at(seconds: u64) -> Timestamp {
    (SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000 + seconds)).into()
}

/// Hosts named `h0`, `h1` and so on, each of which has reported at second 0.
pub fn roster(hosts: usize) -> Roster {
    let mut roster = Roster { heartbeat: HEARTBEAT, now: at(0), ..Roster::default() };
    for number in 0..hosts {
        let member = Member {
            name: format!("h{number}").parse().unwrap(),
            labels: Default::default(),
            user_key: "key".into(),
            invited_at: at(0),
            home: None,
            revoked_at: None,
            former_keys: Vec::new(),
        };
        let report =
            Report { home: "home".into(), driver: Some(Driver::Active), ..Report::default() };
        let stored = StoredReport { report, user_key: "key".into(), stored_at: at(0) };
        roster.reports.insert(member.name.clone(), stored);
        roster.members.insert(member.name.clone(), member);
    }
    roster
}

pub fn report_of<'a>(roster: &'a mut Roster, name: &str) -> &'a mut StoredReport {
    roster.reports.get_mut(&name.parse::<crate::HostName>().unwrap()).unwrap()
}
