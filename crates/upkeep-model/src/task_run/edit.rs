//! Applying a batch of edits whole, or not at all.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, Edit, EventData, FileId, Instance, Kind, MAX_EDITS, MAX_INSTANCES, NodeName,
    Outcome, Progress, RunState, State, UnknownNode, cycles, error_text,
};

use crate::{Now, Run, Targets, inbox::messages::check_message};

/// How many dependents a refusal lists.
const MAX_LISTED: usize = 5;

impl Run {
    /// Records a batch, or why it is rejected. `services` are those that the standing run can lend.
    /// `new_files` are the recipes and the environment for a run that has dropped its own.
    pub fn edit(
        &mut self,
        now: Now,
        batch: Result<Vec<Edit<Definition>>, String>,
        new_files: Option<(FileId, FileId)>,
        services: &BTreeSet<NodeName>,
    ) -> Targets {
        let fact = match batch.and_then(|batch| rehearse(self.state(), batch, services)) {
            Ok(commands) if commands.iter().any(Edit::changes_graph) => {
                EventData::EditCommitted { commands }
            }
            Ok(commands) => EventData::CommandAccepted { commands },
            Err(reason) => EventData::EditRejected { reason: error_text::sanitize_lines(&reason) },
        };
        if let Some((recipes, environment)) = new_files
            && !matches!(fact, EventData::EditRejected { .. })
        {
            let token = self.ledger.token.take();
            self.ledger.record(
                now,
                None,
                EventData::RunReopened { spec_file: recipes, environment },
            );
            self.ledger.token = token;
        }
        self.ledger.record(now, None, fact);
        let is_leaving = |(_, it): &(_, &Instance)| self.state().should_stop(it);
        let stopping = self.state().instances().filter(is_leaving).map(|(id, _)| id.clone());
        self.conclude(now, Targets { stopping: stopping.collect(), ..Targets::default() })
    }
}

/// Tries a batch on a copy of the state, and gives it as it is to be recorded.
fn rehearse(
    state: &RunState,
    mut batch: Vec<Edit<Definition>>,
    services: &BTreeSet<NodeName>,
) -> Result<Vec<Edit<Definition>>, String> {
    match state.progress() {
        None => {
            return Err(
                "a standing run follows its config\nhelp: edit that, and run `upkeep up`".into()
            );
        }
        Some(Progress::Stopped) => return Err("the run has been stopped".into()),
        Some(_) if batch.is_empty() => return Err("the batch has no commands".into()),
        Some(_) if batch.len() > MAX_EDITS => {
            return Err(format!("a batch may have at most {MAX_EDITS} commands"));
        }
        Some(_) => {}
    }
    let is_lendable = |name: &NodeName| services.contains(name) || state.lease(name).is_some();
    let mut copy = state.clone();
    let mut last = state.nodes.values().map(|node| node.definition.order).max().unwrap_or(0);
    for (index, edit) in batch.iter_mut().enumerate() {
        check(&copy, edit, is_lendable)
            .map_err(|why| format!("command {} ({}): {why}", index + 1, edit.op()))?;
        match edit {
            Edit::Add { node } => {
                last = last.saturating_add(1);
                node.order = last;
            }
            Edit::Retry { id, node: Some(node) } => node.order = copy.nodes[id].definition.order,
            _ => {}
        }
        copy.apply_edit(edit.clone());
    }
    // Needs are checked last, so that a node may be added before one that it needs.
    check_graph(&copy, is_lendable).map(|()| batch)
}

fn check(
    state: &RunState,
    edit: &Edit<Definition>,
    is_lendable: impl Fn(&NodeName) -> bool,
) -> Result<(), String> {
    let is_closing = state.task_run.as_ref().is_some_and(|run| run.closing.is_some());
    if is_closing && !matches!(edit, Edit::Cancel { .. }) {
        return Err("the run is ending, and takes only `cancel`".into());
    }
    if let Some(node) = edit.node().filter(|node| !node.kind.settles()) {
        return Err(format!("`{}` is a service, and a task run only borrows those", node.name));
    }
    let require = |id: &NodeName, test: fn(&Instance) -> bool, rule: &str| match state
        .task_instance(id)
    {
        None => Err(unknown(state, id)),
        Some(instance) if test(instance) => Ok(()),
        Some(instance) => Err(format!("`{id}` is {}, and {rule}", State::of(instance, Kind::Task))),
    };
    match edit {
        Edit::Add { node: Definition { name, .. } } => match state.task_instance(name) {
            Some(_) => Err(format!("the run has a node named `{name}` already")),
            None if is_lendable(name) => Err(format!("`{name}` is a node of the standing run")),
            None => Ok(()),
        },
        Edit::Reparent { id, .. } => {
            let may_run =
                |it: &Instance| !is_at_work(it) && it.final_outcome() != Some(Outcome::Done);
            require(id, may_run, "only a node that has yet to run can get other needs")
        }
        Edit::Drop { id, dependents } => {
            require(id, |_| true, "")?;
            let names = state.dependents(id).filter(|_| dependents.is_none());
            let names: Vec<&str> = names.take(MAX_LISTED).map(NodeName::as_str).collect();
            names.is_empty().then_some(()).ok_or_else(|| {
                let names = names.join(", ");
                format!("`{id}` is needed by {names}; set `dependents` to \"drop\" or \"detach\"")
            })
        }
        Edit::Retry { id, node: Some(node) } if node.name != *id => {
            Err(format!("its node is named `{}`, and its `id` is `{id}`", node.name))
        }
        Edit::Retry { id, node: None } | Edit::Requeue { id }
            if state
                .nodes
                .get(id)
                .is_some_and(|node| state.is_file_deleted(node.definition.spec)) =>
        {
            Err(format!(
                "the settings of `{id}` were deleted when the run was done; `retry` it with a `node`"
            ))
        }
        Edit::Retry { id, .. } => {
            let is_failed =
                |it: &Instance| it.final_outcome() == Some(Outcome::Failed) || is_parked(it);
            require(id, is_failed, "only a failed or cancelled node can be retried")
        }
        Edit::Cancel { id } => {
            let may_run =
                |it: &Instance| matches!(it.final_outcome(), None | Some(Outcome::Skipped));
            require(id, may_run, "there is nothing of it to cancel")
        }
        Edit::Requeue { id } => require(id, is_parked, "only a cancelled node can be requeued"),
        Edit::Settle { id, evidence, .. } => {
            check_message("`evidence`", evidence)?;
            require(id, |it| !is_at_work(it), "must be cancelled before it is settled")
        }
        Edit::Complete { reason } => check_message("`reason`", reason),
        _ => Err("this daemon does not know it".into()),
    }
}

/// Whether it has a process that is meant to go on.
fn is_at_work(instance: &Instance) -> bool {
    instance.current.is_some() && instance.wanted
}

/// Whether it is cancelled, or on its way there.
fn is_parked(instance: &Instance) -> bool {
    instance.final_outcome().map_or(!instance.wanted, |outcome| outcome == Outcome::Cancelled)
}

fn unknown(state: &RunState, name: &NodeName) -> String {
    let known = state.instances().filter(|(_, it)| !it.removed).map(|(id, _)| id.clone());
    UnknownNode::new(&name.clone().into(), known).to_string()
}

fn check_graph(state: &RunState, is_lendable: impl Fn(&NodeName) -> bool) -> Result<(), String> {
    let present = state.nodes.values().filter(|node| node.declared_instances().next().is_some());
    let nodes: Vec<&Definition> = present.map(|node| &node.definition).collect();
    if nodes.len() > MAX_INSTANCES {
        return Err(format!("a run may have at most {MAX_INSTANCES} nodes"));
    }
    let index: BTreeMap<&NodeName, usize> = nodes.iter().map(|it| &it.name).zip(0..).collect();
    let mut edges: Vec<Vec<usize>> = Vec::new();
    for Definition { name, needs, .. } in &nodes {
        if let Some(need) = needs.iter().find(|it| !index.contains_key(it) && !is_lendable(it)) {
            return Err(format!("`{name}` needs `{need}`, but {}", unknown(state, need)));
        }
        edges.push(needs.iter().filter_map(|need| index.get(need).copied()).collect());
    }
    match cycles::find(&edges).first() {
        Some(cycle) => Err(format!(
            "the needs form a cycle: {}",
            cycles::format(cycle, |i| nodes[i].name.as_str())
        )),
        None => Ok(()),
    }
}
