//! Makes an invite single-use. The first home (upkeep's state folder) to use one stores a *claim* to
//! it in NATS, by compare-and-swap.
//!
//! NATS may lose the claim, so the host's agent makes it again. An operator also copies the home's
//! id into the signed record of the member, which then overrules any claim.

use serde::{Deserialize, Serialize};
use upkeep_fleet_model::Signable;
use upkeep_fleet_model::member::Member;

use super::HostContext;
use super::link::Obstacle;
use crate::nats::{Connection, Expect, NatsError, StreamKind};
use crate::operator::verify_record;

#[derive(Serialize, Deserialize)]
struct Claim {
    home: String,
}

/// Whether a home may use an invite.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// The home has claimed the invite.
    Claimed,
    /// The home may claim the invite, with a write that has this condition.
    Free(Expect),
    UsedByOtherHome,
    /// An operator has revoked the invite, or replaced it with a later one.
    Revoked,
}

impl Standing {
    /// Fails if the home may not act as the host.
    pub fn require(self) -> Result<(), Obstacle> {
        match self {
            Self::Claimed | Self::Free(_) => Ok(()),
            Self::UsedByOtherHome => Err(Obstacle::InviteUsed),
            Self::Revoked => Err(Obstacle::Revoked),
        }
    }
}

/// Reads the home's standing, and changes nothing.
pub async fn standing(host: &HostContext, connection: &Connection) -> Result<Standing, NatsError> {
    let name = host.member.name.as_str();
    let subject = connection.subjects.record(Member::KIND, name);
    let record = connection.stream(StreamKind::Records).last(&subject).await?;
    let record = record.and_then(|it| verify_record(&host.settings.verifier(), name, &it));
    let claim = connection.stream(StreamKind::Hosts).last(&subject_of(host, connection)).await?;
    let sequence = claim.as_ref().map_or(0, |stored| stored.sequence);
    let claimant = claim.and_then(|stored| stored.decode::<Claim>().ok()).map(|it| it.home);
    Ok(decide(&host.member, &host.home_id, record.as_ref(), claimant.as_deref(), sequence))
}

/// Claims the invite if the home may, and returns the home's standing after that.
pub async fn claim(host: &HostContext, connection: &Connection) -> Result<Standing, NatsError> {
    match standing(host, connection).await? {
        Standing::Free(condition) => {
            let (subject, home) = (subject_of(host, connection), host.home_id.clone());
            let stream = connection.stream(StreamKind::Hosts);
            stream.write(&subject, &Claim { home }, condition).await.map(|_| Standing::Claimed)
        }
        standing => Ok(standing),
    }
}

fn subject_of(host: &HostContext, connection: &Connection) -> String {
    connection.subjects.claim(&host.member.name, &host.member.user_key)
}

/// `invited` is the member in the invite, and `record` is the operator's record under its name.
fn decide(
    invited: &Member,
    home: &str,
    record: Option<&Member>,
    claimant: Option<&str>,
    claim_sequence: u64,
) -> Standing {
    let is_replaced = record.is_some_and(|it| it.former_keys.contains(&invited.user_key));
    // A record with another key is otherwise of an earlier invite, from a replica that is behind.
    let record = record.filter(|it| it.user_key == invited.user_key);
    if is_replaced || record.is_some_and(|it| it.revoked_at.is_some()) {
        return Standing::Revoked;
    }
    match record.and_then(|it| it.home.as_deref()).or(claimant) {
        Some(owner) if owner != home => Standing::UsedByOtherHome,
        _ if claimant == Some(home) => Standing::Claimed,
        _ => Standing::Free(Expect::Last(claim_sequence)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(user_key: &str) -> Member {
        Member {
            name: "web1".parse().unwrap(),
            labels: Default::default(),
            user_key: user_key.into(),
            invited_at: Default::default(),
            home: None,
            revoked_at: None,
            former_keys: Vec::new(),
        }
    }

    fn standing_of_a(record: Option<Member>, claimant: Option<&str>) -> Standing {
        decide(&member("key"), "a", record.as_ref(), claimant, 7)
    }

    const FREE: Standing = Standing::Free(Expect::Last(7));

    #[test]
    fn the_first_claim_wins() {
        assert_eq!(standing_of_a(None, None), FREE);
        assert_eq!(standing_of_a(None, Some("a")), Standing::Claimed);
        assert_eq!(standing_of_a(Some(member("key")), Some("b")), Standing::UsedByOtherHome);
    }

    #[test]
    fn the_home_in_the_operators_record_overrules_a_claim() {
        let of_home = |home: &str| Some(Member { home: Some(home.into()), ..member("key") });
        assert_eq!(standing_of_a(of_home("a"), Some("b")), FREE);
        assert_eq!(standing_of_a(of_home("b"), Some("a")), Standing::UsedByOtherHome);
        assert_eq!(standing_of_a(of_home("b"), None), Standing::UsedByOtherHome);
    }

    #[test]
    fn a_revocation_applies_to_its_own_invite_and_not_to_a_later_one() {
        let revoked = |key| Some(Member { revoked_at: Some(Default::default()), ..member(key) });
        let replaced = Member { former_keys: vec!["key".into()], ..member("later") };
        assert_eq!(standing_of_a(revoked("key"), Some("a")), Standing::Revoked);
        assert_eq!(standing_of_a(Some(replaced), Some("a")), Standing::Revoked);
        assert_eq!(standing_of_a(revoked("earlier"), None), FREE);
    }
}
