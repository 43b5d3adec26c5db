//! `fleet invite` and `fleet revoke`: the two changes that an operator makes to who is in the fleet.
//!
//! Each writes the host's [`Member`] record first. What follows from the record, such as the
//! servers' list of revoked users, is made again by the monitor if the command is cut short.

use nkeys::KeyPairType;
use serde::Serialize;
use upkeep_fleet_model::member::{MAX_HOSTS, MAX_LABELS, Member};
use upkeep_fleet_model::roster::Roster;
use upkeep_fleet_model::selector::Selector;
use upkeep_fleet_model::{HostName, Labels};

use super::{Authority, Credentials, jwt};
use crate::invite::Invite;
use crate::nats::{Connection, NatsError, Role, StreamKind};
use crate::operator::{Fleet, check_selector, retry};
use crate::{Error, ErrorExt, Result};

#[derive(Debug)]
pub struct Invited {
    pub invite: Invite,
    /// Whether the name had an unused invite, which is now revoked.
    pub has_replaced_invite: bool,
    /// What failed after the invite was recorded. The invite works all the same.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Revoked {
    pub hosts: Vec<RevokedHost>,
    /// Whether the servers now refuse the hosts. Only servers that `init` configured can be told to.
    pub enforced: bool,
}

#[derive(Debug, Serialize)]
pub struct RevokedHost {
    pub name: HostName,
    /// The public key of the host's NATS user.
    pub user_key: String,
    pub was_revoked: bool,
}

impl Fleet {
    /// Makes `name` a member. `given` has its credentials, if this fleet cannot issue them.
    pub async fn invite(
        &self,
        name: &HostName,
        labels: Labels,
        given: Option<Credentials>,
    ) -> Result<Invited> {
        if labels.len() > MAX_LABELS {
            return Err(Error::refused(format!("a host may have at most {MAX_LABELS} labels")));
        }
        let mut roster = self.roster().await?;
        self.check_name_is_free(&roster, name).await?;
        let (credentials, user_key) = match given {
            Some(given) => self.check_given(&roster, name, given).await?,
            None => self.issue_credentials(name)?,
        };
        let has_replaced_invite = roster.host(name).is_some();
        let earlier = roster.members.get(name);
        let earlier_keys =
            earlier.iter().flat_map(|it| it.former_keys.iter().chain([&it.user_key]));
        let member = Member {
            name: name.clone(),
            labels,
            user_key,
            invited_at: upkeep_client_core::now(),
            home: None,
            revoked_at: None,
            former_keys: earlier_keys.cloned().collect(),
        };
        let replace = |current: Option<&Member>| match current {
            Some(current) if *current != member && Some(current) != earlier => {
                Err(Error::refused(format!("the record of {name} has just changed; try again")))
            }
            _ => Ok(member.clone()),
        };
        self.update(name.as_str(), replace).await?;

        let mut warnings = Vec::new();
        if earlier.is_some()
            && let Err(error) = self.cut_off([name]).await
        {
            warnings.push(format!("NATS may still accept the earlier invite of {name}: {error}"));
        }
        let signed = self.signer.sign(&member);
        // The orders wait in NATS until the host joins. The other hosts have had theirs.
        roster.members = [(name.clone(), member)].into();
        if let Err(error) = self.send_catch_ups(&roster).await {
            warnings.push(format!("{name} gets no deploys until the monitor sends them: {error}"));
        }
        let invite = Invite { settings: self.settings.clone(), credentials, member: signed };
        Ok(Invited { invite, has_replaced_invite, warnings })
    }

    /// Revokes the members that `selector` chooses, also those that have left or never joined.
    pub async fn revoke(&self, selector: &Selector) -> Result<Revoked> {
        let roster = self.roster().await?;
        let members = Vec::from_iter(roster.members.values());
        check_selector(selector, &members)?;
        let now = upkeep_client_core::now();
        let mut hosts = Vec::new();
        for known in members.into_iter().filter(|member| selector.matches(member)) {
            let revoke = |current: Option<&Member>| {
                // After a wipe, a member may be known only from its host's report.
                let member = current.unwrap_or(known).clone();
                Ok(Member { revoked_at: member.revoked_at.or(Some(now)), ..member })
            };
            let Member { name, user_key, .. } = self.update(known.name.as_str(), revoke).await?;
            hosts.push(RevokedHost { name, user_key, was_revoked: known.revoked_at.is_some() });
        }
        self.cut_off(hosts.iter().map(|host| &host.name)).await.map_err(|error| {
            Error::failed(format!(
                "the revocation is recorded, but NATS may not enforce it: {error}"
            ))
            .with_help("run this command again")
        })?;
        let enforced = Authority::load(&self.folder)?.is_some_and(|it| it.servers.is_some());
        Ok(Revoked { hosts, enforced })
    }

    /// Has the servers refuse all revoked keys, and deletes these hosts' orders and reports.
    async fn cut_off(&self, names: impl IntoIterator<Item = &HostName>) -> Result<()> {
        self.push_revocations().await?;
        for name in names {
            for kind in [StreamKind::Orders, StreamKind::Hosts] {
                let stream = self.connection.stream(kind);
                let filter = self.connection.subjects.of_host(kind, name);
                retry(|| stream.purge(&filter)).await?;
            }
        }
        Ok(())
    }

    /// A name is free if it is new, revoked, of a host that has left, or of an unused invite.
    async fn check_name_is_free(&self, roster: &Roster, name: &HostName) -> Result<()> {
        // Each record's copy is a file with the host's name, and some file systems ignore case.
        let is_alike =
            |it: &&HostName| *it != name && it.as_str().eq_ignore_ascii_case(name.as_str());
        if let Some(other) = roster.members.keys().find(is_alike) {
            return Err(Error::refused(format!(
                "{name} differs only in case from the host {other}"
            )));
        }
        let Some(host) = roster.host(name) else {
            if roster.hosts().count() >= MAX_HOSTS {
                return Err(Error::refused(format!("a fleet may have at most {MAX_HOSTS} hosts")));
            }
            return Ok(());
        };
        let stream = self.connection.stream(StreamKind::Hosts);
        let claim = self.connection.subjects.claim(name, &host.member.user_key);
        if host.has_joined() || retry(|| stream.last_from_leader(&claim)).await?.is_some() {
            return Err(Error::refused(format!("{name} has already joined the fleet")).with_help(
                format!("to give the name to another machine, first `upkeep fleet revoke {name}`"),
            ));
        }
        Ok(())
    }

    /// Returns the text of new credentials, and their user key.
    fn issue_credentials(&self, name: &HostName) -> Result<(String, String)> {
        if let Some(authority) = Authority::load(&self.folder)? {
            let issued = authority.host_credentials(self.settings.id, name)?;
            return Ok((issued.text, issued.user_key));
        }
        if self.folder.credentials()?.is_empty() {
            // The servers ask for no credentials, so the key only identifies the invite.
            return Ok((String::new(), jwt::new_key(KeyPairType::User)?.public_key()));
        }
        Err(Error::refused("this fleet has no account key with which to issue credentials")
            .with_help(format!(
                "make a NATS user with what `upkeep fleet invite {name} --permissions` prints, \
                 and give its file to --creds"
            )))
    }

    /// Returns the text and the user key of credentials that work, and that nobody else has had.
    async fn check_given(
        &self,
        roster: &Roster,
        name: &HostName,
        given: Credentials,
    ) -> Result<(String, String)> {
        let key = &given.user_key;
        let operator = Credentials::parse(&self.folder.credentials()?);
        let has_key = |it: &&Member| it.user_key == *key || it.former_keys.contains(key);
        let problem = if operator.as_ref().is_some_and(|it| it.user_key == *key) {
            "these are the operator's own credentials".to_owned()
        } else if operator.is_some_and(|it| it.account != given.account) {
            "these credentials are of another NATS account than the operator's".to_owned()
        } else if let Some(member) = roster.members.values().find(has_key) {
            format!("these credentials were in an earlier invite, for {}", member.name)
        } else {
            match Connection::open(&self.settings, &given.text, Role::Host(name)).await {
                Ok(_) => return Ok((given.text, given.user_key)),
                Err(error @ NatsError::Unauthorized) => error.to_string(),
                Err(error) => return Err(error.into()),
            }
        };
        Err(Error::refused(problem)
            .with_help("each invite needs a new user in the fleet's account"))
    }
}
