//! The bench's stand-in for a release's folder, its fetches and the proxy's counts.

use std::collections::BTreeSet;

use upkeep_core::upgrade::{Fetched, ReleaseFolder, Version};
use upkeep_core::{RunState, Traffic, VersionTraffic};
use upkeep_model::{ReleaseOpKind, ReleaseOpOutput, Retention};

#[derive(Default)]
pub struct Folder {
    current: Option<Version>,
    versions: BTreeSet<Version>,
    /// Whether a fetch finds the files of a version that is on disk changed.
    pub is_damaged: bool,
    /// Whether a fetch reports no hash, as in an earlier release of upkeep.
    pub omits_hash: bool,
    /// The requests and errors of each running process.
    pub answers: (u64, u64),
    /// The requests and errors of the previous version in its last five minutes.
    pub earlier_answers: (u64, u64),
}

impl Folder {
    pub fn contents(&self) -> ReleaseFolder {
        let versions = self.versions.iter().cloned().collect();
        ReleaseFolder { current: self.current.clone(), versions }
    }

    /// Returns `None` for an operation that has no answer.
    pub fn perform(&mut self, op: ReleaseOpKind, state: &RunState) -> Option<ReleaseOpOutput> {
        let upgrade = state.upgrades().next()?;
        match op {
            ReleaseOpKind::WriteRecord(_) => return None,
            ReleaseOpKind::Link(version) => self.current = Some(version),
            ReleaseOpKind::ReadFetchResult(..) => {
                let target = &upgrade.plan.target;
                let is_replaced = self.versions.insert(target.clone()) || self.is_damaged;
                let content = (!self.omits_hash).then(|| format!("hash of {target}"));
                return Some(ReleaseOpOutput::Fetched(Fetched { content, is_replaced }));
            }
            ReleaseOpKind::ReadTraffic(_) => {
                let (version, recent) = (upgrade.previous.clone(), self.earlier_answers);
                let traffic = Traffic {
                    backends: (1..=state.incarnations)
                        .map(|number| (number, self.answers))
                        .collect(),
                    versions: vec![VersionTraffic { version, recent, ..Default::default() }],
                    ..Traffic::default()
                };
                let all = state.nodes.keys().map(|name| (name.clone(), traffic.clone()));
                return Some(ReleaseOpOutput::Traffic(all.collect()));
            }
            ReleaseOpKind::Finish { retention: Some(retention), .. } => self.prune(retention),
            ReleaseOpKind::Finish { .. } | ReleaseOpKind::FindVersion(..) => {}
        }
        Some(ReleaseOpOutput::Nothing)
    }

    fn prune(&mut self, Retention { current, needed, preferred, keep }: Retention) {
        let mut kept = BTreeSet::from_iter(needed);
        for version in preferred {
            if kept.len() < keep as usize {
                kept.insert(version);
            }
        }
        self.versions.retain(|version| kept.contains(version));
        self.current = current;
    }
}
