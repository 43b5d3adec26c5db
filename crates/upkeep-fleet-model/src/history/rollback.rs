//! Finds the version and config that `fleet rollback` goes back to.

use std::collections::BTreeSet;

use upkeep_core::NodeName;
use upkeep_core::upgrade::Version;

use super::{Entry, History};
use crate::HostName;
use crate::member::Member;
use crate::order::{Action, ProjectConfig, ReleaseVersion};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum RollbackError {
    #[error("the fleet has deployed no earlier version of {release} to {host}")]
    NoEarlierVersion { release: NodeName, host: HostName },
    #[error("{} would go back to version {}, and {} to version {}", .0.0, .0.1, .1.0, .1.1)]
    VersionsDiffer((HostName, Version), (HostName, Version)),
    #[error("{0} and {1} ran that version with different configs")]
    ConfigsDiffer(HostName, HostName),
    #[error("no host is chosen")]
    NoHosts,
}

/// A version that a host ran, with the config that it last ran with.
#[derive(Clone, Copy)]
struct Past<'a> {
    release: &'a ReleaseVersion,
    config: Option<&'a ProjectConfig>,
}

impl History {
    /// The releases that the fleet has deployed.
    pub fn releases(&self) -> BTreeSet<&NodeName> {
        self.entries.iter().filter_map(Entry::release).collect()
    }

    /// The action that takes `members` back to version `to` of `release`. With no `to`, that is the
    /// last version before the current one that no rollback has left.
    ///
    /// A rollout sends every host the same action, so the members' histories must agree.
    pub fn rollback<'a>(
        &self,
        release: &NodeName,
        to: Option<&Version>,
        members: impl IntoIterator<Item = &'a Member>,
    ) -> Result<Action, RollbackError> {
        let mut agreed: Option<(&HostName, Past<'_>)> = None;
        for member in members {
            let host = &member.name;
            let past = match (self.past_of(member, release, to), to) {
                (Some(past), _) => past,
                // The host may have the version from a local upgrade.
                (None, Some(_)) => continue,
                (None, None) => {
                    let (release, host) = (release.clone(), host.clone());
                    return Err(RollbackError::NoEarlierVersion { release, host });
                }
            };
            let (first_host, first) = *agreed.get_or_insert((host, past));
            if first.release.version != past.release.version {
                let first = (first_host.clone(), first.release.version.clone());
                let second = (host.clone(), past.release.version.clone());
                return Err(RollbackError::VersionsDiffer(first, second));
            }
            if first.config != past.config {
                return Err(RollbackError::ConfigsDiffer(first_host.clone(), host.clone()));
            }
        }
        Ok(match (agreed, to) {
            (Some((_, past)), _) => {
                Action::Rollback { config: past.config.cloned(), release: past.release.clone() }
            }
            (None, Some(to)) => Action::Rollback { config: None, release: self.find(release, to) },
            (None, None) => return Err(RollbackError::NoHosts),
        })
    }

    fn past_of(&self, member: &Member, name: &NodeName, to: Option<&Version>) -> Option<Past<'_>> {
        let mut ran = Vec::<Past<'_>>::new();
        let mut left_by_rollback = BTreeSet::new();
        for entry in self.entries_for(member) {
            let config = self.config_of(entry);
            match (entry.goal.release.as_ref().filter(|it| it.name == *name), ran.last_mut()) {
                (Some(release), current) => {
                    if entry.goal.is_rollback {
                        left_by_rollback.extend(current.map(|it| &it.release.version));
                    }
                    left_by_rollback.remove(&release.version);
                    ran.push(Past { release, config });
                }
                (None, Some(current)) => current.config = config.or(current.config),
                (None, None) => {}
            }
        }
        let current = &ran.last()?.release.version;
        let is_wanted = |version: &Version| match to {
            Some(to) => version == to,
            None => version != current && !left_by_rollback.contains(version),
        };
        ran.into_iter().rfind(|past| is_wanted(&past.release.version))
    }

    /// A version with its artifact, if the fleet has deployed that version to any host.
    fn find(&self, name: &NodeName, version: &Version) -> ReleaseVersion {
        let mut known = self.entries.iter().filter_map(|entry| entry.goal.release.as_ref());
        let same = known.rfind(|it| it.name == *name && it.version == *version);
        let artifact = same.and_then(|release| release.artifact.clone());
        ReleaseVersion { name: name.clone(), version: version.clone(), artifact }
    }
}
