//! Reads a [`Roster`] from NATS, and keeps it current: the fleet's members, each with its latest
//! report.

use std::collections::BTreeMap;

use upkeep_fleet_model::member::Member;
use upkeep_fleet_model::report::Report;
use upkeep_fleet_model::roster::{Host, Roster, StoredReport};
use upkeep_fleet_model::selector::Selector;
use upkeep_fleet_model::{HostName, Signable};

use super::{Fleet, retry};
use crate::nats::{NatsError, Stored, StreamKind, name_in};
use crate::{Error, ErrorExt, Result};

/// A roster, and how far the streams behind it have been read. A refresh reads only what is new.
#[derive(Debug, Default)]
pub struct RosterFeed {
    pub roster: Roster,
    members_read: Position,
    reports_read: Position,
    /// The member that each host's report vouches for, for a host whose record has been lost.
    reported_members: BTreeMap<HostName, Member>,
}

#[derive(Debug, Default)]
struct Position {
    stream_id: String,
    sequence: u64,
}

impl Fleet {
    /// The members, and their latest reports.
    pub async fn roster(&self) -> Result<Roster> {
        let read = || async {
            let mut feed = RosterFeed::default();
            feed.refresh(self).await.map(|()| feed.roster)
        };
        Ok(retry(read).await?)
    }
}

impl RosterFeed {
    /// After an error, the roster is as old as its `now` says.
    pub async fn refresh(&mut self, fleet: &Fleet) -> Result<(), NatsError> {
        self.refresh_members(fleet).await?;
        let info = fleet.stream_info(StreamKind::Hosts).await?;
        if self.reports_read.stream_id != info.id {
            // The reports that have been read stay, as the last that is known of each host.
            self.reports_read = Position { stream_id: info.id, sequence: 0 };
        }
        let stream = fleet.connection.stream(StreamKind::Hosts);
        let filter = fleet.connection.subjects.reports();
        for stored in stream.read_after(&filter, self.reports_read.sequence).await? {
            self.reports_read.sequence = stored.sequence;
            self.add_report(fleet, &stored);
        }
        for (name, member) in &self.reported_members {
            self.roster.members.entry(name.clone()).or_insert_with(|| member.clone());
        }
        self.roster.heartbeat = fleet.settings.heartbeat();
        (self.roster.now, self.roster.created_at) = (info.now, info.created_at);
        Ok(())
    }

    /// Reads the members again if any has changed, which is rare.
    async fn refresh_members(&mut self, fleet: &Fleet) -> Result<(), NatsError> {
        let stream_id = fleet.stream_info(StreamKind::Records).await?.id;
        let filter = fleet.connection.subjects.record(Member::KIND, "*");
        let stream = fleet.connection.stream(StreamKind::Records);
        let sequence = stream.last_from_leader(&filter).await?.map_or(0, |last| last.sequence);
        if (&stream_id, sequence) != (&self.members_read.stream_id, self.members_read.sequence) {
            let members = fleet.list::<Member>().await?.into_values();
            self.roster.members = members.map(|member| (member.name.clone(), member)).collect();
            self.members_read = Position { stream_id, sequence };
        }
        Ok(())
    }

    /// Ignores a report that is unreadable, or that does not hold its own host's signed invite.
    fn add_report(&mut self, fleet: &Fleet, stored: &Stored) -> Option<()> {
        let name: HostName = name_in(&stored.subject, 0)?.parse().ok()?;
        let report: Report = stored.decode().ok()?;
        let known = self.roster.reports.get(&name);
        if known.is_none_or(|known| known.report.member != report.member) {
            let member = fleet.verifier.verify::<Member>(&report.member).ok();
            self.reported_members.insert(name.clone(), member.filter(|it| it.name == name)?);
        }
        let user_key = self.reported_members.get(&name)?.user_key.clone();
        self.roster.reports.insert(name, StoredReport { report, user_key, stored_at: stored.at });
        Some(())
    }
}

/// The hosts that `selector` chooses, if it passes [`check_selector`].
pub fn select<'a>(roster: &'a Roster, selector: &'a Selector) -> Result<Vec<Host<'a>>> {
    check_selector(selector, &Vec::from_iter(roster.hosts().map(|host| host.member)))?;
    Ok(roster.select(selector).collect())
}

/// Refuses a selector that chooses none of `members`, or that has a term that matches none: a
/// mistyped `name!=db1` would otherwise choose the host that it was to spare.
pub(crate) fn check_selector(selector: &Selector, members: &[&Member]) -> Result<()> {
    if members.is_empty() {
        return Err(Error::refused("the fleet has no hosts")
            .with_help("`upkeep fleet invite NAME` invites one"));
    }
    let problem = match selector.unused_terms(members.iter().copied()).first() {
        Some(term) => format!("no host has the name or label in `{term}`"),
        None if members.iter().any(|member| selector.matches(member)) => return Ok(()),
        None => format!("no host matches `{selector}`"),
    };
    Err(Error::refused(problem).with_help("`upkeep fleet status` lists the hosts and their labels"))
}
