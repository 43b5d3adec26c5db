//! What a catch-up holds back. A catch-up brings a host that was away, or is new, to the *goals*
//! that finished rollouts have set. No person is watching it, so it never overrides what somebody
//! on the host has done, and never retries what has failed there.

use upkeep_core::NodeName;
use upkeep_core::upgrade::{Method, Status, Version};

use super::change::Subject;
use super::memory::Memory;
use super::{Ending, Facts};
use crate::order::Goal;
use crate::report::Outcome;

/// How the catch-up to `goal` ends, if the host is to do nothing about it.
pub(super) fn reason_to_skip(goal: &Goal, memory: &Memory, facts: &Facts) -> Option<Ending> {
    let subject = Subject::of(goal.release.as_ref());
    let is_current = (goal.release.as_ref())
        .is_none_or(|release| memory.live_version(&release.name, facts) == Some(&release.version));
    if is_current && memory.deployed(&subject).generation == goal.generation {
        return Some(Ending::new(Outcome::Success, format!("{subject} is already deployed")));
    }
    let was_repaired = is_current && goal.release.is_some();
    let has_failed = memory.has_failed(goal.generation, &subject) && !was_repaired;
    let cause = match &subject {
        // An operator whose records are out of date must not move the whole fleet back at once.
        _ if memory.deployed(&subject).generation > goal.generation => {
            Some("a later rollout is in effect on this host".into())
        }
        _ if has_failed => Some("it has failed on this host".into()),
        Subject::Release { name, version } => local_stop(name, memory, facts).or_else(|| {
            let expected = memory.deployed(&subject).version;
            local_upgrade(name, version, expected, memory, facts).filter(|_| !is_current)
        }),
        _ => memory.stopped_locally(facts).first().map(|service| stopped(service.as_str())),
    }?;
    let help = "a `fleet deploy` to this host deploys it all the same";
    Some(Ending::new(Outcome::Held, format!("{subject} is held back: {cause}\nhelp: {help}")))
}

/// An upgrade leaves a stopped service stopped, unless all of its release's services are.
fn local_stop(release: &NodeName, memory: &Memory, facts: &Facts) -> Option<String> {
    let services = memory.stopped_locally(facts);
    if facts.is_release_within(release, &services) {
        Some(stopped(release.as_str()))
    } else {
        (facts.is_down() && !services.is_empty()).then(|| stopped("the project"))
    }
}

fn stopped(what: &str) -> String {
    format!("{what} has been stopped on this host")
}

/// `expected` is the version in which the fleet left the release, if the fleet has touched it.
fn local_upgrade(
    release: &NodeName,
    goal: &Version,
    expected: Option<Version>,
    memory: &Memory,
    facts: &Facts,
) -> Option<String> {
    let last = facts.last_upgrade(release);
    if last
        .is_some_and(|it| it.status != Status::Success && it.target_version.as_ref() == Some(goal))
    {
        return Some("it has failed on this host".into());
    }
    let current = memory.live_version(release, facts)?;
    let was_rolled_back = last.is_some_and(|record| record.method == Method::Rollback);
    let is_local = expected.map_or(was_rolled_back, |expected| expected != *current);
    is_local.then(|| format!("{release} has been moved to version {current} on this host"))
}
