//! `upkeep edit`: validates a batch of edits to a task run, and records all of it or none. The run
//! may lease (borrow) its project's services. To settle a task is to set its outcome by hand.

use std::collections::{BTreeMap, BTreeSet};

use upkeep_core::{
    Definition, Edit, EventData, FileId, Instance, Kind, MAX_EDITS, MAX_INSTANCES, NodeName,
    Outcome, Progress, RunState, UnknownNode, cycles, error_text,
};

use crate::inbox::messages::check_message;
use crate::recorder::StateRecorder;

const MAX_LISTED: usize = 5;

type Batch = Vec<Edit<Definition>>;

/// Records the batch, or why it is rejected. `services` are those that may be leased from the
/// standing run (the project's own). `new_files` hold the launch settings and the environment for a
/// finished run, whose own copies have been deleted.
pub(crate) fn record_edits(
    recorder: &mut StateRecorder,
    batch: Result<Batch, String>,
    new_files: Option<(FileId, FileId)>,
    services: &BTreeSet<NodeName>,
) {
    let checked = batch.and_then(|batch| check_batch(recorder.state(), batch, services));
    if let Some((spec_file, environment)) = new_files.filter(|_| checked.is_ok()) {
        // The token that identifies the client's request belongs on the event with the batch.
        let token = recorder.replace_token(None);
        recorder.record(None, EventData::RunReopened { spec_file, environment });
        recorder.replace_token(token);
    }
    let event = match checked {
        Ok(commands) if commands.iter().any(Edit::changes_graph) => {
            EventData::EditCommitted { commands }
        }
        Ok(commands) => EventData::CommandAccepted { commands },
        Err(reason) => EventData::EditRejected { reason: error_text::sanitize_lines(&reason) },
    };
    recorder.record(None, event);
}

/// Tries a batch on a copy of the state, and returns the batch with each node's `order` filled in.
fn check_batch(
    state: &RunState,
    mut batch: Batch,
    services: &BTreeSet<NodeName>,
) -> Result<Batch, String> {
    match state.progress() {
        None => {
            let help = "help: change the config, and run `upkeep up`";
            return Err(format!("only task runs can be edited\n{help}"));
        }
        Some(Progress::Stopped) => return Err("the run has been stopped".into()),
        Some(_) if state.is_isolation_over() && state.closing().is_none() => {
            let help = "help: start another with `upkeep run --isolated`";
            return Err(format!("the isolated run is over, and its data is deleted\n{help}"));
        }
        Some(_) if batch.is_empty() => return Err("the batch has no commands".into()),
        Some(_) if batch.len() > MAX_EDITS => {
            return Err(format!("a batch may have at most {MAX_EDITS} commands"));
        }
        Some(_) => {}
    }
    let is_leasable = |name: &NodeName| match state.is_isolated() {
        true => state.is_service_copy(name),
        false => services.contains(name) || state.lease(name).is_some(),
    };
    let mut copy = state.clone();
    let mut last_order = state.nodes.values().map(|node| node.definition.order).max().unwrap_or(0);
    for (index, edit) in batch.iter_mut().enumerate() {
        check_edit(&copy, edit, is_leasable)
            .map_err(|why| format!("command {} ({}): {why}", index + 1, edit.op()))?;
        match edit {
            Edit::Add { node } => {
                last_order = last_order.saturating_add(1);
                node.order = last_order;
            }
            Edit::Retry { id, node: Some(node) } => node.order = copy.nodes[id].definition.order,
            _ => {}
        }
        copy.apply_edit(edit.clone());
    }
    // Needs are checked last, so that a batch may add a node before a node that it needs.
    // An isolated run can use only its own services, and the batch may have dropped some of them.
    check_graph(&copy, |name| !state.is_isolated() && is_leasable(name)).map(|()| batch)
}

fn check_edit(
    state: &RunState,
    edit: &Edit<Definition>,
    is_leasable: impl Fn(&NodeName) -> bool,
) -> Result<(), String> {
    if state.closing().is_some() && !matches!(edit, Edit::Cancel { .. }) {
        return Err("the run is ending, and accepts only `cancel`".into());
    }
    if let Some(node) = edit.node().filter(|node| !node.kind.is_task_or_gate()) {
        return Err(format!("`{}` is a service, and only tasks and gates can be added", node.name));
    }
    let require = |id: &NodeName, test: fn(&Instance) -> bool, rule: &str| {
        let task = state.task_instance(id).ok_or_else(|| unknown_node(state, id))?;
        let violation = || format!("`{id}` is {}, and {rule}", task.state(Kind::Task));
        test(task).then_some(()).ok_or_else(violation)
    };
    let has_lost_spec =
        |id| state.nodes.get(id).is_some_and(|node| state.is_file_deleted(node.definition.spec));
    match edit {
        Edit::Add { node: Definition { name, .. } } => match state.task_instance(name) {
            Some(_) => Err(format!("the run has a node named `{name}` already")),
            None if is_leasable(name) => Err(format!("`{name}` is a node of the standing run")),
            None => Ok(()),
        },
        Edit::Reparent { id, .. } => {
            let may_run =
                |task: &Instance| !is_running(task) && task.final_outcome() != Some(Outcome::Done);
            require(id, may_run, "only a node that has not run yet can get new needs")
        }
        Edit::Drop { id, dependents } => {
            // Checks only that the node exists.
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
        Edit::Retry { id, node: None } | Edit::Requeue { id } if has_lost_spec(id) => Err(format!(
            "the settings of `{id}` were deleted when the run was done; `retry` it with a `node`"
        )),
        Edit::Retry { id, .. } => {
            let may_retry = |task: &Instance| {
                task.final_outcome() == Some(Outcome::Failed) || is_cancelled(task)
            };
            require(id, may_retry, "only a failed or cancelled node can be retried")
        }
        Edit::Cancel { id } => {
            let may_run =
                |task: &Instance| matches!(task.final_outcome(), None | Some(Outcome::Skipped));
            require(id, may_run, "there is nothing to cancel")
        }
        Edit::Requeue { id } => require(id, is_cancelled, "only a cancelled node can be requeued"),
        Edit::Settle { id, evidence, .. } => {
            check_message("`evidence`", evidence)?;
            require(id, |task| !is_running(task), "must be cancelled before it is settled")
        }
        Edit::Complete { reason } => check_message("`reason`", reason),
    }
}

/// Whether the task has a process that has not been cancelled.
fn is_running(task: &Instance) -> bool {
    task.current.is_some() && task.wanted
}

/// Includes a task that is still being cancelled.
fn is_cancelled(task: &Instance) -> bool {
    task.final_outcome().map_or(!task.wanted, |outcome| outcome == Outcome::Cancelled)
}

fn unknown_node(state: &RunState, name: &NodeName) -> String {
    if state.is_service_copy(name) {
        return format!("`{name}` is a service, and only tasks and gates can be edited");
    }
    let known = state.ids_where(|task| !task.removed);
    UnknownNode::new(&name.clone().into(), known).to_string()
}

fn check_graph(state: &RunState, is_leasable: impl Fn(&NodeName) -> bool) -> Result<(), String> {
    let present = state.nodes.values().filter(|node| node.is_declared());
    let nodes: Vec<&Definition> = present.map(|node| &node.definition).collect();
    if nodes.len() > MAX_INSTANCES {
        return Err(format!("a run may have at most {MAX_INSTANCES} nodes"));
    }
    let index: BTreeMap<&NodeName, usize> = nodes.iter().map(|node| &node.name).zip(0..).collect();
    let mut edges: Vec<Vec<usize>> = Vec::new();
    for Definition { name, needs, .. } in &nodes {
        let is_unknown = |need: &&NodeName| !index.contains_key(need) && !is_leasable(need);
        if let Some(need) = needs.iter().find(is_unknown) {
            return Err(format!("`{name}` needs `{need}`, but {}", unknown_node(state, need)));
        }
        edges.push(needs.iter().filter_map(|need| index.get(need).copied()).collect());
    }
    let Some(cycle) = cycles::find(&edges).into_iter().next() else { return Ok(()) };
    let cycle = cycles::format(&cycle, |position| nodes[position].name.as_str());
    Err(format!("the needs form a cycle: {cycle}"))
}
