//! Making a task run, and stopping one.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{EventData, InstanceId, Kind, Node, NodeName, Plan, TaskRunConfig, UnknownNode};

use crate::{CommandError, Now, Run, Targets};

/// What of a config a task run takes.
#[derive(Debug, Clone, PartialEq)]
pub struct TaskSelection {
    /// Its own tasks and gates, in the order of the file.
    pub nodes: Vec<Node>,
    /// What it borrows from the standing run.
    pub leases: Vec<InstanceId>,
}

impl TaskSelection {
    /// The named tasks and gates with what they need or, with no names, all of them.
    ///
    /// A task that a borrowed service needs is the standing run's to run, so it is borrowed too.
    /// One that is named as well runs here once that service is ready, and so never beside itself.
    pub fn of(plan: &Plan, names: &[NodeName]) -> Result<Self, CommandError> {
        let all = Nodes(plan.nodes.iter().map(|node| (&node.name, node)).collect());
        let tasks = || plan.nodes.iter().filter(|it| it.kind.settles()).map(|it| &it.name);
        for name in names {
            match all.0.get(name) {
                Some(node) if node.kind.settles() => {}
                Some(_) => return Err(CommandError::NotATask(name.clone())),
                None => {
                    let known = tasks().map(|name| name.clone().into());
                    return Err(UnknownNode::new(&name.clone().into(), known).into());
                }
            }
        }
        let named: BTreeSet<&NodeName> = names.iter().collect();
        let roots = if names.is_empty() { tasks().collect() } else { named.clone() };
        let mut services = all.reach(roots.iter().copied(), |node| node.kind.settles());
        services.retain(|name| all.0[name].kind == Kind::Service);
        let standing = all.reach(services.iter().copied(), |_| true);
        let is_own = |node: &Node| named.contains(&node.name) || !standing.contains(&node.name);
        let own = all.reach(roots.into_iter().filter(|name| is_own(all.0[name])), is_own);

        let mut nodes: Vec<Node> =
            plan.nodes.iter().filter(|it| own.contains(&it.name) && is_own(it)).cloned().collect();
        for node in nodes.iter_mut().filter(|node| standing.contains(&node.name)) {
            let above =
                services.iter().filter(|it| all.reach([**it], |_| true).contains(&node.name));
            node.needs.extend(above.map(|name| (*name).clone()));
        }
        if nodes.is_empty() {
            return Err(CommandError::Other("the config has no task to run".into()));
        }
        let needs = nodes.iter().flat_map(|node| &node.needs);
        let loans: BTreeSet<_> =
            needs.filter(|it| all.0.get(it).is_some_and(|it| !is_own(it))).collect();
        Ok(Self { leases: loans.into_iter().map(|name| name.clone().into()).collect(), nodes })
    }
}

struct Nodes<'a>(BTreeMap<&'a NodeName, &'a Node>);

impl<'a> Nodes<'a> {
    /// These nodes, and the needs of any that is reached and for which `through` holds.
    fn reach<'n>(
        &self,
        from: impl IntoIterator<Item = &'n NodeName>,
        through: impl Fn(&Node) -> bool,
    ) -> BTreeSet<&'a NodeName> {
        let mut pending: Vec<&Node> =
            from.into_iter().filter_map(|it| self.0.get(it).copied()).collect();
        let mut reached = BTreeSet::new();
        while let Some(node) = pending.pop() {
            if reached.insert(&node.name) && through(node) {
                pending.extend(node.needs.iter().filter_map(|need| self.0.get(need)));
            }
        }
        reached
    }
}

impl Run {
    /// Makes this run, which must be empty, a task run. Its loans have been asked for already.
    pub fn create_task_run(&mut self, now: Now, mut charter: TaskRunConfig) -> Targets {
        (1..).zip(&mut charter.nodes).for_each(|(order, node)| node.order = order);
        self.ledger.record(now, None, EventData::RunCreated(Box::new(charter)));
        self.conclude(now, Targets::default())
    }

    /// Ends what runs, and stops the run for good. One that is done or stopped stays as it is.
    pub fn cancel(&mut self, now: Now) -> Result<Targets, CommandError> {
        self.state().task_run.as_ref().ok_or(CommandError::NotATaskRun)?;
        Ok(self.down(now))
    }
}
