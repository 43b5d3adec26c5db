//! The tools of `upkeep mcp control`, and the `upkeep` command line that each call becomes. The
//! agent reads the arguments' doc comments. A *gate* is a step that needs a person's approval.

use std::sync::Arc;
use std::time::Duration;

use rmcp::handler::server::common::schema_for_input;
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use upkeep_client::SurfaceId;

use super::command::{CommandResult, OutputFormat, ToolCommand};

const DEFAULT_LINES: usize = 50;
const MAX_LINES: usize = 200;

/// How long `watch`, `wait` and `exec` wait, in seconds. Many MCP clients time out after 60.
const DEFAULT_WAIT: f64 = 50.0;
const MAX_WAIT: f64 = 3600.0;

trait ToolArguments: DeserializeOwned + JsonSchema + 'static {
    const IS_READ_ONLY: bool = false;

    fn into_command(self) -> CommandResult;
}

struct ToolSpec {
    name: &'static str,
    is_read_only: bool,
    description: &'static str,
    schema: fn() -> JsonObject,
    into_command: fn(JsonObject) -> CommandResult,
}

const fn tool<A: ToolArguments>(name: &'static str, description: &'static str) -> ToolSpec {
    let schema = || Arc::unwrap_or_clone(schema_for_input::<A>().unwrap_or_default());
    let into_command = |given: JsonObject| {
        A::into_command(serde_json::from_value(given.into()).map_err(|error| error.to_string())?)
    };
    ToolSpec { name, is_read_only: A::IS_READ_ONLY, description, schema, into_command }
}

const TOOLS: [ToolSpec; 10] = [
    tool::<Start>(
        "start",
        "Start a service and what it needs, and return once it is ready or has failed. It is restarted if \
         it crashes. With no name, start all that the project's upkeep.toml declares.",
    ),
    tool::<Stop>(
        "stop",
        "Stop services, or cancel a task run, and return once their whole process trees are gone. \
         Stopping a scheduled task also ends its schedule.",
    ),
    tool::<Restart>(
        "restart",
        "Restart services with the config as it is now, and return once they are ready or have failed. \
         Pass the reply's `cursor` to `logs` or `wait` to see only the new process's output.",
    ),
    tool::<Status>("status", "Show each node's state, PID, port and last exit, and why it waits."),
    tool::<Logs>("logs", "Read what nodes have printed: the last lines, or those after a cursor."),
    tool::<Run>(
        "run",
        "Start tasks of upkeep.toml with what they need, or one command, in the background. This returns \
         the run's name at once; `watch` waits for it.",
    ),
    tool::<Exec>(
        "exec",
        "Run a short command with a service's or task's environment, folder and user, and return its exit \
         code and last output. It is killed at the timeout, so use `run` for a long one.",
    ),
    tool::<Wait>(
        "wait",
        "Wait until one service or task is ready, exits, succeeds or prints a line.",
    ),
    tool::<Watch>(
        "watch",
        "Wait until a run needs someone. `condition` says why it returned: settled (all done), \
         nothing-driving (see `reason` and `failed`), surface-waiting (answer `waiting` with `reply`), \
         alarm, node-settled, or elapsed (watch again from `cursor`).",
    ),
    tool::<Reply>(
        "reply",
        "Answer a question that a task waits on. A gate is for a person to open, so ask the user: `gate` \
         works only if they started this server with --allow-gates.",
    ),
];

fn seconds(timeout: Option<f64>) -> f64 {
    timeout.unwrap_or(DEFAULT_WAIT).min(MAX_WAIT)
}

pub fn all() -> Vec<Tool> {
    let tool = |spec: &ToolSpec| {
        Tool::new(spec.name, spec.description, (spec.schema)())
            .annotate(ToolAnnotations::new().read_only(spec.is_read_only))
    };
    TOOLS.iter().map(tool).collect()
}

/// The command line for a call of the tool `name`, or `None` if there is no such tool.
pub fn parse_call(name: &str, arguments: JsonObject) -> Option<CommandResult> {
    TOOLS.iter().find(|spec| spec.name == name).map(|spec| (spec.into_command)(arguments))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Start {
    /// A service of upkeep.toml, or a name for `command`.
    name: Option<String>,
    /// A program and its arguments, to run with the project's variables and no shell.
    command: Vec<String>,
    /// With `command`: its port, or "auto". It is passed as PORT, and as ${PORT} in the arguments.
    port: Option<Port>,
    /// With `command`: when it is ready, such as "http=/healthz", "tcp=5432" or "output=REGEX".
    ready: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
enum Port {
    Number(u16),
    Word(String),
}

impl ToolArguments for Start {
    fn into_command(self) -> CommandResult {
        let port = self.port.map(|port| match port {
            Port::Number(number) => number.to_string(),
            Port::Word(word) => word,
        });
        if self.command.is_empty() && (port.is_some() || self.ready.is_some()) {
            return Err("`port` and `ready` go with `command`".into());
        }
        match self.name {
            None if self.command.is_empty() => Ok(ToolCommand::new("up")),
            None => Err("`command` needs a `name`".into()),
            name => Ok(ToolCommand::new("start")
                .can_open_gates(!self.command.is_empty())
                .names(name)?
                .flag("port", port)
                .flag("ready", self.ready)
                .in_project_env(self.command)),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Stop {
    /// The services to stop.
    names: Vec<String>,
    /// Their run, if not this project's. With no `names`, the task run to cancel.
    run: Option<String>,
}

impl ToolArguments for Stop {
    fn into_command(self) -> CommandResult {
        match self.run {
            Some(run) if self.names.is_empty() => ToolCommand::new("cancel").run_arg(&run),
            None if self.names.is_empty() => {
                Err("give `names` to stop, or a `run` to cancel".into())
            }
            run => ToolCommand::new("stop").run_flag(run).names(self.names),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Restart {
    /// The services to restart.
    names: Vec<String>,
}

impl ToolArguments for Restart {
    fn into_command(self) -> CommandResult {
        ToolCommand::new("restart").names(self.names)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Status {
    /// Only these nodes.
    names: Vec<String>,
    /// A run, if not this project's.
    run: Option<String>,
}

impl ToolArguments for Status {
    const IS_READ_ONLY: bool = true;

    fn into_command(self) -> CommandResult {
        ToolCommand::new("status").run_flag(self.run).names(self.names)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Logs {
    /// Only these nodes.
    names: Vec<String>,
    /// A run, if not this project's.
    run: Option<String>,
    /// How many lines: 50 by default, and at most 200.
    lines: Option<usize>,
    /// Only lines that match this regular expression.
    grep: Option<String>,
    /// Only JSON lines that pass all of these conditions, such as "level>=warn" or "req.url=/cart".
    fields: Vec<String>,
    /// Go on from where an earlier reply ended.
    cursor: Option<String>,
}

impl ToolArguments for Logs {
    const IS_READ_ONLY: bool = true;

    fn into_command(self) -> CommandResult {
        let lines = self.lines.unwrap_or(DEFAULT_LINES).min(MAX_LINES);
        ToolCommand { output: OutputFormat::Lines(lines), ..ToolCommand::new("logs") }
            .args(self.fields.iter().map(|condition| format!("--field={condition}")))
            .run_flag(self.run)
            .flag("lines", Some(lines))
            .flag("grep", self.grep)
            .flag("cursor", self.cursor)
            .names(self.names)
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Run {
    /// Tasks and gates of upkeep.toml.
    tasks: Vec<String>,
    /// With one task: arguments for its command, such as ["-k", "login"].
    arguments: Vec<String>,
    /// Give the tasks empty copies of their services, so that a test cannot change the user's data.
    isolated: bool,
    /// Or a program and its arguments, to run with the project's variables and no shell.
    command: Vec<String>,
    /// A name for the run. By default one is made up.
    id: Option<String>,
}

impl ToolArguments for Run {
    fn into_command(self) -> CommandResult {
        if self.tasks.is_empty() == self.command.is_empty() {
            return Err("give either `tasks` or `command`".into());
        }
        if self.tasks.is_empty() && (self.isolated || !self.arguments.is_empty()) {
            return Err("`arguments` and `isolated` go with `tasks`".into());
        }
        // Arguments can choose what a task runs, as they do for `sh` or `npx`.
        let has_agents_words = !self.command.is_empty() || !self.arguments.is_empty();
        Ok(ToolCommand::new("run")
            .can_open_gates(has_agents_words)
            .args(["--detach"])
            .args(self.isolated.then_some("--isolated"))
            .flag("id", self.id)
            .names(self.tasks)?
            .command(self.arguments)
            .in_project_env(self.command))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exec {
    /// The service or task whose environment the command gets.
    name: String,
    /// A program and its arguments, to run with no shell.
    command: Vec<String>,
    /// Seconds that it may take: 50 by default, and at most 3600.
    timeout: Option<f64>,
}

impl ToolArguments for Exec {
    fn into_command(self) -> CommandResult {
        let timeout = Duration::try_from_secs_f64(seconds(self.timeout));
        let output = OutputFormat::Program(timeout.or(Err("`timeout` cannot be negative"))?);
        let command = ToolCommand { output, ..ToolCommand::new("exec") }.can_open_gates(true);
        Ok(command.names([self.name])?.command(self.command))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wait {
    /// A service or task.
    name: String,
    /// "ready" (the default), "exit", "success" or "output=REGEX".
    #[serde(rename = "for")]
    condition: Option<String>,
    /// Seconds to wait: 50 by default, and at most 3600.
    timeout: Option<f64>,
    /// With "output=": match only lines after this cursor, from `logs` or `restart`.
    cursor: Option<String>,
    /// A run, if not this project's.
    run: Option<String>,
}

impl ToolArguments for Wait {
    const IS_READ_ONLY: bool = true;

    fn into_command(self) -> CommandResult {
        ToolCommand::new("wait")
            .run_flag(self.run)
            .flag("for", self.condition)
            .flag("timeout", Some(seconds(self.timeout)))
            .flag("cursor", self.cursor)
            .names([self.name])
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Watch {
    /// A run, if not this project's.
    run: Option<String>,
    /// What else ends the wait: "surface" (the default), "alarm", "node-settled" or "node=NAME".
    until: Vec<String>,
    /// Seconds to wait: 50 by default, and at most 3600. 0 looks once.
    timeout: Option<f64>,
    /// Go on from where an earlier reply ended. "now" skips the past.
    cursor: Option<String>,
}

impl ToolArguments for Watch {
    const IS_READ_ONLY: bool = true;

    fn into_command(self) -> CommandResult {
        let command = ToolCommand { output: OutputFormat::Frames, ..ToolCommand::new("watch") };
        let until = self.until.iter().map(|until| format!("--until={until}"));
        Ok(command
            .run_flag(self.run)
            .args(until)
            .flag("timeout", Some(seconds(self.timeout)))
            .flag("tick-interval", Some(0))
            .flag("cursor", self.cursor))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Reply {
    /// The run that waits.
    run: String,
    /// The id of the question, such as "s1".
    surface: Option<String>,
    /// Or the gate to open.
    gate: Option<String>,
    /// The answer to the question, or a note to put on record with the gate.
    text: Option<String>,
}

impl ToolArguments for Reply {
    fn into_command(self) -> CommandResult {
        match (self.surface, self.gate, self.text) {
            (Some(surface), None, Some(text)) => {
                let surface = surface.parse::<SurfaceId>().map_err(|why| why.to_string())?;
                Ok(ToolCommand::new("reply")
                    .run_arg(&self.run)?
                    .args([surface.to_string()])
                    .command(vec![text]))
            }
            (None, gate @ Some(_), note) => ToolCommand::new("attest")
                .can_open_gates(true)
                .run_arg(&self.run)?
                .flag("note", note)
                .names(gate),
            _ => Err("give either `surface` and `text`, or `gate`".into()),
        }
    }
}
