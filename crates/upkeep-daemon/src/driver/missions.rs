//! Turning `upgrade` and `rollback` into the model's terms, with their commands in a side file.

use upkeep_model::Now;
use upkeep_protocol::{
    Definition, Kind, Node, NodeName, Plan, Recipes, ReleaseState, Spec,
    alert::NODE_VARIABLES,
    upgrade::{Chore, Goal, Method, Mission, Origin, Release, Shelf, UpgradeRequest, Version},
};
use upkeep_store::shelf::ReleaseDir;

use super::{Driver, chores};
use crate::requests::Denial;

/// A plan's releases, each at the version that its folder names.
pub(super) fn shelves(plan: &Plan) -> Vec<Shelf> {
    let shelve = |Release { name, dir, install, .. }: &Release| {
        let (is_packaged, name) = (install.is_some(), name.clone());
        let current = ReleaseDir(dir).current().ok().flatten().filter(|_| !is_packaged);
        Shelf { name, dir: dir.clone(), is_packaged, current }
    };
    plan.releases.iter().map(shelve).collect()
}

impl Driver {
    /// The client has just offered the plan, so the run knows the release and its nodes.
    pub fn upgrade(
        &mut self,
        now: Now,
        token: String,
        request: UpgradeRequest,
    ) -> Result<(), Denial> {
        let UpgradeRequest { plan, release: name, goal, environment } = request;
        self.check_room()?;
        let known = self.model.check_upgradable(&name)?;
        let release = plan.releases.iter().find(|release| release.name == name);
        let release =
            release.ok_or_else(|| refusal(format!("the config has no release `{name}`")))?;
        let nodes = || plan.nodes.iter().filter(|node| node.release.as_ref() == Some(&name));
        self.check_inside(release, nodes())?;
        self.check_way_back(&name, known)?;

        let (target, method) = match &goal {
            Goal::Upgrade { version, .. } if known.is_packaged => {
                (version.clone(), Method::Install)
            }
            Goal::Upgrade { version, .. } => (version.clone(), Method::Source),
            Goal::Rollback(to) => (kept_version(&name, known, to.as_ref())?, Method::Rollback),
        };
        let lock = ReleaseDir(&release.dir).lock()?.ok_or_else(|| {
            refusal(format!("another project or daemon is upgrading {}", release.dir.display()))
        })?;
        ReleaseDir(&release.dir).current()?;

        // Old code may refuse a database that is ahead of it, so a rollback runs no migration.
        let before_swap = if method == Method::Rollback { &[] } else { &release.before_swap[..] };
        let outdated = nodes().filter(|node| self.is_outdated(&plan, node));
        let outdated = outdated.map(|node| node.name.clone()).collect();
        let in_force: Vec<Node> = nodes().map(|node| self.as_it_runs(node)).collect();
        let specs = chores::specs(release, &goal, &target, &in_force)?;
        let mut fallback = self.pinned_environment();
        NODE_VARIABLES.iter().for_each(|name| fallback.set(name, ""));
        let named =
            specs.into_iter().filter_map(|(chore, it)| Some((chore, chore.name(&name)?, it)));
        let named: Vec<(Chore, NodeName, Spec)> = named.collect();
        let specs = named.iter().map(|(_, name, spec)| (name.clone(), spec.clone())).collect();
        let recipes = Recipes { dir: plan.dir.clone(), env: plan.env.clone(), specs, fallback };
        let file = self.files.put_recipes(recipes)?;

        let services = || nodes().filter(|node| node.kind == Kind::Service);
        let is_chosen = |node: &&Node| node.autostart || services().all(|it| !it.autostart);
        let mission = Mission {
            release: name.clone(),
            target,
            origin: origin(goal),
            settle: release.settle,
            keep: release.keep,
            before_swap: before_swap.to_vec(),
            services: services().filter(is_chosen).map(|node| node.name.clone()).collect(),
            outdated,
            chores: named
                .into_iter()
                .map(|(it, name, _)| (it, chores::define(it, name, file)))
                .collect(),
            environment: self.files.put_environment(environment)?,
        };
        self.model.marking(token, |run| run.upgrade(now, mission, method))?;
        self.hire(&name, &release.dir, Some(lock));
        Ok(())
    }

    /// A node that runs as it was declared earlier, outside the release, would not be moved or judged.
    fn check_inside<'a>(
        &self,
        release: &Release,
        nodes: impl Iterator<Item = &'a Node>,
    ) -> Result<(), Denial> {
        let mut known = nodes.filter_map(|node| self.state().nodes.get(&node.name));
        let is_outside = |it: &Definition| it.release.as_ref() != Some(&release.name);
        match known.find(|node| is_outside(&node.definition)) {
            Some(node) => Err(refusal(format!(
                "{0} was started before it was part of {1}\nhelp: `upkeep stop {0}` first; the \
                 upgrade starts it again",
                node.definition.name, release.name
            ))),
            None => Ok(()),
        }
    }

    /// If the folder was moved or deleted under a service, a failure would leave that down.
    fn check_way_back(&self, name: &NodeName, known: &ReleaseState) -> Result<(), Denial> {
        let is_lost = !known.is_packaged && known.current.is_none();
        match self.state().services_of(name).find(|(_, it)| is_lost && it.is_ready()) {
            Some((id, _)) => Err(refusal(format!(
                "{0} runs, but there is no {1} to go back to\nhelp: put that back, or `upkeep stop \
                 {0}` first; the upgrade starts it again",
                id.node(),
                Shelf::link(&known.dir).display()
            ))),
            None => Ok(()),
        }
    }

    /// An offer leaves a node that runs as it was, whatever the config says now.
    fn is_outdated(&mut self, plan: &Plan, node: &Node) -> bool {
        let Some(known) = self.state().nodes.get(&node.name) else { return false };
        let Definition { policy, replicas, .. } = &known.definition;
        let differs = (policy, replicas) != (&node.policy, &node.replicas);
        let runs = known.members().any(|(_, it)| it.current.is_some());
        runs && (differs || self.unchanged(plan, node).is_none())
    }

    /// A node with the spec that it will be started by, which is what a version must suit.
    fn as_it_runs(&mut self, node: &Node) -> Node {
        let file = self.state().nodes.get(&node.name).map(|known| known.definition.spec);
        let stored =
            file.and_then(|it| self.files.recipes(it).ok()?.specs.get(&node.name).cloned());
        Node { spec: stored.unwrap_or_else(|| node.spec.clone()), ..node.clone() }
    }
}

fn refusal(message: String) -> Denial {
    Denial::Refused(message)
}

fn kept_version(
    name: &NodeName,
    known: &ReleaseState,
    to: Option<&Version>,
) -> Result<Version, Denial> {
    let on_disk = ReleaseDir(&known.dir).versions();
    let is_kept = |version: &&Version| known.is_packaged || on_disk.contains(version);
    if let Some(version) = to.or(known.fallback()).filter(is_kept) {
        return Ok(version.clone());
    }
    let problem = match to {
        Some(version) => format!("{name} has not kept a version {version}"),
        None => format!("{name} has no earlier version that is known to be good"),
    };
    let others = on_disk.iter().filter(|version| known.current.as_ref() != Some(version));
    let kept: Vec<&str> = others.map(Version::as_str).collect();
    Err(refusal(match kept.is_empty() {
        true => format!("{problem}\nhelp: `upkeep upgrade {name}` installs a version"),
        false => format!("{problem}\nhelp: `--to` takes one of {}", kept.join(", ")),
    }))
}

/// A URL with a password or a query may be a secret, and is not journalled.
fn origin(goal: Goal) -> Option<Origin> {
    let Goal::Upgrade { source: Some(source), sha256, .. } = goal else { return None };
    let is_secret = source.contains("://") && source.contains(['@', '?', '#']);
    (!is_secret && !source.contains(['`', '\n'])).then_some(Origin { source, sha256 })
}
