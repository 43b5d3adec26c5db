//! `status`.

use clap::Args;
use serde_json::json;
use upkeep_client::{
    Client, Cursor, Driver, InstanceId, NodeStatus,
    project::{Checkout, LocatedStatus},
};
use upkeep_protocol::{Plan, Port, RunState};

use crate::{
    cli::Global,
    failure::{Code, Outcome},
    output, render,
    scope::{self, Scope},
};

#[derive(Debug, Args)]
pub struct Status {
    /// Only these nodes
    #[arg(value_name = "NAME")]
    names: Vec<InstanceId>,
    /// Show every project, and the task runs that are going
    #[arg(long, conflicts_with_all = ["file", "run", "names"])]
    all: bool,
}

impl Status {
    pub fn run(self, global: &Global) -> Outcome {
        if self.all {
            return all(global);
        }
        let scope = Scope::find(global)?;
        let driver = driver(&scope.client);
        let mut status = match &scope.run {
            Some(run) => run.status_with(driver)?,
            None => {
                let cursor = Cursor::new(scope.name().clone(), 0);
                upkeep_client::Status::new(&RunState::default(), cursor, driver, Default::default())
            }
        };
        let is_listed = |name: &InstanceId| status.nodes.iter().any(|it| name.selects(&it.name));
        if scope.run.is_none() {
            status.nodes.extend(untouched(&scope.required_plan()?, |_| true));
        } else if !self.names.iter().all(is_listed) {
            let unlisted: Vec<_> = self.names.iter().filter(|name| !is_listed(name)).collect();
            let is_asked_for = |id: &InstanceId| unlisted.iter().any(|name| name.selects(id));
            status.nodes.extend(
                scope.plan().unwrap_or(None).iter().flat_map(|it| untouched(it, is_asked_for)),
            );
        }
        if !self.names.is_empty() {
            scope.split_known(&self.names)?;
            status.nodes.retain(|node| self.names.iter().any(|name| name.selects(&node.name)));
        }
        let shown = LocatedStatus { status, checkout: Checkout::of(&scope.client, &scope.project) };
        output::result(global.json, &shown, render::Lazy(|| render::status::table(&shown)))?;
        if !global.json {
            render::status::namesakes_up(&shown.checkout).for_each(output::note);
        }
        Ok(Code::Success)
    }
}

fn all(global: &Global) -> Outcome {
    let client = scope::client()?;
    let driver = driver(&client);
    let (mut runs, mut unreadable) = (Vec::new(), Vec::new());
    for run in client.current_runs()? {
        // One that cannot be read hides no other.
        match run.status_with(driver) {
            Ok(status) => runs.push(LocatedStatus { status, checkout: Checkout::of_run(&run) }),
            Err(error) => {
                output::error(&error.to_string());
                unreadable.push(run.id().clone());
            }
        }
    }
    let text = || match runs.iter().map(render::status::table).collect::<Vec<_>>() {
        _ if runs.is_empty() && unreadable.is_empty() => "nothing has been started yet".into(),
        tables => tables.join("\n\n"),
    };
    output::result(
        global.json,
        &json!({"driver": driver, "runs": runs, "unreadable": unreadable}),
        render::Lazy(text),
    )?;
    Ok(Code::success_if(unreadable.is_empty()))
}

fn driver(client: &Client) -> Option<Driver> {
    client
        .daemon()
        .inspect_err(|error| output::warning(&error.to_string()))
        .ok()
        .map(|it| it.driver)
}

/// The instances of a config that nothing has been recorded about.
fn untouched(plan: &Plan, is_shown: impl Fn(&InstanceId) -> bool) -> Vec<NodeStatus> {
    let mut nodes = Vec::new();
    for node in &plan.nodes {
        for (index, id) in (0..).zip(InstanceId::all_of(&node.name, node.replicas)) {
            let port = if let Some(Port::Fixed(first)) = node.port {
                first.checked_add(index)
            } else {
                None
            };
            if is_shown(&id) {
                nodes.push(NodeStatus::untouched(id, node.kind, port));
            }
        }
    }
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes
}
