//! Reads one node: a service, task, gate or MCP server. Each submodule reads a group of keys.
//! `Policy` holds the rules for supervising a node, and `Spec` how to launch, probe and stop it.

mod account;
mod cache;
mod command;
mod expose;
mod globs;
mod lifecycle;
pub(crate) mod log;
mod mcp_server;
mod nodejs;
mod probe;
mod process;
mod restart;
mod rollout;
mod socket;
mod supervision;
pub(crate) mod terminal;
pub(crate) mod timezone;

use std::path::Path;

pub(crate) use account::check_accounts;
pub(crate) use command::command;
pub(crate) use mcp_server::policy as server_policy;
pub(crate) use probe::{headers, is_whole_url};
pub(crate) use supervision::read as read_supervision;
use upkeep_core::{
    CommandLine, InheritEnv, Kind, MAX_MESSAGE_BYTES, Node, NodeName, Policy, Schedule, Spec,
};

use crate::document::Value;
use crate::env::{self, ProjectVariables};
use crate::graph;
use crate::keys::{self, Key, Section};
use crate::outline::NodeOutline;

const MAX_DESCRIPTION: usize = 256;

/// `project_dir` is the project's folder. A gate only waits for approval, and so has no process.
pub(crate) fn read(
    outline: &NodeOutline<'_>,
    needs: Vec<NodeName>,
    inherit: &InheritEnv,
    variables: &ProjectVariables<'_>,
    project_dir: &Path,
) -> Option<Node> {
    let table = &outline.table;
    let mut policy = Policy { need_conditions: graph::need_conditions(table), ..Policy::default() };
    let description = table.read(keys::DESCRIPTION, description);
    policy.profiles = table.read(keys::PROFILES, lifecycle::profiles).unwrap_or_default();
    policy.has_only_needs = !needs.is_empty() && has_only_needs(outline);
    if outline.kind == Kind::Gate || policy.has_only_needs {
        let node = outline.to_node(policy, Spec::new(CommandLine::Argv(Vec::new())));
        return Some(Node { needs, description, prompt: table.read(keys::PROMPT, prompt), ..node });
    }
    // A template can use only the variables that are in the scope when it is read. So each built-in
    // is added just before the first key that gets it at launch.
    let mut scope = variables.scope(outline);
    if outline.release.is_some() {
        scope.add_builtin("UPKEEP_VERSION");
    }
    let mut env = scope.read_included_env(&outline.included_tops);
    env.extend(scope.read_env(table));
    let dir = table.read(keys::DIR, |value| command::path(value, &scope));
    // `PWD` is the value of `dir`, so neither `dir` nor `env` can use it.
    scope.add_builtin("PWD");

    let run_key = if outline.kind == Kind::Task { keys::TASK_RUN } else { keys::RUN };
    if table.get(run_key).is_none() && !table.had_unknown_key {
        let message = format!("the {} `{}` has no `run`", outline.kind, outline.key());
        table.value.error_at_key(message, "add its command, as in `run = \"npm start\"`");
    }
    let mut spec = Spec { env, dir, ..Spec::new(CommandLine::Argv(Vec::new())) };
    spec.folder = Some(table.value.folder().to_owned()).filter(|it| !it.as_os_str().is_empty());
    spec.number_templates = env::numbers::templates(table);
    process::read(table, &mut spec);
    spec.omits_env_defaults = table.parse(keys::USES_ENV_DEFAULTS) == Some(false);
    let of_included = outline.included_default(keys::INHERIT_ENV).and_then(env::read_inherit_env);
    let inherit = of_included.as_ref().unwrap_or(inherit);
    spec.inherit_env = match (table.read(keys::INHERIT_ENV, env::read_inherit_env), inherit) {
        (Some(own), _) => own,
        (None, InheritEnv::Default | InheritEnv::All) => inherit.clone(),
        (None, InheritEnv::Only(names) | InheritEnv::Except(names)) => {
            // Every node gets its own copy of the project's list.
            let size = names.iter().map(String::len).sum();
            variables
                .count_against_size_limit(size, &table.value.key_span())
                .then(|| inherit.clone())?
        }
    };
    scope.set_process(outline.kind, &spec);
    if let Some(run) = table.read(run_key, |value| command(value, &scope)) {
        spec.run = run;
    }
    spec.nodejs = table.read(keys::NODEJS, |value| nodejs::read(value, table, &spec.run));
    supervision::read(outline, &scope, &mut policy, &mut spec);
    // For the commands that act on a running process: `stop.run` and those of `rollout`.
    scope.add_builtin("UPKEEP_PID");
    restart::read(table, &mut policy);
    lifecycle::read(table, &scope, &mut policy, &mut spec);
    nodejs::adjust_policy(table, &mut policy, &mut spec);
    if outline.kind == Kind::Mcp {
        policy = mcp_server::read(table, policy);
    } else {
        socket::read(outline, &scope, &mut policy, &mut spec);
        policy.expose = expose::read(table, &spec.base_dir(project_dir)).map(Into::into);
        rollout::read(outline, &scope, &mut policy, &mut spec);
    }

    policy.run_at_start = table.parse(keys::RUN_AT_START).unwrap_or_default();
    if policy.run_at_start && table.get(keys::SCHEDULE).is_none() {
        table.reject_keys(&[keys::RUN_AT_START], "`schedule`", "add a schedule, or remove this");
    }
    policy.stateless = table.parse(keys::STATELESS).unwrap_or_default();
    cache::read(outline, &mut policy, &mut spec);
    supervision::check_daemonizes(table, &policy, &spec);
    let mut node = Node {
        needs,
        description,
        schedule: table.read(keys::SCHEDULE, schedule),
        timezone: timezone::of_node(outline),
        ..outline.to_node(policy, spec)
    };
    terminal::read(outline, &mut node);
    Some(node)
}

/// Whether this is a task that says nothing about a process. With a key such as `env` or `timeout`,
/// a missing `run` is a mistake.
fn has_only_needs(outline: &NodeOutline<'_>) -> bool {
    let allowed = [keys::NEEDS.name, keys::DESCRIPTION.name, keys::PROFILES.name];
    let is_about_process = |key: &&Key| !allowed.contains(&key.name);
    let mut process_keys = keys::of(Section::Task).filter(is_about_process);
    outline.kind == Kind::Task
        && outline.release.is_none()
        && !process_keys.any(|key| outline.table.get(key).is_some())
}

fn description(value: &Value<'_>) -> Option<String> {
    let text = value.non_empty_text()?;
    if text.len() > MAX_DESCRIPTION || text.contains(char::is_control) {
        let message = format!("`description` must be one line of at most {MAX_DESCRIPTION} bytes");
        return value.reject(message, "put the rest in a comment");
    }
    Some(text.into())
}

fn prompt(value: &Value<'_>) -> Option<String> {
    let text = value.non_empty_text()?;
    if text.len() > MAX_MESSAGE_BYTES {
        let message =
            format!("`prompt` is longer than the limit of {} KiB", MAX_MESSAGE_BYTES >> 10);
        return value.reject(message, "ask the question, and point to a file for the rest");
    }
    Some(text.into())
}

fn schedule(value: &Value<'_>) -> Option<Schedule> {
    let schedule = value.non_empty_text()?.parse::<Schedule>();
    let checked = schedule.and_then(|schedule| schedule.check().map(|()| schedule));
    let help = "write minute, hour, day, month and weekday, as in \"30 2 * * MON\", or \"@daily\"";
    let message = |error| format!("`{}` is not a valid cron expression: {error}", value.key);
    checked.map_err(|error| value.error(message(error), help)).ok()
}
