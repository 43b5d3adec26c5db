//! The order that a host is working on, as a queue of parts. Each part becomes a job only when its
//! turn comes, because its steps depend on what the parts before it have done.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use upkeep_core::InstanceId;
use upkeep_core::upgrade::Version;

use super::change::{Change, Subject};
use super::job::Job;
use super::memory::Memory;
use super::{Ending, Facts, Progress, Scope, Step, StepError, catch_up};
use crate::order::{Action, Artifact, CatchUp, Generation, Goal, ProjectConfig, ReleaseVersion};
use crate::report::Outcome;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Work {
    config: Option<ProjectConfig>,
    parts: VecDeque<Part>,
    job: Option<Job>,
    /// How each part so far has ended.
    endings: Vec<Ending>,
    is_catch_up: bool,
    /// Whether no rollout was in effect here when the order came.
    is_new_project: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Part {
    Reach(Goal),
    TakeBack(Generation),
    Restart(Vec<InstanceId>),
    UpgradeDaemon(Generation, Version, Artifact),
}

impl Work {
    pub fn new(generation: Generation, action: Action, memory: &Memory) -> Self {
        let is_catch_up = matches!(action, Action::CatchUp(_));
        let reach = |release, is_rollback| Part::Reach(Goal { generation, release, is_rollback });
        let (config, parts) = match action {
            Action::Deploy { config, release } => (Some(config), vec![reach(release, false)]),
            Action::Rollback { config, release } => (config, vec![reach(Some(release), true)]),
            Action::Restart { names } => (None, vec![Part::Restart(names)]),
            Action::UpgradeDaemon { version, artifact } => {
                (None, vec![Part::UpgradeDaemon(generation, version, artifact)])
            }
            Action::TakeBack { of } => (None, vec![Part::TakeBack(of)]),
            Action::CatchUp(CatchUp { config, mut goals, take_backs }) => {
                let mut parts = Vec::from_iter(take_backs.into_iter().rev().map(Part::TakeBack));
                // The config is written for the latest versions, so it is applied after those.
                goals.sort_by_key(|goal| goal.release.is_none());
                parts.extend(goals.into_iter().map(Part::Reach));
                (config, parts)
            }
        };
        let (parts, is_new_project) = (parts.into(), memory.is_new());
        Self { config, parts, job: None, endings: Vec::new(), is_catch_up, is_new_project }
    }

    pub fn is_catch_up(&self) -> bool {
        self.is_catch_up
    }

    /// Whether no change is half made, so that a later order can take this order's place.
    pub fn can_be_dropped(&self) -> bool {
        match &self.job {
            Some(job) => job.steps.is_downloading(),
            None => self.is_catch_up,
        }
    }

    /// The steps that are left of the job in hand.
    pub fn into_steps(self) -> Vec<Step> {
        self.job.map(|job| job.steps.queue.into()).unwrap_or_default()
    }

    pub fn finish(&mut self, result: Result<(), StepError>) {
        if let Some(job) = &mut self.job {
            job.steps.finish(result);
        }
    }

    pub fn advance(&mut self, memory: &mut Memory, facts: &Facts) -> Progress<Ending> {
        memory.observe(facts);
        loop {
            if let Some(job) = &mut self.job {
                match job.advance(memory, facts) {
                    Progress::Ended(ending) => self.endings.push(ending),
                    progress => return progress,
                }
                self.job = None;
            }
            if !self.parts.is_empty() && facts.is_upgrading() {
                return Progress::Wait("waiting for an upgrade that was begun on the host".into());
            }
            let Some(part) = self.parts.pop_front() else { return Progress::Ended(self.ending()) };
            match self.begin(part, memory, facts) {
                Ok(job) => self.job = Some(job),
                Err(ending) => self.endings.push(ending),
            }
        }
    }

    /// The worst outcome of any part, with the details of the parts that had it.
    fn ending(&self) -> Ending {
        let Some(worst) = self.endings.iter().map(|ending| ending.outcome).max() else {
            return Ending::new(Outcome::Success, "there is nothing to do");
        };
        let endings = self.endings.iter().filter(|ending| ending.outcome == worst);
        Ending::new(worst, Vec::from_iter(endings.map(|it| it.detail.as_str())).join("; "))
    }

    /// The job for a part, or how the part ends if it needs none.
    fn begin(&self, part: Part, memory: &Memory, facts: &Facts) -> Result<Job, Ending> {
        match part {
            Part::Reach(goal) => self.reach(&goal, memory, facts),
            Part::TakeBack(of) => take_back(of, memory, facts),
            Part::Restart(names) => restart(names, memory, facts),
            Part::UpgradeDaemon(generation, version, artifact) => {
                let subject = Subject::Daemon(version.clone());
                let change = Change::new(generation, subject, None, memory, facts);
                let download = Step::Download(artifact.clone());
                Ok(Job::apply(change, [download, Step::UpgradeDaemon { version, artifact }]))
            }
        }
    }

    fn reach(&self, goal: &Goal, memory: &Memory, facts: &Facts) -> Result<Job, Ending> {
        if self.is_catch_up {
            catch_up::reason_to_skip(goal, memory, facts).map_or(Ok(()), Err)?;
            let is_behind = self.endings.iter().any(|ending| ending.outcome != Outcome::Success);
            if goal.release.is_none() && is_behind {
                return Err(Ending::new(Outcome::Held, "the config is held back too"));
            }
        }
        let subject = Subject::of(goal.release.as_ref());
        let change = Change::new(goal.generation, subject, self.config.as_ref(), memory, facts);
        let main = match &goal.release {
            Some(release) => self.move_release(goal, release, &change, facts),
            None => Some(change.up(Scope::Project)),
        };
        let download = match &main {
            Some(Step::Upgrade(release)) => release.artifact.clone().map(Step::Download),
            _ => None,
        };
        // An upgrade starts only its own release. A new project has other services to start, and
        // some of those may have had to wait for this release.
        let others = match self.is_new_project {
            true => Some(Scope::Project),
            false => Scope::of(memory.unstarted(facts)),
        };
        let is_first_version = goal.release.is_some() && change.is_first();
        let others = others.filter(|_| is_first_version && change.stopped_before.is_empty());
        let up = others.map(|scope| change.up(scope));
        let steps = [download, self.config.clone().map(Step::WriteConfig), main, up];
        Ok(Job::apply(change, steps.into_iter().flatten()))
    }

    fn move_release(
        &self,
        goal: &Goal,
        release: &ReleaseVersion,
        change: &Change,
        facts: &Facts,
    ) -> Option<Step> {
        let ReleaseVersion { name, version, .. } = release;
        let up = |services| Scope::of(services).map(|scope| change.up(scope));
        if self.is_catch_up && change.version_before.as_ref() == Some(version) {
            // Another upgrade to the same version would run its migration again.
            let has_new_config = self.config.is_some() && self.config != facts.config;
            return up(facts.wanted_of(name)).filter(|_| has_new_config);
        }
        // The same holds for a version that was healthy here, and that has been taken back.
        if self.is_catch_up && facts.current(name) == Some(version) {
            return up(facts.services_of(name));
        }
        let goes_back = goal.is_rollback || self.is_catch_up && facts.keeps(name, version);
        // A host that lacks the version gets it as in a deploy, if the fleet has its artifact.
        let can_roll_back = facts.keeps(name, version)
            || release.artifact.is_none() && change.version_before.is_some();
        Some(match goes_back && can_roll_back {
            true => Step::Rollback { release: name.clone(), version: version.clone() },
            false => Step::Upgrade(release.clone()),
        })
    }
}

fn take_back(of: Generation, memory: &Memory, facts: &Facts) -> Result<Job, Ending> {
    // The operator may not have seen the failure, which a success must not hide.
    if let Some((_, trouble)) = memory.trouble.as_ref().filter(|(failed, _)| *failed == of) {
        return Err(trouble.clone());
    }
    let Some(change) = memory.last_change.as_ref().filter(|change| change.generation == of) else {
        return Err(Ending::new(Outcome::Success, "there is nothing to take back"));
    };
    match change.obstacle(memory, facts) {
        Some(ending) => Err(ending),
        None => Ok(Job::take_back(change.clone(), facts)),
    }
}

/// No `names` mean every wanted service.
fn restart(mut names: Vec<InstanceId>, memory: &Memory, facts: &Facts) -> Result<Job, Ending> {
    if names.is_empty() {
        names = facts.wanted().into_iter().map(InstanceId::from).collect();
    }
    if names.is_empty() {
        return Err(Ending::new(Outcome::Failed, "the project has no running service"));
    }
    for release in memory.withdrawn_releases(facts) {
        if names.iter().any(|name| facts.services_of(&release).contains(name.node())) {
            let detail = format!("the only deploy of {release} to this host was taken back");
            return Err(Ending::new(Outcome::Failed, detail));
        }
    }
    Ok(Job::restart(Step::Restart(names)))
}
