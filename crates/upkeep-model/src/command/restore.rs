//! Making a journal true again when it was copied, restored from a backup or deleted.

use std::{collections::BTreeMap, time::Duration};

use upkeep_core::{
    Definition, EventData, FileId, InstanceId, Kind, NodeName, Policy, Project, Readiness, Restart,
    upgrade::{ReleaseInfo, Version},
};

use crate::{Now, Run};

impl Run {
    /// Defines the nodes that have a live process and that the journal lacks, so that the adoption
    /// which follows takes them over. Their commands are unknown: they are not restarted, and the
    /// next `up` replaces them.
    pub fn define_missing_nodes(&mut self, now: Now, project: Project, running: &[InstanceId]) {
        let state = self.state();
        let mut replicas = BTreeMap::<NodeName, u32>::new();
        for id in running.iter().filter(|id| !state.nodes.contains_key(id.node())) {
            let count = replicas.entry(id.node().clone()).or_default();
            *count = id.replica().unwrap_or(1).max(*count);
        }
        if replicas.is_empty() || state.task_run.is_some() {
            return;
        }
        let policy = Policy {
            ready: Readiness::After(Duration::ZERO),
            restart: Restart::Never,
            ..Policy::default()
        };
        let define = |(name, replicas)| Definition {
            kind: Kind::Service,
            ad_hoc: false,
            replicas,
            // Side files are numbered from 1, so this one reads as lost.
            ..Definition::ad_hoc_task(name, policy.clone(), FileId(0))
        };
        let fact = EventData::PlanApplied {
            project: state.project.clone().unwrap_or(project),
            nodes: replicas.into_iter().map(define).collect(),
            removed: Vec::new(),
            in_place: Default::default(),
        };
        self.ledger.record(now, None, fact);
    }

    /// Takes the version that each release's `current` link names as the one to start. The link
    /// is outside the home, so it is newer than a journal that was restored.
    pub fn follow_release_links(&mut self, now: Now, links: &BTreeMap<NodeName, Version>) {
        let (mut releases, mut has_changed) = (Vec::new(), false);
        for (name, known) in &self.state().releases {
            let is_followed = !known.is_packaged && known.upgrade.is_none();
            let link = links.get(name).filter(|_| is_followed);
            let current = link.or(known.current.as_ref()).cloned();
            has_changed |= current != known.current;
            let (name, dir, is_packaged) = (name.clone(), known.dir.clone(), known.is_packaged);
            releases.push(ReleaseInfo { name, dir, is_packaged, current });
        }
        if has_changed {
            self.ledger.record(now, None, EventData::ReleasesApplied { releases });
        }
    }
}
