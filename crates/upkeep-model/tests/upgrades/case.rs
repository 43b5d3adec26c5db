//! The scenario of one seed: the release to upgrade, and the defects of its old and new versions.

use std::time::Duration;

use upkeep_core::upgrade::{ReleaseSpec, Status, UpgradeRequest, UpgradeTarget, Version};
use upkeep_core::{
    Assignment, CommandLine, Definition, FileId, Health, Kind, NodeName, Plan, Policy, Project,
    Readiness, Restart,
};

use crate::support;

pub const SETTLE: Duration = Duration::from_secs(3);

/// What is wrong with a version. The old version's defect shows only in a process that starts after
/// the swap.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Defect {
    FetchFails,
    MigrationFails,
    ExitsAtStart,
    CrashesOnceReady,
    MissesAProbe,
    WrongVersion,
}

#[derive(Debug, Clone)]
pub struct Case {
    pub is_first: bool,
    pub is_packaged: bool,
    pub has_undo: bool,
    pub has_extras: bool,
    pub replicas: u32,
    pub new: Option<Defect>,
    pub old: Option<Defect>,
}

pub fn name(text: &str) -> NodeName {
    text.parse().expect("a valid name")
}

pub fn version(text: &str) -> Version {
    text.parse().expect("a valid version")
}

impl Case {
    /// The seeds take the defects in turn, so that a few seeds cover them all.
    pub fn new(seed: u64) -> Self {
        use Defect::*;
        let mut rng = fastrand::Rng::with_seed(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let defects = [
            FetchFails,
            MigrationFails,
            ExitsAtStart,
            CrashesOnceReady,
            MissesAProbe,
            WrongVersion,
        ];
        let new = defects.get(seed as usize % 8).copied();
        Self {
            is_first: rng.u32(0..8) == 0,
            is_packaged: rng.u32(0..3) == 0,
            has_undo: rng.u32(0..3) > 0,
            has_extras: rng.bool() || matches!(new, Some(MigrationFails | WrongVersion)),
            replicas: rng.u32(1..=2),
            new,
            old: defects[2..5].get(rng.usize(0..8)).copied(),
        }
    }

    /// The upgrade's status if nothing else goes wrong.
    pub fn expected(&self) -> Status {
        let has_no_way_back = self.is_packaged && !self.has_undo;
        match self.new {
            None => Status::Success,
            _ if self.is_first => Status::Failed,
            Some(Defect::FetchFails) => Status::Failed,
            _ if has_no_way_back => Status::RollbackNeeded,
            Some(Defect::MigrationFails) => Status::Failed,
            _ if self.old.is_some() => Status::RollbackCriticalFailed,
            _ => Status::RolledBack,
        }
    }

    /// `api` and, as extras, a `worker` that needs it and a task `migrate`.
    pub fn nodes(&self) -> Vec<Definition> {
        let task = Definition {
            ad_hoc: false,
            release: Some(name("app")),
            ..Definition::ad_hoc_task(name("migrate"), Policy::default(), FileId(1))
        };
        let policy = Policy {
            ready: Readiness::After(Duration::from_secs(1)),
            health: Some(Health::default()),
            restart: Restart::Always,
            ..Policy::default()
        };
        let api = Definition { name: name("api"), kind: Kind::Service, policy, ..task.clone() };
        let worker = Definition { name: name("worker"), needs: vec![name("api")], ..api.clone() };
        let extras = [worker, task].into_iter().filter(|_| self.has_extras);
        extras.chain([Definition { replicas: self.replicas, ..api }]).collect()
    }

    pub fn request(&self, project: &Project, target: &str) -> UpgradeRequest {
        let command = |is_set: bool| is_set.then(|| CommandLine::Shell("true".into()));
        let release = ReleaseSpec {
            name: name("app"),
            dir: "/app".into(),
            settle: SETTLE,
            keep: 1,
            before_swap: Vec::from_iter(self.has_extras.then(|| name("migrate"))),
            verify: Vec::new(),
            shared: Vec::new(),
            version: command(self.has_extras),
            public_key: None,
            install: command(self.is_packaged),
            undo: command(self.is_packaged && self.has_undo),
        };
        let nodes = self.nodes().iter().map(support::node).collect();
        let env = vec![Assignment::new("KEY", "${TOKEN}".parse().expect("a template"))];
        let source = (!self.is_packaged).then(|| format!("/incoming/{target}"));
        UpgradeRequest {
            plan: Plan { env, releases: vec![release], ..support::config(project, nodes) },
            release: name("app"),
            goal: UpgradeTarget::Upgrade { version: version(target), source, sha256: None },
            environment: [("TOKEN", target)].into_iter().collect(),
            update: Default::default(),
            env_files: Default::default(),
        }
    }
}
